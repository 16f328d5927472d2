"""RetinaNet on ResNet-50 and a feature pyramid, from torchvision's modules.

Focal Loss for Dense Object Detection (Lin et al., 2017), https://arxiv.org/abs/1708.02002
"""

from functools import partial

from torch import Tensor, nn
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.retinanet import RetinaNet, RetinaNetHead
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from repro.losses.assigners.iou_matching import ChunkedMatcher, MatchingInputs
from repro.models.baselines.resnet_fpn import (
    Features,
    PyramidDetector,
    PyramidHeads,
    build_resnet50_fpn,
    build_small_anchors,
)
from repro.models.graph import scale_channels, validate_width


class RetinaNetHeads(PyramidHeads):
    """A class tower and a box tower that all levels share, trained with the focal loss.

    Args:
        backbone: Provides the pyramid's channel count.
        classes: The number of classes.
    """

    strides = (8, 16, 32, 64, 128)

    def __init__(self, backbone: BackboneWithFPN, classes: int) -> None:
        super().__init__()
        anchors = build_small_anchors([2 ** (n / 3) for n in range(3)])
        # Groups of 8 channels, as in torchvision's v2. Without them, the box tower's ReLUs can all become inactive.
        norm = partial(nn.GroupNorm, backbone.out_channels // 8)
        head = RetinaNetHead(backbone.out_channels, anchors.num_anchors_per_location()[0], classes, norm)
        self.parts = RetinaNet(backbone, classes, anchor_generator=anchors, head=head)
        del self.parts.backbone  # the detector owns it
        self.matcher = ChunkedMatcher(high_threshold=0.5, low_threshold=0.4)

    def compute_losses(self, features: Features, targets: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        outputs, anchors = self._run_heads(features)
        matches = [self.matcher(MatchingInputs(target["boxes"], anchors[0])) for target in targets]
        losses = self.parts.head.compute_loss(targets, outputs, anchors, matches)
        return {"box": losses["bbox_regression"], "class": losses["classification"]}

    def detect(self, features: Features, confidence: float, iou: float, max_detections: int) -> list[dict[str, Tensor]]:
        self.parts.score_thresh, self.parts.nms_thresh, self.parts.detections_per_img = confidence, iou, max_detections
        outputs, anchors = self._run_heads(features)
        anchors_per_cell = self.parts.anchor_generator.num_anchors_per_location()[0]
        level_sizes = [level.shape[2:].numel() * anchors_per_cell for level in features.values()]
        by_level = {name: output.split(level_sizes, 1) for name, output in outputs.items()}
        sizes = self.build_image_list(features).image_sizes
        return self.parts.postprocess_detections(by_level, [boxes.split(level_sizes) for boxes in anchors], sizes)

    def predict_dense(self, features: Features) -> dict[str, Tensor]:
        return self.parts.head(list(features.values()))

    def _run_heads(self, features: Features) -> tuple[dict[str, Tensor], list[Tensor]]:
        levels = list(features.values())
        return self.parts.head(levels), self.parts.anchor_generator(self.build_image_list(features), levels)


def build_retinanet(classes: int, width: float = 1.0) -> PyramidDetector:
    """Build RetinaNet, with every layer's channels multiplied by `width`."""
    channels = scale_channels(256, validate_width(width))
    backbone = build_resnet50_fpn(width, (1, 2, 3), LastLevelP6P7(channels, channels))
    return PyramidDetector(backbone, RetinaNetHeads(backbone, classes), classes)
