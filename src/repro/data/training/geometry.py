"""Ultralytics' rotation, shear and perspective, for mosaics and for crops."""

import random

import cv2
import numpy as np
from numpy.typing import NDArray
from ultralytics.data.augment import RandomPerspective

from repro.config.recipe import InputSettings
from repro.data.training.crops import PADDING_COLOR, CropSampler, Patch
from repro.data.training.image_loading import load_pixels
from repro.data.training.views import View

MAX_ASPECT_RATIO = 100  # of a box that is kept


class RandomWarp(RandomPerspective):
    """The warp to a square of `side` pixels of Ultralytics 8.3, which DGF-YOLO was trained with.

    The current release skips the warp for 25 % of inputs, rounds its translation, shifts its pixel centers and keeps
    boxes of any aspect ratio. The overrides undo that, and make the minimum box side a setting.
    """

    _PIXEL_CENTER = _PIXEL_CENTER_INV = np.eye(3)

    def __init__(self, inputs: InputSettings, translate: float, scale: float, side: int) -> None:
        super().__init__(inputs.degrees, translate, scale, inputs.shear, inputs.perspective, size=(side, side))
        self.min_side = inputs.min_side

    def _compute_affine_matrix(self, img: NDArray, size: tuple[int, int]) -> tuple[NDArray, float]:
        """Return the 3x3 matrix and its scale. The order of the random draws determines a seed's batches."""
        centering, projection, rotation, shear, translation = np.tile(np.eye(3, dtype=np.float32), (5, 1, 1))
        centering[:2, 2] = -img.shape[1] / 2, -img.shape[0] / 2
        projection[2, :2] = [random.uniform(-self.perspective, self.perspective) for _ in range(2)]
        angle, scale = random.uniform(-self.degrees, self.degrees), random.uniform(1 - self.scale, 1 + self.scale)
        rotation[:2] = cv2.getRotationMatrix2D((0, 0), angle, scale)
        shear[[0, 1], [1, 0]] = np.tan(np.radians([random.uniform(-self.shear, self.shear) for _ in range(2)]))
        translation[:2, 2] = [random.uniform(0.5 - self.translate, 0.5 + self.translate) * side for side in size]
        return translation @ shear @ rotation @ projection @ centering, scale

    def box_candidates(self, box1: NDArray, box2: NDArray, **limits: float) -> NDArray:
        sides = box2[2:] - box2[:2]
        is_large_enough = super().box_candidates(box1, box2, **limits | {"wh_thr": self.min_side})
        return is_large_enough & (sides.max(0) < MAX_ASPECT_RATIO * sides.min(0))

    def apply_bboxes(self, bboxes: NDArray, M: NDArray) -> NDArray:
        """Return the (n, 4) hulls of the warped boxes.

        A box that crosses the vanishing line becomes empty. The hull of its corners would cover the whole input.
        """
        warped = super().apply_bboxes(bboxes, M)
        if self.perspective:
            depths = bboxes[:, [0, 2, 0, 2]] * M[2, 0] + bboxes[:, [1, 1, 3, 3]] * M[2, 1] + M[2, 2]
            warped[depths.min(1) * depths.max(1) <= 0] = 0
        return warped


class WarpedCropSampler(CropSampler):
    """Warps each patch about its center. It is sampled from the source in one step, so it has no blank corners."""

    def sample_patch(self, view: View, side: int) -> Patch:
        scale, (left, top) = self.sample_window(view, side)
        warp = RandomWarp(self.inputs, translate=0, scale=0, side=side)
        window = np.array([[scale, 0, -left], [0, scale, -top], [0, 0, 1]])
        matrix = warp.get_params({"img": np.empty((side, side, 0))})["M"] @ window
        to_corners = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])  # OpenCV puts whole numbers at pixel centers
        pixel_matrix = np.linalg.inv(to_corners) @ matrix @ to_corners
        image = cv2.warpPerspective(load_pixels(view), pixel_matrix, (side, side), borderValue=PADDING_COLOR)
        return np.asarray(image, np.uint8), warp.apply_bboxes(view.boxes, matrix)
