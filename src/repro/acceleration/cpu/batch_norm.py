"""Fused BatchNorm and SiLU for training: four passes over memory, against PyTorch's nine."""

import math
from typing import Any

import numpy as np
import torch
from numba import prange
from numpy import float32 as f32
from numpy.typing import NDArray
from torch import Tensor, nn

from repro.acceleration.cpu.jit import as_array, inline, load_float32, parallel, serial, store_float32, to_nhwc

BLOCK_ROWS = 64  # rows per partial sum; fixed, so that the result does not depend on the thread count
LN2 = math.log(2)
ROUNDING_OFFSET = f32(1.5 * 2**23 + 127)  # adding it leaves the nearest integer, plus 127, in the low bits
ROW_LENGTH = 256  # layers with few channels pack several pixels into a row of up to this length, for SIMD


@inline
def _sigmoid(z: Any) -> Any:
    """Compute e^-z as 2^n 2^f, with the (3, 3) Pade approximant of 2^f, because `exp` does not vectorize."""
    t = min(max(z * f32(-1 / LN2), f32(-60)), f32(60))
    rounded = f32(t + ROUNDING_OFFSET)
    f = t - (rounded - ROUNDING_OFFSET)
    even, odd = f32(1) + f * f * f32(LN2**2 / 10), f * (f32(LN2 / 2) + f * f * f32(LN2**3 / 120))
    power = np.int32(rounded.view(np.int32) << 23).view(np.float32)
    return (even - odd) / (even - odd + (even + odd) * power)


@serial
def _repeat_values(values: NDArray, width: int) -> NDArray:
    row = np.empty(width, f32)
    for j in range(width):
        row[j] = load_float32(values, j % len(values))
    return row


@serial
def _reduce_means(sums: NDArray, channels: int, count: int) -> NDArray:
    """Reduce (blocks, 2, width) partial sums to (2, channels) means, in float64."""
    column_sums, means = np.zeros(sums.shape[1:]), np.zeros((2, channels))
    for block in sums:
        for k in range(2):
            for j in range(block.shape[1]):
                column_sums[k, j] += block[k, j]
    for j in range(sums.shape[2]):
        for k in range(2):
            means[k, j % channels] += column_sums[k, j] / count
    return means


@parallel
def _sum_moments(x: NDArray, shift: NDArray, sums: NDArray) -> None:
    for block in prange(len(sums)):
        # Local accumulators are faster than adding into `sums`.
        first_moment, second_moment = np.zeros(x.shape[1], f32), np.zeros(x.shape[1], f32)
        for i in range(block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, len(x))):
            row = x[i]
            for j in range(len(row)):
                d = load_float32(row, j) - shift[j]
                first_moment[j] += d
                second_moment[j] += d * d
        for j in range(len(first_moment)):
            sums[block, 0, j], sums[block, 1, j] = first_moment[j], second_moment[j]


@parallel
def _apply_affine_activation(x: NDArray, mean: NDArray, gain: NDArray, bias: NDArray, silu: bool, y: NDArray) -> None:
    for i in prange(len(x)):
        row, out = x[i], y[i]
        for j in range(len(row)):
            z = (load_float32(row, j) - mean[j]) * gain[j] + bias[j]
            store_float32(out, j, z * _sigmoid(z) if silu else z)


@parallel
def _backward_activation(x: NDArray, dy: NDArray, affine: NDArray, silu: bool, dz: NDArray, sums: NDArray) -> None:
    for block in prange(len(sums)):
        mean, gain, bias = affine[0], affine[1], affine[2]
        first_moment, second_moment = sums[block, 0], sums[block, 1]
        for i in range(block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, len(x))):
            row, dy_row, out = x[i], dy[i], dz[i]
            for j in range(len(row)):
                z = (load_float32(row, j) - mean[j]) * gain[j] + bias[j]
                s, dy_j = _sigmoid(z), load_float32(dy_row, j)
                store_float32(out, j, dy_j * s * (f32(1) + z * (f32(1) - s)) if silu else dy_j)
            for j in range(len(row)):
                first_moment[j] += load_float32(out, j)
                second_moment[j] += load_float32(out, j) * (load_float32(row, j) - mean[j])


