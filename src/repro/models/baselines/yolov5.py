"""Anchor-based YOLOv5 (release 6, https://github.com/ultralytics/yolov5), and TPH-YOLOv5."""

from collections.abc import Callable

from torch import nn
from ultralytics.nn.modules import Conv

from repro.blocks.csp import C3
from repro.blocks.spp import SPPF
from repro.blocks.swin import SwinC3
from repro.errors import ReproError
from repro.losses.anchor_based_loss import YOLOV5_GAINS, AnchorBasedLoss
from repro.losses.iou import CompleteIoU
from repro.models.anchor_based_detector import AnchorBasedDetector
from repro.models.graph import INPUT_IMAGE, FeatureSpec, GraphBuilder

# Each scale's number of bottlenecks in a neck block, and its width multiplier.
SCALES = {"n": (1, 0.25), "s": (1, 0.5), "m": (2, 0.75), "l": (3, 1.0), "x": (4, 1.25)}

BlockFactory = Callable[..., nn.Module]


def add_csp_backbone(graph: GraphBuilder, depth: int) -> list[FeatureSpec]:
    """Add the backbone without its pooling pyramid, and return its feature maps at strides 4, 8, 16 and 32."""
    features = [graph.add_downsampling(Conv, INPUT_IMAGE, 64, 6, 2, 2)]
    for channels, repeats in ((128, 1), (256, 2), (512, 3), (1024, 1)):
        features.append(
            graph.add_block(C3, graph.add_downsampling(Conv, features[-1], channels, 3, 2), channels, repeats * depth)
        )
    return features[1:]


def add_path_aggregation(
    graph: GraphBuilder, features: list[FeatureSpec], depth: int, conv: BlockFactory = Conv, c3: BlockFactory = C3
) -> list[FeatureSpec]:
    """Add the PANet neck of YOLOv5 and YOLOX on `features` at strides 8, 16 and 32, and return its outputs."""
    t5 = graph.add_block(Conv, features[2], 512)
    t4 = graph.add_block(Conv, graph.add_block(c3, [graph.add_upsampling(t5), features[1]], 512, depth, False), 256)
    p3 = graph.add_block(c3, [graph.add_upsampling(t4), features[0]], 256, depth, False)
    p4 = graph.add_block(c3, [graph.add_downsampling(conv, p3, 256, 3, 2), t4], 512, depth, False)
    p5 = graph.add_block(c3, [graph.add_downsampling(conv, p4, 512, 3, 2), t5], 1024, depth, False)
    return [p3, p4, p5]


def _build_loss() -> AnchorBasedLoss:
    return AnchorBasedLoss(CompleteIoU(), YOLOV5_GAINS, ota=False)


def build_yolov5(classes: int, scale: str = "l", width: float = 1.0) -> AnchorBasedDetector:
    """Build YOLOv5 at `scale` n, s, m, l or x, with every layer's channels multiplied by `width`."""
    if scale not in list(SCALES):
        raise ReproError(f"YOLOv5 has no scale {scale!r}. Its scales are: {', '.join(SCALES)}.")
    depth, scale_width = SCALES[scale]
    graph = GraphBuilder(width=width, scale=scale_width)
    _, c3, c4, c5 = add_csp_backbone(graph, depth)
    features = add_path_aggregation(graph, [c3, c4, graph.add_block(SPPF, c5, 1024)], depth)
    return AnchorBasedDetector(graph, features, _build_loss(), classes)


def build_tph_yolov5n(classes: int) -> AnchorBasedDetector:
    """Build TPH-YOLOv5 (Zhu et al., 2021, https://arxiv.org/abs/2108.11539) at YOLOv5n's width.

    The authors' depth is kept, because it is closest to the size that DGF-YOLO reports.
    """
    depth, swin_depth = 3, 2
    graph = GraphBuilder(width=SCALES["n"][1])
    c2, c3, c4, c5 = add_csp_backbone(graph, depth)
    t5 = graph.add_block(Conv, graph.add_block(SPPF, c5, 1024), 512)
    t4 = graph.add_block(Conv, graph.add_block(C3, [graph.add_upsampling(t5), c4], 512, depth, False), 256)
    t3 = graph.add_block(Conv, graph.add_block(C3, [graph.add_upsampling(t4), c3], 256, depth, False), 128)
    features = [graph.add_block(SwinC3, [graph.add_upsampling(t3), c2], 128, swin_depth)]
    for channels, laterals in ((256, [t3, c3]), (512, [t4, c4]), (1024, [t5])):
        features.append(
            graph.add_block(
                SwinC3,
                [graph.add_downsampling(Conv, features[-1], channels // 2, 3, 2), *laterals],
                channels,
                swin_depth,
            )
        )
    return AnchorBasedDetector(graph, features, _build_loss(), classes, anchor_count=4)
