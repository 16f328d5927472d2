"""Inference-only layers for float32 CPU tensors, which use oneDNN's fused operators or Winograd's algorithm."""

from functools import cached_property

import torch
from torch import Tensor, nn

from repro.acceleration.cpu.jit import to_nhwc
from repro.acceleration.cpu.winograd import convolve_transformed, transform_weight

MIN_WINOGRAD_PIXELS = 900  # B * H * W from which Winograd's speed outweighs reading its 4x larger weights
AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"  # where oneDNN's direct convolution beats Winograd


def _is_cpu_inference(x: Tensor) -> bool:
    return x.dtype == torch.float32 and x.is_cpu and not (torch.is_grad_enabled() or torch.jit.is_tracing())


class OneDNNLinear(nn.Linear):
    """`nn.Linear` through oneDNN. PyTorch would call MKL, which is half as fast on AMD CPUs with AVX-512."""

    def forward(self, x: Tensor) -> Tensor:
        if not _is_cpu_inference(x):
            return super().forward(x)
        return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")


class PrepackedConv(nn.Module):
    """A convolution with cached, reordered weights and a fused activation.

    Inputs other than float32 CPU tensors without gradients, and traced calls, run `conv` itself.

    Args:
        conv: The convolution. Its weights must not change once this module has run.
        silu: Whether to apply SiLU to the output.
    """

    def __init__(self, conv: nn.Conv2d, silu: bool) -> None:
        super().__init__()
        self.conv, self.silu = conv, silu
        self.geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        wide = min(conv.in_channels, conv.out_channels) >= 32
        dense_3x3 = (conv.kernel_size, *self.geometry) == ((3, 3), (1, 1), (1, 1), (1, 1), 1)
        self.use_winograd = wide and dense_3x3 and not AVX512
        self._packed_weights: dict[tuple, Tensor] = {}

    @cached_property
    def _winograd_weight(self) -> Tensor:
        return transform_weight(self.conv.weight)

    def _pack_weight(self, x: Tensor) -> Tensor:
        """Return the weight in oneDNN's layout for this input shape and thread count. Reordering is slow."""
        cache = self._packed_weights  # a local reference, since another thread may replace the attribute
        key = x.shape, torch.get_num_threads()
        if key not in cache:
            weight = torch.ops.mkldnn._reorder_convolution_weight(self.conv.weight, *self.geometry, x.shape)
            self._packed_weights = cache = {key: weight}
        return cache[key]

    def forward(self, x: Tensor) -> Tensor:
        if not _is_cpu_inference(x):
            y = self.conv(x)
        elif self.use_winograd and x.numel() >= MIN_WINOGRAD_PIXELS * x.shape[1]:
            y = convolve_transformed(to_nhwc(x), self._winograd_weight)
            y = y if self.conv.bias is None else y.add_(self.conv.bias[:, None, None])
        else:
            x = x.contiguous(memory_format=torch.channels_last)
            activation = "swish" if self.silu else "none"
            # The operator that torch.compile selects, without the compilation time.
            return torch.ops.mkldnn._convolution_pointwise(
                x, self._pack_weight(x), self.conv.bias, *self.geometry, activation, [], ""
            )
        return nn.functional.silu(y, inplace=True) if self.silu else y
