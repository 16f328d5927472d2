"""Datasets in YOLO format: a `data.yaml` or a list of class names, and one label file for each image."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from repro.data import images, limits
from repro.data.datasets.custom import finalize_split, make_class_names, make_sample_names
from repro.data.directories import find_files_recursively, find_subdirectory, format_truncated_list, list_files_by_stem
from repro.data.parsing.box_formats import YOLO_COLUMNS, add_box_warnings, parse_yolo_boxes
from repro.data.parsing.delimited_text import read_rows, read_text
from repro.data.sample import MissingDataError, Sample, Split
from repro.errors import ReproError

_SPLIT_KEYS = {"train": ("train",), "val": ("val", "validation", "valid", "default"), "test": ("test",)}
_YAML_NULLS = ("", "~", "null", "Null", "NULL")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class YoloDataset:
    """The locations and classes of one dataset."""

    path: Path  # its data.yaml or, if it has none, its directory
    classes: tuple[str, ...]
    split_paths: dict[str, list[Path]]  # image directories, and text files that list images
    keypoint_field_count: int = 0  # the fields that follow the box in a pose label

    def list_images(self, split: str) -> list[Path]:
        """Return the image paths of a split, each once."""
        image_paths: list[Path] = []
        for path in filter(Path.exists, self.split_paths[split]):
            if path.is_dir():
                image_paths += find_files_recursively(path, images.SUFFIXES)
                continue
            for line in filter(None, map(str.strip, read_text(path).replace("\\", "/").splitlines())):
                # CVAT prefixes each path with a data/ directory that its export does not contain.
                roots, names = (path.parent, self.path.parent, Path()), (line, line.removeprefix("data/"))
                image_paths.append(_find_existing_path([root / name for name in names for root in roots]))
        return list(dict.fromkeys(image_paths))

    def read(self, split: str) -> Split:
        """Read one split. An image without a label file has no objects."""
        if missing := [path for path in self.split_paths[split] if not path.exists()]:
            raise MissingDataError(f"{self.path}: its {split} images should be at {missing[0]}, which does not exist")
        image_paths = self.list_images(split)
        if not image_paths:
            raise MissingDataError(
                f"{self.path}: there are no {split} images in {format_truncated_list(self.split_paths[split])}"
            )
        warnings: list[str] = []
        label_paths = self._find_label_files(split, image_paths, warnings)
        samples = [
            self._read_sample(name, image_path, label_path, warnings)
            for name, image_path, label_path in zip(
                make_sample_names(image_paths), image_paths, label_paths, strict=True
            )
        ]
        return finalize_split(Split("custom", split, self.classes, tuple(samples), warnings=tuple(warnings)), self.path)

    def _find_label_files(self, split: str, image_paths: Sequence[Path], warnings: list[str]) -> list[Path | None]:
        list_labels = cache(_list_label_files)
        label_paths = [list_labels(path.parent).get(path.stem) for path in image_paths]
        if not any(label_paths):
            error_type = MissingDataError if split == "test" else ReproError  # test images are often unlabelled
            raise error_type(
                f"{self.path}: no {split} image has a label file; {image_paths[0]} needs one under labels/"
            )
        if unlabeled := [path for path, label_path in zip(image_paths, label_paths, strict=True) if not label_path]:
            log.warning(
                "%s: no label file, so read as background: %s",
                self.path,
                format_truncated_list(p.name for p in unlabeled),
            )
            warnings += [f"{path}: has no label file, read as background" for path in unlabeled]
        if all(map(Path.is_dir, self.split_paths[split])):
            directories = {path.parent for path in image_paths}
            unused = {path for directory in directories for path in list_labels(directory).values()} - set(label_paths)
            if orphans := sorted(path for path in unused if path.stem != "classes"):
                log.warning(
                    "%s: no image, so skipped: %s", self.path, format_truncated_list(path.name for path in orphans)
                )
                warnings += [f"{path}: has no image, skipped" for path in orphans]
        return label_paths

    def _read_sample(self, name: str, image_path: Path, label_path: Path | None, warnings: list[str]) -> Sample:
        width, height = images.read_image_size(image_path)
        boxes, labels = np.zeros((0, 4)), np.zeros(0, np.int64)
        if label_path:
            rows = read_rows(label_path, YOLO_COLUMNS, reduce_row=self._reduce_to_box)
            boxes, labels = (
                parse_yolo_boxes(rows, width, height),
                rows.parse_integers(0, 0, len(self.classes) - 1, "class"),
            )
            add_box_warnings(rows, boxes, width, height)
            warnings += rows.warnings
        return Sample(name, image_path, name, width, height, boxes, labels, np.zeros(len(labels), np.int8), boxes[:0])

    def _reduce_to_box(self, values: list[float]) -> list[float]:
        """Convert a pose, track, polygon or oriented-box row to the `YOLO_COLUMNS`. Other rows are unchanged."""
        extra_values = values[len(YOLO_COLUMNS) :]
        has_track_id = len(extra_values) == 1 and extra_values[0].is_integer()  # as CVAT writes it
        if has_track_id or len(extra_values) == self.keypoint_field_count:
            return values[: len(YOLO_COLUMNS)]
        if len(extra_values) % 2:
            return values
        points = np.reshape(values[1:], (-1, 2))
        low, high = points.min(axis=0), points.max(axis=0)
        return [values[0], *((low + high) / 2).tolist(), *(high - low).tolist()]


def read_yaml(path: Path) -> YoloDataset:
    """Parse an Ultralytics `data.yaml`. Its `download` script is never run."""
    try:
        document = yaml.load(read_text(path), yaml.BaseLoader)  # every scalar stays text, including `no` and `010`
    except yaml.YAMLError as error:
        raise ReproError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    items = document.items() if isinstance(document, dict) else ()
    content = {key.lower(): value for key, value in items if value and value not in _YAML_NULLS}
    split_paths = {}
    for split, keys in _SPLIT_KEYS.items():
        if value := next(filter(None, map(content.get, keys)), None):
            entries = value if isinstance(value, list) else [value]
            split_paths[split] = [_resolve_entry(path, str(content.get("path", "")), str(entry)) for entry in entries]
    if not split_paths:
        raise MissingDataError(f"{path} does not describe a dataset: it has no train, val or test entry")
    keypoint_shape = [_parse_count(path, "kpt_shape", size) for size in content.get("kpt_shape", ["0"])]
    return YoloDataset(path, _parse_classes(path, content), split_paths, int(np.prod(keypoint_shape)))


def read_class_list(path: Path) -> tuple[str, ...]:
    """Read a `classes.txt` or `obj.names` file, which has one class name on each line."""
    return make_class_names([line.strip() for line in read_text(path).strip().splitlines()])


def _parse_classes(path: Path, content: dict[str, Any]) -> tuple[str, ...]:
    names = content.get("names")
    class_count = _parse_count(path, "nc", content["nc"]) if "nc" in content else None
    if names is None and class_count:
        names = [f"class_{index}" for index in range(class_count)]
    if isinstance(names, dict):
        name_by_index = {_parse_count(path, "a key of names", key): name for key, name in names.items()}
        names = [name_by_index.get(index) for index in range(len(names))]
    if not isinstance(names, list) or not all(name and isinstance(name, str) for name in names):
        raise ReproError(f"{path}: names must list the classes, or number them from 0 without gaps")
    if class_count not in (None, len(names)):
        raise ReproError(f"{path}: nc is {class_count}, but there are {len(names)} names")
    return make_class_names(names)


def _parse_count(path: Path, key: str, value: object) -> int:
    integer_part, _, decimals = str(value).partition(".")
    if not integer_part.isdecimal() or decimals.strip("0") or float(integer_part) > limits.CLASSES:
        raise ReproError(f"{path}: {key} is {value!r}; expected an integer from 0 to {limits.CLASSES:,}")
    return int(integer_part)


def _resolve_entry(yaml_path: Path, root: str, entry: str) -> Path:
    """Resolve a split's entry. Datasets get moved, so the YAML's `path`, given as `root`, may be stale."""
    directory, entry = yaml_path.parent, entry.replace("\\", "/")
    path = Path(root.replace("\\", "/")).expanduser() / entry
    # Roboflow writes ../train/images for a directory that is next to the YAML file.
    return _find_existing_path([directory / path, directory.parent / path, path, directory / entry.removeprefix("../")])


def _find_existing_path(candidates: Sequence[Path]) -> Path:
    """Return the first candidate that exists, or else the first."""
    return next(filter(Path.exists, candidates), candidates[0]).absolute()


def _list_label_files(directory: Path) -> dict[str, Path]:
    """List the label files of an image directory: with its last `images` replaced by `labels`, or else in it."""
    for ancestor in (directory, *directory.parents):
        if (
            ancestor.name.lower() == "images"
            and ancestor.is_dir()
            and (labels := find_subdirectory(ancestor.parent, "labels"))
        ):
            directory = labels / directory.relative_to(ancestor)
            break
    return list_files_by_stem(directory, {".txt"}) if directory.is_dir() else {}
