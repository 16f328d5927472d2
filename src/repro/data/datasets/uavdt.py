"""UAVDT in its official layout: one frame directory per video, and two label files per video under `GT/`."""

import logging
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from repro.data import images, limits
from repro.data.directories import find_subdirectory, format_truncated_list, list_files_by_stem
from repro.data.parsing.box_formats import PIXEL_COLUMNS, add_box_warnings, parse_pixel_boxes
from repro.data.parsing.delimited_text import Rows, read_rows
from repro.data.sample import MissingDataError, Sample, Split
from repro.errors import ReproError

CLASSES = ("car", "truck", "bus")
COLUMNS = ("frame", "id", *PIXEL_COLUMNS, "out of view", "occlusion", "class")
FRAME_SIZE = (1024, 540)
VIDEO_NAME_PATTERN = re.compile(r"M\d{4}", re.IGNORECASE)
DOWNLOAD_INSTRUCTIONS = (
    "UAVDT's authors offer it at https://sites.google.com/view/grli-uavdt. Unpack the frames (UAV-benchmark-M), the "
    "toolkit with the labels (UAV-benchmark-MOTD_v1.0) and the attributes (M_attr) into a directory named UAVDT, "
    "inside the directory that REPRO_DATA or --data names"
)
TEST_VIDEOS = frozenset(
    f"M{number:04}"
    for scene in (
        (203, 205, 208, 209, 403, 601, 602, 606, 701, 801, 802),
        (1001, 1004, 1007, 1009, 1101, 1301, 1302, 1303, 1401),
    )
    for number in scene
)
_OCCLUSION = np.array([0, 0, 2, 1, 1], np.int8)  # UAVDT's 1 to 4 are none, large, medium and small

log = logging.getLogger(__name__)


def is_unlabeled_frame(split: Split, name: str) -> bool:
    """Return whether `name`, which `split` lacks, names a frame of one of its UAVDT videos."""
    frame = re.fullmatch(r"(M\d{4})_img\d{6}", name) if split.dataset == "uavdt" else None
    return frame is not None and any(sample.scene == frame[1] for sample in split.samples)


def find_label_files(directory: Path) -> dict[str, Path]:
    """Return the `*_gt_whole.txt` files of a `GT` directory, by video name."""
    paths = list_files_by_stem(directory, {".txt"})
    return {stem.upper().split("_")[0]: path for stem, path in paths.items() if stem.lower().endswith("_gt_whole")}


def _assign_videos_to_splits(label_directory: Path, attributes: Path | None) -> dict[str, set[str]]:
    """Return the video names of each split, from the `M_attr` directory or else the official split."""
    labeled = set(find_label_files(label_directory))
    if attributes is None:
        return {"train": labeled - TEST_VIDEOS, "test": labeled & TEST_VIDEOS}
    videos = {}
    for split in ("train", "test"):
        directory = find_subdirectory(attributes, split)
        attribute_paths = list_files_by_stem(directory, {".txt"}) if directory else {}
        videos[split] = {match[0].upper() for match in map(VIDEO_NAME_PATTERN.match, attribute_paths) if match}
    if overlap := videos["train"] & videos["test"]:
        raise ReproError(
            f"{attributes} puts {format_truncated_list(overlap)} in both train and test; a video must be in one only"
        )
    if unassigned := labeled - videos["train"] - videos["test"]:
        raise ReproError(f"{attributes} puts {format_truncated_list(unassigned)} in neither train nor test")
    return videos


