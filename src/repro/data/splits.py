"""Operations on any split: task and image selection, fingerprints, and comparison with the official counts."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from repro.data.directories import format_truncated_list
from repro.data.images import compute_image_digest
from repro.data.sample import MissingDataError, Split
from repro.errors import ReproError

TASKS = ("all", "pedestrian")
_PERSON_CLASSES = ("pedestrian", "people", "person")
# The official counts of images, boxes and person boxes.
OFFICIAL_COUNTS = {
    ("visdrone", "train"): (6_471, 343_205, 106_396),
    ("visdrone", "val"): (548, 38_759, 13_969),
    ("visdrone", "test"): (1_610, 75_102, 27_382),
    ("uavdt", "train"): (23_829, 422_911, 0),
    ("uavdt", "test"): (16_580, 375_884, 0),
}


def map_task_labels(split: Split, task: str) -> NDArray[np.int64]:
    """Return each class's label in `task`, shape (classes,), with -1 for a class that the task drops."""
    if task not in TASKS:
        raise ReproError(f"unknown task {task!r}; choose from {', '.join(TASKS)}")
    if task == "all":
        return np.arange(len(split.classes))
    labels = np.array([0 if name.lower() in _PERSON_CLASSES else -1 for name in split.classes])
    if labels.max() < 0:
        raise ReproError(
            f"the pedestrian task needs a class named {' or '.join(_PERSON_CLASSES)}, "
            f"not {format_truncated_list(split.classes)}"
        )
    return labels


def for_task(split: Split, task: str) -> Split:
    """Return `split` for the task "all", or for "pedestrian" a copy with only its person classes, merged into one."""
    labels = map_task_labels(split, task)
    return split if task == "all" else relabel_split(split, labels, ("pedestrian",))


def relabel_split(split: Split, labels: NDArray[np.int64], classes: tuple[str, ...]) -> Split:
    """Return a copy of `split` with `classes`, in which class i has the label `labels[i]`, or is dropped for -1."""
    samples = []
    for sample in split.samples:
        keep = labels[sample.labels] >= 0
        crowds = None if sample.crowds is None else np.where(sample.crowds < 0, -1, labels[sample.crowds])
        samples.append(replace(sample.select_boxes(keep), labels=labels[sample.labels[keep]], crowds=crowds))
    category_ids = split.category_ids if classes == split.classes else ()
    return replace(split, classes=classes, samples=tuple(samples), category_ids=category_ids)


def select(split: Split, names: Iterable[str]) -> Split:
    """Return a copy of `split` with only the samples in `names`. Raises `MissingDataError` if one is absent."""
    selected_names = set(names)
    if missing := selected_names - {sample.name for sample in split.samples}:
        raise MissingDataError(
            f"{split.dataset} {split.name} lacks {len(missing):,} of the listed images: "
            f"{format_truncated_list(missing)}"
        )
    return replace(split, samples=tuple(sample for sample in split.samples if sample.name in selected_names))


def fingerprint(split: Split) -> str:
    """Return a SHA-256 of the labels and images, independent of their path and format. Run keys depend on it."""
    digest = hashlib.sha256(json.dumps(split.classes).encode())
    for sample in split.samples:
        counts = len(sample.boxes), len(sample.ignored)
        digest.update(json.dumps([sample.name, sample.width, sample.height, *counts]).encode())
        for values in (sample.boxes * 1000, sample.labels, sample.occlusion, sample.ignored * 1000):
            digest.update(np.rint(values).astype("<i8").tobytes())
        if split.has_images:
            digest.update(compute_image_digest(sample.path))
    return digest.hexdigest()


def describe_count_mismatch(split: Split) -> str | None:
    """Describe how a VisDrone or UAVDT split's counts differ from the official ones, or return None."""
    if (split.dataset, split.name) not in OFFICIAL_COUNTS:
        return None
    images, boxes, people = OFFICIAL_COUNTS[split.dataset, split.name]
    boxes = people if split.classes == ("pedestrian",) else boxes
    if (len(split.samples), split.box_count) == (images, boxes):
        return None
    return (
        f"{split.dataset} {split.name} is incomplete or altered: it has {len(split.samples):,} images and "
        f"{split.box_count:,} boxes, and the official split has {images:,} and {boxes:,}"
    )


def require_complete(split: Split) -> None:
    """Raise `ReproError` if a VisDrone or UAVDT split does not have the official counts."""
    if problem := describe_count_mismatch(split):
        raise ReproError(problem)
