"""The weights that a run returns: the EMA with re-estimated BatchNorm statistics, from the last or the best epoch."""

import copy

import torch
from torch import Tensor
from ultralytics.utils.torch_utils import ModelEMA

from repro.config.recipe import Recipe
from repro.data.sample import Split
from repro.data.training.batches import BatchDataset
from repro.engine.calibration import calibrate_batch_norm, load_calibration_images
from repro.engine.freezing import substitute_frozen_batch_norm
from repro.engine.inference import detect
from repro.engine.snapshot import TrainingProgress
from repro.models.detector import Detector
from repro.scoring import score


class WeightSelector:
    """Holds the EMA of `network`, and selects `result` from its states as `recipe.select` specifies.

    Args:
        network: On its training device.
        batches: The run's batches, whose last ones give the BatchNorm statistics.
        compute_dtype: The autocast type of training.

    Attributes:
        result: The EMA's network or, under `select="best"`, a copy of it from its best validation.
    """

    def __init__(self, network: Detector, batches: BatchDataset, recipe: Recipe, compute_dtype: torch.dtype) -> None:
        self.batches, self.recipe, self.compute_dtype = batches, recipe, compute_dtype
        self.ema = ModelEMA(network)
        self.result: Detector = copy.deepcopy(self.ema.ema) if recipe.select == "best" else self.ema.ema
        self._calibration_images: list[Tensor] = []
        self._calibrated_step: int | None = None

    def calibrate_ema(self, step: int) -> None:
        """Re-estimate the EMA's BatchNorm statistics outside `recipe.freeze`, at most once for each `step`."""
        if self._calibrated_step == step:
            return
        if not self._calibration_images:
            step_count = self.batches.epoch_steps if self.recipe.validates_each_epoch else len(self.batches)
            device = next(self.ema.ema.parameters()).device
            self._calibration_images = load_calibration_images(self.batches, step_count, device)
        with substitute_frozen_batch_norm(self.ema.ema, self.recipe.freeze):
            calibrate_batch_norm(self.ema.ema, self._calibration_images, self.compute_dtype)
        self._calibrated_step = step

    def validate_ema(self, val: Split, progress: TrainingProgress) -> dict[str, float]:
        """Return the EMA's scores on `val`, in percent.

        Under `select="best"`, an AP of at least `progress.best` replaces that value, and the EMA becomes `result`.
        """
        scores = score(val, detect(self.ema.ema, val, self.recipe), "ultralytics")
        if self.recipe.select == "best" and (progress.best is None or scores["ap"] >= progress.best):
            progress.best = scores["ap"]
            self.result.load_state_dict(self.ema.ema.state_dict())
        return scores
