"""A detector with the anchor-based head, whose anchors are fitted to the training data."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from repro.blocks.elan import ELAN
from repro.losses.anchor_based_loss import AnchorBasedLoss
from repro.losses.assigners.anchor_matching import fit_anchors
from repro.models.detector import Detector, TrainingContext
from repro.models.graph import FeatureSpec, GraphBuilder
from repro.models.heads.anchor_head import AnchorHead


class AnchorBasedDetector(Detector):
    """Add the anchor-based head to a backbone and neck.

    Args:
        graph: The backbone and neck.
        features: The feature maps that the head reads, finest first.
        loss: The criterion.
        classes: The number of classes.
        anchor_count: Anchors per cell.
    """

    criterion: AnchorBasedLoss
    fitted: Tensor

    def __init__(
        self,
        graph: GraphBuilder,
        features: Sequence[FeatureSpec],
        loss: AnchorBasedLoss,
        classes: int,
        anchor_count: int = 3,
    ) -> None:
        strides = graph.add_head(AnchorHead, features, classes, anchor_count)
        super().__init__(graph, loss, classes, strides)
        self.register_buffer("fitted", torch.tensor(0))

    def prepare(self, training: TrainingContext) -> None:
        """Configure the loss, and fit anchors and biases once: trained weights are valid only with their anchors."""
        self.criterion.prepare(training.recipe.imgsz, training.steps, training.recipe.pooled)
        if self.fitted or not len(training.box_sizes):
            return
        head = cast(AnchorHead, self.model[-1])
        anchors = fit_anchors(torch.tensor(training.box_sizes), head.anchors.shape[:2].numel())
        head.anchors.copy_(anchors.view_as(head.anchors))
        head.initialize_biases(training.recipe.imgsz, training.recipe.input_size)
        if training.recipe.shallow and not training.has_initial_weights:
            from repro.blocks.swin import Swin  # imports torchvision, which takes seconds

            for module in self.modules():
                if isinstance(module, ELAN | Swin):
                    module.zero_init_branch()
        self.fitted.fill_(1)
