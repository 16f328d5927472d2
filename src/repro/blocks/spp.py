"""The spatial pyramid pooling modules that SMFF-YOLO's Table 4 compares with AASPP."""

import torch
from torch import Tensor, nn
from ultralytics.nn import modules
from ultralytics.nn.modules import SPP, Conv


class SPPF(modules.SPPF):
    """YOLOv5's fast spatial pyramid pooling: Ultralytics' `SPPF`, with the activation after its first convolution.

    https://github.com/ultralytics/yolov5

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels)
        self.cv1.act = nn.SiLU()


class ASPP(nn.Module):
    """Atrous spatial pyramid pooling: the input, its 3x3 maximum and convolutions at dilations 2, 4 and 6.

    This is the small variant in the code of TPH-YOLOv5 (Zhu et al., 2021), https://arxiv.org/abs/2108.11539

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        hidden_channels = in_channels // 2
        dilated = (
            nn.Conv2d(hidden_channels, hidden_channels, 3, padding=rate, dilation=rate, bias=False)
            for rate in (2, 4, 6)
        )
        self.reduce = Conv(in_channels, hidden_channels)
        self.branches = nn.ModuleList([nn.Identity(), nn.MaxPool2d(3, 1, 1), *dilated])
        self.mix = Conv(len(self.branches) * hidden_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, in_channels, H, W) to (B, out_channels, H, W)."""
        x = self.reduce(x)
        return self.mix(torch.cat([branch(x) for branch in self.branches], 1))


class SPPCSPC(nn.Module):
    """Cross-stage partial SPP: SPP between 3x3 convolutions, in parallel with a 1x1 shortcut.

    YOLOv7: Trainable bag-of-freebies sets new state-of-the-art for real-time object detectors (Wang et al., 2023),
    https://arxiv.org/abs/2207.02696

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output.
    """

    pooling: type[nn.Module] = SPP

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        pool = self.pooling(2 * out_channels, out_channels)
        pool.cv1 = Conv(out_channels, out_channels)  # SPP would halve the width before pooling
        self.deep = nn.Sequential(
            Conv(in_channels, out_channels),
            Conv(out_channels, out_channels, 3),
            pool,
            Conv(out_channels, out_channels, 3),
        )
        self.shortcut = Conv(in_channels, out_channels)
        self.mix = Conv(2 * out_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, in_channels, H, W) to (B, out_channels, H, W)."""
        return self.mix(torch.cat([self.deep(x), self.shortcut(x)], 1))


class SPPFCSPC(SPPCSPC):
    """`SPPCSPC`, with the same arguments, whose 5x5, 9x9 and 13x13 pools are three sequential 5x5 pools."""

    pooling = SPPF
