"""VisDrone's detection set in its official layout: `images/` beside `annotations/`."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from repro.data import images, limits
from repro.data.directories import find_subdirectory, format_truncated_list, list_files_by_stem
from repro.data.parsing.box_formats import PIXEL_COLUMNS, add_box_warnings, parse_pixel_boxes
from repro.data.parsing.delimited_text import read_rows
from repro.data.sample import MissingDataError, Sample, Split
from repro.errors import ReproError

CLASSES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
COLUMNS = (*PIXEL_COLUMNS, "score", "class", "truncation", "occlusion")
REGION, OTHERS = 0, 11  # the two categories that are not classes
DIRECTORY_NAMES = {
    "train": "VisDrone2019-DET-train",
    "val": "VisDrone2019-DET-val",
    "test": "VisDrone2019-DET-test-dev",
}
_NAME = re.compile(r"(\d{7})_\d+_d_\d+")

log = logging.getLogger(__name__)


def get_scene(name: str) -> str:
    """Return the flight id in a VisDrone image name. Any other image is its own scene."""
    match = _NAME.match(name)
    return match[1] if match else name


def is_visdrone(classes: Sequence[str], names: Iterable[str]) -> bool:
    """Return whether a dataset in another format was converted from VisDrone."""
    return tuple(classes) == CLASSES and all(map(_NAME.match, names))


def read_directory(directory: Path, split: str) -> Split:
    """Read one split's directory. If it has no images, the split has labels only, and image sizes of 0."""
    annotations, image_directory = find_subdirectory(directory, "annotations"), find_subdirectory(directory, "images")
    if annotations is None:
        raise MissingDataError(f"{directory} has no annotations directory")
    return read_annotations(
        annotations, split, list_files_by_stem(image_directory, images.SUFFIXES) if image_directory else {}
    )


def read_annotations(
    directory: Path, split: str, image_paths: Mapping[str, Path], sizes: Mapping[str, tuple[int, int]] | None = None
) -> Split:
    """Read a directory of annotation files.

    Args:
        directory: The `annotations` directory.
        split: The split's name.
        image_paths: Each image file by stem; empty to read labels only.
        sizes: Each image's width and height by stem, used if `image_paths` is empty.
    """
    labels = list_files_by_stem(directory, {".txt"})
    if not labels:
        raise MissingDataError(f"{directory} holds no annotation files")
    if unlabeled := image_paths.keys() - labels.keys():
        raise ReproError(
            f"{directory} has no file for {format_truncated_list(unlabeled)}; "
            "an image without objects needs an empty one"
        )
    warnings: list[str] = []
    if image_paths and (orphans := labels.keys() - image_paths.keys()):
        log.warning("%s: no image, so skipped: %s", directory, format_truncated_list(orphans))
        warnings += [f"{labels[name]}: has no image, skipped" for name in sorted(orphans)]
    samples = []
    for name in sorted(image_paths or labels):
        size = images.read_image_size(image_paths[name]) if image_paths else (sizes or {}).get(name, (0, 0))
        image_path = image_paths.get(name) or directory.parent / "images" / f"{name}.jpg"
        samples.append(_read_sample(labels[name], image_path, *size, warnings))
    return Split("visdrone", split, CLASSES, tuple(samples), has_images=bool(image_paths), warnings=tuple(warnings))


def _read_sample(path: Path, image_path: Path, width: int, height: int, warnings: list[str]) -> Sample:
    rows = read_rows(path, COLUMNS, required=6)
    boxes = parse_pixel_boxes(rows)
    is_scored = rows.parse_integers(4, 0, 1, "score") == 1
    categories = rows.parse_integers(5, REGION, OTHERS, "class")
    occlusion = rows.parse_integers(7, -1, 2, "occlusion").clip(0).astype(np.int8)
    is_class = (categories != REGION) & (categories != OTHERS)
    rows.add_warnings(is_class & ~is_scored, "an object with score 0, read as an ignored region")
    rows.add_warnings(~is_class & is_scored, "category 0 or 11 with score 1, not read as an object")
    add_box_warnings(rows, boxes, width, height)
    warnings += rows.warnings if len(boxes) else [*rows.warnings, f"{path}: no boxes"]
    keep = is_class & is_scored
    ignored = boxes[~keep & (categories != OTHERS)]
    limits.require_within(path, len(ignored), limits.REGIONS_PER_IMAGE, "ignored regions")
    name = path.stem
    return Sample(
        name, image_path, get_scene(name), width, height, boxes[keep], categories[keep] - 1, occlusion[keep], ignored
    )
