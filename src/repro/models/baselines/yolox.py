"""YOLOX-Nano.

YOLOX: Exceeding YOLO Series in 2021 (Ge et al., 2021), https://arxiv.org/abs/2107.08430
"""

from ultralytics.nn.modules import SPP, Focus

from repro.blocks.separable import Separable, SeparableC3
from repro.losses.yolox_loss import YoloxLoss
from repro.models.baselines.yolov5 import add_path_aggregation
from repro.models.detector import Detector
from repro.models.graph import INPUT_IMAGE, GraphBuilder
from repro.models.heads.decoupled_head import DecoupledHead


def build_yolox_nano(classes: int) -> Detector:
    """Build YOLOX-Nano for `classes` classes."""
    graph = GraphBuilder(width=0.25)
    features = [graph.add_downsampling(Focus, INPUT_IMAGE, 64, 3)]
    for channels, depth in ((128, 1), (256, 3), (512, 3)):
        features.append(
            graph.add_block(
                SeparableC3, graph.add_downsampling(Separable, features[-1], channels, 3, 2), channels, depth
            )
        )
    pooled = graph.add_block(SPP, graph.add_downsampling(Separable, features[-1], 1024, 3, 2), 1024)
    features.append(graph.add_block(SeparableC3, pooled, 1024, 1, False))
    strides = graph.add_head(
        DecoupledHead, add_path_aggregation(graph, features[2:], 1, Separable, SeparableC3), classes
    )
    return Detector(graph, YoloxLoss(), classes, strides)
