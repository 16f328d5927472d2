"""torchvision's IoU matching of anchors to ground truth, without the whole (boxes, anchors) matrix in memory."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_iou

MAX_CHUNK_ELEMENTS = 2**24  # `box_iou` needs about 40 bytes per element


class MatchingInputs(NamedTuple):
    """One image's boxes in xyxy pixels. As an RPN's `box_similarity`, this class defers the IoUs to the matcher."""

    gt_boxes: Tensor  # (M, 4), where M may be 0
    anchors: Tensor  # (N, 4)


class ChunkedMatcher:
    """The matches of torchvision's `Matcher` with `allow_low_quality_matches`, computed for a few boxes at a time.

    Args:
        high_threshold: The IoU from which an anchor is positive.
        low_threshold: The IoU below which an anchor is negative.
    """

    BELOW_LOW_THRESHOLD, BETWEEN_THRESHOLDS = -1, -2  # torchvision reads these attributes

    def __init__(self, high_threshold: float, low_threshold: float) -> None:
        self.high_threshold, self.low_threshold = high_threshold, low_threshold

    def __call__(self, inputs: MatchingInputs) -> Tensor:
        """Return (N,) int64: each anchor's ground-truth index, `BELOW_LOW_THRESHOLD` or `BETWEEN_THRESHOLDS`."""
        gt_boxes, anchors = inputs
        best_iou = anchors.new_zeros(len(anchors))
        best_gt_index = torch.zeros_like(best_iou, dtype=torch.int64)
        is_best_for_a_box = torch.zeros_like(best_iou, dtype=torch.bool)
        chunk_size = max(MAX_CHUNK_ELEMENTS // len(anchors), 1)
        for start in range(0, len(gt_boxes), chunk_size):
            iou = box_iou(gt_boxes[start : start + chunk_size], anchors)
            is_best_for_a_box |= (iou == iou.amax(1, keepdim=True)).any(0)
            chunk_iou, chunk_index = iou.max(0)
            best_gt_index = torch.where(chunk_iou > best_iou, start + chunk_index, best_gt_index)
            best_iou = best_iou.maximum(chunk_iou)
        unmatched = torch.where(best_iou < self.low_threshold, self.BELOW_LOW_THRESHOLD, self.BETWEEN_THRESHOLDS)
        return torch.where(is_best_for_a_box | (best_iou >= self.high_threshold), best_gt_index, unmatched)
