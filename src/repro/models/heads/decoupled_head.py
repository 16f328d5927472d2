"""YOLOX's anchor-free head, with the separable convolutions of YOLOX-Nano."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from repro.blocks.separable import Separable
from repro.models.heads.objectness_head import ObjectnessHead

PRIOR_PROBABILITY = 0.01  # of objectness and of each class, at initialization


def _build_tower(hidden_channels: int, box_channels: int, score_channels: int) -> nn.Sequential:
    output_conv = nn.Conv2d(hidden_channels, box_channels + score_channels, 1)
    nn.init.constant_(
        output_conv.get_parameter("bias")[box_channels:], math.log(PRIOR_PROBABILITY / (1 - PRIOR_PROBABILITY))
    )
    return nn.Sequential(
        Separable(hidden_channels, hidden_channels), Separable(hidden_channels, hidden_channels), output_conv
    )


class _DecoupledBranch(nn.Module):
    def __init__(self, in_channels: int, hidden_channels: int, classes: int) -> None:
        super().__init__()
        self.stem = Conv(in_channels, hidden_channels)
        self.locate = _build_tower(hidden_channels, box_channels=4, score_channels=1)
        self.classify = _build_tower(hidden_channels, box_channels=0, score_channels=classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        return torch.cat([self.locate(x), self.classify(x)], 1)


class DecoupledHead(ObjectnessHead):
    """One tower for the box and objectness and one for the classes, both as wide as the finest feature map.

    YOLOX: Exceeding YOLO Series in 2021 (Ge et al., 2021), https://arxiv.org/abs/2107.08430

    Args:
        channels: Channels of each level's feature map, finest first.
        strides: The stride of each level.
        classes: The number of classes.
    """

    def __init__(self, channels: Sequence[int], strides: Sequence[int], classes: int) -> None:
        cell_sizes = torch.tensor([[[stride, stride]] for stride in strides], dtype=torch.float32)
        super().__init__(
            [_DecoupledBranch(in_channels, channels[0], classes) for in_channels in channels],
            strides,
            cell_sizes,
            classes,
        )

    @staticmethod
    def decode(box_logits: Tensor, priors: Tensor) -> Tensor:
        """Decode a center as an offset from its cell's corner, and a size as a logarithm, both in strides."""
        offset, scale = box_logits.chunk(2, -1)
        cell, stride, size = priors.split([2, 1, 2], -1)
        return torch.cat([(cell + offset) * stride, scale.clamp(max=10).exp() * size], -1)  # areas must stay finite
