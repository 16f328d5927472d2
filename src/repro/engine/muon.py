"""Muon (Jordan et al., 2024, https://kellerjordan.github.io/posts/muon/), for budgets of a few thousand steps.

PyTorch's takes only two-dimensional weights, and both it and Ultralytics' work in bfloat16 even where it is emulated.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from repro.acceleration import GraphedFunction
from repro.utils.devices import get_compute_dtype
from repro.utils.environment import is_fast_cuda_enabled

MIN_MATRIX_SIZE = 16  # thinner matrices, such as depthwise filters and class outputs, are left to AdamW


def orthogonalize(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Move the singular values of (n, rows, columns) `matrices` towards 1 by five Newton-Schulz steps in `dtype`."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT, dtype).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.to(dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.to(matrices.dtype)


def compute_updates(directions: Sequence[Tensor]) -> list[Tensor]:
    """Orthogonalize each direction, in batches of one shape, and scale it to AdamW's RMS (Liu et al., 2025).

    Each update has the strides of its direction, which `torch._foreach_add_` needs to run as one kernel.
    """
    first = directions[0]
    dtype = torch.bfloat16 if get_compute_dtype(first.device) == torch.bfloat16 else first.dtype
    updates, indices_by_shape = [torch.empty_like(direction) for direction in directions], defaultdict(list)
    for index, direction in enumerate(directions):
        indices_by_shape[direction.shape].append(index)
    for indices in indices_by_shape.values():
        # Orthogonalization commutes with a permutation of the columns, and this one is a view of channels-last data.
        inputs, outputs = ([tensors[index].movedim(1, -1) for index in indices] for tensors in (directions, updates))
        matrices = orthogonalize(torch.stack(inputs).flatten(2), dtype)
        matrices = matrices * (0.2 * max(matrices.shape[1:]) ** 0.5)
        torch._foreach_copy_(outputs, matrices.reshape(-1, *inputs[0].shape).unbind())
    return updates


class Muon(torch.optim.AdamW):
    """Orthogonalized momentum for weight matrices and AdamW for the other parameters, at one learning rate.

    Matrices with more weights than their group's `muon_limit` are left to AdamW: on a CPU they would take 30 % of a
    small step.
    """

    @cached_property
    def _compute_updates(self) -> Callable[[Sequence[Tensor]], list[Tensor]]:
        is_graphed = is_fast_cuda_enabled(is_checked=not torch.distributed.is_initialized())
        return GraphedFunction(compute_updates) if is_graphed else compute_updates

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            limit = group.get("muon_limit") or math.inf
            matrices = [
                weight
                for weight in group["params"]
                if weight.ndim > 1 and weight.grad is not None
                if min(weight.shape[:2]) >= MIN_MATRIX_SIZE and weight.numel() <= limit
            ]
            if matrices:
                self._update_matrices(matrices, group["lr"], group["betas"][0], group["weight_decay"])
        return super().step(closure)

    def _update_matrices(self, weights: list[Any], learning_rate: float, beta: float, weight_decay: float) -> None:
        gradients = [weight.grad for weight in weights]
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
            weight.grad = None  # AdamW skips parameters without a gradient
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - beta)
        torch._foreach_lerp_(gradients, momenta, beta)  # Nesterov
        torch._foreach_mul_(weights, 1 - learning_rate * weight_decay)
        torch._foreach_add_(weights, self._compute_updates(gradients), alpha=-learning_rate)
