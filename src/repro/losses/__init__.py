"""Losses and label assignment. Boxes are xyxy (left, top, right, bottom) in input pixels."""

from repro.losses.anchor_based_loss import AnchorBasedLoss
from repro.losses.anchor_free_loss import AnchorFreeLoss
from repro.losses.assigners.task_aligned import assign_task_aligned
from repro.losses.degradation import build_supervision_map, degradation_loss
from repro.losses.iou import WiseIoU
from repro.losses.targets import Targets

__all__ = [
    "AnchorBasedLoss",
    "AnchorFreeLoss",
    "Targets",
    "WiseIoU",
    "assign_task_aligned",
    "build_supervision_map",
    "degradation_loss",
]
