"""SMFF-YOLO's adaptive atrous spatial pyramid pooling."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv, SpatialAttention

from repro.blocks.attention import ECA


class AASPP(nn.Module):
    """Adaptive atrous spatial pyramid pooling: parallel dilated convolutions with channel and spatial attention.

    Section 3.2 of
    SMFF-YOLO: A Scale-Adaptive YOLO Algorithm with Multi-Level Feature Fusion for Object Detection in UAV Scenes
    (Wang et al., 2023), https://doi.org/10.3390/rs15184580

    The paper's text has neither `reduce` nor `expand`. With them the module has the parameter count of its Table 4.

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output.
        rates: The dilation of each 3x3 branch. There is also one 1x1 branch.
    """

    def __init__(self, in_channels: int, out_channels: int, rates: Sequence[int] = (3, 6, 9)) -> None:
        super().__init__()
        hidden_channels = in_channels // 2
        convs = [
            Conv(hidden_channels, hidden_channels),
            *(Conv(hidden_channels, hidden_channels, 3, d=rate) for rate in rates),
        ]
        self.reduce = Conv(in_channels, hidden_channels)
        self.branches = nn.ModuleList(nn.Sequential(conv, ECA(hidden_channels)) for conv in convs)
        self.shortcut = Conv(in_channels, hidden_channels)
        self.merge = Conv(len(convs) * hidden_channels, hidden_channels, 3)
        self.attend = SpatialAttention(7)
        self.expand = Conv(hidden_channels, out_channels)

    def forward(self, p: Tensor) -> Tensor:
        """Map (B, in_channels, H, W) to (B, out_channels, H, W)."""
        reduced = self.reduce(p)
        y = [branch(reduced) for branch in self.branches]  # Eqs. 1 and 2
        merged = self.shortcut(p) + self.merge(torch.cat(y, 1))  # Eq. 4
        return self.expand(self.attend(merged))  # Eq. 5
