"""SMFF-YOLO and the variants of its Tables 1-5.

SMFF-YOLO: A Scale-Adaptive YOLO Algorithm with Multi-Level Feature Fusion for Object Detection in UAV Scenes
(Wang et al., 2023), https://doi.org/10.3390/rs15184580
"""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from ultralytics.nn.modules import SPP, Conv

from repro.blocks.aaspp import AASPP
from repro.blocks.elan import ELAN, ELANSW
from repro.blocks.spp import ASPP, SPPCSPC, SPPF, SPPFCSPC
from repro.errors import ReproError
from repro.losses import iou
from repro.losses.anchor_based_loss import YOLOV7_GAINS, AnchorBasedLoss
from repro.models.anchor_based_detector import AnchorBasedDetector
from repro.models.baselines.yolov5 import SCALES, BlockFactory, add_csp_backbone
from repro.models.baselines.yolov7 import HeadConv, add_elan_backbone
from repro.models.graph import FeatureSpec, GraphBuilder

PYRAMIDS: dict[str, BlockFactory] = {
    "aaspp": AASPP,
    "spp": SPP,
    "sppf": SPPF,
    "aspp": ASPP,
    "sppcspc": SPPCSPC,
    "sppfcspc": SPPFCSPC,
}
BACKBONES = ("yolov7", "yolov5m", "yolov5l", "yolov5x")
CHANNELS = {1: 128, 2: 256, 3: 512, 4: 1024}  # of F_1 to F_4, at strides 4 to 32


def add_fusion_pyramid(
    graph: GraphBuilder, inputs: Sequence[FeatureSpec], conv2: BlockFactory, skips: bool, top: int
) -> dict[int, FeatureSpec]:
    """Add the neck of Eqs. 6-13.

    Args:
        graph: Holds the backbone.
        inputs: The backbone's feature maps I_1 to I_4, at strides 4 to 32.
        conv2: The block of the bottom-up path: ELAN-SW or ELAN.
        skips: Whether I_2 and I_3 also feed the bottom-up path, which makes the neck BFFP.
        top: The coarsest level to build, from 1 to 4.

    Returns:
        F_1 to F_top, by level.
    """
    i = dict(enumerate(inputs, 1))
    f_prime = {4: graph.add_block(Conv, i[4], 512)}  # Eq. 6
    for n in (3, 2, 1):
        f_prime[n] = graph.add_block(ELAN, [i[n], graph.add_upsampling(f_prime[n + 1])], CHANNELS[n])  # Eqs. 7-9
    f = {1: graph.add_block(conv2, f_prime[1], CHANNELS[1])}  # Eq. 10
    for n in range(2, top + 1):
        down = graph.add_downsampling(Conv, f[n - 1], CHANNELS[n - 1], 3, 2)
        skip = [i[n]] if skips and n < 4 else []
        f[n] = graph.add_block(conv2, [down, *skip, f_prime[n]], CHANNELS[n])  # Eqs. 11-13
    return f


def build_smff_yolo(
    classes: int,
    width: float = 1.0,
    heads: Sequence[int] = (1, 2, 3, 4),
    swin: bool = True,
    pyramid: str = "aaspp",
    rates: Sequence[int] = (3, 6, 9),
    bffp: bool = True,
    box_loss: str = "wiou",
    backbone: str = "yolov7",
) -> AnchorBasedDetector:
    """Build SMFF-YOLO. The defaults are the full model.

    Args:
        classes: The number of classes.
        width: The multiplier of every layer's channels.
        heads: The paper's levels P1 to P4, at strides 4 to 32, that have a head.
        swin: Whether the bottom-up path uses ELAN-SW instead of ELAN.
        pyramid: The pooling module after the backbone, a key of `PYRAMIDS`.
        rates: AASPP's dilations.
        bffp: Whether the neck has BFFP's skip connections.
        box_loss: "wiou" or "ciou".
        backbone: One of `BACKBONES`.
    """
    if not _is_positive_int_list(heads) or len(set(heads) & set(CHANNELS)) < len(heads):
        raise ReproError(f"heads must list one or more of 1, 2, 3 and 4, each once, not {heads!r}.")
    if not _is_positive_int_list(rates):
        raise ReproError(f"rates must list one or more positive integers, not {rates!r}.")
    _validate_choice("swin", swin, (True, False))
    _validate_choice("bffp", bffp, (True, False))
    _validate_choice("pyramid", pyramid, PYRAMIDS)
    _validate_choice("backbone", backbone, BACKBONES)
    loss = AnchorBasedLoss(iou.build_box_loss(box_loss), YOLOV7_GAINS, ota=True)

    if backbone == "yolov7":
        graph = GraphBuilder(width=width)
        features = add_elan_backbone(graph)
    else:
        depth, scale_width = SCALES[backbone[-1]]
        graph = GraphBuilder(width=width, scale=scale_width)
        features = add_csp_backbone(graph, depth)
    features[-1] = graph.add_block(
        partial(AASPP, rates=rates) if pyramid == "aaspp" else PYRAMIDS[pyramid], features[-1], 1024
    )
    f = add_fusion_pyramid(graph, features, ELANSW if swin else ELAN, bffp, top=max(heads))
    return AnchorBasedDetector(
        graph, [graph.add_block(HeadConv, f[n], CHANNELS[n]) for n in sorted(heads)], loss, classes
    )


def _is_positive_int_list(values: Any) -> bool:
    return isinstance(values, list | tuple) and len(values) > 0 and all(type(n) is int and n > 0 for n in values)


def _validate_choice(option: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise ReproError(f"{option} must be one of {', '.join(map(str, choices))}, not {value!r}.")
