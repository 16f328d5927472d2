"""Discovery of datasets by their directory layout."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from repro.data import images
from repro.data.archives import extract_to_cache, is_archive
from repro.data.datasets import uavdt, visdrone
from repro.data.datasets.coco import CocoDataset, has_coco_keys
from repro.data.datasets.custom import reject_overlap
from repro.data.datasets.yolo import YoloDataset, read_class_list, read_yaml
from repro.data.directories import find_subdirectory, list_directory
from repro.data.sample import MissingDataError, Split
from repro.errors import ReproError

_MAX_DEPTH = 4
_YAML_SUFFIXES = (".yaml", ".yml")
_CLASS_LIST_NAMES = ("classes.txt", "obj.names", "_darknet.labels")
_SPLIT_NAME = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z]|.challenge)", re.IGNORECASE)
_COCO_NAME = re.compile(r"instances|annotations|coco|^(train|val|valid|test)\d*$", re.IGNORECASE)
_EXPORT_NAME = re.compile(r"result|labels|.*_\d+_\d+", re.IGNORECASE)  # Label Studio, FiftyOne, SAHI's slices
_NON_DETECTION_NAME = re.compile("captions|keypoints|predict", re.IGNORECASE)
_LEAF_DIRECTORY = re.compile(r"images|labels|sequences|gt|m_attr|m\d{4}|(train|val|test)20\d\d", re.IGNORECASE)


@dataclass(frozen=True)
class SplitSource:
    """A split that has been located but not yet read."""

    dataset: str
    split: str
    path: Path
    read: Callable[..., Split]
    rank: int = 0  # of two copies of a split, the one with the lower rank is used


def discover_sources(root: Path) -> list[SplitSource]:
    """Return every split in the file `root`, or up to four levels below the directory `root`."""
    if root.is_file():
        return list(_discover_in_file(root))
    paths = list(_walk_breadth_first(root))
    sources = [*_discover_visdrone(paths), *_discover_uavdt(paths), *_discover_yolo(paths), *_discover_coco(paths)]
    if not paths or any(source.dataset == "custom" for source in sources):
        return sources
    if not sources:
        if (annotations := find_subdirectory(root, "annotations")) and _contains_text_files(annotations):
            return [SplitSource("visdrone", "val", root, partial(visdrone.read_directory, root, "val"))]
        # Discovery skipped this file because it is invalid. Parsing it again raises the cause.
        for path in paths:
            if path.suffix.lower() in _YAML_SUFFIXES and path.stem.lower() in ("data", "dataset"):
                read_yaml(path)
    return sources + (list(_discover_coco_exports(root, paths)) or list(_discover_class_lists(paths)))


def parse_split_name(name: str) -> str | None:
    """Return the last of "train", "val" and "test" that a file or directory name contains, or None."""
    matches = _SPLIT_NAME.findall(name)
    return matches[-1].lower() if matches else None


def find_visdrone_directory(directory: Path, archive: Path) -> Path:
    """Return the split's directory within `directory`, to which `archive` was extracted."""
    for path in _walk_breadth_first(directory):
        if path.name.lower() == "annotations":
            return path.parent
    raise MissingDataError(f"{archive} has no annotations directory")


def _walk_breadth_first(root: Path) -> Iterator[Path]:
    """Yield `root` and the paths below it, without entering directories that hold one file for each image."""
    level = [root] if root.is_dir() else []
    yield from level
    for _ in range(_MAX_DEPTH):
        directories, level = level, []
        for directory in directories:
            with suppress(PermissionError):  # such as lost+found on a data disk
                paths = [p for p in list_directory(directory) if p.suffix.lower() not in (".txt", ".jpg", ".png")]
                yield from paths
                level += [path for path in paths if path.is_dir() and not _LEAF_DIRECTORY.fullmatch(path.name)]


