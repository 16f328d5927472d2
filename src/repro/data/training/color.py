"""Ultralytics' HSV augmentation as tensor operations, for a GPU whose loader would spend 33 % of its time on it."""

import torch
from torch import Tensor


def apply_hsv_gains(pixels: Tensor, gains: Tensor) -> Tensor:
    """Return what `RandomHSV` gives, to within the rounding of OpenCV's 8-bit conversions.

    Args:
        pixels: (B, 3, H, W) uint8 RGB.
        gains: (B, 3) the hue shift in turns, and the relative changes of saturation and value.

    Returns:
        (B, 3, H, W) float32 RGB in [0, 1], in channels-last layout.
    """
    rgb = pixels.permute(0, 2, 3, 1).float()
    red, green, blue = rgb.split(1, 3)
    hue_shift, saturation_gain, value_gain = gains[:, None, None].split(1, 3)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    offset = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = (30 * torch.where(value == red, green - blue, offset) / chroma.clamp(min=1) + 0.5).floor()  # 180 a turn
    saturation = (255 * chroma / value.clamp(min=1) + 0.5).floor()

    hue = (hue + 180 * hue_shift).floor()
    saturation = (saturation * (1 + saturation_gain)).clamp(0, 255).floor()
    value = (value * (1 + value_gain)).clamp(0, 255).floor()

    sector = (hue / 30 + 5 - 2 * torch.arange(3, device=pixels.device)) % 6
    return (value / 255 * (1 - saturation / 255 * sector.minimum(4 - sector).clamp(0, 1))).permute(0, 3, 1, 2)
