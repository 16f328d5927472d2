"""An anchor-free head with 1x1 convolutions only, so that the box branch can run at selected cells."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import linear, silu
from ultralytics.nn.modules import Conv

from repro.models.heads.anchor_free_head import AnchorFreeHead

BOX_CHANNELS, CLASS_CHANNELS = 64, 48


class PointHead(AnchorFreeHead):
    """A head whose box branch has no normalization, so a CPU runs it only at the requested cells, even in training.

    Args:
        classes: The number of classes.
        channels: Channels of each level's feature map, finest first.
        strides: The stride of each level.
    """

    def __init__(self, classes: int, channels: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__(classes, channels, strides)
        self.cv2 = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(in_channels, BOX_CHANNELS, 1), nn.SiLU(), nn.Conv2d(BOX_CHANNELS, 4 * self.reg_max, 1)
            )
            for in_channels in channels
        )
        self.cv3 = nn.ModuleList(
            nn.Sequential(Conv(in_channels, CLASS_CHANNELS), nn.Conv2d(CLASS_CHANNELS, classes, 1))
            for in_channels in channels
        )
        self.bias_init()

    def _run_dense_layers(self, branch: Any, level: Tensor) -> Tensor:
        return level

    def _run_pointwise_layers(self, branch: Any, rows: Tensor) -> Tensor:
        return super()._run_pointwise_layers(branch, silu(linear(rows, branch[0].weight.flatten(1), branch[0].bias)))

    def _run_branch_at(self, branch: Any, level: Tensor, cells: Tensor) -> Tensor:
        return self._run_pointwise_layers(branch, level.permute(1, 2, 0).flatten(0, 1)[cells])
