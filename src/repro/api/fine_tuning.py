"""Defaults for training that starts from trained weights."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from torch import Tensor

from repro.config.recipe import Recipe
from repro.models.detector import Detector

MIN_UPDATES = 500  # the batch shrinks, down to MIN_BATCH per device, until the run has this many optimizer updates
MIN_BATCH = 2
LEARNING_RATE = 5e-4  # of AdamW
WARMUP_FRACTION = 0.1  # of the run, and at most Ultralytics' 3 epochs
# The order of magnitude of a small network's training throughput, by device type. It sizes a run that `time` limits.
PIXELS_PER_SECOND = {"cpu": 4e6, "cuda": 2e8}
# The state-dict keys of a head's class outputs, and the box and objectness rows that precede each anchor's classes.
CLASS_OUTPUT_OFFSETS = {r"cv3\.\d+\.\d+": 0, r"branches\.\d+\.classify\.\d+": 0, r"branches\.\d+": 5}


def adapt_recipe(
    recipe: Recipe, explicit: Collection[str], image_count: int, device_count: int, device_type: str = "cpu"
) -> Recipe:
    """Fit the batch size, optimizer and warm-up to a trained start and to the length of the run.

    The defaults for training from scratch leave a small dataset a handful of updates, at a learning rate that erases
    the starting weights.

    Args:
        recipe: The defaults with the user's settings applied.
        explicit: The names of the user's settings, which are kept.
        image_count: The size of the training split.
        device_count: The batch size is a multiple of it.
        device_type: With `time`, it determines the first estimate of `epochs`.
    """
    images_per_epoch = recipe.epoch_steps * recipe.batch if recipe.epoch_steps else image_count
    if recipe.time:
        pixel_count = recipe.time * 3600 * PIXELS_PER_SECOND.get(device_type, PIXELS_PER_SECOND["cpu"]) * device_count
        epochs = math.ceil(pixel_count / recipe.input_size**2 / images_per_epoch)
        recipe = recipe.model_copy(update={"epochs": max(epochs, 2)})  # a run of one epoch has no warm-up
    images_per_update = min(max(recipe.epochs * images_per_epoch // MIN_UPDATES, 1), recipe.nbs)
    batch = recipe.batch
    if "batch" not in explicit and not recipe.epoch_steps:
        batch = max(min(images_per_update, batch) // device_count, MIN_BATCH) * device_count
    defaults: dict[str, Any] = {
        "batch": batch,
        "nbs": max(images_per_update // batch, 1) * batch,
        "warmup_epochs": min(WARMUP_FRACTION * recipe.epochs, recipe.warmup_epochs),
        "warmup_bias_lr": 0.0,
    }
    # An explicit lr0 without an optimizer is meant for SGD, whose scale is 20 times AdamW's.
    if recipe.optimizer.startswith("Adam") or not {"optimizer", "lr0"} & set(explicit):
        defaults |= {"optimizer": "AdamW", "lr0": LEARNING_RATE, "momentum": 0.9}
    return recipe.model_copy(update={name: value for name, value in defaults.items() if name not in explicit})


def remap_class_rows(
    network: Detector, tensors: Mapping[str, Tensor], source_classes: Sequence[str], target_classes: Sequence[str]
) -> dict[str, Tensor]:
    """Return `tensors` with the rows of the head's class outputs rearranged by class name, ignoring case.

    A class that `source_classes` lacks keeps the initialization of `network`, which has `target_classes`. If no name
    matches, `tensors` is returned unchanged, so that renamed classes keep their positions.
    """
    source_indices = {name.casefold(): index for index, name in enumerate(source_classes)}
    target_names = map(str.casefold, target_classes)
    matches = {index: source_indices[name] for index, name in enumerate(target_names) if name in source_indices}
    remapped, state, head = dict(tensors), network.state_dict(), len(network.model) - 1
    if not matches or list(source_classes) == list(target_classes):
        return remapped
    for pattern, offset in CLASS_OUTPUT_OFFSETS.items():
        for key in (key for key in state if re.fullmatch(rf"model\.{head}\.{pattern}\.(weight|bias)", key)):
            rows = state[key].clone().unflatten(0, (-1, offset + len(target_classes)))  # (anchors, outputs, ...)
            source_shape = (len(rows), offset + len(source_classes), *rows.shape[2:])
            if key not in tensors or tensors[key].shape != (source_shape[0] * source_shape[1], *source_shape[2:]):
                continue
            source_rows = tensors[key].reshape(source_shape)
            rows[:, :offset] = source_rows[:, :offset]
            for target, source in matches.items():
                rows[:, offset + target] = source_rows[:, offset + source]
            remapped[key] = rows.flatten(0, 1)
    return remapped
