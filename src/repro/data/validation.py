"""Dataset validation: counts, warnings, and the errors that would otherwise end training."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from repro.data.discovery import SplitSource
from repro.data.images import verify_image
from repro.data.opening import NO_TRAIN_SPLIT_HINT, find_splits
from repro.data.sample import MissingDataError, Sample, Split
from repro.data.splits import describe_count_mismatch
from repro.errors import ReproError
from repro.utils import environment

_MAX_LISTED_ERRORS = 20


def check_datasets(root: Path, dataset: str | None = None, decode: bool = True) -> dict[str, dict[str, Any]]:
    """Validate and summarize every split under `root`.

    Args:
        root: A directory or file, as for `open_split`.
        dataset: "visdrone", "uavdt" or "custom"; None for all of them.
        decode: Whether to decode every image.

    Returns:
        `summarize_split` of each split, by name. After the first dataset, names have a prefix, as in "uavdt-train".

    Raises:
        ReproError: A label or image is invalid, or a train or val split has no boxes.
    """
    summaries: dict[str, dict[str, Any]] = {}
    for index, (name, sources) in enumerate(find_splits(root, dataset).items()):
        splits, warnings = _read_available_splits(sources)
        if name == "custom" and "train" not in splits:
            warnings.append(f"there is no train split. {NO_TRAIN_SPLIT_HINT}")
        train_scenes = {sample.scene for sample in splits["train"].samples} if "train" in splits else set()
        for split in splits.values():
            if not split.box_count and split.name != "test":
                raise ReproError(f"{sources[split.name].path}: the {split.name} split has no boxes")
            if decode and split.has_images:
                _verify_images(split)
            summary: dict[str, Any] = summarize_split(split) | {"path": str(sources[split.name].path)}
            if train_scenes and split.name != "train" and split.dataset != "custom":
                summary["scenes_also_in_train"] = len({sample.scene for sample in split.samples} & train_scenes)
            summaries[f"{name}-{split.name}" if index else split.name] = summary
        summary["oddities"] += warnings
    return summaries


def summarize_split(split: Split) -> dict[str, Any]:
    """Return a split's counts and warnings, under the keys of `repro data check --json`."""
    counts = np.bincount(np.concatenate([sample.labels for sample in split.samples]), minlength=len(split.classes))
    warnings = [describe_count_mismatch(split), None if split.has_images else "there are labels but no images"]
    return {
        "dataset": split.dataset,
        "images": len(split.samples),
        "boxes": split.box_count,
        "ignored_regions": sum(len(sample.ignored) for sample in split.samples),
        "most_boxes": max(len(sample.labels) for sample in split.samples),
        "scenes": len({sample.scene for sample in split.samples}),
        "per_class": dict(zip(split.classes, counts.tolist(), strict=True)),
        "oddities": [*filter(None, warnings), *split.warnings],
    }


def _read_available_splits(sources: dict[str, SplitSource]) -> tuple[dict[str, Split], list[str]]:
    """Read each split. An absent val or test split does not prevent training, so it gives a warning."""
    splits: dict[str, Split] = {}
    warnings: list[str] = []
    for name, source in sources.items():
        try:
            splits[name] = source.read()
        except MissingDataError as error:
            if name == "train" or len(warnings) + 1 == len(sources):
                raise
            warnings.append(f"the {name} split is absent: {error}")
    return splits, warnings


def _verify_images(split: Split) -> None:
    with ThreadPoolExecutor(environment.get_thread_count()) as pool:
        results = pool.map(_find_image_error, split.samples)
        progress = tqdm(results, f"Decoding {split.name}", len(split.samples), leave=False, delay=1, disable=None)
        errors = list(filter(None, progress))
    if errors:
        heading = f"{len(errors):,} of the {len(split.samples):,} {split.name} images cannot be read:"
        raise ReproError("\n".join([heading, *errors[:_MAX_LISTED_ERRORS]]))


def _find_image_error(sample: Sample) -> str | None:
    try:
        verify_image(sample)
    except (ReproError, OSError) as error:
        return str(error)
    return None
