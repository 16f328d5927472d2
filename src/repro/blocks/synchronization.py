"""Batch statistics over all ranks, so that the number of ranks changes a training step only by rounding.

Every rank holds the same number of images, and `DistributedDataParallel` averages their gradients. The mean over
ranks of a loss term must therefore equal that term on the whole batch.
"""

from typing import Any

import torch
from torch import Tensor, distributed, nn


class SynchronizedModule(nn.Module):
    """A module that reduces over the whole batch. It communicates only in training, after `synchronize_network`."""

    world_size = 1

    @property
    def rank_count(self) -> int:
        """The number of ranks that share the current batch."""
        return self.world_size if self.training else 1

    def sum_over_ranks(self, tensor: Tensor) -> Tensor:
        """Return the elementwise sum of every rank's `tensor`. All ranks must call this with the same shape."""
        return _SumOverRanks.apply(tensor) if self.rank_count > 1 else tensor

    def compute_normalizer(self, local_total: Tensor) -> Tensor:
        """Return the divisor of this rank's loss sum: the batch's total, clamped to at least 1, per rank.

        Args:
            local_total: This rank's floating-point count or weight of positives, of any shape.
        """
        return self.sum_over_ranks(local_total).clamp(min=1) / self.rank_count


class SynchronizedBatchNorm(nn.BatchNorm2d):
    """The equivalent of `nn.SyncBatchNorm` for a CPU, which PyTorch's rejects.

    Args:
        source: The layer to replace. Its parameters and buffers are shared, so state-dict keys do not change.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    def __init__(self, source: nn.BatchNorm2d) -> None:
        super().__init__(source.num_features, source.eps, source.momentum, device="meta")
        for name, tensor in source.state_dict(keep_vars=True).items():
            setattr(self, name, tensor)
        self.train(source.training)

    def forward(self, x: Tensor) -> Tensor:
        """Normalize (B, C, H, W) by the statistics of all ranks, each of which must pass the same shape."""
        if not self.training:
            return super().forward(x)
        values = x.to(self.weight.dtype)
        world_size = distributed.get_world_size()
        value_count = x[:, 0].numel() * world_size
        # One all-reduce of both moments, in float64 so that their difference stays accurate.
        local_variance, local_mean = (moment.double() for moment in torch.var_mean(values, (0, 2, 3), correction=0))
        moments = _SumOverRanks.apply(torch.stack([local_mean, local_variance + local_mean.square()])) / world_size
        mean, variance = moments[0].to(values.dtype), (moments[1] - moments[0].square()).clamp(min=0).to(values.dtype)
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * value_count / (value_count - 1), self.momentum)
            self.num_batches_tracked.add_(1)
        scale = self.weight * (variance + self.eps).rsqrt()
        return ((values - mean[:, None, None]) * scale[:, None, None] + self.bias[:, None, None]).to(x.dtype)


def synchronize_network(network: nn.Module) -> None:
    """Make every `BatchNorm2d` and `SynchronizedModule` in `network`, already on its device, reduce over all ranks."""
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.BatchNorm2d):
            convert = SynchronizedBatchNorm if module.weight.is_cpu else nn.SyncBatchNorm.convert_sync_batchnorm
            network.set_submodule(name, convert(module))
        elif isinstance(module, SynchronizedModule):
            module.world_size = distributed.get_world_size()


def average_over_ranks(scalars: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the mean of each scalar over the default process group, with one all-reduce."""
    means = _SumOverRanks.apply(torch.stack(list(scalars.values()))) / distributed.get_world_size()
    return dict(zip(scalars, means, strict=True))


class _SumOverRanks(torch.autograd.Function):
    """A differentiable all-reduce."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _SumOverRanks.apply(gradient)
