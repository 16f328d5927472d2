"""Ultralytics' schedules of the learning rate, the momentum and the accumulation window, as functions of the step."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from repro.config.recipe import Recipe


class Pass(NamedTuple):
    """One forward and backward pass."""

    steps: range  # the micro-batches in it
    ends_window: bool  # whether an optimizer update follows


class Schedule:
    """The schedules of `recipe`, for epochs of `epoch_steps` micro-batches."""

    def __init__(self, recipe: Recipe, epoch_steps: int) -> None:
        self.recipe, self.epoch_steps = recipe, epoch_steps
        self.set_epochs(recipe.epochs)

    def set_epochs(self, epochs: int) -> None:
        """Set the length of the run. It applies to the passes that `plan_passes` has not yielded yet."""
        self.epochs, self.step_count = epochs, epochs * self.epoch_steps
        self.window = min(self.recipe.accumulation_steps, self.step_count)
        self.warmup_steps = round(min(self.recipe.warmup_epochs, epochs - 1) * self.epoch_steps)

    def apply(self, optimizer: torch.optim.Optimizer, step: int) -> None:
        """Set each parameter group's learning rate and momentum for `step`."""
        recipe = self.recipe
        progress = step // self.epoch_steps / self.epochs
        remaining = (1 + math.cos(math.pi * progress)) / 2 if recipe.cos_lr else 1 - progress
        learning_rate = recipe.lr0 * (remaining * (1 - recipe.lrf) + recipe.lrf)
        for group in optimizer.param_groups:
            start = recipe.warmup_bias_lr if group["param_group"] == "bias" else 0.0
            group["lr"] = self._warm_up(step, start, learning_rate * group.get("lr_scale", 1))
            if "momentum" in group:
                group["momentum"] = self._warm_up(step, recipe.warmup_momentum, recipe.momentum)

    def plan_passes(self, first_step: int, max_groups: int) -> Iterator[Pass]:
        """Yield passes of at most `max_groups` steps, none of which crosses the end of a window or of an epoch.

        `first_step` must be the first step of a window.
        """
        window_start = pass_start = stop = first_step
        while (stop := stop + 1) <= self.step_count:
            ends_window = stop - window_start >= round(self._warm_up(stop - 1, 1, self.window))
            if ends_window or stop % self.epoch_steps == 0 or stop - pass_start == max_groups:
                yield Pass(range(pass_start, stop), ends_window)
                pass_start = stop
            if ends_window:
                window_start = stop

    def _warm_up(self, step: int, start: float, end: float) -> float:
        return float(np.interp(step, [0, self.warmup_steps], [start, end])) if step < self.warmup_steps else end
