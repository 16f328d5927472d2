"""The box branch of an anchor-free head, run only at selected cells. At stride 4 it is 30 % of a nano network."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad, silu

MAX_SPARSE_FRACTION = 0.12  # with more of a level's cells selected, a dense convolution is faster


def run_branch_at_cells(branch: Any, level: Tensor, cells: Tensor) -> Tensor:
    """Run a box branch at selected cells of one feature map.

    Args:
        branch: Two 3x3 `Conv`s and a 1x1 convolution. They run densely before Conv-BN fusion, or without SiLU.
        level: (C, H, W) feature map.
        cells: (n,) int64 row-major cell indices.

    Returns:
        (n, 4 * reg_max) box logits.
    """
    _, height, width = level.shape
    is_silu = isinstance(branch[0].act, nn.SiLU | nn.Identity)  # a prepacked convolution includes its SiLU
    if hasattr(branch[0], "bn") or not is_silu or len(cells) > MAX_SPARSE_FRACTION * height * width:
        return branch(level[None])[0].permute(1, 2, 0).flatten(0, 1)[cells]
    padded_width, offsets = width + 2, torch.arange(-1, 2, device=cells.device)
    window = (offsets[:, None] * padded_width + offsets).flatten()  # offsets in a feature map with padding 1
    centers = (cells // width + 1) * padded_width + cells % width + 1
    hidden_cells, windows = torch.unique(centers[:, None] + window, return_inverse=True)
    row, column = hidden_cells // padded_width, hidden_cells % padded_width
    (inside,) = ((row > 0) & (row <= height) & (column > 0) & (column <= width)).nonzero(as_tuple=True)

    first_conv, second_conv = (next(m for m in layer.modules() if isinstance(m, nn.Conv2d)) for layer in branch[:2])
    pixels = pad(level.permute(1, 2, 0), (0, 0, 1, 1, 1, 1)).flatten(0, 1)
    hidden = level.new_zeros(len(hidden_cells), first_conv.out_channels)  # border cells stay 0, equal to zero padding
    hidden[inside] = _convolve_rows(first_conv, pixels, hidden_cells[inside, None] + window)
    return linear(_convolve_rows(second_conv, hidden, windows), branch[2].weight.flatten(1), branch[2].bias)


def _convolve_rows(conv: nn.Conv2d, rows: Tensor, windows: Tensor) -> Tensor:
    patches = rows.index_select(0, windows.flatten()).view(-1, 9 * conv.in_channels)
    return silu(linear(patches, conv.weight.permute(0, 2, 3, 1).flatten(1), conv.bias), inplace=True)
