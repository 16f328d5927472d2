"""The three datasets of the fine-tuning study. No scene or video is in two splits, or in VisDrone's train split."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from repro.data import MissingDataError, Sample, Split, open_split
from repro.data.images import read_image_size
from repro.errors import ReproError
from repro.runs.data_sources import DataSources
from repro.runs.profile import load_profile

Splits = dict[str, Split]  # "train", "val" and "test"

AERIAL_CARS_URL = "https://github.com/jekhor/aerial-cars-dataset"
AERIAL_CARS_CLASSES = ("car", "truck", "bus", "minibus")
# Each scene's split and file names. The still photographs, and the frames without an open license, are omitted.
AERIAL_CARS_SCENES = {
    "DJI_0005": ("train", r"DJI_(0005|0013)-\d+"),  # two videos of one crossing
    "MOS155": ("train", r"MOS1\d\d"),
    "DJI_0762": ("val", r"DJI_0762-\d+"),
    "DJI-00760": ("test", r"DJI-00760-\d+"),
    "MOS74": ("test", r"MOS\d\d"),
    "MunichStreet02": ("test", r"MunichStreet02-MOS\d+"),
}


def open_visdrone(data: Path) -> Splits:
    """Pedestrians and cars of test-dev: one image a scene for training and validation, and up to ten for the test."""
    seen_scenes = {sample.scene for sample in open_split(data, "train", "visdrone").samples}
    split = _keep_classes(open_split(data, "test", "visdrone"), ("pedestrian", "car"))
    scenes = _group_by_scene(sample for sample in split.samples if sample.scene not in seen_scenes)
    scenes = [scenes[index] for index in np.random.RandomState(0).permutation(len(scenes))]
    parts = {"train": (scenes[:30], 1), "val": (scenes[30:45], 1), "test": (scenes[45:], 10)}
    return {name: _build_split(split, name, _sample_scenes(*part)) for name, part in parts.items()}


def open_uavdt(data: Path) -> Splits:
    """The `laptop` profile's frames. Every fifth train video is for validation, and the test videos are official."""
    splits = DataSources(load_profile("laptop"), data).open_splits("uavdt")
    videos = _group_by_scene(splits["train"].samples)
    train_videos = [video for index, video in enumerate(videos) if index % 5]
    parts = {"train": (train_videos, 10), "val": (videos[::5], 5), "test": (_group_by_scene(splits["test"].samples), 8)}
    return {name: _build_split(splits["train"], name, _sample_scenes(*part)) for name, part in parts.items()}


def open_aerial_cars(data: Path) -> Splits:
    """Overhead views from drones and aircraft, in a clone of `AERIAL_CARS_URL`. VisDrone has no class "minibus"."""
    directory = data / "aerial-cars-dataset"
    image_paths = sorted(path for path in directory.glob("*") if path.suffix in (".jpg", ".png"))
    samples: dict[str, list[Sample]] = {"train": [], "val": [], "test": []}
    for scene, (name, pattern) in AERIAL_CARS_SCENES.items():
        if not (paths := [path for path in image_paths if re.fullmatch(pattern, path.stem)]):
            raise MissingDataError(f"{directory} lacks the images of {scene}. Clone {AERIAL_CARS_URL} there.")
        samples[name] += [_read_darknet_sample(path, scene) for path in paths]
    split = Split("custom", "train", AERIAL_CARS_CLASSES, ())
    classes = "car", "bus", "minibus"  # these scenes have only five trucks
    return {name: _keep_classes(_build_split(split, name, each), classes) for name, each in samples.items()}


DATASETS: dict[str, Callable[[Path], Splits]] = {
    "VisDrone": open_visdrone,
    "Aerial Cars": open_aerial_cars,
    "UAVDT": open_uavdt,
}


def require_disjoint_scenes(splits: Splits) -> None:
    """Raise `ReproError` if a split is empty, or shares a scene with another."""
    scenes = [{sample.scene for sample in split.samples} for split in splits.values()]
    if not all(scenes) or sum(map(len, scenes)) != len(set().union(*scenes)):
        raise ReproError(f"The splits must be non-empty with disjoint scenes, but have {list(map(sorted, scenes))}.")


def _group_by_scene(samples: Iterable[Sample]) -> list[list[Sample]]:
    return [list(group) for _, group in groupby(samples, lambda sample: sample.scene)]


def _sample_scenes(scenes: Sequence[list[Sample]], count: int) -> list[Sample]:
    """Return up to `count` evenly spaced images of each scene."""
    return [scene[index] for scene in scenes for index in np.unique(np.arange(count) * len(scene) // count)]


def _build_split(source: Split, name: str, samples: list[Sample]) -> Split:
    return Split("custom", name, source.classes, tuple(sorted(samples, key=lambda sample: sample.name)))


def _keep_classes(split: Split, classes: tuple[str, ...]) -> Split:
    new_labels = {split.classes.index(name): index for index, name in enumerate(classes)}
    samples = []
    for sample in split.samples:
        labels = np.array([new_labels.get(label, -1) for label in sample.labels], np.int64)
        kept = labels >= 0
        samples.append(replace(sample, boxes=sample.boxes[kept], labels=labels[kept], occlusion=sample.occlusion[kept]))
    return replace(split, classes=classes, samples=tuple(samples))


def _read_darknet_sample(path: Path, scene: str) -> Sample:
    width, height = read_image_size(path)
    rows = np.loadtxt(path.with_suffix(".txt"), ndmin=2)
    centers, sizes = rows[:, 1:3], np.abs(rows[:, 3:])
    boxes = np.hstack([centers - sizes / 2, centers + sizes / 2]).clip(0, 1) * (width, height, width, height)
    labels, occlusion = rows[:, 0].astype(np.int64), np.zeros(len(rows), np.int8)
    return Sample(path.stem, path, scene, width, height, boxes, labels, occlusion, np.zeros((0, 4)))
