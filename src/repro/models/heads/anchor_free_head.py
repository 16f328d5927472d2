"""Ultralytics' anchor-free head, with training outputs laid out for a sparse loss."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from ultralytics.nn.modules import Conv, Detect
from ultralytics.utils.tal import dist2bbox

from repro.losses.predictions import REG_MAX, AnchorFreePredictions, compute_cell_centers, decode_distances
from repro.models.heads.nms import LazyPredictions
from repro.models.heads.sparse_box_branch import run_branch_at_cells
from repro.utils import devices


def has_legacy_class_branch(head: Detect) -> bool:
    """Return the `legacy` that `head` was built with. Ultralytics sets that attribute only while it parses a model."""
    return isinstance(head.cv3[0][0], Conv)


class AnchorFreeHead(Detect):
    """A head with the weights and inference of `Detect`. An input after the last level is DGA's output, for its loss.

    Args:
        classes: The number of classes.
        channels: Channels of each level's feature map, finest first.
        strides: The stride of each level.
        legacy: Whether the class branch has YOLOv8's dense convolutions instead of depthwise separable ones.
        bins: DFL bins per edge distance (`reg_max`). 1 regresses the distance directly.
    """

    def __init__(
        self, classes: int, channels: Sequence[int], strides: Sequence[int], legacy: bool = False, bins: int = REG_MAX
    ) -> None:
        self.legacy = legacy  # `Detect.__init__` reads it
        super().__init__(classes, bins, ch=tuple(channels))
        self.stride = torch.tensor(strides, dtype=torch.float32)
        self.bias_init()

    def initialize_small_boxes(self) -> None:
        """Initialize each edge distance to about 1 stride. Ultralytics' default is 7.5, or 2 with one bin.

        The assigner's targets scale with IoU ** 6, so tiny objects otherwise contribute almost no gradient until the
        predicted boxes have shrunk.
        """
        for branch in self.cv2:
            branch[-1].bias.data[:] = -0.7 * torch.arange(self.reg_max).repeat(4) if self.reg_max > 1 else 1.0

    def forward(self, x: list[Any], lazy: bool = False) -> Any:
        """Run the head.

        Args:
            x: One (B, C, H, W) feature map per level, optionally followed by DGA's output.
            lazy: Whether to decode boxes on demand.

        Returns:
            If `lazy`, each image's `LazyPredictions`. Otherwise `AnchorFreePredictions` in training, and the output of
            `Detect` in evaluation.
        """
        levels = x[: self.nl]
        if not (self.training or lazy):
            return super().forward(levels)
        scores = self._compute_scores(levels)
        if lazy:
            per_image = zip(scores.sigmoid().mT, *levels, strict=True)
            return [
                LazyPredictions(probabilities, partial(self._decode_boxes, features))
                for probabilities, *features in per_image
            ]
        hidden = [self._run_dense_layers(branch, f) for branch, f in zip(self.cv2, levels, strict=True)]
        guidance = x[-1][1] if len(x) > self.nl else None
        dense = devices.is_accelerator_tensor(scores) or torch.compiler.is_compiling()
        box_logits = (
            self._compute_dense_box_logits(hidden) if dense else partial(self._compute_sparse_box_logits, hidden)
        )
        return AnchorFreePredictions(scores, box_logits, [f.shape[2:] for f in levels], guidance)

    def decode_dense(self, levels: list[Tensor], strides: Sequence[int]) -> Tensor:
        """Return `Detect`'s (B, 4 + classes, cells) without its cached anchors, which a CUDA graph cannot share."""
        box_logits = self._compute_dense_box_logits(
            [self._run_dense_layers(b, level) for b, level in zip(self.cv2, levels, strict=True)]
        )
        centers, stride = compute_cell_centers([level.shape[2:] for level in levels], strides, box_logits.device)
        boxes = dist2bbox(decode_distances(box_logits.flatten(0, 1)).view(len(box_logits), -1, 4), centers) * stride
        return torch.cat((boxes, self._compute_scores(levels).sigmoid()), 2).mT

    def _compute_scores(self, levels: list[Tensor]) -> Tensor:
        return torch.cat([branch(level).flatten(2).mT for branch, level in zip(self.cv3, levels, strict=True)], 1)

    def _decode_boxes(self, levels: list[Tensor], cell: Tensor) -> Tensor:
        boxes, level_start = levels[0].new_empty(len(cell), 4), 0
        for branch, level, stride in zip(self.cv2, levels, self.stride, strict=True):
            cell_count, width = level[0].numel(), level.shape[2]
            (selected,) = ((cell >= level_start) & (cell < level_start + cell_count)).nonzero(as_tuple=True)
            if len(level_cell := cell[selected] - level_start):
                box_logits = self._run_branch_at(branch, level, level_cell).view(-1, 4, self.reg_max)
                centers = torch.stack((level_cell % width, level_cell // width), 1) + 0.5
                boxes[selected] = dist2bbox(decode_distances(box_logits), centers) * stride
            level_start += cell_count
        return boxes.T

    def _compute_dense_box_logits(self, hidden: list[Tensor]) -> Tensor:
        """Return the (B, cells, 4, reg_max) box logits of every cell, in float32."""
        with torch.autocast(hidden[0].device.type, enabled=False):
            rows = [devices.upcast(level.flatten(2).mT) for level in hidden]
            box_logits = [
                self._run_pointwise_layers(branch, level_rows)
                for branch, level_rows in zip(self.cv2, rows, strict=True)
            ]
            return torch.cat(box_logits, 1).unflatten(2, (4, self.reg_max))

    def _compute_sparse_box_logits(self, hidden: list[Tensor], image: Tensor, cell: Tensor) -> Tensor:
        """Return the (n, 4, reg_max) box logits at (n,) `image` and `cell` indices."""
        box_logits, level_start = self.cv2[0][-1].weight.new_empty(len(cell), 4 * self.reg_max), 0
        for branch, level in zip(self.cv2, hidden, strict=True):
            cell_count = level.shape[2:].numel()
            (selected,) = ((cell >= level_start) & (cell < level_start + cell_count)).nonzero(as_tuple=True)
            rows = (
                level.permute(0, 2, 3, 1)
                .flatten(0, 2)
                .index_select(0, image[selected] * cell_count + cell[selected] - level_start)
            )
            box_logits[selected] = self._run_pointwise_layers(branch, devices.upcast(rows))
            level_start += cell_count
        return box_logits.view(-1, 4, self.reg_max)

    def _run_dense_layers(self, branch: Any, level: Tensor) -> Tensor:
        """Run the layers of a box branch that need the whole (B, C, H, W) feature map."""
        return branch[1](branch[0](level))

    def _run_pointwise_layers(self, branch: Any, rows: Tensor) -> Tensor:
        """Run the remaining layers of a box branch. From (..., channels) to (..., 4 * reg_max)."""
        return linear(rows, branch[2].weight.flatten(1), branch[2].bias)

    def _run_branch_at(self, branch: Any, level: Tensor, cells: Tensor) -> Tensor:
        """Run a box branch at the (n,) `cells` of one (C, H, W) feature map. Returns (n, 4 * reg_max)."""
        return run_branch_at_cells(branch, level, cells)