def _discover_in_file(path: Path) -> Iterator[SplitSource]:
    suffix = path.suffix.lower()
    if is_archive(path):
        yield from list(_discover_visdrone([path])) or discover_sources(extract_to_cache(path))
    elif suffix == ".json":
        neighbors = [*list_directory(path.parent), *path.parent.parent.glob(f"*/{path.name}")]
        split_paths = _group_coco_files(neighbors).get(_mask_split_name(path), {})
        yield from _make_sources(CocoDataset(path, split_paths | {_parse_path_split(path) or "val": path}))
    elif suffix in _YAML_SUFFIXES:
        yield from _make_sources(read_yaml(path))
    elif suffix == ".ndjson":
        raise ReproError(f"{path}: NDJSON lists images by URL; convert it with Ultralytics' convert_ndjson_to_yolo")


def _discover_visdrone(paths: list[Path]) -> Iterator[SplitSource]:
    for path in paths:
        split = parse_split_name(path.stem if path.is_file() else path.name)
        if split is None or re.search("-(vid|mot|sot)-", path.name, re.IGNORECASE):
            continue
        if path.suffix.lower() == ".zip" and "visdrone" in path.name.lower():
            yield SplitSource("visdrone", split, path, partial(_read_visdrone_zip, path, split), rank=1)
        elif path.is_dir():
            annotations, image_directory = find_subdirectory(path, "annotations"), find_subdirectory(path, "images")
            if annotations and _contains_text_files(annotations):
                rank = 0 if image_directory else 3
                yield SplitSource("visdrone", split, path, partial(visdrone.read_directory, path, split), rank)
            elif image_directory and find_subdirectory(path, "labels") and _contains_visdrone_images(image_directory):
                yield from _make_sources(YoloDataset(path, visdrone.CLASSES, {split: [image_directory]}), rank=4)


def _read_visdrone_zip(path: Path, split: str) -> Split:
    return visdrone.read_directory(find_visdrone_directory(extract_to_cache(path), path), split)


def _contains_text_files(directory: Path) -> bool:
    return any(path.suffix.lower() == ".txt" for path in list_directory(directory))


def _contains_visdrone_images(directory: Path) -> bool:
    names = [path.stem for path in list_directory(directory)]
    return bool(names) and visdrone.is_visdrone(visdrone.CLASSES, names)


def _discover_uavdt(paths: list[Path]) -> Iterator[SplitSource]:
    for labels in paths:
        if labels.name.lower() == "gt" and labels.is_dir() and uavdt.find_label_files(labels):
            # Use the frames and attributes under the nearest ancestor that has any frames.
            for ancestor in labels.parents[:3]:
                directories = [path for path in paths if path.is_relative_to(ancestor) and path.is_dir()]
                frames = {
                    path.name.upper(): path for path in directories if uavdt.VIDEO_NAME_PATTERN.fullmatch(path.name)
                }
                if frames:
                    break
            attributes = next((path for path in directories if path.name.lower() == "m_attr"), None)
            for split in ("train", "test"):
                yield SplitSource("uavdt", split, labels, partial(uavdt.read_videos, labels, attributes, frames, split))


def _discover_yolo(paths: list[Path]) -> Iterator[SplitSource]:
    for path in paths:
        if path.suffix.lower() in _YAML_SUFFIXES:
            with suppress(ReproError, OSError):  # most YAML files do not describe a dataset
                yield from _make_sources(read_yaml(path))
        elif path.name.lower() == "images" and path.is_dir() and find_subdirectory(path.parent, "labels"):
            # Ultralytics keeps VisDrone's YAML file in its own package, not with the data.
            directories = _find_split_directories(path).items()
            split_paths = {split: [entry] for split, entry in directories if _contains_visdrone_images(entry)}
            yield from _make_sources(YoloDataset(path.parent, visdrone.CLASSES, split_paths), rank=4)


def _discover_class_lists(paths: list[Path]) -> Iterator[SplitSource]:
    """Yield the YOLO datasets that have a class list and no YAML file: Label Studio's, and Darknet exports."""
    datasets: dict[tuple[Path, tuple[str, ...]], YoloDataset] = {}
    for class_list in (path / name for path in filter(Path.is_dir, paths) for name in _CLASS_LIST_NAMES):
        with suppress(FileNotFoundError, PermissionError):
            classes = read_class_list(class_list)
            directory = class_list.parents[1] if class_list.parent.name.lower() == "labels" else class_list.parent
            image_directory = (
                find_subdirectory(directory, "images") or find_subdirectory(directory, "data") or directory
            )
            split_directories = _find_split_directories(image_directory)
            if not split_directories and any(p.suffix.lower() in images.SUFFIXES for p in image_directory.iterdir()):
                split_directories = {parse_split_name(directory.name) or "val": image_directory}
            key = directory.parent / _SPLIT_NAME.sub("*", directory.name), classes
            dataset = datasets.setdefault(key, YoloDataset(directory, classes, {}))
            dataset.split_paths.update({split: [path] for split, path in split_directories.items()})
    for dataset in datasets.values():
        yield from _make_sources(dataset, rank=5)


