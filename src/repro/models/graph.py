"""A builder of layer graphs that tracks channels and strides."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import nn
from ultralytics.nn.modules import Concat

from repro.errors import ReproError


class FeatureSpec(NamedTuple):
    """A feature map: the index of the layer that produces it, its channels and its stride."""

    layer: int
    channels: int
    stride: int


INPUT_IMAGE = FeatureSpec(-1, 3, 1)


def validate_width(width: Any) -> float:
    """Return `width`, or raise `ReproError` unless it is a positive, finite number."""
    if isinstance(width, bool) or not isinstance(width, int | float) or not 0 < width < math.inf:
        raise ReproError(f"width must be a positive number, not {width!r}.")
    return width


def scale_channels(channels: float, width: float) -> int:
    """Return `channels * width`, rounded up to a multiple of 8."""
    return math.ceil(channels * width / 8) * 8


class GraphBuilder:
    """Layers in execution order. Channels are given at full width and multiplied by `width * scale`.

    Args:
        layers: Initial layers, from Ultralytics' `parse_model`.
        width: The user's width multiplier.
        scale: The architecture's own width multiplier.
    """

    def __init__(self, layers: Sequence[nn.Module] = (), *, width: float = 1.0, scale: float = 1.0) -> None:
        self.layers: list[Any] = list(layers)
        self.width = validate_width(width) * scale

    def add(self, module: Any, source: int | list[int] = -1) -> int:
        """Add `module` on the previous layer, or on the layers at the indices `source`. Returns its index."""
        # Ultralytics' forward pass and model summary read these four attributes.
        module.i, module.f, module.type = len(self.layers), source, type(module).__name__
        module.np = sum(parameter.numel() for parameter in module.parameters())
        self.layers.append(module)
        return module.i

    def add_block(
        self, factory: Callable[..., nn.Module], sources: FeatureSpec | list[FeatureSpec], channels: int, *args: Any
    ) -> FeatureSpec:
        """Add `factory(in_channels, out_channels, *args)` on one feature map, or on several concatenated."""
        source = sources if isinstance(sources, FeatureSpec) else self._add_concat(sources)
        out_channels = scale_channels(channels, self.width)
        return FeatureSpec(
            self.add(factory(source.channels, out_channels, *args), self._get_source_index(source)),
            out_channels,
            source.stride,
        )

    def add_downsampling(
        self, factory: Callable[..., nn.Module], source: FeatureSpec, channels: int, *args: Any
    ) -> FeatureSpec:
        """Add a block that doubles the stride. The arguments are those of `add_block`."""
        return self.add_block(factory, source, channels, *args)._replace(stride=2 * source.stride)

    def add_upsampling(self, source: FeatureSpec) -> FeatureSpec:
        """Add nearest-neighbor upsampling by 2."""
        return FeatureSpec(
            self.add(nn.Upsample(scale_factor=2), self._get_source_index(source)), source.channels, source.stride // 2
        )

    def add_head(self, factory: Callable[..., nn.Module], sources: Sequence[FeatureSpec], *args: Any) -> list[int]:
        """Add `factory(channels, strides, *args)` on one feature map per level, and return the strides."""
        layers, channels, strides = (list(column) for column in zip(*sources, strict=True))
        self.add(factory(channels, strides, *args), layers)
        return strides

    def _add_concat(self, sources: list[FeatureSpec]) -> FeatureSpec:
        layer = self.add(Concat(), [self._get_source_index(source) for source in sources])
        return FeatureSpec(layer, sum(source.channels for source in sources), sources[0].stride)

    def _get_source_index(self, source: FeatureSpec) -> int:
        # The forward pass retains every output that is referenced by an absolute index.
        return -1 if source.layer == len(self.layers) - 1 else source.layer
