"""IoU losses on pairs of (n, 4) corner boxes: Wise-IoU v3 (SMFF-YOLO's Eqs. 16-21) and CIoU.

The IoUs equal Ultralytics' `bbox_iou`, but keep the dtype of their inputs, which it converts to float32.
"""

import math

import torch
from torch import Tensor, nn

from repro.blocks.synchronization import SynchronizedModule
from repro.errors import ReproError

ALPHA, DELTA = 1.9, 3.0
EPSILON = 1e-7
PAPER_MOMENTUM = 1e-5
PAPER_STEPS = 323_600  # 200 epochs of VisDrone's 6,471 images in batches of 4


def compute_paired_iou(a: Tensor, b: Tensor) -> Tensor:
    """The IoU of each (n, 4) corner box with its partner. Eq. 18 prints one minus this, by mistake."""
    (a_width, a_height), (b_width, b_height) = _compute_sides(a), _compute_sides(b)
    width, height = (a[:, 2:].minimum(b[:, 2:]) - a[:, :2].maximum(b[:, :2])).clamp(min=0).unbind(1)
    intersection = width * height
    return intersection / (a_width * a_height + b_width * b_height - intersection + EPSILON)


def compute_paired_ciou(a: Tensor, b: Tensor) -> Tensor:
    """The IoU of each pair, minus penalties for its center distance and aspect ratios (Zheng et al., 2020)."""
    iou, (squared_distance, squared_diagonal) = compute_paired_iou(a, b), _compute_squared_distances(a, b)
    a_angle, b_angle = (torch.div(*_compute_sides(boxes)).atan() for boxes in (a, b))
    aspect_penalty = 4 / math.pi**2 * (b_angle - a_angle).square()
    aspect_weight = (aspect_penalty / (1 - iou + aspect_penalty + EPSILON)).detach()
    return iou - (squared_distance / squared_diagonal + aspect_penalty * aspect_weight)


def _compute_sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return (n,) widths and nonzero heights."""
    width, height = (boxes[:, 2:] - boxes[:, :2]).unbind(1)
    return width, height + EPSILON


def _compute_squared_distances(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return the squares of each pair's center distance, and of the nonzero diagonal of its enclosing box."""
    offset = (a[:, :2] + a[:, 2:] - b[:, :2] - b[:, 2:]) / 2
    enclosing = a[:, 2:].maximum(b[:, 2:]) - a[:, :2].minimum(b[:, :2])  # W_g, H_g of Eq. 19
    return offset.square().sum(1), enclosing.square().sum(1) + EPSILON


def compute_distance_attention(predicted: Tensor, target: Tensor) -> Tensor:
    """R of Eq. 19: from 1 for boxes with one center towards e for distant ones."""
    squared_distance, squared_diagonal = _compute_squared_distances(predicted, target)
    return (squared_distance / squared_diagonal.detach()).exp()


def compute_focusing_coefficient(beta: Tensor) -> Tensor:
    """r of Eq. 20, which is highest for boxes of ordinary quality."""
    return beta / (DELTA * ALPHA ** (beta - DELTA))


class WiseIoU(SynchronizedModule):
    """The loss of each pair of (n, 4) corner boxes. Call it once a batch, since each call moves the running mean."""

    mean: Tensor
    momentum: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(1.0))
        self.register_buffer("momentum", torch.tensor(PAPER_MOMENTUM))

    def set_step_count(self, steps: int) -> None:
        """Let the mean forget as much of its start in a shorter run as it does in the paper's."""
        self.momentum.fill_(min(PAPER_MOMENTUM * max(PAPER_STEPS / max(steps, 1), 1), 1))

    def compute_overlap(self, predicted: Tensor, target: Tensor) -> Tensor:
        return compute_paired_iou(predicted, target)

    def forward(self, predicted: Tensor, target: Tensor, real: Tensor | None = None) -> Tensor:
        """Return (n,) losses. Row g of the (groups, n) mask `real` selects the pairs of micro-batch g.

        The running mean advances once a row. Without a mask, all pairs form one micro-batch.
        """
        l_iou = 1 - self.compute_overlap(predicted, target)  # Eq. 17
        pair_mean = self.mean
        if self.training:
            for mask in torch.ones_like(l_iou, dtype=torch.bool)[None] if real is None else torch.atleast_2d(real):
                batch_mean = self.sum_over_ranks((l_iou.detach() * mask).sum()) / self.sum_over_ranks(mask.sum())
                batch_mean = batch_mean.to(self.mean)  # NaN for an empty batch, or one that overflowed
                self.mean.lerp_(torch.where(batch_mean.isfinite(), batch_mean, self.mean), self.momentum)
                pair_mean = torch.where(mask, self.mean, pair_mean)
        beta = l_iou.detach() / pair_mean.to(l_iou).clamp(min=1e-7)  # Eq. 21
        return compute_focusing_coefficient(beta) * l_iou * compute_distance_attention(predicted, target)  # Eq. 16


class CompleteIoU(nn.Module):
    """One minus CIoU (Zheng et al., 2020), the loss of the upstream YOLO models."""

    def set_step_count(self, steps: int) -> None:
        """CIoU keeps no running state, so the length of a run changes nothing."""

    def compute_overlap(self, predicted: Tensor, target: Tensor) -> Tensor:
        """The measure of fit that this loss rests on, which objectness learns to predict."""
        return compute_paired_ciou(predicted, target)

    def forward(self, predicted: Tensor, target: Tensor, real: Tensor | None = None) -> Tensor:
        return 1 - self.compute_overlap(predicted, target)


BoxLoss = CompleteIoU | WiseIoU
_BOX_LOSSES: dict[str, type[BoxLoss]] = {"ciou": CompleteIoU, "wiou": WiseIoU}


def build_box_loss(name: str) -> BoxLoss:
    if not isinstance(name, str) or name not in _BOX_LOSSES:
        raise ReproError(f"There is no box loss named {name!r}. The names are: {', '.join(_BOX_LOSSES)}.")
    return _BOX_LOSSES[name]()
