"""YOLOv7 at its standard size, whose backbone SMFF-YOLO shares.

YOLOv7: Trainable bag-of-freebies sets new state-of-the-art for real-time object detectors (Wang et al., 2023),
https://arxiv.org/abs/2207.02696
"""

from functools import partial

from ultralytics.nn.modules import Conv, RepConv

from repro.blocks.elan import ELAN, PoolDown
from repro.blocks.spp import SPPCSPC
from repro.losses.anchor_based_loss import YOLOV7_GAINS, AnchorBasedLoss
from repro.losses.iou import CompleteIoU
from repro.models.anchor_based_detector import AnchorBasedDetector
from repro.models.graph import INPUT_IMAGE, FeatureSpec, GraphBuilder

_BackboneELAN = partial(ELAN, split_ratio=0.25, chain_ratio=0.25, concat_interval=2)
_NeckELAN = partial(ELAN, split_ratio=1.0, chain_ratio=0.5)
HeadConv = partial(RepConv, bn=True)  # with an identity branch wherever the width is kept


def add_elan_backbone(graph: GraphBuilder) -> list[FeatureSpec]:
    """Add the backbone, and return its feature maps at strides 4, 8, 16 and 32."""
    x = graph.add_downsampling(Conv, graph.add_block(Conv, INPUT_IMAGE, 32, 3), 64, 3, 2)
    x = graph.add_downsampling(Conv, graph.add_block(Conv, x, 64, 3), 128, 3, 2)
    features = [graph.add_block(_BackboneELAN, x, 256)]
    for in_channels, out_channels in ((256, 512), (512, 1024), (1024, 1024)):
        features.append(
            graph.add_block(_BackboneELAN, graph.add_downsampling(PoolDown, features[-1], in_channels), out_channels)
        )
    return features


def build_yolov7(classes: int, width: float = 1.0) -> AnchorBasedDetector:
    """Build YOLOv7, with every layer's channels multiplied by `width`."""
    graph = GraphBuilder(width=width)
    _, c3, c4, c5 = add_elan_backbone(graph)
    t5 = graph.add_block(SPPCSPC, c5, 512)
    t4 = graph.add_block(
        _NeckELAN, [graph.add_block(Conv, c4, 256), graph.add_upsampling(graph.add_block(Conv, t5, 256))], 256
    )
    p3 = graph.add_block(
        _NeckELAN, [graph.add_block(Conv, c3, 128), graph.add_upsampling(graph.add_block(Conv, t4, 128))], 128
    )
    p4 = graph.add_block(_NeckELAN, [graph.add_downsampling(PoolDown, p3, 256), t4], 256)
    p5 = graph.add_block(_NeckELAN, [graph.add_downsampling(PoolDown, p4, 512), t5], 512)
    features = [graph.add_block(HeadConv, source, channels) for source, channels in ((p3, 256), (p4, 512), (p5, 1024))]
    return AnchorBasedDetector(graph, features, AnchorBasedLoss(CompleteIoU(), YOLOV7_GAINS, ota=True), classes)
