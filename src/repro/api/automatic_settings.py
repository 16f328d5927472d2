"""Values of training arguments that a `Recipe` does not hold, such as `batch=-1` and `optimizer="auto"`."""

import logging
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import torch

from repro.acceleration import plan_memory
from repro.config.recipe import Recipe
from repro.engine.multi_scale import get_largest_input_size
from repro.errors import ReproError
from repro.models.detector import Detector
from repro.utils.devices import get_compute_dtype

DEFAULT_MEMORY_FRACTION, MAX_BATCH = 0.6, 1024  # Ultralytics' values
OPTIMIZER_NAMES = {name.lower(): name for name in (*get_args(Recipe.model_fields["optimizer"].annotation), "auto")}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AutomaticSettings:
    """What the user asked to have selected for them."""

    selects_optimizer: bool
    memory_fraction: float | None  # of a GPU, which the batch should fill


def extract_automatic_settings(values: Mapping[str, Any]) -> tuple[dict[str, Any], AutomaticSettings]:
    """Split the arguments of `train` into those that a `Recipe` or `TrainSettings` holds, and the automatic ones."""
    values, memory_fraction = dict(values), None
    batch = values.get("batch")
    if isinstance(batch, int | float) and (batch == -1 or 0 < batch < 1):
        memory_fraction = DEFAULT_MEMORY_FRACTION if values.pop("batch") == -1 else batch
    if isinstance(name := values.get("optimizer"), str):
        values["optimizer"] = OPTIMIZER_NAMES.get(name.lower(), name)
    if selects_optimizer := values.get("optimizer") == "auto":
        del values["optimizer"]
        if values.get("lr0", Recipe().lr0) != Recipe().lr0:
            log.warning("optimizer=auto selects the learning rate, so lr0=%s is ignored.", values["lr0"])
    for name in ("time", "multi_scale"):
        if isinstance(values.get(name), int | float) and not values[name]:  # Ultralytics reads 0 and False as off
            values[name] = Recipe.model_fields[name].default
    if str(values.get("val")).lower() in ("false", "no", "off", "0"):
        values.setdefault("select", "last")
        if values.get("patience"):
            log.warning("patience=%s has no effect with val=False.", values["patience"])
    return values, AutomaticSettings(selects_optimizer, memory_fraction)


def select_batch_size(
    network: Detector, recipe: Recipe, devices: Sequence[torch.device], memory_fraction: float, image_count: int
) -> int:
    """Return the largest batch whose estimated memory is `memory_fraction` of each GPU's, up to `image_count`.

    The total memory counts, not the free memory, so that a repeated call selects the same batch and can resume.
    """
    capacity = memory_fraction * min(torch.cuda.get_device_properties(device).total_memory for device in devices)
    dtype = get_compute_dtype(devices[0], recipe.amp)
    size = get_largest_input_size(recipe)
    small, large = (plan_memory(network, batch, size, dtype, sys.maxsize).required_bytes for batch in (2, 10))
    per_device = int(2 + (capacity - small) * 8 / (large - small))
    if per_device < 1:
        raise ReproError(
            f"batch: one image of {size} px needs more than {memory_fraction:.0%} of the GPU's memory. "
            "Lower imgsz, use crop, or set batch to a number of images."
        )
    batch = max(min(per_device, MAX_BATCH, image_count // len(devices)), 1) * len(devices)
    log.warning("Selected batch=%d for %.0f%% of the GPU's memory.", batch, 100 * memory_fraction)
    return batch