def read_videos(
    label_directory: Path,
    attributes: Path | None,
    frames: Mapping[str, Path],
    split: str,
    names: Collection[str] | None = None,
) -> Split:
    """Read the labelled frames of a split. If no video has frames, the split has labels only.

    Args:
        label_directory: The `GT` directory.
        attributes: The `M_attr` directory, or None for the official split.
        frames: Each video's frame directory, by video name.
        split: "train" or "test".
        names: Read only these frames, such as "M0203_img000001"; other frames need not exist. A name with no label or
            no image is skipped; `select` then reports it.
    """
    videos, labeled = _assign_videos_to_splits(label_directory, attributes)[split], find_label_files(label_directory)
    if names is not None:
        videos &= {name.partition("_")[0] for name in names}
    present = videos & labeled.keys() & (frames.keys() or videos)
    if not present:
        raise MissingDataError(
            f"{label_directory} has no {split} video with both labels and frames. {DOWNLOAD_INSTRUCTIONS}"
        )
    warnings = [
        f"{label_directory}: {video} lacks its labels or its frames, left out" for video in sorted(videos - present)
    ]
    if warnings:
        log.warning(
            "%s: skipping videos that lack labels or frames: %s",
            label_directory,
            format_truncated_list(videos - present),
        )
    text_paths = {stem.upper(): path for stem, path in list_files_by_stem(label_directory, {".txt"}).items()}
    samples: list[Sample] = []
    for video in sorted(present):
        if f"{video}_GT_IGNORE" not in text_paths:
            raise ReproError(
                f"{label_directory} has no {video}_gt_ignore.txt; a video without ignore boxes needs an empty one"
            )
        samples += _read_video(
            video, labeled[video], text_paths[f"{video}_GT_IGNORE"], frames.get(video), names, warnings
        )
    return Split("uavdt", split, CLASSES, tuple(samples), has_images=bool(frames), warnings=tuple(warnings))


def _read_video(
    video: str,
    label_path: Path,
    ignore_path: Path,
    directory: Path | None,
    names: Collection[str] | None,
    warnings: list[str],
) -> list[Sample]:
    rows = read_rows(label_path, COLUMNS, most_rows=limits.BOXES_PER_VIDEO)
    regions = read_rows(ignore_path, COLUMNS, required=6, most_rows=limits.BOXES_PER_VIDEO)
    boxes, ignored = parse_pixel_boxes(rows, start=2), parse_pixel_boxes(regions, start=2)
    labels, occlusion = (
        rows.parse_integers(8, 1, len(CLASSES), "class") - 1,
        _OCCLUSION[rows.parse_integers(7, 1, 4, "occlusion")],
    )
    box_indices, region_indices = _group_rows_by_frame(rows), _group_rows_by_frame(regions)
    image_paths = (
        {stem.lower(): path for stem, path in list_files_by_stem(directory, images.SUFFIXES).items()}
        if directory
        else {}
    )
    if names is not None:
        image_paths = {stem: path for stem, path in image_paths.items() if f"{video}_{stem}" in names}
        box_indices = {
            stem: indices
            for stem, indices in box_indices.items()
            if f"{video}_{stem}" in names and (stem in image_paths or not directory)
        }
    if directory:
        _check_frames(directory, image_paths, box_indices, warnings)
    # The frames of a video share one size, and `read_image` rejects one that does not.
    width, height = images.read_image_size(next(iter(image_paths.values()))) if image_paths else FRAME_SIZE
    add_box_warnings(rows, boxes, width, height)
    warnings += rows.warnings + regions.warnings
    samples = []
    for stem, indices in box_indices.items():
        limits.require_within(f"{label_path}, {stem}", len(indices), limits.BOXES_PER_IMAGE, "boxes")
        image_path = image_paths.get(stem) or Path(video, f"{stem}.jpg")
        ground_truth = (
            boxes[indices],
            labels[indices],
            occlusion[indices],
            ignored[region_indices.get(stem, indices[:0])],
        )
        samples.append(Sample(f"{video}_{stem}", image_path, video, width, height, *ground_truth))
    return samples


def _group_rows_by_frame(rows: Rows) -> dict[str, NDArray[np.int64]]:
    """Return the row indices of each frame, by its file stem."""
    frames = rows.parse_integers(0, 1, 999_999, "frame")
    order = np.argsort(frames, kind="stable")
    numbers, starts = np.unique(frames[order], return_index=True)
    return {f"img{number:06}": indices for number, indices in zip(numbers, np.split(order, starts[1:]), strict=False)}


def _check_frames(
    directory: Path, image_paths: Mapping[str, Path], labeled: Mapping[str, object], warnings: list[str]
) -> None:
    if absent := labeled.keys() - image_paths.keys():
        raise ReproError(f"{directory} lacks {len(absent):,} of its labelled frames: {format_truncated_list(absent)}")
    if unlabeled := image_paths.keys() - labeled.keys():
        warnings.append(
            f"{directory}: {len(unlabeled):,} frames have no labels, left out: {format_truncated_list(unlabeled)}"
        )
