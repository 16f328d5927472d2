"""Datasets in COCO format, with one JSON file for each split."""

import mmap
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Annotated, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter, ValidationError

from repro.data import images, limits
from repro.data.datasets.custom import finalize_split, make_class_names, make_sample_names
from repro.data.directories import format_truncated_list
from repro.data.parsing.box_formats import NORMALIZED_MESSAGE, convert_xywh_to_xyxy, find_anomalous_boxes, is_normalized
from repro.data.parsing.delimited_text import read_text
from repro.data.sample import MissingDataError, Sample, Split
from repro.errors import ReproError

_Coordinate = Annotated[float, Field(allow_inf_nan=False, ge=-limits.COORDINATE, le=limits.COORDINATE)]
_Length = Annotated[float, Field(allow_inf_nan=False, ge=0, le=limits.COORDINATE)]
_PROBED_IMAGE_COUNT = 50


class BoxEntry(TypedDict):
    """The fields that annotations and results have in common."""

    image_id: int | str
    category_id: int
    bbox: tuple[_Coordinate, _Coordinate, _Length, _Length]


class _Annotation(BoxEntry):
    iscrowd: NotRequired[bool | None]
    area: NotRequired[object]  # only AP by size reads it, so an invalid value does not reject the dataset


class ImageEntry(TypedDict):
    id: int | str
    file_name: str
    width: NotRequired[int | None]
    height: NotRequired[int | None]


class CategoryEntry(TypedDict):
    id: int
    name: str
    supercategory: NotRequired[object]


class _File(TypedDict):
    images: list[ImageEntry]
    annotations: NotRequired[list[_Annotation]]
    categories: list[CategoryEntry]


def read_json[T](path: Path, schema: type[T]) -> T:
    """Parse and validate a JSON file. An error names the line of a syntax error, or else the invalid entry."""
    try:
        return TypeAdapter(schema).validate_json(read_text(path, limits.JSON_BYTES))
    except ValidationError as error:
        first = error.errors()[0]
        entry = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]).lstrip(".")
        raise ReproError(f"{path}{f', entry {entry}' if entry else ''}: {first['msg']}") from None


