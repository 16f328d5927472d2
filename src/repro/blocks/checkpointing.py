"""Activation checkpointing (Chen et al., 2016, https://arxiv.org/abs/1604.06174) that updates buffers only once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


class CheckpointableBlock(nn.Module):
    """A block that can discard its intermediate activations and recompute them in the backward pass.

    Attributes:
        checkpointing: Whether to do so. Outputs, gradients and running statistics are the same either way.
    """

    checkpointing = False

    def run_checkpointed(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Return `function(x)`, saving only `x` for the backward pass if `checkpointing` is set."""
        if not (self.checkpointing and self.training and torch.is_grad_enabled()):
            return function(x)
        if torch.compiler.is_compiling():  # the compiler applies buffer updates once, and accepts no such context
            return checkpoint(function, x, use_reentrant=False)
        return checkpoint(function, x, use_reentrant=False, context_fn=lambda: (nullcontext(), _preserve_buffers(self)))


def set_checkpointing(network: nn.Module, enabled: bool) -> None:
    """Enable or disable activation checkpointing in every `CheckpointableBlock` of `network`."""
    for module in network.modules():
        if isinstance(module, CheckpointableBlock):
            module.checkpointing = enabled


@contextmanager
def _preserve_buffers(block: nn.Module) -> Iterator[None]:
    """Substitute copies for the buffers, so that recomputation does not update BatchNorm's running statistics."""
    buffers = [(module, *item) for module in block.modules() for item in module.named_buffers(recurse=False)]
    for module, name, buffer in buffers:
        setattr(module, name, buffer.clone())
    try:
        yield
    finally:
        for module, name, buffer in buffers:
            setattr(module, name, buffer)
