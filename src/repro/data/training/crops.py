"""Small inputs cut around objects. Most of a drone image is background, on which a short budget is wasted."""

import random
from collections.abc import Sequence
from itertools import accumulate, product

import cv2
import numpy as np
from numpy.typing import NDArray

from repro.config.recipe import InputSettings
from repro.data.training.image_loading import load_pixels
from repro.data.training.views import View, clip_boxes

LabeledImage = tuple[NDArray[np.uint8], NDArray[np.float64], NDArray[np.int64]]  # BGR pixels, corner boxes, labels
Patch = tuple[NDArray[np.uint8], NDArray[np.float64]]  # BGR pixels, and all of the view's boxes in them, unclipped
PADDING_COLOR = (114, 114, 114)


class CropSampler:
    """Draws from Python's `random`, as Ultralytics' transforms do."""

    def __init__(self, views: Sequence[View], side: int, inputs: InputSettings) -> None:
        self.views, self.side, self.inputs = views, side, inputs
        # Between uniform over images, which undersamples crowds, and over objects, which undersamples sparse scenes.
        self.cumulative_weights = list(accumulate((len(view.boxes) + 1) ** 0.5 for view in views))

    def __call__(self) -> LabeledImage:
        image, boxes, labels = np.empty((self.side, self.side, 3), np.uint8), [], []
        side = self.side // self.inputs.patches
        for x, y in product(range(0, self.side, side), repeat=2):
            view = random.choices(self.views, cum_weights=self.cumulative_weights)[0]
            image[y : y + side, x : x + side], patch_boxes = self.sample_patch(view, side)
            patch_boxes, kept = clip_boxes(patch_boxes, side, side)
            kept &= (patch_boxes[:, 2:] - patch_boxes[:, :2]).min(1) > self.inputs.min_side
            boxes.append(patch_boxes[kept] + np.array([x, y, x, y]))
            labels.append(view.labels[kept])
        return image, np.concatenate(boxes), np.concatenate(labels)

    def sample_window(self, view: View, side: int) -> tuple[float, NDArray[np.float64]]:
        """Return the scale of a patch, and its top left corner in the scaled view."""
        scale = self.inputs.imgsz / view.long_side * random.uniform(1 - self.inputs.scale, 1 + self.inputs.scale)
        max_offset = np.array([view.width, view.height]) * scale - side
        position = np.array([random.random(), random.random()])
        if len(view.boxes) and random.random() < self.inputs.near:
            center = random.choice(view.boxes).reshape(2, 2).mean(0) * scale
            corner = (center - side * (0.1 + 0.8 * position)).clip(np.minimum(max_offset, 0), np.maximum(max_offset, 0))
        else:
            corner = max_offset * position
        return scale, corner

    def sample_patch(self, view: View, side: int) -> Patch:
        """Sampled from the source pixels in one step, so that it is as sharp as an image resized for inference."""
        scale, corner = self.sample_window(view, side)
        shift = (scale - 1) / 2 - corner  # OpenCV puts whole numbers at pixel centers; boxes put them at corners
        matrix = np.array([[scale, 0, shift[0]], [0, scale, shift[1]]])
        image = cv2.warpAffine(load_pixels(view), matrix, (side, side), borderValue=PADDING_COLOR)
        return np.asarray(image, np.uint8), view.boxes * scale - np.tile(corner, 2)
