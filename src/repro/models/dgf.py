"""DGF-YOLO and every variant of its Tables 2-7: YOLOv12n with a stride-4 level, and modules on that level."""

from collections.abc import Sequence

from torch import nn
from ultralytics.nn.modules import A2C2f, C3k2, Concat, Conv, Index

from repro.blocks.attention import CA, CBAM, ECA, EMA
from repro.blocks.dga import DGA
from repro.blocks.dsa import DSA, KERNELS
from repro.blocks.fsp import FSP
from repro.errors import ReproError
from repro.losses.anchor_free_loss import AnchorFreeLoss
from repro.models.baselines.upstream_yolo import AnchorFreeDetector, load_upstream_layers
from repro.models.custom_blocks import CUSTOM_BLOCKS, REGISTRATION_HINT
from repro.models.detector import Detector
from repro.models.graph import GraphBuilder
from repro.models.heads.anchor_free_head import AnchorFreeHead

ATTENTION = {"dga": DGA, "cbam": CBAM, "eca": ECA, "ca": CA, "ema": EMA}
STRIDES = (4, 8, 16, 32)
WIDTH = 64  # of the stride-4 level


def build_dgf_yolo(
    classes: int,
    dsa: Sequence[str] | None = tuple(KERNELS),
    adaptive: bool = True,
    attention: str | None = "dga",
    fsp: Sequence[str] | None = ("local", "context"),
    inner: int = 32,
    lambda_deg: float = 0.1,
    tau: float = 2.0,
    box_loss: str = "ciou",
) -> Detector:
    """Build DGF-YOLO or one of its ablations.

    Args:
        classes: The number of classes.
        dsa: DSA's branches, or None for no DSA.
        adaptive: Whether DSA weights its branches by Eqs. 5-7.
        attention: The module at DGA's position: a key of `ATTENTION`, the name of a registered block, or None.
        fsp: FSP's branches, or None for no FSP.
        inner: The channels inside DSA and FSP.
        lambda_deg: The weight of the degradation loss, Eq. 18.
        tau: The degradation threshold of Eq. 15, in stride-4 cells.
        box_loss: "ciou" or "wiou".
    """
    _validate_option("dsa", dsa or (), tuple(KERNELS))
    _validate_option("attention", [attention] if attention else (), (*ATTENTION, *CUSTOM_BLOCKS))
    _validate_option("fsp", fsp or (), ("local", "context"))
    validate_degradation_options(lambda_deg, tau)

    graph = GraphBuilder(
        load_upstream_layers("yolo12n.yaml")[:15]
    )  # the backbone, and the top-down path as far as stride 8
    graph.add(nn.Upsample(scale_factor=2))
    graph.add(Concat(), [-1, 2])
    p2 = graph.add(A2C2f(128, WIDTH, a2=False))
    guidance = []
    if dsa:
        p2 = graph.add(DSA(WIDTH, inner, dsa, adaptive))
    if attention:
        p2 = graph.add(_build_attention(attention))
    if attention == "dga":
        guidance, p2 = [p2], graph.add(Index(0))
    if fsp:
        p2 = graph.add(FSP(WIDTH, inner, fsp))

    levels = [p2]
    for down, lateral, block in (
        (Conv(WIDTH, 32, 3, 2), 14, A2C2f(96, 64, a2=False)),
        (Conv(64, 64, 3, 2), 11, A2C2f(192, 128, a2=False)),
        (Conv(128, 128, 3, 2), 8, C3k2(384, 256, c3k=True)),
    ):
        graph.add(down)
        graph.add(Concat(), [-1, lateral])
        levels.append(graph.add(block))
    graph.add(AnchorFreeHead(classes, (WIDTH, 64, 128, 256), STRIDES), levels + guidance)
    return AnchorFreeDetector(graph, AnchorFreeLoss(STRIDES, box_loss, lambda_deg, tau), classes, STRIDES)


def validate_degradation_options(lambda_deg: float, tau: float) -> None:
    """Raise `ReproError` for values that Eqs. 15 and 18 do not define."""
    if tau <= 1 or lambda_deg < 0:
        raise ReproError(f"tau must be above 1 and lambda_deg at least 0, not {tau} and {lambda_deg}.")


def _build_attention(name: str) -> nn.Module:
    if name in ATTENTION:
        return ATTENTION[name](WIDTH)
    return CUSTOM_BLOCKS[name].block(*[WIDTH] * CUSTOM_BLOCKS[name].channel_arguments)


def _validate_option(option: str, values: Sequence[str], choices: Sequence[str]) -> None:
    if not set(values) <= set(choices):
        hint = f" {REGISTRATION_HINT}" if option == "attention" else ""
        raise ReproError(f"{option} takes {', '.join(choices)}, not {values!r}.{hint}")
