"""The dense forward and backward passes of a network as two CUDA graphs, which need no compilation.

`torch.cuda.make_graphed_callables` does not fit: its warm-up updates BatchNorm's statistics, and a replay overwrites
the gradients that a window has accumulated.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from repro.acceleration.cuda.cuda_graphs import capture_graph
from repro.acceleration.gpu_memory import measure_forward_pass
from repro.blocks.checkpointing import CheckpointableBlock
from repro.models.detector import Detector

CAPTURABLE_PACKAGES = {"repro", "torch", "torchvision", "ultralytics"}
MEMORY_FRACTION = 0.5  # of the GPU memory that is free during a pass. Validation cannot reuse a graph's memory.


def is_capturable(network: nn.Module) -> bool:
    """Return whether a replay equals a pass. A user's block may run Python code that a graph would skip."""
    return all(
        type(module).__module__.partition(".")[0] in CAPTURABLE_PACKAGES
        and not (isinstance(module, CheckpointableBlock) and module.checkpointing)
        for module in network.modules()
    )


class _Replay(torch.autograd.Function):
    """Connects the graphs to the eager loss. The backward graph writes the parameters' gradients itself."""

    @staticmethod
    def forward(context: Any, graphs: _PassGraphs, _: Tensor) -> tuple[Tensor, ...]:
        context.graphs = graphs
        graphs.forward.replay()
        return tuple(output.detach() for output in graphs.outputs)

    @staticmethod
    def backward(context: Any, *output_gradients: Tensor) -> tuple[None, None]:
        context.graphs.accumulate_gradients(output_gradients)
        return None, None


class _PassGraphs:
    """The captured passes of `network` on inputs like `images`. Capturing executes nothing."""

    def __init__(self, network: Detector, images: Tensor) -> None:
        self.images, self.root = images.clone(), images.new_empty(0, requires_grad=True)
        stream = torch.cuda.Stream()  # autograd runs each backward kernel on the stream of its forward one
        self.forward, outputs = capture_graph(lambda: network.predict(self.images), stream)
        leaves, self.structure = tree_flatten(outputs)
        self.indices = [index for index, leaf in enumerate(leaves) if isinstance(leaf, Tensor) and leaf.requires_grad]
        self.leaves = [leaf.detach() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        self.outputs = [self.leaves[index] for index in self.indices]
        self.output_gradients = [torch.empty_like(output) for output in self.outputs]
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        accumulators = {parameter: torch.zeros_like(parameter) for parameter in parameters}

        def run_backward() -> dict[nn.Parameter, Tensor]:
            outputs = [leaves[index] for index in self.indices]
            gradients = torch.autograd.grad(outputs, parameters, self.output_gradients, allow_unused=True)
            used = {  # `_foreach_add_` is one kernel only if all strides match
                parameter: _match_strides(gradient, parameter)
                for parameter, gradient in zip(parameters, gradients, strict=True)
                if gradient is not None
            }
            torch._foreach_add_([accumulators[parameter] for parameter in used], list(used.values()))
            return {parameter: accumulators[parameter] for parameter in used}

        with torch.autocast(images.device.type, enabled=False):
            self.backward, self.accumulators = capture_graph(run_backward, stream, self.forward.pool())

    def __call__(self, images: Tensor) -> Any:
        self.images.copy_(images)
        outputs = dict(zip(self.indices, _Replay.apply(self, self.root), strict=True))
        return tree_unflatten([outputs.get(index, leaf) for index, leaf in enumerate(self.leaves)], self.structure)

    def accumulate_gradients(self, output_gradients: tuple[Tensor, ...]) -> None:
        """Add the pass's gradients to each parameter's `grad`, which becomes a tensor that the graph writes to."""
        cleared = []
        for parameter, accumulator in self.accumulators.items():
            if parameter.grad is None:
                cleared.append(accumulator)
            elif parameter.grad is not accumulator:
                accumulator.copy_(parameter.grad)
            parameter.grad = accumulator
        if cleared:
            torch._foreach_zero_(cleared)
        torch._foreach_copy_(self.output_gradients, output_gradients)
        self.backward.replay()


def _match_strides(gradient: Tensor, parameter: Tensor) -> Tensor:
    """Return `gradient` with the strides of `parameter`: as a view, if they differ only in dimensions of size 1."""
    strides = zip(gradient.shape, gradient.stride(), parameter.stride(), strict=True)
    if all(size == 1 or actual == expected for size, actual, expected in strides):
        return gradient.as_strided(gradient.shape, parameter.stride())
    return torch.empty_like(parameter).copy_(gradient)


class GraphedForward:
    """Replaces `network.predict` in training, with the same kernels and so the same results.

    The first pass is eager, which is the warm-up that capture requires. Every later pass is also eager if the graphs
    would take too much memory, or from the time that a module has a hook, is frozen or unfrozen, or the shape changes.
    """

    def __init__(self, network: Detector) -> None:
        self.network, self.modules, self.parameters = network, list(network.modules()), list(network.parameters())
        self.state: list[Any] | None = None
        self.is_enabled = True
        self.graphs: Callable[[Tensor], Any] | None = None

    def __call__(self, images: Tensor) -> Any:
        if self.is_enabled:
            state = [images.shape, *(m.training for m in self.modules), *(p.requires_grad for p in self.parameters)]
            if self.state is None:
                self.state = state
                return self._run_first_pass(images)
            self.is_enabled = state == self.state and not self._has_hooks()
        if not self.is_enabled:
            self.graphs = None
            return self.network.predict(images)
        with torch.cuda.device_of(images):
            self.graphs = self.graphs or _PassGraphs(self.network, images)
            return self.graphs(images)

    def _run_first_pass(self, images: Tensor) -> Any:
        if not images.is_cuda:
            return self.network.predict(images)
        outputs, pass_bytes = measure_forward_pass(self.network, images)
        self.is_enabled = pass_bytes < MEMORY_FRACTION * torch.cuda.mem_get_info(images.device)[0]
        return outputs

    def _has_hooks(self) -> bool:
        return any(parameter._backward_hooks for parameter in self.parameters) or any(
            module._forward_pre_hooks or module._forward_hooks or module._backward_pre_hooks or module._backward_hooks
            for module in self.modules
        )
