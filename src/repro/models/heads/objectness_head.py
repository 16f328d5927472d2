"""The base of the detection heads that predict a box, objectness and classes for each anchor of each cell."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from repro.losses.predictions import AnchorPredictions


class ObjectnessHead(nn.Module):
    """A detection head with objectness. A subclass defines `decode`.

    Args:
        branches: One module per level, each returning (B, A * (5 + classes), H, W).
        strides: The stride of each level.
        anchors: (L, A, 2) anchor widths and heights in pixels.
        classes: The number of classes.
    """

    anchors: Tensor

    def __init__(self, branches: Iterable[nn.Module], strides: Sequence[int], anchors: Tensor, classes: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.strides = tuple(strides)
        self.nc = classes
        self.register_buffer("anchors", anchors)  # (L, A, 2) widths and heights in pixels

    @staticmethod
    def decode(box_logits: Tensor, priors: Tensor) -> Tensor:
        """Convert (..., 4) box logits and their (..., 5) priors to (..., 4) cxcywh boxes in pixels."""
        raise NotImplementedError

    def forward(self, features: list[Tensor]) -> AnchorPredictions | tuple[Tensor, AnchorPredictions] | Tensor:
        """Run the head on one (B, C, H, W) feature map per level.

        Returns:
            In training, the raw predictions. In evaluation, Ultralytics' (B, 4 + classes, N) cxcywh boxes and scores,
            followed by the raw predictions except during export.
        """
        levels = [branch(x).permute(0, 2, 3, 1) for branch, x in zip(self.branches, features, strict=True)]
        logits = torch.cat([level.reshape(level.shape[0], -1, 5 + self.nc) for level in levels], 1)
        shapes = [level.shape[1:3] for level in levels]
        anchors = self.anchors.to(torch.promote_types(self.anchors.dtype, torch.float32))
        priors = torch.cat([_build_priors(shape, self.strides[i], anchors[i]) for i, shape in enumerate(shapes)])
        predictions = AnchorPredictions(logits, priors, anchors, self.strides, shapes, self.decode)
        if self.training:
            return predictions

        # Half precision is too coarse for pixel coordinates.
        box_logits, objectness, class_logits = logits.float().split([4, 1, self.nc], 2)
        scores = objectness.sigmoid() * class_logits.sigmoid()
        decoded = torch.cat([self.decode(box_logits, priors), scores], 2).transpose(1, 2)
        return decoded if torch.jit.is_tracing() or torch.compiler.is_exporting() else (decoded, predictions)


def _build_priors(shape: Sequence[int], stride: int, anchors: Tensor) -> Tensor:
    """Return (H * W * A, 5): the column, row, stride, width and height of each anchor of one level."""
    row, column = (torch.arange(size, dtype=anchors.dtype, device=anchors.device) for size in shape)
    row, column, width = torch.meshgrid(row, column, anchors[:, 0], indexing="ij")  # (H, W, A)
    return torch.stack([column, row, torch.full_like(row, stride), width, anchors[:, 1].expand_as(row)], 3).view(-1, 5)