def has_coco_keys(path: Path) -> bool:
    """Return whether a JSON file contains the keys of a COCO dataset, without parsing it."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return all(content.find(key) >= 0 for key in (b'"images"', b'"annotations"', b'"categories"'))
    except OSError, ValueError:  # unreadable or empty
        return False


def parse_boxes(path: Path, entries: Sequence[BoxEntry]) -> NDArray[np.float64]:
    """Return the (N, 4) xyxy boxes of `entries`, which were read from `path`."""
    xywh = np.array([entry["bbox"] for entry in entries], np.float64).reshape(-1, 4)
    if is_normalized(xywh):
        raise ReproError(f"{path}: {NORMALIZED_MESSAGE}")
    return convert_xywh_to_xyxy(xywh)


@dataclass(frozen=True)
class CocoDataset:
    """The JSON files of one dataset. Each is parsed at most once."""

    path: Path  # the file named in messages about the whole dataset
    split_paths: dict[str, Path]
    _contents: dict[str, _File] = field(default_factory=dict, init=False, repr=False)

    def list_images(self, split: str) -> list[Path]:
        """Return the image paths in the file's order. They do not exist if the split has labels only."""
        path = self.split_paths[split]
        listed = [Path(PureWindowsPath(image["file_name"]).as_posix()) for image in self._load(split)["images"]]
        if not listed:
            raise MissingDataError(f"{path} lists no images")
        # Label Studio can write paths on its server for images that it exports to images/.
        for names in (listed, [Path(name.name) for name in listed]):
            for directory in filter(Path.is_dir, _generate_image_directories(path, split)):
                if any((directory / name).is_file() for name in names[:_PROBED_IMAGE_COUNT]):
                    if missing := [name for name in names if not (directory / name).is_file()]:
                        raise ReproError(
                            f"{path}: {directory} lacks {len(missing):,} of its images: "
                            f"{format_truncated_list(missing)}"
                        )
                    return [directory / name for name in names]
        return [path.parent / name for name in listed]

    def read(self, split: str) -> Split:
        """Read one split. Annotations with `iscrowd` become ignored regions."""
        path, content = self.split_paths[split], self._load(split)
        if "annotations" not in content:
            raise MissingDataError(f"{path} has no annotations key")
        annotations, image_paths = content["annotations"], self.list_images(split)
        classes, id_by_class = self._list_classes(split), self._get_category_ids(split)
        label_by_id = {id_by_class[name]: label for label, name in enumerate(classes) if name in id_by_class}
        names = make_sample_names(image_paths)
        name_by_id = {str(image["id"]): name for image, name in zip(content["images"], names, strict=True)}
        if len(name_by_id) < len(names) or len(label_by_id) < len(id_by_class):
            raise ReproError(f"{path}: two images or two categories have the same id")
        indices_by_name = defaultdict(list)
        for index, entry in enumerate(annotations):
            if str(entry["image_id"]) not in name_by_id:
                raise ReproError(f"{path}, entry annotations[{index}]: no image has the id {entry['image_id']}")
            if entry["category_id"] not in label_by_id:
                raise ReproError(f"{path}, entry annotations[{index}]: unknown class {entry['category_id']}")
            indices_by_name[name_by_id[str(entry["image_id"])]].append(index)
        boxes = parse_boxes(path, annotations)
        labels = np.array([label_by_id[entry["category_id"]] for entry in annotations], np.int64)
        is_crowd = np.array([bool(entry.get("iscrowd")) for entry in annotations], bool)
        areas = np.array([_parse_area(entry.get("area")) for entry in annotations], np.float64)
        samples, warnings = [], []
        for image, name, image_path in zip(content["images"], names, image_paths, strict=True):
            indices = np.array(indices_by_name[name], np.int64)
            width, height = _read_image_size(path, image, image_path)
            limits.require_within(f"{path}, image {name}", len(indices), limits.BOXES_PER_IMAGE, "boxes")
            for message, mask in find_anomalous_boxes(boxes[indices], width, height).items():
                warnings += [f"{path}, entry annotations[{index}]: {message}" for index in indices[mask]]
            objects, crowds = indices[~is_crowd[indices]], indices[is_crowd[indices]]
            targets = boxes[objects], labels[objects], np.zeros(len(objects), np.int8), boxes[crowds], labels[crowds]
            samples.append(Sample(name, image_path, name, width, height, *targets, areas=areas[objects]))
        result = Split(
            "custom",
            split,
            classes,
            tuple(samples),
            has_images=image_paths[0].is_file(),
            warnings=tuple(warnings),
            image_ids=name_by_id,
            category_ids=tuple(map(id_by_class.get, classes)),
        )
        return finalize_split(result, path)

    def _load(self, split: str) -> _File:
        if split not in self._contents:
            self._contents[split] = read_json(self.split_paths[split], _File)
        return self._contents[split]

    def _get_category_ids(self, split: str) -> dict[str, int]:
        """Return each class's id, in id order, without the unused parent category that Roboflow adds as id 0."""
        content = self._load(split)
        categories = sorted(content["categories"], key=lambda category: category["id"])
        if (
            len(categories) > 1
            and (categories[0]["id"], categories[0].get("supercategory")) == (0, "none")
            and categories[1].get("supercategory") == categories[0]["name"]
            and all(entry["category_id"] != 0 for entry in content.get("annotations", ()))
        ):
            categories = categories[1:]
        names = make_class_names([category["name"] for category in categories])
        return {name: category["id"] for name, category in zip(names, categories, strict=True)}

    def _list_classes(self, split: str) -> tuple[str, ...]:
        """Merge classes by name, in train's order: exporters may number only the classes that occur in each split."""
        splits = ("train", "val", split) if "train" in self.split_paths else (split,)
        names = (name for other in splits if other in self.split_paths for name in self._get_category_ids(other))
        return tuple(dict.fromkeys(names))


def _parse_area(value: object) -> float:
    """Return an annotation's `area`, which is that of its mask if it has one, or 0 unless it is a valid area."""
    return value if isinstance(value, int | float) and 0 < value <= limits.COORDINATE**2 else 0


def _generate_image_directories(path: Path, split: str) -> Iterator[Path]:
    """Yield the directories in which exporters put the images of the JSON file `path`."""
    subset = path.stem.rpartition("_")[2]  # val2017 for instances_val2017.json
    sahi_name = re.sub(r"(_\d+_\d+)$", r"_images\1", path.stem)  # a_images_512_02 for a_512_02.json
    for root in (path.parent, path.parent.parent):
        for name in (subset, split, path.stem, sahi_name, ""):
            yield from (root / name, root / "images" / name, root / name / "images")
        yield from (root / "data", root / "images" / "default")  # FiftyOne, CVAT


def _read_image_size(path: Path, image: ImageEntry, image_path: Path) -> tuple[int, int]:
    stated = image.get("width") or 0, image.get("height") or 0
    size = images.read_image_size(image_path) if image_path.is_file() else stated
    if all(stated) and stated != size:
        raise ReproError(f"{path}: it gives {image_path.name} as {stated[0]} x {stated[1]}, not {size[0]} x {size[1]}")
    limits.require_within(image_path, size[0] * size[1], limits.IMAGE_PIXELS, "pixels")
    return size
