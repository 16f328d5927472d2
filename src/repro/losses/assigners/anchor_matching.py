"""Anchor fitting, and YOLOv5's rule for matching anchors to ground-truth boxes."""

import torch
from torch import Tensor

from repro.losses.predictions import AnchorPredictions

MAX_SIZE_RATIO = 4.0  # the head cannot scale an anchor further
_MAX_KMEANS_POINTS = 20_000
_KMEANS_ITERATIONS = 50


def fit_anchors(sizes: Tensor, anchor_count: int) -> Tensor:
    """Cluster box sizes by k-means on their logarithms, because anchors are matched by ratio.

    The centers start at quantiles of the area, so the result is deterministic.

    Args:
        sizes: (N, 2) widths and heights in pixels, with N > 0.
        anchor_count: The number of clusters.

    Returns:
        (anchor_count, 2) float32 widths and heights, by increasing area.
    """
    points = sizes.double().clamp(min=1).log()
    points = points[points.sum(1).argsort(stable=True)][:: len(points) // _MAX_KMEANS_POINTS + 1]
    centers = points[((torch.arange(anchor_count) + 0.5) / anchor_count * len(points)).long()]
    for _ in range(_KMEANS_ITERATIONS):
        nearest = torch.cdist(points, centers).argmin(1)
        centers = centers.scatter_reduce(0, nearest[:, None].expand(-1, 2), points, "mean", include_self=False)
    return centers[centers.sum(1).argsort(stable=True)].exp().float()


def find_anchor_candidates(gt_boxes: Tensor, predictions: AnchorPredictions) -> tuple[Tensor, Tensor]:
    """List the pairs that YOLOv5 uses as positives, and among which YOLOv7 selects.

    On each level, a box matches the anchors within `MAX_SIZE_RATIO` of its width and height, in the cell of its center
    and in the nearer neighbor along each axis.

    Args:
        gt_boxes: (M, 4) xyxy boxes in pixels. M may be 0.
        predictions: Provides the anchors and the grid of each level.

    Returns:
        The (n,) int64 ground-truth index and anchor index of each pair.
    """
    center, size = (gt_boxes[:, :2] + gt_boxes[:, 2:]) / 2, gt_boxes[:, 2:] - gt_boxes[:, :2]
    ratio = size[:, None, None] / predictions.anchors  # (M, L, A, 2)
    fits = ratio.maximum(1 / ratio).amax(3) < MAX_SIZE_RATIO

    grid_size = torch.tensor(predictions.shapes, device=gt_boxes.device).flip(1)  # (L, 2) columns, rows
    position = center[:, None] / gt_boxes.new_tensor(predictions.strides)[:, None]  # (M, L, 2) in cells
    center_cell = position.long().clamp(min=0).minimum(grid_size - 1)
    offset = (position - center_cell - 0.5).sign().long()[:, :, None] * grid_size.new_tensor([[0, 0], [1, 0], [0, 1]])
    cell = center_cell[:, :, None] + offset  # (M, L, 3, 2)
    valid = ((cell >= 0) & (cell < grid_size[:, None])).all(3)
    valid[:, :, 1:] &= offset[:, :, 1:].any(3)  # the exact center of a cell has no nearer neighbor

    gt_index, level, neighbor, shape_index = (valid[..., None] & fits[:, :, None]).nonzero().unbind(1)
    column, row = cell[gt_index, level, neighbor].unbind(1)
    level_start = grid_size.new_tensor([0, *predictions.level_sizes]).cumsum(0)
    return gt_index, level_start[level] + (row * grid_size[level, 0] + column) * fits.shape[2] + shape_index
