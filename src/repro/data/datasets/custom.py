"""Logic shared by YOLO and COCO datasets: unique names, converted VisDrone, and leakage between splits."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from repro.data.datasets import visdrone
from repro.data.directories import format_truncated_list
from repro.data.images import compute_image_digest
from repro.data.sample import Sample, Split
from repro.errors import ReproError

_IGNORED_REGION_NAME = re.compile(r"ignored?([-_ ]?regions?)?", re.IGNORECASE)
_OTHERS_NAME = re.compile(r"others?", re.IGNORECASE)

log = logging.getLogger(__name__)


def make_class_names(names: Sequence[str]) -> tuple[str, ...]:
    """Return unique class names: a repeated name gets its class index appended, as in "boat (1)"."""
    seen: dict[str, int] = {}
    return tuple(name if seen.setdefault(name, i) == i else f"{name} ({i})" for i, name in enumerate(names))


def make_sample_names(image_paths: Sequence[Path]) -> list[str]:
    """Return a unique name for each image: its stem or, if stems repeat, more of its path joined by underscores."""
    for names in _generate_name_candidates(image_paths):
        if len(set(names)) == len(names):
            return names
    repeated = Counter(names).most_common(1)[0][0]
    first, second, *_ = (path for name, path in zip(names, image_paths, strict=True) if name == repeated)
    raise ReproError(f"{first} and {second} have the same name; an image must be listed once, under its own name")


def finalize_split(split: Split, source: Path) -> Split:
    """Sort the samples by name, and recognize a conversion of VisDrone. `source` is the file named in warnings."""
    split = _remove_visdrone_pseudo_classes(split)
    samples = sorted(split.samples, key=lambda sample: sample.name)
    if not visdrone.is_visdrone(split.classes, (sample.name for sample in samples)):
        return replace(split, samples=tuple(samples))
    # Normalized coordinates with six decimals differ from the original integer pixels by up to 0.002.
    samples = [
        replace(
            sample, scene=visdrone.get_scene(sample.name), boxes=sample.boxes.round(2), ignored=sample.ignored.round(2)
        )
        for sample in samples
    ]
    split = replace(split, dataset="visdrone", samples=tuple(samples))
    if any(sample.crowds is not None and (sample.crowds < 0).any() for sample in samples):
        return split
    warning = f"{source}: converted VisDrone, whose ignored regions are lost, so the visdrone protocol does not apply"
    log.warning(warning)
    return replace(split, converted=True, warnings=(warning, *split.warnings))


def reject_overlap(source: Path, train: Sequence[Path], held_out: Sequence[Path], held_out_name: str) -> None:
    """Raise `ReproError` if an image file in `held_out` has the same content as one in `train`."""
    train_sizes, held_out_sizes = (
        {path: path.stat().st_size for path in paths if path.is_file()} for paths in (train, held_out)
    )
    common_sizes = set(train_sizes.values()) & set(held_out_sizes.values())
    train_digests = {compute_image_digest(path) for path, size in train_sizes.items() if size in common_sizes}
    candidates = (path for path, size in held_out_sizes.items() if size in common_sizes)
    if shared := [path.name for path in candidates if compute_image_digest(path) in train_digests]:
        raise ReproError(
            f"{source}: train and {held_out_name} share {format_truncated_list(shared)}; "
            "keep each image in one split only"
        )


def _generate_name_candidates(image_paths: Sequence[Path]) -> Iterator[list[str]]:
    yield [path.stem for path in image_paths]
    yield [f"{path.parent.name}_{path.stem}" for path in image_paths]
    root = os.path.commonpath([path.absolute().parent for path in image_paths])
    relative_paths = [path.absolute().relative_to(root) for path in image_paths]
    yield ["_".join(path.with_suffix("").parts) for path in relative_paths]
    yield ["_".join(path.parts) for path in relative_paths]


def _remove_visdrone_pseudo_classes(split: Split) -> Split:
    """If the classes are VisDrone's ten plus "ignored regions" or "others", make regions of one and drop the other."""
    is_region = np.array([bool(_IGNORED_REGION_NAME.fullmatch(name)) for name in split.classes], bool)
    is_class = ~is_region & np.array([not _OTHERS_NAME.fullmatch(name) for name in split.classes], bool)
    class_indices = np.flatnonzero(is_class)
    if is_class.all() or tuple(split.classes[index] for index in class_indices) != visdrone.CLASSES:
        return split
    new_labels = np.where(is_class, is_class.cumsum() - 1, -1)

    def convert_sample(sample: Sample) -> Sample:
        keep, regions = is_class[sample.labels], sample.boxes[is_region[sample.labels]]
        crowd_labels = np.zeros(0, np.int64) if sample.crowds is None else sample.crowds
        keep_crowd = (is_class | is_region)[crowd_labels]
        return replace(
            sample.select_boxes(keep),
            labels=new_labels[sample.labels[keep]],
            ignored=np.concatenate([sample.ignored[keep_crowd], regions]),
            crowds=np.concatenate([new_labels[crowd_labels[keep_crowd]], np.full(len(regions), -1)]),
        )

    category_ids = tuple(split.category_ids[index] for index in class_indices) if split.category_ids else ()
    samples = tuple(map(convert_sample, split.samples))
    return replace(split, classes=visdrone.CLASSES, samples=samples, category_ids=category_ids)
