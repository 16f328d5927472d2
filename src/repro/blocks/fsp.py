"""DGF-YOLO's fine-grained structure preservation module."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv


class FSP(nn.Module):
    """Fine-grained structure preservation: two depthwise convolutions in parallel with two dilated ones.

    Eqs. 19-23 of
    DGF-YOLO: A Degradation-Guided Feature Enhancement Method for Small-Scale Pedestrian Detection in UAV Images

    Args:
        channels: Channels of the input and the output.
        hidden_channels: The width of each branch, which the paper does not state.
        branches: "local" (depthwise), "context" (dilated) or both. Table 7 ablates them.
    """

    def __init__(
        self, channels: int, hidden_channels: int = 32, branches: Sequence[str] = ("local", "context")
    ) -> None:
        super().__init__()
        conv_options = {"local": {"g": hidden_channels}, "context": {"d": 2}}  # Eqs. 19 and 20
        self.reduce = Conv(channels, hidden_channels)
        self.branches = nn.ModuleList(
            nn.Sequential(*(Conv(hidden_channels, hidden_channels, 3, **conv_options[name]) for _ in range(2)))
            for name in branches
        )
        self.merge = Conv(hidden_channels * len(branches), channels)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, channels, H, W) to the same shape."""
        x_f = self.reduce(x)
        f_cat = torch.cat([branch(x_f) for branch in self.branches], 1)  # Eq. 21
        return self.merge(f_cat) + x  # Eqs. 22 and 23
