"""The training outputs of the detection heads, as the losses read them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import NamedTuple

import torch
from torch import Tensor
from ultralytics.utils.ops import xywh2xyxy

NOMINAL_SIZE = 640  # the image size for which YOLOv5 and YOLOv7 state their priors and gains
REG_MAX = 16  # the bins of each box side's distribution


class AnchorFreePredictions(NamedTuple):
    """What the head predicts in training. Cells run row by row through one level after another."""

    scores: Tensor  # (B, cells, classes) logits
    sides: Tensor | Callable[[Tensor, Tensor], Tensor]  # (B, cells, 4, bins), or a function that computes some rows
    shapes: list[tuple[int, int]]  # rows and columns of each level
    guidance: Tensor | None  # (B, 1, H, W) logits of DGA's map

    def gather_sides(self, image: Tensor, cell: Tensor) -> Tensor:
        """Return the (n, 4, bins) box logits at (n,) image and cell indices. `decode_distances` decodes them."""
        return self.sides[image, cell] if isinstance(self.sides, Tensor) else self.sides(image, cell)

    def split(self, image_count: int) -> list[AnchorFreePredictions]:
        """Divide dense predictions into batches of `image_count` images."""
        assert isinstance(self.sides, Tensor)
        guidance = repeat(None) if self.guidance is None else self.guidance.split(image_count)
        parts = self.scores.split(image_count), self.sides.split(image_count), repeat(self.shapes), guidance
        return list(map(AnchorFreePredictions, *parts, strict=False))


def compute_cell_centers(
    shapes: Sequence[Sequence[int]], strides: Sequence[int], device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return each cell's center, (cells, 2) in its level's strides, and that stride, (cells, 1).

    Ultralytics' `make_anchors` would synchronize the host with a GPU.
    """
    levels = [torch.cartesian_prod(*(torch.arange(n, device=device) for n in shape)) for shape in shapes]
    cell_strides = [
        torch.full((len(level), 1), float(stride), device=device) for stride, level in zip(strides, levels, strict=True)
    ]
    return torch.cat(levels).flip(1) + 0.5, torch.cat(cell_strides)


def decode_distances(sides: Tensor) -> Tensor:
    """From a cell to its box's sides in strides: the mean of each side's bins or, as in YOLO26, the one bin itself."""
    bins = sides.shape[2]
    return sides.softmax(2) @ torch.arange(bins, dtype=sides.dtype, device=sides.device) if bins > 1 else sides[..., 0]


@dataclass(frozen=True)
class AnchorPredictions:
    """The raw output of a head with objectness. Its N anchors are ordered by level, row, column and anchor shape."""

    logits: Tensor  # (B, N, 5 + classes) box, objectness, classes
    priors: Tensor  # (N, 5) column, row, stride, and the anchor's width and height in pixels
    anchors: Tensor  # (L, A, 2) widths and heights in pixels
    strides: Sequence[int]
    shapes: Sequence[Sequence[int]]  # the rows and columns of each level
    decode: Callable[[Tensor, Tensor], Tensor]  # from box logits and priors to cxcywh pixels

    @property
    def level_sizes(self) -> list[int]:
        """The number of anchors on each level."""
        return [rows * columns * self.anchors.shape[1] for rows, columns in self.shapes]

    def split(self, image_count: int) -> list[AnchorPredictions]:
        """Divide the predictions into batches of `image_count` images."""
        return [replace(self, logits=logits) for logits in self.logits.split(image_count)]

    def gather(self, image_index: Tensor, anchor_index: Tensor) -> tuple[Tensor, Tensor]:
        """Decode the predictions at (n,) image and anchor indices.

        Returns:
            (n, 4) xyxy boxes in pixels, and (n, 1 + classes) objectness and class logits, in at least float32.
        """
        flat_index = image_index * len(self.priors) + anchor_index
        logits = self.logits.flatten(0, 1).index_select(0, flat_index).to(self.priors.dtype)
        return xywh2xyxy(self.decode(logits[:, :4], self.priors[anchor_index])), logits[:, 4:]


torch.export.register_dataclass(AnchorPredictions)  # makes it a pytree, like `AnchorFreePredictions`
