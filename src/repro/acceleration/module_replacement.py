"""Faster ways to run Ultralytics' modules, with the same weights and, to within rounding, the same results."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from ultralytics.nn.modules import Conv, DWConv, RepConv
from ultralytics.nn.modules.block import AAttn

from repro.acceleration.cpu.allocator import keep_freed_memory
from repro.acceleration.cpu.batch_norm import batch_norm_silu
from repro.acceleration.cpu.convolution import convolve
from repro.acceleration.cpu.jit import sync_thread_count
from repro.acceleration.cpu.prepacked import OneDNNLinear, PrepackedConv


class KernelConv(Conv):
    def forward(self, x: Tensor) -> Tensor:
        if not self.bn.training or x.dtype not in (torch.float32, torch.bfloat16) or not x.is_cpu:
            return super().forward(x)
        silu = isinstance(self.act, nn.SiLU)
        y = batch_norm_silu(convolve(x, self.conv), self.bn, silu)
        return y if silu else self.act(y)


class KernelConv2d(nn.Conv2d):
    """For the last layers of branches. With one output channel, oneDNN would hand back a gradient in another layout."""

    def forward(self, x: Tensor) -> Tensor:
        plain = self.kernel_size == self.stride == (1, 1) and self.bias is not None and self.groups == 1
        plain = plain and self.padding == (0, 0) and self.dilation == (1, 1)  # else `convolve` calls this method again
        return convolve(x, self) if plain and self.training and x.is_cpu else super().forward(x)


class FusedAreaAttention(AAttn):
    """Never stores the tokens x tokens matrix, and stays channels-last."""

    def forward(self, x: Tensor) -> Tensor:
        images, _, height, width = x.shape
        qkv = self.qkv(x).permute(0, 2, 3, 1).reshape(images * self.area, -1, self.num_heads, 3, self.head_dim)
        q, k, v = qkv.transpose(1, 2).unbind(3)  # (B * areas, heads, tokens, head width)
        attended, v = (
            t.transpose(1, 2).reshape(images, height, width, -1).permute(0, 3, 1, 2)
            for t in (scaled_dot_product_attention(q, k, v), v)
        )
        return self.proj(attended + self.pe(v))


def replace_modules(network: nn.Module, subclasses: dict[type, type[nn.Module]]) -> None:
    """Replace each submodule whose type is a key of `subclasses` by an instance of that subclass.

    A replacement takes over the original's parameters, buffers, children and attributes, so the state dict is the same.
    """
    for name, child in network.named_children():
        replace_modules(child, subclasses)
        if subclass := subclasses.get(type(child)):
            replacement = subclass.__new__(subclass)
            replacement.__setstate__(child.__getstate__())
            network.register_module(name, replacement)


def accelerate_modules(network: nn.Module, kernels: bool) -> None:
    """Replace `network`'s submodules by faster equivalents. `kernels` adds those for training on a CPU."""
    subclasses: dict[type, type[nn.Module]] = {AAttn: FusedAreaAttention}
    if kernels:
        sync_thread_count()
        subclasses |= {Conv: KernelConv, DWConv: KernelConv, nn.Conv2d: KernelConv2d}
    replace_modules(network, subclasses)


def optimize_for_inference(network: nn.Module) -> None:
    """Optimize a network for inference after Conv-BN fusion. It can then be neither trained nor saved."""
    accelerate_modules(network, kernels=False)
    if not (next(network.parameters()).is_cpu and torch.backends.mkldnn.is_available()):
        return
    sync_thread_count()
    keep_freed_memory()
    replace_modules(network, {nn.Linear: OneDNNLinear})
    for module in list(network.modules()):
        if isinstance(module, Conv | RepConv) and getattr(module, "bn", None) is None and hasattr(module, "conv"):
            silu = isinstance(module.act, nn.SiLU)
            module.conv, module.act = PrepackedConv(module.conv, silu), nn.Identity() if silu else module.act
