"""Reusable `nn.Module`s on (B, C, H, W) feature maps."""

from repro.blocks.aaspp import AASPP
from repro.blocks.attention import CA, CBAM, ECA, EMA
from repro.blocks.dga import DGA
from repro.blocks.dsa import DSA
from repro.blocks.elan import ELAN, ELANSW
from repro.blocks.fsp import FSP
from repro.blocks.spp import ASPP, SPPCSPC, SPPF, SPPFCSPC

__all__ = [
    "AASPP",
    "ASPP",
    "CA",
    "CBAM",
    "DGA",
    "DSA",
    "ECA",
    "ELAN",
    "ELANSW",
    "EMA",
    "FSP",
    "SPPCSPC",
    "SPPF",
    "SPPFCSPC",
]
