"""Ghost batch normalization (Hoffer et al., 2017, https://arxiv.org/abs/1705.08741), for fused accumulation."""

import torch
from torch import Tensor, nn


class GhostBatchNorm(nn.BatchNorm2d):
    """Normalize several micro-batches in one call, as `source` would in one call each.

    Args:
        source: The layer to replace. Its parameters and buffers are shared, so state-dict keys do not change.
        group_size: The images in one micro-batch.
        update_weights: (max groups,) the weight of each group's statistics in the running ones.
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(self, source: nn.BatchNorm2d, group_size: int, update_weights: Tensor) -> None:
        super().__init__(source.num_features, source.eps, source.momentum, device="meta")
        for name, tensor in source.state_dict(keep_vars=True).items():
            setattr(self, name, tensor)
        self.group_size, self.update_weights = group_size, update_weights

    def forward(self, x: Tensor) -> Tensor:
        """From (groups * group_size, C, H, W) to the same shape, in channels-last layout."""
        if not self.training:
            return super().forward(x)
        image_count, channels, height, width = x.shape
        value_count = self.group_size * height * width
        values = x.permute(0, 2, 3, 1).reshape(-1, value_count, channels).to(self.weight.dtype)
        # Two plain sums compile to one pass over the input; var_mean compiles to Welford's slower reduction.
        mean = values.sum(1, keepdim=True) / value_count
        variance = (values.square().sum(1, keepdim=True) / value_count - mean.square()).clamp(min=0)
        self._update_running_statistics(mean[:, 0], variance[:, 0] * (value_count / max(value_count - 1, 1)))
        scale = self.weight * (variance + self.eps).rsqrt()
        normalized = (values * scale + (self.bias - mean * scale)).to(x.dtype)
        return normalized.view(image_count, height, width, channels).permute(0, 3, 1, 2)

    @torch.no_grad()
    def _update_running_statistics(self, mean: Tensor, variance: Tensor) -> None:
        weights = self.update_weights[: len(mean), None]
        self.running_mean.add_((weights * (mean - self.running_mean)).sum(0))
        self.running_var.add_((weights * (variance - self.running_var)).sum(0))
        self.num_batches_tracked.add_((weights > 0).sum())


class GhostNormalization:
    """Replace each `BatchNorm2d` of `network` by a `GhostBatchNorm` over at most `max_groups` groups."""

    def __init__(self, network: nn.Module, group_size: int, max_groups: int) -> None:
        layers = {name: module for name, module in network.named_modules() if type(module) is nn.BatchNorm2d}
        (momentum,) = {layer.momentum or 0.0 for layer in layers.values()}
        parameter = next(network.parameters())
        # Row n is for n groups: group g is followed by n - 1 - g updates, and padding groups have no weight.
        rows = [
            [momentum * (1 - momentum) ** (count - 1 - group) if group < count else 0 for group in range(max_groups)]
            for count in range(max_groups + 1)
        ]
        self.weights_by_count = parameter.new_tensor(rows)
        self.update_weights = self.weights_by_count[-1].clone()
        for name, layer in layers.items():
            network.set_submodule(name, GhostBatchNorm(layer, group_size, self.update_weights))

    def set_group_count(self, group_count: int) -> None:
        """Declare how many groups of the next forward pass are not padding."""
        self.update_weights.copy_(self.weights_by_count[group_count])
