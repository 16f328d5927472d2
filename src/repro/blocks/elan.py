"""YOLOv7's layer aggregation and downsampling blocks."""

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from repro.blocks.checkpointing import CheckpointableBlock


class ELAN(CheckpointableBlock):
    """Efficient layer aggregation: two parallel 1x1 convolutions, and a chain of four 3x3 on the second.

    YOLOv7: Trainable bag-of-freebies sets new state-of-the-art for real-time object detectors (Wang et al., 2023),
    https://arxiv.org/abs/2207.02696

    The defaults are those of SMFF-YOLO's neck.

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output.
        split_ratio: The width of each parallel convolution, as a fraction of `out_channels`.
        chain_ratio: The width of the chain, as a fraction of `out_channels`.
        concat_interval: 1 concatenates every output of the chain, and 2 every second one.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        split_ratio: float = 0.5,
        chain_ratio: float = 0.25,
        concat_interval: int = 1,
    ) -> None:
        super().__init__()
        split_channels, chain_channels = int(out_channels * split_ratio), int(out_channels * chain_ratio)
        self.concat_interval = concat_interval
        self.split = Conv(in_channels, 2 * split_channels)  # the parallel pair as one layer, which reads its input once
        self.chain = nn.ModuleList(
            Conv(channels, chain_channels, 3)
            for channels in (split_channels, chain_channels, chain_channels, chain_channels)
        )
        self.mix = Conv(2 * split_channels + 4 // concat_interval * chain_channels, out_channels)

    def zero_init_branch(self) -> None:
        """Zero the weights that read the chain. It has no shortcut, so at initialization it only adds noise."""
        self.mix.conv.weight.data[:, self.split.conv.out_channels :] = 0

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, in_channels, H, W) to (B, out_channels, H, W)."""
        return self.run_checkpointed(self._aggregate, x)

    def _aggregate(self, x: Tensor) -> Tensor:
        features = [self.split(x)]
        x = features[0].chunk(2, 1)[1]
        for depth, conv in enumerate(self.chain, 1):
            x = conv(x)
            if depth % self.concat_interval == 0:
                features.append(x)
        return self.mix(torch.cat(features, 1))


class PoolDown(nn.Module):
    """YOLOv7's downsampling: a strided convolution and a max-pooling branch, concatenated.

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output, half from each branch.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        branch_channels = out_channels // 2
        self.pooled = nn.Sequential(nn.MaxPool2d(2), Conv(in_channels, branch_channels))
        self.strided = nn.Sequential(Conv(in_channels, branch_channels), Conv(branch_channels, branch_channels, 3, 2))

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, in_channels, H, W) to (B, out_channels, H / 2, W / 2)."""
        return torch.cat([self.strided(x), self.pooled(x)], 1)


class ELANSW(nn.Sequential):
    """ELAN-SW: ELAN, a Swin block, ELAN and a shifted Swin block. It preserves the height and width.

    Section 3.1 of
    SMFF-YOLO: A Scale-Adaptive YOLO Algorithm with Multi-Level Feature Fusion for Object Detection in UAV Scenes
    (Wang et al., 2023), https://doi.org/10.3390/rs15184580

    Args:
        in_channels: Channels of the input.
        out_channels: Channels of the output.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        from repro.blocks.swin import Swin  # imports torchvision, which takes seconds

        super().__init__(
            ELAN(in_channels, out_channels),
            Swin(out_channels, shifted=False),
            ELAN(out_channels, out_channels),
            Swin(out_channels, shifted=True),
        )
