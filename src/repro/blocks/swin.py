"""Swin Transformer blocks in convolutional networks: that of SMFF-YOLO's ELAN-SW, and TPH-YOLOv5's C3."""

import torch
from torch import Tensor, nn
from torchvision.models.swin_transformer import ShiftedWindowAttention, SwinTransformerBlock
from ultralytics.nn.modules import C3

from repro.blocks.checkpointing import CheckpointableBlock

WINDOW_SIZE = 8
HEAD_CHANNELS = 32


class WindowAttention(ShiftedWindowAttention):
    """torchvision's shifted-window attention, with the same result, without running its linear layers on padding.

    Padding is 31 % of the coarsest feature map at 640 pixels, and 61 % of the two coarsest on a crop of 160.
    """

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, H, W, C) to the same shape."""
        batch_size, height, width, channels = x.shape
        rows, columns = ((side + WINDOW_SIZE - 1) // WINDOW_SIZE for side in (height, width))  # window counts
        qkv = self.qkv(x)
        padding = self.qkv.bias.to(qkv.dtype)  # the layer's output for zero padding
        qkv = torch.cat((qkv, padding.expand(batch_size, height, columns * WINDOW_SIZE - width, -1)), 2)
        qkv = torch.cat((qkv, padding.expand(batch_size, rows * WINDOW_SIZE - height, columns * WINDOW_SIZE, -1)), 1)
        row_shift, column_shift = (self.shift_size[0] if count > 1 else 0 for count in (rows, columns))
        bias = self.get_relative_position_bias().to(qkv.dtype)  # (1, heads, tokens, tokens)
        if row_shift or column_shift:
            qkv = qkv.roll((-row_shift, -column_shift), (1, 2))
            wrapped_rows = _mark_wrapped_positions(rows, row_shift, x.device)
            wrapped_columns = _mark_wrapped_positions(columns, column_shift, x.device)
            bias = torch.where(_build_shift_mask(wrapped_rows, wrapped_columns), bias - 100, bias)

        qkv = qkv.view(batch_size, rows, WINDOW_SIZE, columns, WINDOW_SIZE, 3, self.num_heads, -1)
        qkv = qkv.permute(5, 0, 1, 3, 6, 2, 4, 7)
        q, k, v = qkv.reshape(3, batch_size, rows * columns, self.num_heads, WINDOW_SIZE**2, -1).unbind()
        weights = (q * (channels // self.num_heads) ** -0.5) @ k.transpose(3, 4) + bias
        y = (weights.softmax(4) @ v).view(batch_size, rows, columns, self.num_heads, WINDOW_SIZE, WINDOW_SIZE, -1)
        y = y.permute(0, 1, 4, 2, 5, 3, 6).reshape(batch_size, rows * WINDOW_SIZE, columns * WINDOW_SIZE, channels)
        if row_shift or column_shift:
            y = y.roll((row_shift, column_shift), (1, 2))
        return self.proj(y[:, :height, :width])


def _mark_wrapped_positions(window_count: int, shift: int, device: torch.device) -> Tensor:
    """Return (window_count, WINDOW_SIZE): 1 at the positions of one axis that the cyclic shift has wrapped."""
    positions = torch.arange(window_count * WINDOW_SIZE, device=device)
    return (positions >= window_count * WINDOW_SIZE - shift).view(-1, WINDOW_SIZE).long()


def _build_shift_mask(rows: Tensor, columns: Tensor) -> Tensor:
    """Return (windows, 1, tokens, tokens): true for tokens that share a window only through the cyclic shift."""
    region = (2 * rows[:, None, :, None] + columns[None, :, None, :]).view(-1, 1, WINDOW_SIZE**2)
    return region[..., None] != region[..., None, :]


class Swin(SwinTransformerBlock, CheckpointableBlock):
    """torchvision's Swin Transformer block on a feature map of any size, with 8x8 windows.

    Swin Transformer: Hierarchical Vision Transformer using Shifted Windows (Liu et al., 2021),
    https://arxiv.org/abs/2103.14030

    Args:
        channels: Channels of the input and the output. Each attention head has about `HEAD_CHANNELS`.
        shifted: Whether the windows are shifted by half their size.
    """

    attn: WindowAttention
    mlp: nn.Sequential

    def __init__(self, channels: int, shifted: bool) -> None:
        head_count = max(n for n in range(1, max(channels // HEAD_CHANNELS, 1) + 1) if channels % n == 0)
        shift = WINDOW_SIZE // 2 if shifted else 0
        super().__init__(channels, head_count, [WINDOW_SIZE] * 2, [shift] * 2, attn_layer=WindowAttention)

    def zero_init_branch(self) -> None:
        """Zero both output projections, so that the block is the identity."""
        for layer in (self.attn.proj, self.mlp[3]):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, channels, H, W) to the same shape."""
        return self.run_checkpointed(super().forward, x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class SwinC3(C3):
    """YOLOv5's C3 with Swin blocks, alternately unshifted and shifted, in place of its bottlenecks.

    From TPH-YOLOv5 (Zhu et al., 2021), https://arxiv.org/abs/2108.11539

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output.
        depth: The number of Swin blocks.
    """

    def __init__(self, in_channels: int, out_channels: int, depth: int) -> None:
        super().__init__(in_channels, out_channels, n=0)
        self.m = nn.Sequential(*(Swin(out_channels // 2, shifted=index % 2 == 1) for index in range(depth)))
