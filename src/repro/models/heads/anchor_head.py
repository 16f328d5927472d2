"""The anchor-based head of YOLOv5, YOLOv7 and SMFF-YOLO."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from repro.losses.predictions import NOMINAL_SIZE
from repro.models.heads.objectness_head import ObjectnessHead


class AnchorHead(ObjectnessHead):
    """One 1x1 convolution per level, as in https://github.com/ultralytics/yolov5.

    Args:
        channels: Channels of each level's feature map, finest first.
        strides: The stride of each level.
        classes: The number of classes.
        anchor_count: Anchors per cell. Until they are fitted, they are squares of 1.5 to 4 strides.
    """

    def __init__(self, channels: Sequence[int], strides: Sequence[int], classes: int, anchor_count: int = 3) -> None:
        sizes = torch.tensor(strides)[:, None] * torch.linspace(1.5, 4, anchor_count)  # (L, A)
        convs = [nn.Conv2d(in_channels, anchor_count * (5 + classes), 1) for in_channels in channels]
        super().__init__(convs, strides, torch.stack([sizes, sizes], 2), classes)
        self.initialize_biases(NOMINAL_SIZE, NOMINAL_SIZE)

    @staticmethod
    def decode(box_logits: Tensor, priors: Tensor) -> Tensor:
        """Decode a center up to half a cell outside its cell, and a size up to 4 times the anchor's."""
        offset, scale = (2 * box_logits.sigmoid()).chunk(2, -1)
        cell, stride, anchor = priors.split([2, 1, 2], -1)
        return torch.cat([(cell + offset - 0.5) * stride, scale * scale * anchor], -1)

    def initialize_biases(self, image_size: int, input_size: int) -> None:
        """Set the objectness and class biases to their prior probabilities.

        YOLOv5 expects 8 objects per image for each anchor shape. Crops are sampled near objects, so a crop is assumed
        to contain a fraction of them proportional to its side length, not its area.

        Args:
            image_size: The long side of a whole image.
            input_size: The side of a training input, which is smaller when training on crops.
        """
        object_count = 8 * min(input_size / image_size, 1)
        for conv, stride in zip(self.branches, self.strides, strict=True):
            bias = conv.get_parameter("bias").detach().view(-1, 5 + self.nc)
            objectness = min(object_count / (input_size / stride) ** 2, 0.02)  # YOLOv5's highest, at stride 32
            bias[:, 4] = math.log(objectness)
            bias[:, 5:] = math.log(0.6 / (self.nc - 0.99))
