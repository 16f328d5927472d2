"""Selects the fastest forward and backward implementation of a convolution on a channels-last CPU tensor.

oneDNN's forward pass and input gradient are fast. Its weight gradient overflows the cache on large feature maps, so
that gradient is computed as a matrix product.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_input

from repro.acceleration.cpu.jit import to_nhwc
from repro.acceleration.cpu.winograd import convolve_winograd

UNFOLD_CHUNK_SIZE = 2**19  # elements unfolded per matrix product
MIN_ONEDNN_PIXELS = 4096  # B * H * W from which oneDNN's speed outweighs its setup overhead


class _PointwiseConvolution(torch.autograd.Function):
    """1x1 convolution without bias."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        ctx.save_for_backward(x, weight)
        return _convolve_pointwise(x, weight)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
        (x, weight), dy = ctx.saved_tensors, dy.contiguous(memory_format=torch.channels_last)
        per_image = to_nhwc(dy).flatten(1, 2).mT @ to_nhwc(x).flatten(1, 2)  # parallel over the batch
        return _convolve_pointwise(dy, weight.transpose(0, 1)), per_image.sum(0).view_as(weight)


def _convolve_pointwise(x: Tensor, weight: Tensor) -> Tensor:
    return torch.mkldnn_convolution(x, weight, None, (0, 0), (1, 1), (1, 1), 1)  # 1-thread `conv2d` skips oneDNN


class _StridedConvolution(torch.autograd.Function):
    """3x3 convolution with stride 2 and padding 1, without bias."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return torch.conv2d(x, weight, None, 2, 1)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        out_channels, in_channels = weight.shape[:2]
        dweight = x.new_zeros(out_channels, 9 * in_channels)
        strip_height = max(UNFOLD_CHUNK_SIZE // (9 * in_channels * dy.shape[3]), 1)
        for image, image_dy in zip(to_nhwc(x), to_nhwc(dy), strict=True):
            padded = nn.functional.pad(image, (0, 0, 1, 1, 1, 1))
            windows = padded.unfold(0, 3, 2).unfold(1, 3, 2).permute(0, 1, 3, 4, 2)  # (H / 2, W / 2, 3, 3, C)
            for strip, strip_dy in zip(windows.split(strip_height), image_dy.split(strip_height), strict=True):
                dweight.addmm_(strip_dy.flatten(0, 1).T, strip.reshape(-1, 9 * in_channels))
        dweight = dweight.view(out_channels, 3, 3, in_channels).permute(0, 3, 1, 2)
        return conv2d_input(x.shape, weight, dy, 2, 1), dweight


def _convolve_dilated(x: Tensor, weight: Tensor) -> Tensor:
    """Compute a 3x3 convolution with dilation 2 as undilated convolutions of the four stride-2 subgrids of `x`."""
    batch_size, _, height, width = x.shape
    grids = x.permute(0, 2, 3, 1).reshape(batch_size, height // 2, 2, width // 2, 2, -1).permute(0, 2, 4, 1, 3, 5)
    y = (
        convolve_winograd(grids.flatten(0, 2).permute(0, 3, 1, 2), weight)
        .permute(0, 2, 3, 1)
        .unflatten(0, (batch_size, 2, 2))
    )
    return y.permute(0, 3, 1, 4, 2, 5).reshape(batch_size, height, width, -1).permute(0, 3, 1, 2)


def _convolve_bfloat16(x: Tensor, conv: nn.Conv2d) -> Tensor:
    """Use oneDNN in bfloat16, but float32 for grouped kernels over 3x3, whose bfloat16 gradient is slow."""
    if conv.groups > 1 and max(conv.kernel_size) > 3:
        with torch.autocast("cpu", enabled=False):
            return conv(x.float()).bfloat16()
    return nn.Conv2d.forward(conv, x)


def convolve(x: Tensor, conv: nn.Conv2d) -> Tensor:
    """Compute `conv(x)`, with gradients, by the fastest implementation for its geometry and input size.

    Args:
        x: A channels-last CPU tensor, (B, in_channels, H, W).
        conv: The layer that holds the weights and the geometry.

    Returns:
        (B, out_channels, H', W'), in bfloat16 under CPU autocast and otherwise in float32.
    """
    if torch.is_autocast_enabled("cpu"):
        return _convolve_bfloat16(x, conv)
    geometry = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups
    pixel_count = x.numel() // x.shape[1]
    if geometry == ((1, 1), (1, 1), (0, 0), (1, 1), 1):
        if conv.bias is None and pixel_count >= MIN_ONEDNN_PIXELS and torch.backends.mkldnn.is_available():
            return _PointwiseConvolution.apply(x, conv.weight)
        return nn.functional.linear(to_nhwc(x), conv.weight.flatten(1), conv.bias).permute(0, 3, 1, 2)
    if conv.bias is None and min(conv.in_channels, conv.out_channels) >= 32:
        if geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and pixel_count >= 512:
            return convolve_winograd(x, conv.weight)
        even_size = x.shape[2] % 2 == x.shape[3] % 2 == 0
        if geometry == ((3, 3), (1, 1), (2, 2), (2, 2), 1) and pixel_count >= MIN_ONEDNN_PIXELS and even_size:
            return _convolve_dilated(x, conv.weight)
        if geometry == ((3, 3), (2, 2), (1, 1), (1, 1), 1):
            return _StridedConvolution.apply(x, conv.weight)
    return conv(x)
