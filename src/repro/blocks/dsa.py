"""DGF-YOLO's directional structure-aware module."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

KERNELS = {"local": (3, 3), "horizontal": (1, 3), "vertical": (3, 1)}


class DSA(nn.Module):
    """Directional structure-aware module: parallel 3x3, 1x3 and 3x1 convolutions with input-dependent weights.

    Eqs. 4-10 of
    DGF-YOLO: A Degradation-Guided Feature Enhancement Method for Small-Scale Pedestrian Detection in UAV Images

    Args:
        channels: Channels of the input and the output.
        hidden_channels: The width of each branch, which the paper does not state.
        branches: Any of "local", "horizontal" and "vertical". Table 5 ablates them.
        adaptive: Whether an MLP weights the branches.
    """

    def __init__(
        self, channels: int, hidden_channels: int = 32, branches: Sequence[str] = tuple(KERNELS), adaptive: bool = True
    ) -> None:
        super().__init__()
        mlp_channels = max(hidden_channels // 4, 1)
        self.reduce = Conv(channels, hidden_channels)
        self.branches = nn.ModuleList(Conv(hidden_channels, hidden_channels, KERNELS[name]) for name in branches)
        self.mlp = (
            nn.Sequential(nn.Linear(hidden_channels, mlp_channels), nn.ReLU(), nn.Linear(mlp_channels, len(branches)))
            if adaptive
            else None
        )
        self.merge = Conv(hidden_channels * len(branches), channels)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, channels, H, W) to the same shape."""
        x_r = self.reduce(x)
        f = [branch(x_r) for branch in self.branches]  # Eq. 4
        if self.mlp is not None:
            alpha = self.mlp(x_r.mean((2, 3))).softmax(1).to(x_r.dtype)  # Eqs. 5 and 6, (B, branches)
            f = [f_i * alpha[:, i, None, None, None] for i, f_i in enumerate(f)]  # Eq. 7
        return self.merge(torch.cat(f, 1)) + x  # Eqs. 8-10
