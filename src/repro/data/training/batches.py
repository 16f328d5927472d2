"""Training batches by step number. A batch depends on the seed and the step alone, so a run resumes anywhere."""

import copy
import math
import random
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset
from ultralytics.data.augment import Format, MixUp, Mosaic, RandomFlip, RandomHSV
from ultralytics.utils.instance import Instances

from repro.config.recipe import InputSettings
from repro.data.sample import Split
from repro.data.training.crops import CropSampler, LabeledImage
from repro.data.training.geometry import RandomWarp, WarpedCropSampler
from repro.data.training.image_loading import load_pixels
from repro.data.training.views import View, build_views


class _Flip(RandomFlip):
    """OpenCV flips an image in 10 % of the time that copying NumPy's reversed view takes."""

    def apply_image(self, labels: dict[str, Any], params: dict[str, Any]) -> dict[str, Any]:
        flip_code = 1 if self.direction == "horizontal" else 0
        return labels | {"img": cv2.flip(labels["img"], flip_code)} if params["flip"] else labels


class _Format(Format):
    """Ultralytics' label format. The image keeps its channels last, which is the layout that networks train in."""

    def apply_image(self, labels: dict[str, Any], params: dict[str, Any] | None = None) -> dict[str, Any]:
        return labels


class _Images:
    """The views, as Ultralytics' `Mosaic` expects a dataset to be."""

    cache = "ram"  # so that it draws from every image, and not from a buffer of recent ones

    def __init__(self, views: list[View], long_side: int) -> None:
        self.views, self.long_side = views, long_side

    def __len__(self) -> int:
        return len(self.views)

    def get_image_and_label(self, index: int) -> dict[str, Any]:
        view = self.views[index]
        image = load_pixels(view, self.long_side)
        scale = np.array([image.shape[1] / view.width, image.shape[0] / view.height] * 2)
        return _to_ultralytics_sample((image, view.boxes * scale, view.labels))


class BatchDataset(Dataset):
    """`batches[step]` is an Ultralytics batch, and `batches[range(...)]` concatenates those of several steps.

    Args:
        split: The training images.
        inputs: The augmentation settings and the budget.
        seed: With the step, it determines a batch.
    """

    def __init__(self, split: Split, inputs: InputSettings, seed: int) -> None:
        self.inputs, self.seed, self.epochs = inputs, seed, inputs.epochs
        self.offsets, self.defer_hsv = range(inputs.batch), False
        self.views = build_views(split, inputs.imgsz if inputs.sliced else None)
        self.epoch_steps = inputs.epoch_steps or math.ceil(len(self.views) / inputs.batch)
        self.images = _Images(self.views, inputs.imgsz)
        sampler = WarpedCropSampler if inputs.degrees or inputs.shear or inputs.perspective else CropSampler
        self.crops = sampler(self.views, inputs.crop, inputs) if inputs.crop else None
        self.mosaic = Mosaic(self.images, inputs.imgsz, inputs.mosaic)
        self.affine = RandomWarp(inputs, inputs.translate, inputs.scale, inputs.imgsz)
        self.mixup, self.vertical_flip = MixUp(self.images), _Flip(inputs.flipud, "vertical")
        self.hsv_limits = inputs.hsv_h, inputs.hsv_s, inputs.hsv_v
        self.hsv, self.flip, self.format = RandomHSV(*self.hsv_limits), _Flip(inputs.fliplr), _Format()

    def __len__(self) -> int:
        return self.epochs * self.epoch_steps

    def __getitem__(self, steps: int | range) -> dict[str, Any]:
        return self.load_batch(steps, partial(torch.empty, dtype=torch.uint8))

    def load_batch(self, steps: int | range, allocate: Callable[[tuple[int, ...]], torch.Tensor]) -> dict[str, Any]:
        """Return `self[steps]`, with its pixels in the uint8 tensor that `allocate` returns for (B, H, W, 3)."""
        positions = list(product([steps] if isinstance(steps, int) else steps, self.offsets))
        size = self.inputs.input_size
        images, samples = allocate((len(positions), size, size, 3)), []
        for index, (step, offset) in enumerate(positions):
            sample = self._augment_sample(step, offset)
            cv2.cvtColor(sample.pop("img"), cv2.COLOR_BGR2RGB, dst=images[index].numpy())
            samples.append(sample | {"batch_idx": sample["batch_idx"] + index})
        names = ["cls", "bboxes", "batch_idx", *(["hsv_gains"] if self.defer_hsv else [])]
        batch = {name: torch.cat([sample[name] for sample in samples]) for name in names}
        return batch | {"img": images.permute(0, 3, 1, 2)}

    def shard(self, rank: int, world_size: int, defer_hsv: bool = False) -> BatchDataset:
        """Return the batches of one rank: every `world_size`-th image of each batch, from index `rank`.

        With `defer_hsv`, colors are unchanged and a batch holds (B, 3) `hsv_gains` for `apply_hsv_gains`.
        """
        shard = copy.copy(self)
        shard.offsets, shard.defer_hsv = self.offsets[rank::world_size], defer_hsv
        return shard

    def compute_box_sizes(self) -> NDArray[np.float64]:
        """The width and height of every training box in input pixels, before augmentation."""
        return np.concatenate(
            [(view.boxes[:, 2:] - view.boxes[:, :2]) * self.inputs.imgsz / view.long_side for view in self.views]
        )

    def _augment_sample(self, step: int, offset: int) -> dict[str, Any]:
        number = step * self.inputs.batch + offset
        random.seed(f"{self.seed} {number}")  # Ultralytics' transforms draw from the global generators
        np.random.seed(random.getrandbits(32))
        is_mosaic_open = step // self.epoch_steps < self.epochs - self.inputs.close_mosaic
        epoch, index = divmod(number, len(self.views))
        sample = self._draw_input(_shuffle_indices(self.seed, epoch, len(self.views))[index], is_mosaic_open)
        # An augmentation whose probability is 0 draws no random number, so that recorded runs keep their batches.
        if self.inputs.mixup and is_mosaic_open and random.random() < self.inputs.mixup:
            sample["mix_labels"] = [self._draw_input(self.mixup.get_indexes(), is_mosaic_open)]
            sample = self.mixup.apply_instances(self.mixup.apply_image(sample, {"r": np.random.beta(32, 32)}))
        if self.defer_hsv:  # the same draw as RandomHSV's
            sample["hsv_gains"] = torch.from_numpy(np.random.uniform(-1, 1, (1, 3)) * self.hsv_limits).float()
        else:
            sample = self.hsv(sample)
        sample = self.flip(sample)
        return self.format(self.vertical_flip(sample) if self.inputs.flipud else sample)

    def _draw_input(self, view_index: int, is_mosaic_open: bool) -> dict[str, Any]:
        """Return a crop, which selects its own views, or else the warped view or mosaic of `view_index`."""
        if self.crops:
            return _to_ultralytics_sample(self.crops())
        sample = self.images.get_image_and_label(view_index)
        return self.affine(self.mosaic(sample) if is_mosaic_open else sample)


@lru_cache(maxsize=2)
def _shuffle_indices(seed: int, epoch: int, count: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(count)


def _to_ultralytics_sample(labeled_image: LabeledImage) -> dict[str, Any]:
    image, boxes, labels = labeled_image
    segments = np.zeros((0, 0, 2), np.float32)
    instances = Instances(boxes.astype(np.float32), segments, bbox_format="xyxy", normalized=False)
    classes = labels.astype(np.float32)[:, None]
    return {"img": image, "cls": classes, "instances": instances, "im_file": "", "ori_shape": image.shape[:2]}
