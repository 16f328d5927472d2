"""Ending a run early, at the same step on all ranks: by Ultralytics' `time` and `patience`, or on request."""

import logging
import math

from ultralytics.utils.torch_utils import EarlyStopping

from repro.config.recipe import Recipe
from repro.engine.distributed import create_host_group, share_from_first_rank
from repro.engine.snapshot import TrainingProgress

log = logging.getLogger(__name__)


class StopCondition:
    """Rank 0's decisions on the length of a run. Every rank must make the same calls, in the same order.

    Args:
        recipe: Gives `time` and `patience`.
        progress: The run's state, which the trainer updates. A resumed run's epochs count towards `patience`.
        world_size: The number of ranks.
    """

    def __init__(self, recipe: Recipe, progress: TrainingProgress, world_size: int) -> None:
        self.recipe, self.progress = recipe, progress
        self._host_group = create_host_group() if world_size > 1 and (recipe.time or recipe.patience) else None
        self._early_stopping = EarlyStopping(recipe.patience)
        for epoch, entry in enumerate(progress.curve, 1):
            self._early_stopping(epoch, entry.get("val_ap"))

    def update_early_stopping(self) -> bool:
        """Count the newest epoch of the learning curve, and return whether it exhausts `patience`."""
        is_exhausted = self._early_stopping(len(self.progress.curve), self.progress.curve[-1].get("val_ap"))
        if is_exhausted:
            log.warning("Stopping early: AP on val has not risen in patience=%d epochs.", self.recipe.patience)
        return bool(is_exhausted)

    def should_stop(self, is_requested: bool, ends_epoch: bool) -> bool:
        """Return whether a stop `is_requested` on rank 0, or its `time` has elapsed."""
        is_stopping = is_requested or self.progress.seconds >= (self.recipe.time or math.inf) * 3600
        return bool(share_from_first_rank(is_stopping, self._host_group if ends_epoch or self.recipe.time else None))

    def estimate_epoch_count(self, epoch_steps: int) -> int | None:
        """Return how many epochs fit in `time` at their mean duration so far, or None without `time` or an epoch."""
        completed_epochs = self.progress.step / epoch_steps
        if not self.recipe.time or completed_epochs < 1:
            return None
        estimate = math.ceil(completed_epochs * self.recipe.time * 3600 / self.progress.seconds)
        return share_from_first_rank(max(estimate, math.floor(completed_epochs) + 1), self._host_group)
