"""Kestrel: a small convolutional network that spends its operations on pixels, at twice DGF-YOLO's resolution."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.functional import interpolate
from ultralytics.nn.modules import Conv

from repro.errors import ReproError
from repro.losses.anchor_free_loss import AnchorFreeLoss
from repro.models.baselines.upstream_yolo import AnchorFreeDetector
from repro.models.detector import Detector
from repro.models.graph import GraphBuilder
from repro.models.heads.anchor_free_head import AnchorFreeHead
from repro.models.heads.point_head import PointHead


class Stage(NamedTuple):
    """A stride-2 convolution and the residual blocks after it."""

    channels: int
    depth: int
    neck_depth: int = 0  # residual blocks at this stride on the top-down path


STEM_CHANNELS = 8
STRIDES = (8, 16)  # of the head's levels
SCALES: dict[str, tuple[Stage, ...]] = {  # stages at strides 4, 8, 16 and 32
    "n": (Stage(24, 1), Stage(48, 2, 1), Stage(80, 3)),
    # On a CPU, one block at stride 4 takes as long as two at stride 16, which have 32 times its weights.
    "s": (Stage(32, 0), Stage(48, 2, 1), Stage(96, 3, 1), Stage(128, 2)),
}


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = Conv(channels, channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class TopDown(nn.Module):
    """Adds an upsampled coarse feature map to the next finer one."""

    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.lateral = Conv(coarse, fine)

    def forward(self, maps: Sequence[Any]) -> Tensor:
        coarse, fine = maps
        return fine + interpolate(self.lateral(coarse), scale_factor=2.0)


def build_kestrel(
    classes: int, point_head: bool = True, stride_32: bool = False, box_loss: str = "ciou", scale: str = "n"
) -> Detector:
    """Build Kestrel.

    Args:
        classes: The number of classes.
        point_head: False takes Ultralytics' head, for the ablation.
        stride_32: Add a stride-32 stage to scale "n", for the ablation.
        box_loss: "ciou" or "wiou".
        scale: A key of `SCALES`.
    """
    if not isinstance(scale, str) or scale not in SCALES:
        raise ReproError(f"scale must be one of {', '.join(SCALES)}, not {scale!r}.")
    stages = SCALES[scale]
    if stride_32 and len(stages) == 3:
        stages = (*stages, Stage(112, 2))
    graph, in_channels, outputs = GraphBuilder(), STEM_CHANNELS, []
    graph.add(Conv(3, in_channels, 3, 2))
    for channels, depth, _ in stages:
        outputs.append(_add_residuals(graph, graph.add(Conv(in_channels, channels, 3, 2)), channels, depth))
        in_channels = channels
    (fine, coarse), (fine_index, coarse_index) = stages[1:3], outputs[1:3]
    if len(stages) == 4:
        merged = graph.add(TopDown(stages[3].channels, coarse.channels), [-1, coarse_index])
        coarse_index = _add_residuals(graph, merged, coarse.channels, coarse.neck_depth)
    merged = graph.add(TopDown(coarse.channels, fine.channels), [-1, fine_index])
    head = (PointHead if point_head else AnchorFreeHead)(classes, (fine.channels, coarse.channels), STRIDES)
    graph.add(head, [_add_residuals(graph, merged, fine.channels, fine.neck_depth), coarse_index])
    return AnchorFreeDetector(graph, AnchorFreeLoss(STRIDES, box_loss), classes, STRIDES)


def _add_residuals(graph: GraphBuilder, last_index: int, channels: int, depth: int) -> int:
    """Append `depth` residual blocks to the layer at `last_index`, and return the index of the new last layer."""
    for _ in range(depth):
        last_index = graph.add(Residual(channels))
    return last_index
