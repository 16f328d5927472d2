"""The images and labels that `task`, `classes`, `single_cls` and `fraction` select from a split."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from ultralytics.data.utils import get_split_fraction

from repro.api.settings import DatasetSettings, resolve_class_indices
from repro.data import Split, for_task
from repro.data.splits import relabel_split
from repro.errors import ReproError

SINGLE_CLASS_NAME = "item"  # Ultralytics' name


def describe_selection(settings: DatasetSettings) -> dict[str, Any]:
    """Return the checkpoint metadata from which `select_data` repeats the selection of labels."""
    labels = settings.model_dump(include={"classes", "single_cls"}, exclude_defaults=True)
    return {"task": settings.task or "all"} | ({"label_selection": labels} if labels else {})


def select_data(split: Split, settings: DatasetSettings, metadata: Mapping[str, Any] | None = None) -> Split:
    """Apply `settings` to `split`. A checkpoint's `metadata` supplies those that the user did not give."""
    metadata = metadata or {}
    split = for_task(split, settings.task or metadata.get("task", "all"))
    explicit = settings.model_dump(include={"classes", "single_cls"}, exclude_unset=True)
    selection = metadata.get("label_selection", {}) | explicit
    labels = np.arange(len(split.classes))
    if (classes := selection.get("classes")) is not None:
        labels[~np.isin(labels, resolve_class_indices(classes, dict(enumerate(split.classes)), "dataset"))] = -1
    if selection.get("single_cls"):
        split = relabel_split(split, labels.clip(max=0), (SINGLE_CLASS_NAME,))
    elif classes is not None:
        split = relabel_split(split, labels, split.classes)

    fraction = get_split_fraction(settings.fraction, split.name)
    if not fraction:
        raise ReproError(f"fraction={settings.fraction} selects no image of the {split.name} split.")
    count = fraction if isinstance(fraction, int) else max(round(len(split.samples) * fraction), 1)
    split = replace(split, samples=split.samples[:count])
    if not split.box_count and (classes is not None or fraction != 1):
        raise ReproError(f"classes={classes} and fraction={settings.fraction} leave the {split.name} split no boxes.")
    return split
