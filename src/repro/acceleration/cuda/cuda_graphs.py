"""CUDA graphs for functions whose time is dominated by kernel launches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

MAX_GRAPHS = 16  # each graph retains its activations; further input shapes run eagerly


def capture_graph[T](
    function: Callable[[], T], stream: torch.cuda.Stream, pool: Any = None
) -> tuple[torch.cuda.CUDAGraph, T]:
    """Capture the kernels of `function` on a side `stream`, in another graph's memory `pool` if one is given.

    Returns:
        The graph, and the result of `function`, whose tensors each replay fills.
    """
    graph = torch.cuda.CUDAGraph()
    # The data loader's pinning thread calls CUDA meanwhile, which the default error mode rejects.
    with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
        return graph, function()


@dataclass(frozen=True)
class _Capture:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: list[Tensor]


class GraphedFunction:
    """Replay `function` from one CUDA graph for each list of input shapes. CPU inputs are passed straight through.

    The first call with a shape runs eagerly, which is the warm-up that capture requires, and the second one captures.

    Args:
        function: Maps tensors to tensors, with no side effect, autograd or host-device synchronization.
            A replay overwrites the outputs of the previous call with the same shapes.
    """

    def __init__(self, function: Callable[[Sequence[Tensor]], list[Tensor]]) -> None:
        self.function = function
        self.seen_shapes: set[tuple[torch.Size, ...]] = set()
        self.captures: dict[tuple[torch.Size, ...], _Capture] = {}

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if not inputs[0].is_cuda:
            return self.function(inputs)
        shapes = tuple(tensor.shape for tensor in inputs)
        with torch.cuda.device(inputs[0].device):
            if shapes not in self.captures:
                if shapes not in self.seen_shapes or len(self.captures) == MAX_GRAPHS:
                    self.seen_shapes.add(shapes)
                    return self.function(inputs)
                self.captures[shapes] = self._capture_graph(inputs)
            capture = self.captures[shapes]
            torch._foreach_copy_(capture.inputs, list(inputs))
            capture.graph.replay()
        return capture.outputs

    def _capture_graph(self, inputs: Sequence[Tensor]) -> _Capture:
        static_inputs = [tensor.clone() for tensor in inputs]
        graph, outputs = capture_graph(lambda: self.function(static_inputs), torch.cuda.Stream())
        return _Capture(graph, static_inputs, outputs)
