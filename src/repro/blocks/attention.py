"""The attention modules that DGF-YOLO's Table 6 compares with DGA: CBAM, ECA, CA and EMA."""

import math

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv, SpatialAttention


class CBAM(nn.Module):
    """Channel attention from average and max pooling, then spatial attention. DGF-YOLO's Eq. 12.

    CBAM: Convolutional Block Attention Module (Woo et al., 2018), https://arxiv.org/abs/1807.06521

    Ultralytics' `CBAM` has no max-pool branch and no bottleneck, so only its spatial layer is used.

    Args:
        channels: Channels of the input and the output.
        reduction: The ratio of `channels` to the MLP's hidden width.
    """

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        hidden_channels = max(channels // reduction, 1)
        self.mlp = nn.Sequential(
            nn.Linear(channels, hidden_channels, bias=False),
            nn.ReLU(),
            nn.Linear(hidden_channels, channels, bias=False),
        )
        self.spatial = SpatialAttention(7)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, channels, H, W) to the same shape."""
        x = x.permute(0, 2, 3, 1)  # keeps every gradient in channels-last layout
        m_c = torch.add(*map(self.mlp, _pool_mean_and_max(x.flatten(1, 2), 1))).sigmoid()  # (B, C)
        x = x * m_c[:, None, None]
        m_s = self.spatial.cv1(torch.stack(_pool_mean_and_max(x, 3), 1)).sigmoid()  # (B, 1, H, W)
        return (x * m_s[:, 0, :, :, None]).permute(0, 3, 1, 2)


def _pool_mean_and_max(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Return the mean and maximum over `dim`. Adaptive pooling is neither deterministic nor exportable at any size."""
    return x.sum(dim) / x.shape[dim], x.max(dim).values


def compute_eca_kernel_size(channels: int) -> int:
    """Return the kernel size of SMFF-YOLO's Eq. 3, with gamma = 2 and b = 1. An even size is increased by 1."""
    return int((math.log2(channels) + 1) / 2) | 1


class ECA(nn.Module):
    """Efficient channel attention: a 1D convolution over channel means. SMFF-YOLO's Eqs. 1-3; DGF-YOLO's Table 6.

    ECA-Net: Efficient Channel Attention for Deep Convolutional Neural Networks (Wang et al., 2020),
    https://arxiv.org/abs/1910.03151

    Args:
        channels: Channels of the input and the output.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        kernel_size = compute_eca_kernel_size(channels)
        self.mix = nn.Conv1d(1, 1, kernel_size, padding=kernel_size // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, channels, H, W) to the same shape."""
        s = self.mix(x.mean((2, 3))[:, None]).sigmoid()  # Eq. 1, (B, 1, C)
        return x * s[:, 0, :, None, None]  # Eq. 2


def mix_axis_means(mix: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    """Apply the 1x1 layer `mix` to the row and column means of (B, C, H, W). Returns (B, C', H, 1), (B, C', 1, W)."""
    height = x.shape[2]
    mixed = mix(torch.cat((x.mean(3), x.mean(2)), 2)[..., None])  # (B, C, H + W, 1)
    return mixed[:, :, :height], mixed[:, :, height:].transpose(2, 3)


class CA(nn.Module):
    """Coordinate attention: a weight for each channel of each row and column. A row of DGF-YOLO's Table 6.

    Coordinate Attention for Efficient Mobile Network Design (Hou et al., 2021), https://arxiv.org/abs/2103.02907

    Args:
        channels: Channels of the input and the output.
        reduction: The ratio of `channels` to the hidden width, which is at least 8.
    """

    def __init__(self, channels: int, reduction: int = 32) -> None:
        super().__init__()
        hidden_channels = max(channels // reduction, 8)
        self.mix = Conv(channels, hidden_channels, act=nn.Hardswish())
        self.rows = nn.Conv2d(hidden_channels, channels, 1)
        self.columns = nn.Conv2d(hidden_channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, channels, H, W) to the same shape."""
        rows, columns = mix_axis_means(self.mix, x)
        return x * self.rows(rows).sigmoid() * self.columns(columns).sigmoid()


class EMA(nn.Module):
    """Efficient multi-scale attention: a spatial weight for each channel group. A row of DGF-YOLO's Table 6.

    Efficient Multi-Scale Attention Module with Cross-Spatial Learning (Ouyang et al., 2023),
    https://arxiv.org/abs/2305.13563

    Args:
        channels: Channels of the input and the output.
        groups: The number of channel groups, which must divide `channels`.
    """

    def __init__(self, channels: int, groups: int = 32) -> None:
        super().__init__()
        self.group_channels = channels // groups
        self.mix = nn.Conv2d(self.group_channels, self.group_channels, 1)
        self.norm = nn.GroupNorm(self.group_channels, self.group_channels)
        self.local = nn.Conv2d(self.group_channels, self.group_channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, channels, H, W) to the same shape."""
        grouped = x.reshape(-1, self.group_channels, x.shape[2], x.shape[3])  # (B * groups, C / groups, H, W)
        rows, columns = mix_axis_means(self.mix, grouped)
        pointwise = self.norm(grouped * rows.sigmoid() * columns.sigmoid())
        local = self.local(grouped)
        weight = _attend_by_channel(pointwise, local) + _attend_by_channel(local, pointwise)  # (B * groups, 1, H, W)
        return (grouped * weight.sigmoid()).reshape(x.shape)


def _attend_by_channel(query: Tensor, key: Tensor) -> Tensor:
    """Sum the channels of `key`, weighted by the softmax of `query`'s channel means. Returns (B, 1, H, W)."""
    return (query.mean((2, 3), keepdim=True).softmax(1) * key).sum(1, keepdim=True)
