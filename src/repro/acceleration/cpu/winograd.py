"""3x3 convolution by Winograd's F(4x4, 3x3), which needs 25 % of the multiplications of the direct algorithm.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2016, https://arxiv.org/abs/1509.09308. `B_T`, `G`
and `A_T` are the paper's input, filter and output transforms. A band is a row of tiles: four rows of one image.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from repro.acceleration.cpu.jit import as_array, parallel, serial, to_nhwc

B_T = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    np.float32,
)
A_T = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]], np.float32)
A = np.pad(A_T.T, ((0, 0), (1, 1)))  # padded to read the central 4x4 of a 6x6 tile
G = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
G_BOTH = torch.kron(G, G)  # (36, 9), both axes at once
CHUNK_SIZE = 24_000  # tiles x channels per matrix product, small enough to stay in the CPU cache


@serial
def _combine_rows(m: NDArray, flat: NDArray, start: int, step: int, out: NDArray) -> None:
    """Write to `out` the sum of six slices of `flat`, `step` elements apart, weighted by `m`."""
    a, b, c = flat[start:], flat[start + step :], flat[start + 2 * step :]
    d, e, f = flat[start + 3 * step :], flat[start + 4 * step :], flat[start + 5 * step :]
    m0, m1, m2, m3, m4, m5 = m[0], m[1], m[2], m[3], m[4], m[5]
    for k in range(len(out)):
        out[k] = (m0 * a[k] + m1 * b[k] + m2 * c[k]) + (m3 * d[k] + m4 * e[k] + m5 * f[k])


@serial
def _copy_values(source: NDArray, out: NDArray) -> None:
    for k in range(len(out)):
        out[k] = source[k]


@parallel
def _transform_input_tiles(x: NDArray, m: NDArray, first_band: int, tiles: NDArray) -> None:
    """Compute m X m^T for each 6x6 tile X: from (B, H, W, C) to `tiles`, (36, bands, tiles per band * C)."""
    _, height, width, channels = x.shape
    bands_per_image, row_length = -(-height // 4), tiles.shape[2]
    for band in prange(tiles.shape[1]):
        image, top = (first_band + band) // bands_per_image, (first_band + band) % bands_per_image * 4 - 1
        # Columns are grouped by their index modulo 4, so that the six columns of a tile have a constant stride.
        phase_length = row_length + channels
        rows, combined = np.zeros(6 * 4 * phase_length, np.float32), np.empty(6 * phase_length, np.float32)
        for r in range(max(0, -top), min(6, height - top)):
            for column in range(width):
                offset = (r * 4 + (column + 1) % 4) * phase_length + (column + 1) // 4 * channels
                for c in range(channels):
                    rows[np.uint64(offset + c)] = x[image, top + r, column, c]
        for i in range(6):
            _combine_rows(m[i], rows, 0, 4 * phase_length, combined[: 4 * phase_length])
            _copy_values(combined[channels:], combined[4 * phase_length : 6 * phase_length - channels])
            for j in range(6):
                _combine_rows(m[j], combined, 0, phase_length, tiles[i * 6 + j, band])


@parallel
def _transform_output_tiles(tiles: NDArray, m: NDArray, first_band: int, y: NDArray) -> None:
    """Compute the 4x4 output m M m^T of each tile M: from (36, bands, tiles per band * C) to `y`, (B, H, W, C)."""
    _, height, width, channels = y.shape
    bands_per_image, bands, row_length = -(-height // 4), tiles.shape[1], tiles.shape[2]
    flat = tiles.reshape(-1)
    for band in prange(bands):
        image, top = (first_band + band) // bands_per_image, (first_band + band) % bands_per_image * 4
        combined, out = np.empty(6 * row_length, np.float32), np.empty(row_length, np.float32)
        for i in range(min(4, height - top)):
            for j in range(6):
                _combine_rows(
                    m[i],
                    flat,
                    (j * bands + band) * row_length,
                    6 * bands * row_length,
                    combined[j * row_length : (j + 1) * row_length],
                )
            for j in range(4):
                _combine_rows(m[j], combined, 0, row_length, out)
                for column in range(j, width, 4):
                    offset = column // 4 * channels
                    for c in range(channels):
                        y[image, top + i, column, c] = out[np.uint64(offset + c)]


def _split_bands(x: Tensor, channels: int) -> Iterator[range]:
    bands, tiles_per_band = len(x) * -(-x.shape[1] // 4), -(-x.shape[2] // 4)
    step = 2 * max(CHUNK_SIZE // (2 * tiles_per_band * channels), 1)
    return (range(first_band, min(first_band + step, bands)) for first_band in range(0, bands, step))


def _compute_tiles(x: Tensor, m: NDArray, bands: range) -> Tensor:
    tiles = x.new_empty(36, len(bands), -(-x.shape[2] // 4) * x.shape[3])
    _transform_input_tiles(as_array(x), m, bands.start, as_array(tiles))
    return tiles.view(36, -1, x.shape[3])


def transform_weight(weight: Tensor) -> Tensor:
    """Compute G g G^T for each 3x3 kernel g of `weight`. Returns (36, in_channels, out_channels)."""
    return (G_BOTH @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, weight.shape[1], -1)


def convolve_transformed(x: Tensor, u: Tensor) -> Tensor:
    """Convolve with weights that are already in the Winograd domain. No gradient is recorded.

    Args:
        x: A contiguous float32 tensor, (B, H, W, in_channels).
        u: The transformed weights, (36, in_channels, out_channels).

    Returns:
        A channels-last tensor, (B, out_channels, H, W).
    """
    _, in_channels, out_channels = u.shape
    y = torch.empty(len(x), out_channels, *x.shape[1:3], memory_format=torch.channels_last)
    for bands in _split_bands(x, max(in_channels, out_channels)):
        products = torch.bmm(_compute_tiles(x, B_T, bands), u).view(36, len(bands), -1)
        _transform_output_tiles(as_array(products), A_T, bands.start, as_array(to_nhwc(y)))
    return y


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        x = to_nhwc(x)
        ctx.save_for_backward(x, weight)
        return convolve_transformed(x, transform_weight(weight))

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
        (x, weight), dy = ctx.saved_tensors, to_nhwc(dy)
        out_channels, in_channels = weight.shape[:2]
        du = x.new_zeros(36, out_channels, in_channels)
        for bands in _split_bands(x, max(in_channels, out_channels)):
            du.baddbmm_(_compute_tiles(dy, A, bands).mT, _compute_tiles(x, B_T, bands))
        dweight = (G_BOTH.T @ du.view(36, -1)).view(3, 3, out_channels, in_channels).permute(2, 3, 0, 1)
        return convolve_transformed(dy, transform_weight(weight.flip(2, 3).transpose(0, 1))), dweight


def convolve_winograd(x: Tensor, weight: Tensor) -> Tensor:
    """Compute `conv2d(x, weight, padding=1)`, with gradients.

    Args:
        x: A float32 CPU tensor, (B, in_channels, H, W).
        weight: (out_channels, in_channels, 3, 3).

    Returns:
        A channels-last tensor, (B, out_channels, H, W).
    """
    return _Winograd.apply(x, weight)
