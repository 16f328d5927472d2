"""DGF-YOLO's degradation-guided attention module."""

from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from repro.blocks.attention import CBAM


class DGA(nn.Module):
    """Degradation-guided attention: CBAM, amplified where a learned guidance map predicts degraded objects.

    Eqs. 11-13 of
    DGF-YOLO: A Degradation-Guided Feature Enhancement Method for Small-Scale Pedestrian Detection in UAV Images

    Args:
        channels: Channels of the input and the output.
        guide_channels: The hidden width of the guidance branch, which the paper does not state.
    """

    def __init__(self, channels: int, guide_channels: int = 128) -> None:
        super().__init__()
        self.align = Conv(channels, channels)
        self.guide = nn.Sequential(Conv(channels, guide_channels, 3), nn.Conv2d(guide_channels, 1, 1))
        self.cbam = CBAM(channels)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Apply the attention to (B, channels, H, W).

        Returns:
            Features of the same shape, and the guidance map's (B, 1, H, W) logits for `repro.losses.degradation_loss`.
        """
        aligned = self.align(x)
        logits = self.guide(aligned)  # Eq. 11 before the sigmoid, (B, 1, H, W)
        attended = self.cbam(aligned)  # Eq. 12
        return attended * (1 + logits.sigmoid()), logits  # Eq. 13
