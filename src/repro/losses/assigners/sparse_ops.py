"""Operations on flat lists of (box, cell) pairs, which replace the (boxes, cells) tensors of dense assigners."""

import torch
from torch import Tensor

from repro.utils.devices import to_device_async


def list_cells_in_boxes(
    boxes: Tensor, stride: Tensor, shape: Tensor, device: torch.device | None = None
) -> tuple[Tensor, Tensor]:
    """List each pair of a box and a grid cell whose center lies strictly inside it, ordered by box.

    Args:
        boxes: (N, 4) float xyxy boxes in pixels.
        stride: (L,) stride of each level.
        shape: (L, 2) int64 rows and columns of each level.
        device: The device of the result, by default that of `boxes`. Host inputs need no host-device synchronization.

    Returns:
        The (n,) int64 box index and cell index of each pair. Cells are in row-major order, with levels concatenated.
    """
    grid_size = shape.flip(1)  # (L, 2) columns, rows
    grid = boxes[:, None] / stride[:, None] - 0.5  # (N, L, 4) in cells, with centers at integers
    first_cell = (grid[..., :2].floor().long() + 1).clamp(min=0)
    span = (torch.minimum(grid[..., 2:].ceil().long(), grid_size) - first_cell).clamp(min=0)
    level_cell_counts = shape.prod(1)
    level_start = level_cell_counts.cumsum(0) - level_cell_counts
    corner = level_start + first_cell[..., 1] * grid_size[:, 0] + first_cell[..., 0]  # (N, L) top left cell

    count = span.prod(2)
    start, pair_count = count.flatten().cumsum(0).view_as(count) - count, int(count.sum())
    windows = torch.stack((count, start, corner, span[..., 0], grid_size[:, 0].expand_as(count))).flatten(1)
    windows = to_device_async(windows, device or boxes.device)  # (5, N * L), one column for each box and level
    window = torch.repeat_interleave(windows[0], output_size=pair_count)
    start, corner, window_width, level_width = windows[1:, window]
    offset = torch.arange(pair_count, device=window.device) - start
    return window // len(stride), corner + offset // window_width * level_width + offset % window_width


def segment_rank(value: Tensor, group: Tensor) -> Tensor:
    """Rank the values within each group, in descending order. Ties are broken by the lower index.

    Args:
        value: (n,) values.
        group: (n,) int64 group index of each value.

    Returns:
        (n,) int64 ranks, 0 for a group's maximum.
    """
    bits = value.float().view(torch.int32).long()
    sort_key = torch.where(bits < 0, -(bits & 0x7FFFFFFF), bits)  # integers in the order of the floats
    order = torch.argsort((group << 33) - sort_key, stable=True)
    index, sorted_group = torch.arange(len(order), device=order.device), group[order]
    rank = index - torch.searchsorted(sorted_group, sorted_group)  # minus the group's first index
    return torch.empty_like(rank).scatter_(0, order, rank)


def segment_max(value: Tensor, group: Tensor, group_count: int) -> Tensor:
    """Compute the maximum of each group.

    Args:
        value: (n,) values.
        group: (n,) int64 group index of each value.
        group_count: The number of groups.

    Returns:
        (group_count,) maxima in the dtype of `value`, 0 for an empty group.
    """
    return value.new_zeros(group_count).scatter_reduce_(0, group, value, "amax", include_self=False)


def segment_argmax_mask(value: Tensor, group: Tensor, group_count: int) -> Tensor:
    """Select the maximum of each group. Ties are broken by the lower index.

    Args:
        value: (n,) values.
        group: (n,) int64 group index of each value.
        group_count: The number of groups.

    Returns:
        (n,) bool, True at one index per non-empty group.
    """
    index = torch.arange(len(value), device=value.device)
    is_maximum = value == segment_max(value, group, group_count)[group]
    return -index == segment_max(torch.where(is_maximum, -index, -len(value)), group, group_count)[group]
