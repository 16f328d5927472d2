"""YOLOv5's cross-stage partial block.

CSPNet: A New Backbone that can Enhance Learning Capability of CNN (Wang et al., 2020), https://arxiv.org/abs/1911.11929
"""

from torch import Tensor
from ultralytics.nn import modules

from repro.blocks.checkpointing import CheckpointableBlock


class C3(modules.C3, CheckpointableBlock):
    """Ultralytics' `C3`, with the same arguments and state dict, and support for activation checkpointing."""

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, in_channels, H, W) to (B, out_channels, H, W)."""
        return self.run_checkpointed(super().forward, x)
