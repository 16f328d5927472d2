"""Parameters and GFLOPs, counted as both papers count them."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class Complexity(NamedTuple):
    """The parameter count and GFLOPs of a network."""

    params: int
    gflops: float


class _MultiplyAddCounter(TorchFunctionMode):
    """Count at the functional level, because some modules use a layer's weights without calling the layer."""

    multiply_adds = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func in (functional.conv1d, functional.conv2d, functional.linear):
            self.multiply_adds += result.numel() * args[1][0].numel()
        return result


def count_gflops(module: nn.Module, example_input: Tensor) -> float:
    """Return 2 * the multiply-adds of convolution and linear layers, in billions. Attention products are excluded."""
    with torch.no_grad(), _MultiplyAddCounter() as counter:
        module(example_input)
    return 2 * counter.multiply_adds / 1e9


def measure_complexity(network: nn.Module, shape: tuple[int, int] = (640, 640)) -> Complexity:
    """Return a detector's size on one image of `shape` (height, width), after Conv-BN and RepConv fusion."""
    fused: Any = copy.deepcopy(network).float().eval()
    fused.fuse(verbose=False)
    example_input = next(fused.parameters()).new_zeros(1, 3, *shape)
    return Complexity(sum(p.numel() for p in fused.parameters()), count_gflops(fused, example_input))
