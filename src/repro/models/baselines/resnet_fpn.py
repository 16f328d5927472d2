"""ResNet-50 with a feature pyramid network at any width, and the detector that combines it with torchvision's heads.

Deep Residual Learning for Image Recognition (He et al., 2016), https://arxiv.org/abs/1512.03385
Feature Pyramid Networks for Object Detection (Lin et al., 2017), https://arxiv.org/abs/1612.03144
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.image_list import ImageList
from torchvision.models.resnet import Bottleneck
from torchvision.ops.feature_pyramid_network import ExtraFPNBlock

from repro.losses.targets import Targets
from repro.models.detector import Detector
from repro.models.graph import GraphBuilder, scale_channels

Features = dict[str, Tensor]


def _build_stage(in_channels: int, hidden_channels: int, depth: int, stride: int) -> nn.Sequential:
    shortcut = nn.Sequential(
        nn.Conv2d(in_channels, 4 * hidden_channels, 1, stride, bias=False), nn.BatchNorm2d(4 * hidden_channels)
    )
    blocks = [
        Bottleneck(in_channels, hidden_channels, stride, shortcut),
        *(Bottleneck(4 * hidden_channels, hidden_channels) for _ in range(depth - 1)),
    ]
    for block in blocks:
        nn.init.zeros_(block.bn3.weight)  # a zero-initialized residual speeds up training from scratch
    return nn.Sequential(*blocks)


def build_resnet50_fpn(width: float, stages: Sequence[int], extra_blocks: ExtraFPNBlock) -> BackboneWithFPN:
    """Build the backbone and pyramid. torchvision's own ResNet has no width multiplier.

    Args:
        width: The multiplier of every layer's channels.
        stages: The stages that feed the pyramid, from 0 at stride 4 to 3 at stride 32.
        extra_blocks: Computes the levels above stride 32.
    """
    stem_channels = scale_channels(64, width)
    hidden_channels = [scale_channels(channels, width) for channels in (64, 128, 256, 512)]
    in_channels = [stem_channels, *(4 * channels for channels in hidden_channels)]
    stem_conv = nn.Conv2d(3, stem_channels, 7, 2, 3, bias=False)
    body = nn.Sequential(stem_conv, nn.BatchNorm2d(stem_channels), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
    for n, depth in enumerate((3, 4, 6, 3)):
        body.add_module(f"stage{n}", _build_stage(in_channels[n], hidden_channels[n], depth, stride=2 if n else 1))
    output_names = {f"stage{n}": str(n) for n in stages}
    return BackboneWithFPN(
        body, output_names, [4 * hidden_channels[n] for n in stages], scale_channels(256, width), extra_blocks
    )


def build_small_anchors(scales: Sequence[float]) -> AnchorGenerator:
    """Return anchors of 8 to 128 pixels times each of `scales`. torchvision's are 4 times as large."""
    return AnchorGenerator([[size * scale for scale in scales] for size in (8, 16, 32, 64, 128)], [[0.5, 1, 2]] * 5)


class PyramidHeads(nn.Module):
    """The part of a torchvision detector after its backbone, without its resizing transform."""

    strides: Sequence[int]

    def compute_losses(self, features: Features, targets: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        """Return the scalar loss terms. Each image's target has (M, 4) xyxy "boxes" and (M,) "labels" from 0."""
        raise NotImplementedError

    def detect(self, features: Features, confidence: float, iou: float, max_detections: int) -> list[dict[str, Tensor]]:
        """Return each image's (n, 4) xyxy "boxes", (n,) "scores" and (n,) "labels" from 0, after NMS at `iou`."""
        raise NotImplementedError

    def predict_dense(self, features: Features) -> Any:
        """Run the layers that are evaluated at every anchor, whose shapes do not depend on the data."""
        raise NotImplementedError

    def build_image_list(self, features: Features) -> ImageList:
        """Return images with no channels, because torchvision reads only their sizes."""
        finest = next(iter(features.values()))
        rows, columns = (size * self.strides[0] for size in finest.shape[2:])
        return ImageList(finest.new_empty(len(finest), 0, rows, columns), [(rows, columns)] * len(finest))

    def forward(self, features: Features) -> list[dict[str, Tensor]]:
        return self.detect(features, confidence=0.05, iou=0.5, max_detections=100)


class PyramidDetector(Detector):
    """A detector with torchvision's heads. It has no dense output, so Ultralytics cannot predict with it or export it.

    Args:
        backbone: Returns the pyramid's feature maps.
        heads: Computes losses and detections from them.
        classes: The number of classes.
    """

    def __init__(self, backbone: BackboneWithFPN, heads: PyramidHeads, classes: int) -> None:
        graph = GraphBuilder()
        graph.add(backbone)
        graph.add(heads)
        # Levels past stride 32 round their sizes up, so input sizes need not be multiples of their strides.
        super().__init__(graph, nn.Identity(), classes, [stride for stride in heads.strides if stride <= 32])

    @property
    def heads(self) -> PyramidHeads:
        return cast(PyramidHeads, self.model[1])

    def _extract_pyramid(self, images: Tensor) -> Features:
        # torchvision gives anchors and boxes the features' dtype, and half precision is too coarse for pixels.
        dtype = next(self.parameters()).dtype
        return {name: level.to(dtype) for name, level in self.model[0](images).items()}

    def predict_dense(self, images: Tensor) -> Any:
        """Return the feature maps and the raw outputs at every anchor, for (B, 3, H, W) `images`."""
        features = self._extract_pyramid(images)
        with torch.autocast(images.device.type, enabled=False):
            return features, self.heads.predict_dense(features)

    def compute_losses(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        has_area = (targets.boxes[:, 2:] > targets.boxes[:, :2]).all(1)  # sizes are regressed as logarithms
        masks = (has_area & (targets.image == index) for index in range(len(images)))
        per_image = [{"boxes": targets.boxes[mask], "labels": targets.labels[mask]} for mask in masks]
        features = self._extract_pyramid(images)
        with torch.autocast(images.device.type, enabled=False):
            return self.heads.compute_losses(features, per_image)

    def detect(self, images: Tensor, confidence: float, iou: float, max_detections: int) -> list[Tensor]:
        features = self._extract_pyramid(images)
        with torch.autocast(images.device.type, enabled=False):
            detections = self.heads.detect(features, confidence, iou, max_detections)
        return [
            torch.column_stack([result["boxes"].float(), result["scores"], result["labels"]]) for result in detections
        ]

    def fuse(self, *args: Any, **kwargs: Any) -> PyramidDetector:
        """Apply Conv-BN fusion in place."""
        for module in list(self.modules()):
            for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                    setattr(module, conv_name, fuse_conv_bn_eval(conv.eval(), norm.eval()))
                    setattr(module, norm_name, nn.Identity())
        return self

    def is_fused(self) -> bool:
        return not any(isinstance(module, nn.BatchNorm2d) for module in self.modules())