@parallel
def _backward_normalization(
    x: NDArray, mean: NDArray, gain: NDArray, offset: NDArray, slope: NDArray, dz: NDArray
) -> None:
    for i in prange(len(x)):
        row, out = x[i], dz[i]
        for j in range(len(row)):
            store_float32(
                out, j, gain[j] * (load_float32(out, j) - offset[j] - (load_float32(row, j) - mean[j]) * slope[j])
            )


@serial
def _forward(x: NDArray, state: tuple, momentum: float, eps: float, silu: bool, y: NDArray) -> tuple:
    gamma, beta, running_mean, running_variance = state
    channels, width = len(gamma), x.shape[1]
    count = x.size // channels
    shift = _repeat_values(x[len(x) // 2, :channels], width)  # shifting by a sample avoids cancellation
    sums = np.zeros((-(-len(x) // BLOCK_ROWS), 2, width), f32)
    _sum_moments(x, shift, sums)
    means = _reduce_means(sums, channels, count)
    affine, scale = np.empty((3, width), f32), np.empty(channels)
    for c in range(channels):
        mean, variance = shift[c] + means[0, c], max(means[1, c] - means[0, c] ** 2, 0.0)
        running_mean[c] += momentum * (mean - running_mean[c])
        running_variance[c] += momentum * (variance * count / (count - 1) - running_variance[c])
        scale[c] = 1 / math.sqrt(variance + eps)
        for j in range(c, width, channels):
            affine[0, j], affine[1, j], affine[2, j] = mean, gamma[c] * scale[c], beta[c]
    _apply_affine_activation(x, affine[0], affine[1], affine[2], silu, y)
    return affine, scale


@serial
def _backward(x: NDArray, dy: NDArray, affine: NDArray, scale: NDArray, silu: bool, dx: NDArray) -> tuple:
    width, count = x.shape[1], x.size // len(scale)
    sums = np.zeros((-(-len(x) // BLOCK_ROWS), 2, width), f32)
    _backward_activation(x, dy, affine, silu, dx, sums)
    means = _reduce_means(sums, len(scale), count)
    _backward_normalization(
        x, affine[0], affine[1], _repeat_values(means[0], width), _repeat_values(means[1] * scale * scale, width), dx
    )
    return (means[1] * scale * count).astype(f32), (means[0] * count).astype(f32)


class _BatchNormSiLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gamma: Tensor, beta: Tensor, norm: Any, silu: bool) -> Tensor:
        y = torch.empty_like(x, memory_format=torch.channels_last)
        state = as_array(gamma), as_array(beta), as_array(norm.running_mean), as_array(norm.running_var)
        ctx.statistics = _forward(_view_rows(x), state, norm.momentum, norm.eps, silu, _view_rows(y))
        ctx.silu = silu
        ctx.save_for_backward(x)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        dx = torch.empty_like(x, memory_format=torch.channels_last)
        affine, scale = ctx.statistics
        dgamma, dbeta = _backward(_view_rows(x), _view_rows(dy), affine, scale, ctx.silu, _view_rows(dx))
        return dx, torch.from_numpy(dgamma), torch.from_numpy(dbeta), None, None


def _view_rows(x: Tensor) -> NDArray:
    channels = x.shape[1]
    pixels_per_row = math.gcd(x.numel() // channels, 1 << (ROW_LENGTH // channels).bit_length() >> 1 or 1)
    return as_array(to_nhwc(x)).reshape(-1, channels * pixels_per_row)


def batch_norm_silu(x: Tensor, norm: nn.BatchNorm2d, silu: bool) -> Tensor:
    """Compute `norm(x)` in training mode, then optionally SiLU. Only `x` is saved for the backward pass.

    Args:
        x: A float32 or bfloat16 CPU tensor, (B, C, H, W).
        norm: The layer that holds the parameters. Its running mean and variance are updated in place.
        silu: Whether to apply SiLU to the output.

    Returns:
        A channels-last tensor of the shape and dtype of `x`.
    """
    return _BatchNormSiLU.apply(x, norm.weight, norm.bias, norm, silu)
