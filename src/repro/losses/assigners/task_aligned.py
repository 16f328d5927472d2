"""Task-aligned assignment (Feng et al., 2021) that visits only the cells inside each box."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from repro.losses.assigners.sparse_ops import list_cells_in_boxes, segment_argmax_mask, segment_max, segment_rank
from repro.losses.iou import compute_paired_ciou
from repro.losses.targets import Targets
from repro.utils.devices import find_true_indices

TOP_K, ALPHA, BETA, EPSILON = 10, 0.5, 6.0, 1e-9  # as in Ultralytics' detection loss
HOST = torch.device("cpu")


class Assignment(NamedTuple):
    """One entry for each positive cell and, on a GPU, padding up to `TOP_K` entries per ground-truth box."""

    gt_index: Tensor  # (n,) int64 index into the targets
    cell: Tensor  # (n,) int64 cell index within the image
    score: Tensor  # (n,) float target probability of the ground-truth class
    valid: Tensor  # (n,) bool, False for padding, whose score is 0


@torch.no_grad()
def assign_task_aligned(
    targets: Targets,
    predict: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]],
    stride: Tensor,
    shape: Tensor,
    enlarge: float,
    beta: float = BETA,
    device: torch.device = HOST,
) -> Assignment:
    """Compute the assignments of Ultralytics' `TaskAlignedAssigner`, in time linear in the boxes.

    The results differ in ties, and for thin boxes over 30 cells long, which only Ultralytics moves to a coarser level.
    Candidates depend only on `targets`, so the host counts them without a host-device synchronization.

    Args:
        targets: The N ground-truth boxes of the batch.
        predict: Maps (n,) int64 image, cell and class indices to (n,) probabilities and (n, 4) xyxy boxes in pixels.
        stride: (L,) stride of each level.
        shape: (L, 2) int64 rows and columns of each level.
        enlarge: The minimum box width and height for candidate selection, in pixels. 0 disables enlargement.
        beta: The exponent of IoU in the alignment metric.
        device: The device of the predictions and of the result.

    Returns:
        The ground-truth index, cell index and target score of each positive.
    """
    corners = targets.boxes.view(-1, 2, 2)
    margin = (enlarge - (corners[:, 1] - corners[:, 0])).clamp(min=0) / 2
    gt_index, cell = list_cells_in_boxes(targets.boxes + torch.cat((-margin, margin), 1), stride, shape, device)
    cell_count = int(shape.prod(1).sum())
    batch_cell_count = cell_count * (int(targets.image.max()) + 1 if len(targets.image) else 0)
    targets = targets.to(device)
    batch_cell = targets.image[gt_index] * cell_count + cell

    probability, predicted = predict(targets.image[gt_index], cell, targets.labels[gt_index])
    iou = compute_paired_ciou(targets.boxes[gt_index], predicted).clamp(min=0)
    alignment = probability**ALPHA * iou**beta
    in_top_k = (segment_rank(alignment, gt_index) < TOP_K) & (alignment > 0)

    # A cell in the top k of several boxes is assigned to its highest-IoU box, even if it is not in that box's top k.
    match_counts = batch_cell.new_zeros(batch_cell_count).scatter_add_(0, batch_cell, in_top_k.long())
    positive = torch.where(
        match_counts[batch_cell] > 1, segment_argmax_mask(iou, batch_cell, batch_cell_count), in_top_k
    )

    positive_indices = find_true_indices(positive, TOP_K * len(targets.boxes))
    gt_index, iou, alignment = (
        gt_index[positive_indices],
        (iou * positive)[positive_indices],
        (alignment * positive)[positive_indices],
    )
    max_iou, max_alignment = (segment_max(value, gt_index, len(targets.boxes))[gt_index] for value in (iou, alignment))
    return Assignment(
        gt_index, cell[positive_indices], alignment * max_iou / (max_alignment + EPSILON), positive[positive_indices]
    )
