"""YOLOX-Nano's depthwise-separable convolutions.

YOLOX: Exceeding YOLO Series in 2021 (Ge et al., 2021), https://arxiv.org/abs/2107.08430
"""

from torch import nn
from ultralytics.nn.modules import C3, Conv


class Separable(nn.Sequential):
    """A depthwise convolution, then a pointwise one, each with BatchNorm and SiLU.

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output.
        kernel_size: Of the depthwise convolution.
        stride: Of the depthwise convolution.
    """

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> None:
        super().__init__(
            Conv(in_channels, in_channels, kernel_size, stride, g=in_channels), Conv(in_channels, out_channels)
        )


class SeparableC3(C3):
    """YOLOv5's C3 with a separable 3x3 convolution in each bottleneck.

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output.
        depth: The number of bottlenecks.
        shortcut: Whether the bottlenecks are residual.
    """

    def __init__(self, in_channels: int, out_channels: int, depth: int, shortcut: bool = True) -> None:
        super().__init__(in_channels, out_channels, depth, shortcut)
        for bottleneck in self.m:
            bottleneck.cv2 = Separable(out_channels // 2, out_channels // 2)
