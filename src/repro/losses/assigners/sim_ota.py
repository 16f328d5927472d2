"""SimOTA, the label assignment of YOLOX and YOLOv7, on lists of pairs instead of (boxes, anchors) matrices.

YOLOX: Exceeding YOLO Series in 2021 (Ge et al., 2021), https://arxiv.org/abs/2107.08430
"""

import torch
from torch import Tensor
from torch.nn import functional

from repro.losses.assigners.sparse_ops import segment_argmax_mask, segment_rank
from repro.losses.iou import compute_paired_iou
from repro.losses.predictions import AnchorPredictions
from repro.losses.targets import Targets

TOP_K = 10  # a box's number of positives is the sum of this many IoUs
IOU_WEIGHT = 3.0


def find_overlapping_pairs(a: Tensor, a_image: Tensor, b: Tensor, b_image: Tensor) -> tuple[Tensor, Tensor]:
    """Find every pair of boxes that intersect within one image, by a sweep along x.

    Args:
        a: (M, 4) xyxy boxes.
        a_image: (M,) their image indices.
        b: (N, 4) xyxy boxes.
        b_image: (N,) their image indices.

    Returns:
        The (n,) indices of each pair into `a` and into `b`.
    """
    a_intervals, b_intervals = _compute_x_intervals(a, a_image), _compute_x_intervals(b, b_image)
    a_first, b_later = _find_starts_within(a_intervals, b_intervals, strictly=False)
    b_first, a_later = _find_starts_within(b_intervals, a_intervals, strictly=True)
    i, j = torch.cat([a_first, a_later]), torch.cat([b_later, b_first])
    for low, high in ((1, 3), (0, 2)):  # y first, as it rules out most pairs
        intersects = (a[:, low][i] < b[:, high][j]) & (b[:, low][j] < a[:, high][i])
        i, j = i[intersects], j[intersects]
    return i, j


def _compute_x_intervals(boxes: Tensor, image_index: Tensor) -> Tensor:
    """Return (2, N) left and right edges, rounded outward to integers and offset so that images are disjoint."""
    edges = torch.stack([boxes[:, 0].floor(), boxes[:, 2].ceil()])
    return edges.nan_to_num().clamp(-(2**30), 2**30).long() + (image_index << 32)


def _find_starts_within(outer: Tensor, inner: Tensor, strictly: bool) -> tuple[Tensor, Tensor]:
    """Return the indices of each pair of an `outer` interval and an `inner` interval that starts within it."""
    starts, order = inner[0].sort()
    first = torch.searchsorted(starts, outer[0], right=strictly)
    count = (torch.searchsorted(starts, outer[1]) - first).clamp(min=0)
    outer_index = torch.repeat_interleave(count)
    offset = (first + count - count.cumsum(0))[outer_index]
    return outer_index, order[offset + torch.arange(len(offset), device=offset.device)]


def compute_class_cost(logits: Tensor) -> Tensor:
    """From (n, 1 + classes) logits, return the (n, classes) cross-entropy of sqrt(objectness * class) per label."""
    log_p = functional.logsigmoid(logits)
    log_positive = (log_p[:, :1] + log_p[:, 1:]) / 2
    log_negative = (-log_positive.expm1()).log().clamp(min=-100)
    return log_negative - log_positive - log_negative.sum(1, keepdim=True)


@torch.no_grad()
def assign_sim_ota(
    predictions: AnchorPredictions, targets: Targets, gt_index: Tensor, anchor_index: Tensor, share_candidates: bool
) -> tuple[Tensor, Tensor]:
    """Select the positives among candidate pairs. Each anchor of an image is assigned to at most one box.

    A box takes its k lowest-cost candidates, where k is the sum of its `TOP_K` IoUs with the image's candidates.

    Args:
        predictions: The head's raw output.
        targets: The ground truth, on the same device.
        gt_index: (n,) the index into `targets` of each candidate pair. n may be 0.
        anchor_index: (n,) the anchor of each candidate pair.
        share_candidates: As in YOLOv7, let a box take another box's candidate whose prediction overlaps it.

    Returns:
        The (p,) ground-truth index and anchor index of each positive.
    """
    flat_index = targets.image[gt_index] * len(predictions.priors) + anchor_index
    candidates, candidate_index = flat_index.unique(return_inverse=True)
    image_index, anchor_index = candidates // len(predictions.priors), candidates % len(predictions.priors)
    predicted_boxes, logits = predictions.gather(image_index, anchor_index)

    proposed_pairs = gt_index * len(candidates) + candidate_index
    gt_index, candidate_index = find_overlapping_pairs(targets.boxes, targets.image, predicted_boxes, image_index)
    overlapping_pairs = gt_index * len(candidates) + candidate_index
    pairs, inverse = torch.cat([proposed_pairs, overlapping_pairs]).unique(return_inverse=True)
    gt_index, candidate_index = pairs // len(candidates), pairs % len(candidates)
    iou = compute_paired_iou(predicted_boxes[candidate_index], targets.boxes[gt_index])
    top_iou = iou * (segment_rank(iou, gt_index) < TOP_K)
    k = iou.new_zeros(len(targets.boxes)).index_add_(0, gt_index, top_iou).long().clamp(min=1)

    if not share_candidates:
        proposed = inverse[: len(proposed_pairs)]
        gt_index, candidate_index, iou = gt_index[proposed], candidate_index[proposed], iou[proposed]
    cost = compute_class_cost(logits)[candidate_index, targets.labels[gt_index]] - IOU_WEIGHT * (iou + 1e-8).log()
    selected = segment_rank(-cost, gt_index) < k[gt_index]
    contested = torch.bincount(candidate_index[selected], minlength=len(candidates))[candidate_index] > 1
    positive = torch.where(contested, segment_argmax_mask(-cost, candidate_index, len(candidates)), selected)
    return gt_index[positive], anchor_index[candidate_index[positive]]
