"""Faster R-CNN on ResNet-50 and a feature pyramid, from torchvision's modules.

Faster R-CNN: Towards Real-Time Object Detection with Region Proposal Networks (Ren et al., 2015),
https://arxiv.org/abs/1506.01497
"""

from torch import Tensor
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FasterRCNN, FastRCNNPredictor, TwoMLPHead
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from repro.losses.assigners.iou_matching import ChunkedMatcher, MatchingInputs
from repro.losses.assigners.sampling import SynchronizedSampler
from repro.losses.predictions import NOMINAL_SIZE
from repro.models.baselines.resnet_fpn import (
    Features,
    PyramidDetector,
    PyramidHeads,
    build_resnet50_fpn,
    build_small_anchors,
)
from repro.models.graph import scale_channels, validate_width

PROPOSAL_COUNT, REGION_COUNT = 2000, 512  # for each training image, as in torchvision
_LOSS_NAMES = {
    "loss_box_reg": "box",
    "loss_classifier": "class",
    "loss_rpn_box_reg": "proposal_box",
    "loss_objectness": "objectness",
}


class FasterRCNNHeads(PyramidHeads):
    """The region proposal network and the RoI heads. Within them, class 0 is the background.

    Args:
        backbone: Provides the pyramid's channel count.
        classes: The number of foreground classes.
        hidden_channels: The width of the RoI head's MLP.
    """

    strides = (4, 8, 16, 32, 64)

    def __init__(self, backbone: BackboneWithFPN, classes: int, hidden_channels: int) -> None:
        super().__init__()
        upstream = FasterRCNN(
            backbone,
            rpn_anchor_generator=build_small_anchors([1]),
            box_head=TwoMLPHead(backbone.out_channels * 7 * 7, hidden_channels),
            box_predictor=FastRCNNPredictor(hidden_channels, 1 + classes),
        )
        self.rpn, self.roi_heads = upstream.rpn, upstream.roi_heads
        self.rpn.box_similarity = MatchingInputs
        self.rpn.proposal_matcher = ChunkedMatcher(high_threshold=0.7, low_threshold=0.3)
        for stage in (self.rpn, self.roi_heads):
            stage.fg_bg_sampler = SynchronizedSampler(stage.fg_bg_sampler)

    def compute_losses(self, features: Features, targets: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        # A whole image's number of regions would make a small crop cost nearly as much as the image.
        area_fraction = min(self.build_image_list(features).tensors.shape[2:].numel() / NOMINAL_SIZE**2, 1)
        self.rpn._pre_nms_top_n["training"] = max(round(PROPOSAL_COUNT * area_fraction), 128)
        self.roi_heads.fg_bg_sampler.sampler.batch_size_per_image = max(round(REGION_COUNT * area_fraction), 64)
        _, losses = self._run_heads(features, [target | {"labels": target["labels"] + 1} for target in targets])
        return {name: losses[upstream_name] for upstream_name, name in _LOSS_NAMES.items()}

    def detect(self, features: Features, confidence: float, iou: float, max_detections: int) -> list[dict[str, Tensor]]:
        self.roi_heads.score_thresh, self.roi_heads.nms_thresh = confidence, iou
        self.roi_heads.detections_per_img = max_detections
        detections, _ = self._run_heads(features, None)
        return [result | {"labels": result["labels"] - 1} for result in detections]

    def predict_dense(self, features: Features) -> tuple[list[Tensor], list[Tensor]]:
        return self.rpn.head(list(features.values()))

    def _run_heads(
        self, features: Features, targets: list[dict[str, Tensor]] | None
    ) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        # In these two modules, `training` only selects between losses and detections.
        self.rpn.training = self.roi_heads.training = targets is not None
        images = self.build_image_list(features)
        proposals, rpn_losses = self.rpn(images, features, targets)
        detections, roi_losses = self.roi_heads(features, proposals, images.image_sizes, targets)
        rpn_losses = {name: loss * self.rpn.fg_bg_sampler.loss_scale for name, loss in rpn_losses.items()}
        roi_losses = {name: loss * self.roi_heads.fg_bg_sampler.loss_scale for name, loss in roi_losses.items()}
        return detections, rpn_losses | roi_losses


def build_faster_rcnn(classes: int, width: float = 1.0) -> PyramidDetector:
    """Build Faster R-CNN, with every layer's channels multiplied by `width`."""
    backbone = build_resnet50_fpn(validate_width(width), (0, 1, 2, 3), LastLevelMaxPool())
    return PyramidDetector(backbone, FasterRCNNHeads(backbone, classes, scale_channels(1024, width)), classes)