def _find_split_directories(directory: Path) -> dict[str, Path]:
    return {
        split: path for path in list_directory(directory) if (split := parse_split_name(path.name)) and path.is_dir()
    }


def _discover_coco(paths: list[Path]) -> Iterator[SplitSource]:
    """Yield the COCO datasets whose paths name both the format and a split."""
    for pattern, split_paths in _group_coco_files(list(filter(_has_coco_name, paths))).items():
        if not _NON_DETECTION_NAME.search(pattern.name) and "result" not in pattern.name.lower():
            yield from _make_sources(CocoDataset(next(iter(split_paths.values())), split_paths), rank=3)


def _discover_coco_exports(root: Path, paths: list[Path]) -> Iterator[SplitSource]:
    """Yield the COCO datasets that only their content identifies. A path that names no split is "val"."""
    json_paths = [
        path
        for path in paths
        if path.suffix.lower() == ".json"
        and (path.parent == root or _has_coco_name(path) or _EXPORT_NAME.fullmatch(path.stem))
        and not _NON_DETECTION_NAME.search(path.name)
        and has_coco_keys(path)
    ]
    unsplit = [{"val": path} for path in json_paths if not _parse_path_split(path)]
    for split_paths in [*_group_coco_files(json_paths).values(), *unsplit]:
        yield from _make_sources(CocoDataset(next(iter(split_paths.values())), split_paths), rank=3)


def _has_coco_name(path: Path) -> bool:
    return bool(_COCO_NAME.search(path.stem)) or path.parent.name.lower() == "annotations"


def _parse_path_split(path: Path) -> str | None:
    return parse_split_name(path.stem) or parse_split_name(path.parent.name)


def _mask_split_name(path: Path) -> Path:
    """Replace the split's name in `path` with `*`, which gives the same result for every file of one dataset."""
    if parse_split_name(path.stem):
        return path.with_name(_SPLIT_NAME.sub("*", path.name))
    return path.parent.parent / _SPLIT_NAME.sub("*", path.parent.name) / path.name


def _group_coco_files(paths: list[Path]) -> dict[Path, dict[str, Path]]:
    groups: dict[Path, dict[str, Path]] = {}
    for path in paths:
        if path.suffix.lower() == ".json" and (split := _parse_path_split(path)):
            groups.setdefault(_mask_split_name(path), {})[split] = path
    return groups


def _make_sources(dataset: YoloDataset | CocoDataset, rank: int = 2) -> Iterator[SplitSource]:
    for split in dataset.split_paths:
        is_visdrone = (
            isinstance(dataset, YoloDataset)
            and dataset.classes == visdrone.CLASSES
            and visdrone.is_visdrone(dataset.classes, (path.stem for path in dataset.list_images(split)))
        )
        read = partial(_read_disjoint_split, dataset, split)
        yield SplitSource("visdrone" if is_visdrone else "custom", split, dataset.path, read, rank)


def _read_disjoint_split(dataset: YoloDataset | CocoDataset, split: str) -> Split:
    """Read a split, and reject images that are in both train and a held-out split."""
    result = dataset.read(split)
    if "train" in dataset.split_paths and result.dataset == "custom":
        image_paths = [sample.path for sample in result.samples]
        if split != "train":
            reject_overlap(dataset.path, dataset.list_images("train"), image_paths, split)
        else:
            for held_out in sorted(dataset.split_paths.keys() - {"train"}):
                with suppress(MissingDataError):
                    reject_overlap(dataset.path, image_paths, dataset.list_images(held_out), held_out)
    return result
