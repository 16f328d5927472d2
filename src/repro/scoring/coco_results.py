"""Detections in COCO's result format: one JSON list for all the images, or a COCO dataset with scores."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NotRequired, TypedDict

import numpy as np
from pydantic import FiniteFloat

from repro.data import Split
from repro.data.datasets.coco import BoxEntry, CategoryEntry, ImageEntry, has_coco_keys, parse_boxes, read_json
from repro.errors import ReproError
from repro.scoring.class_ids import ClassMap, build_class_map
from repro.scoring.detections import Detections

log = logging.getLogger(__name__)


class _Result(BoxEntry):
    score: FiniteFloat
    file_name: NotRequired[str]  # written by Ultralytics
    category_name: NotRequired[str | None]  # written by SAHI


class _ScoredDataset(TypedDict):
    """Predictions as FiftyOne exports them, with image and category ids of their own."""

    images: list[ImageEntry]
    annotations: list[_Result]
    categories: list[CategoryEntry]


def read_coco_results(
    path: Path, split: Split, first_class: int | None, class_names: Sequence[str] | None
) -> tuple[dict[str, Detections], ClassMap]:
    """Return the detections of each image that has any, and the class map used. Arguments are `read_detections`'."""
    results = _read_scored_dataset(path) if has_coco_keys(path) else read_json(path, list[_Result])
    class_map = _infer_class_map(path, results, split, first_class, class_names)
    class_ids = np.array([result["category_id"] for result in results])
    for index in np.flatnonzero(class_map.find_unknown(class_ids))[:1]:
        raise ReproError(f"{path}, entry [{index}]: {class_map.describe_unknown(class_ids[index])}")
    scores = np.array([result["score"] for result in results])
    detections = Detections(parse_boxes(path, results), scores, class_map.map_ids(class_ids))
    indices_by_name = _group_by_image(path, results, split)
    return {name: detections[np.sort(indices)] for name, indices in indices_by_name.items()}, class_map


def _read_scored_dataset(path: Path) -> list[_Result]:
    """Return the annotations as results that name their image file and class."""
    content = read_json(path, _ScoredDataset)
    file_names = {image["id"]: image["file_name"] for image in content["images"]}
    class_names = {category["id"]: category["name"] for category in content["categories"]}
    for result in content["annotations"]:
        result["file_name"] = file_names.get(result["image_id"], "")
        result["category_name"] = class_names.get(result["category_id"])
    return content["annotations"]


def _infer_class_map(
    path: Path, results: list[_Result], split: Split, first_class: int | None, class_names: Sequence[str] | None
) -> ClassMap:
    """Use the user's options, or else the results' class names, the ground truth's ids, or the range of the ids."""
    ids = {result["category_id"] for result in results}
    default_first_id = 0 if 0 in ids else 1
    if first_class is not None or class_names:
        return build_class_map(split, default_first_id, first_class, class_names)
    named_ids = {(result["category_id"], result.get("category_name")) for result in results}
    if ids and len(named_ids) == len(ids) and all(name in split.classes for _, name in named_ids):
        return ClassMap({class_id: split.classes.index(name) for class_id, name in named_ids}, default_first_id)
    if split.category_ids:
        return build_class_map(split, None, None, None)
    if ids and not ids & {0, len(split.classes)}:
        log.warning("%s: taking id 1 for %s; if that is id 0, pass --first-class 0", path, split.classes[0])
    return build_class_map(split, default_first_id, None, None)


def _group_by_image(path: Path, results: list[_Result], split: Split) -> dict[str, list[int]]:
    """Return the indices of each sample's results, matching `file_name` first and then `image_id`."""
    file_names = {sample.name: sample.path and sample.path.name for sample in split.samples}
    # Ultralytics writes a numeric stem as an integer.
    name_by_id = {str(int(name)): name for name in file_names if name.isdecimal()} | dict(split.image_ids)
    indices_by_key = defaultdict(list)
    for index, result in enumerate(results):
        indices_by_key[str(result["image_id"]), result.get("file_name", "")].append(index)
    indices_by_name: dict[str, list[int]] = defaultdict(list)
    for (image_id, file_name), indices in indices_by_key.items():
        # An id must not override a file name: the file 7.jpg of another split is not this split's image 7.
        identifier = PureWindowsPath(file_name or image_id)
        parts = (*identifier.parts[:-1], identifier.stem)
        candidates: list[str | None] = ["_".join(parts[start:]) for start in range(len(parts))]
        if not file_name or file_names.get(name_by_id.get(image_id, "")) == identifier.name:
            candidates = [name_by_id.get(image_id), image_id, *candidates]
        name = next((candidate for candidate in candidates if candidate in file_names), None)
        if name is None:
            raise ReproError(
                f"{path}, entry [{indices[0]}]: no image of {split.dataset} {split.name} matches "
                f"{file_name or image_id}. Use the images' stems as ids, or pass their COCO JSON as --data"
            )
        indices_by_name[name] += indices
    return indices_by_name
