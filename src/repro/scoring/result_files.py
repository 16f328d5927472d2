"""Reading detections from VisDrone result files, YOLO text or COCO JSON, and writing VisDrone's submission format."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from repro.data import Sample, Split, limits
from repro.data.archives import extract_to_cache, is_archive
from repro.data.datasets import uavdt, visdrone
from repro.data.directories import find_subdirectory, format_truncated_list, list_directory, list_files_by_stem
from repro.data.parsing.box_formats import (
    YOLO_COLUMNS,
    compute_box_sizes,
    is_normalized,
    parse_pixel_boxes,
    parse_yolo_boxes,
)
from repro.data.parsing.delimited_text import Rows, read_first_row, read_rows
from repro.errors import ReproError
from repro.scoring.alignment import verify_alignment
from repro.scoring.class_ids import ClassMap, build_class_map
from repro.scoring.coco_results import read_coco_results
from repro.scoring.detections import UNSCORED, Detections
from repro.utils.files import write_atomically

MISSING_POLICIES = ("refuse", "empty", "skip")
EVALUATION_CONFIDENCE = 0.001  # the threshold at which AP is conventionally reported
_YOLO_RESULT_COLUMNS = (*YOLO_COLUMNS, "score", "track id")
_SETTINGS_NAME = "settings.json"  # written next to labels/ by `repro predict` and `repro track`

log = logging.getLogger(__name__)


def read_detections(
    path: Path,
    split: Split,
    missing: str | None = None,
    first_class: int | None = None,
    *,
    class_names: Sequence[str] | None = None,
    verify: bool = True,
) -> dict[str, Detections]:
    """Read a detector's results for a split.

    Args:
        path: A directory or archive with a text file for each image, or a COCO JSON file.
        split: The ground truth.
        missing: For images without results: "refuse", count them as "empty", or "skip" them, after which the caller
            must `select` the others. The default is "refuse" for VisDrone's format. YOLO and COCO writers omit images
            without detections, so for them it is "empty" for up to 50 % of the images.
        first_class: The id of the detector's first class. None uses the format's convention.
        class_names: The detector's classes in id order. None uses the split's order.
        verify: Whether to reject results that fit only under another class numbering, column order or image mapping.

    Returns:
        The detections by sample name.
    """
    if missing not in (None, *MISSING_POLICIES):
        raise ReproError(f"missing is {missing!r}; choose from {', '.join(MISSING_POLICIES)}")
    results_path, is_yolo = _find_results(path), False
    if is_json := results_path.is_file():
        detections, class_map = read_coco_results(results_path, split, first_class, class_names)
    else:
        paths = _match_result_files(results_path, split)
        is_yolo = next((_is_yolo_row(file, row) for file in paths.values() if (row := read_first_row(file))), False)
        class_map = build_class_map(split, 0 if is_yolo else 1, first_class, class_names)
        read_file = _read_yolo_file if is_yolo else _read_visdrone_file
        detections = {sample.name: read_file(file, sample, class_map) for sample, file in paths.items()}
    if verify:
        verify_alignment(path, split, detections, class_map.first_id, is_yolo)
    scores = _concatenate_scores(detections)
    if is_yolo and scores.max(initial=0) > 1 and not (scores % 1).any():
        raise ReproError(f"{path}: the last column has track ids, not confidences; track with save_conf=True")
    if ((scores < 0) | (scores > 1)).any():
        log.warning("%s: some scores are outside 0 to 1; AP is unaffected, but precision and recall are wrong", path)
    absent = {sample.name for sample in split.samples} - detections.keys()
    if not absent or (missing == "skip" and detections):
        return detections
    problem = (
        f"{path} has no results for {len(absent):,} of the {len(split.samples):,} images: "
        f"{format_truncated_list(absent)}"
    )
    if not (missing == "empty" or (missing is None and (is_json or is_yolo) and len(absent) <= len(detections))):
        raise ReproError(f"{problem}. Pass --missing empty if nothing was found there, or skip to leave them out")
    log.warning("%s. They count as images in which nothing was found", problem)
    return detections | dict.fromkeys(absent, Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, np.int64)))


def describe_confidence_cutoff(path: Path, detections: Mapping[str, Detections]) -> str | None:
    """Return a warning if the `detections` read from `path` were filtered by confidence, which lowers AP."""
    scores, threshold = _concatenate_scores(detections), None
    with suppress(OSError, ValueError, TypeError, KeyError):
        threshold = float(json.loads((_find_results(path).parent / _SETTINGS_NAME).read_bytes())["conf"])
    if threshold is not None and threshold > EVALUATION_CONFIDENCE:
        evidence = f"was cut at conf={threshold:g}"
    elif threshold is None and len(np.unique(scores)) >= 10 and 0.05 <= scores.min() < 1:
        evidence = f"has no score below {scores.min():.2f}, so it was probably cut at a confidence threshold"
    else:
        return None
    return (
        f"{path} {evidence}, which lowers AP and recall. For the full score, run `repro val WEIGHTS`, which keeps "
        f"every class of each box down to conf={EVALUATION_CONFIDENCE}. For another detector, predict with that conf"
    )


def write_visdrone(folder: Path, detections: Mapping[str, Detections]) -> None:
    """Write VisDrone's submission format to the directory `folder`: a file for each image, by descending score."""
    if unsafe := [name for name in detections if Path(name).name != name]:
        raise ReproError(f"{format_truncated_list(unsafe)} cannot name a file in {folder}")
    for name, image_detections in detections.items():
        with write_atomically(folder / f"{name}.txt") as temporary_path:
            temporary_path.write_text(format_visdrone_rows(image_detections), encoding="ascii")


def format_visdrone_rows(detections: Detections) -> str:
    """Return one image's VisDrone result file, by descending score, since the toolkit caps in file order."""
    ranked = detections.sort_by_score()
    boxes = np.asarray(ranked.boxes, np.float64).reshape(-1, 4)
    categories = np.where(ranked.labels == UNSCORED, visdrone.OTHERS, ranked.labels + 1)
    rows = np.column_stack([boxes[:, :2], compute_box_sizes(boxes), ranked.scores, categories]).tolist()
    return "".join("{:.3f},{:.3f},{:.3f},{:.3f},{:.9g},{:.0f},-1,-1\n".format(*row) for row in rows)


def _find_results(path: Path) -> Path:
    """Return the JSON file or directory of text files, which may be one level down, as in an Ultralytics run."""
    if not path.exists():
        raise ReproError(f"{path} does not exist")
    if path.is_file() and path.suffix.lower() == ".json":
        return path
    if path.is_file() and not is_archive(path):
        raise ReproError(f"{path}: expected a directory of text files, a zip of one, or a .json file")
    directory = extract_to_cache(path) if path.is_file() else path
    if list_files_by_stem(directory, {".txt"}):
        return directory
    if labels := find_subdirectory(directory, "labels"):
        return labels
    candidates = list(list_files_by_stem(directory, {".json"}).values()) or list(
        filter(Path.is_dir, list_directory(directory))
    )
    if len(candidates) != 1:
        raise ReproError(f"{path} holds no result files: neither a .txt for each image nor one .json")
    return (candidates[0].is_dir() and find_subdirectory(candidates[0], "labels")) or candidates[0]


def _match_result_files(directory: Path, split: Split) -> dict[Sample, Path]:
    paths, samples = list_files_by_stem(directory, {".txt"}), {sample.name: sample for sample in split.samples}
    unmatched = paths.keys() - samples.keys()
    if unlabeled := {name for name in unmatched if uavdt.is_unlabeled_frame(split, name)}:
        log.warning(
            "%s: not scored, since these frames have no labels: %s", directory, format_truncated_list(unlabeled)
        )
    if unknown := [paths[name].name for name in unmatched - unlabeled]:
        raise ReproError(
            f"{directory}: no image of {split.dataset} {split.name} matches {format_truncated_list(unknown)}"
        )
    return {samples[name]: path for name, path in paths.items() if name in samples}


def _is_yolo_row(path: Path, row: list[float]) -> bool:
    """Tell YOLO text from VisDrone's format. Both may have six fields: YOLO's end in a score, VisDrone's in a class."""
    has_normalized_box = row[0].is_integer() and all(value <= 1 for value in row[1:5])
    if len(row) == len(YOLO_COLUMNS) and has_normalized_box:
        raise ReproError(f"{path}: YOLO text without confidences; Ultralytics writes them with save_conf=True")
    if len(row) == len(_YOLO_RESULT_COLUMNS):
        return row[0].is_integer() and (is_normalized(np.array(row[1:5])) or not row[5].is_integer())
    return len(row) == len(YOLO_COLUMNS) + 1 and (has_normalized_box or not row[5].is_integer())


def _read_yolo_file(path: Path, sample: Sample, class_map: ClassMap) -> Detections:
    rows = read_rows(path, _YOLO_RESULT_COLUMNS, required=6, most_rows=limits.DETECTIONS_PER_IMAGE)
    boxes = parse_yolo_boxes(rows, *sample.get_size())
    return Detections(boxes, rows.values[:, 5], _parse_labels(rows, rows.values[:, 0], class_map))


def _read_visdrone_file(path: Path, sample: Sample, class_map: ClassMap) -> Detections:
    rows = read_rows(path, visdrone.COLUMNS, required=6, most_rows=limits.DETECTIONS_PER_IMAGE)
    boxes, scores, class_ids = parse_pixel_boxes(rows), rows.values[:, 4], rows.values[:, 5]
    if class_map.label_by_id.get(visdrone.OTHERS) == UNSCORED:
        # Category 0 with score 0 is an ignored region of an annotation file.
        class_ids = np.where((class_ids == visdrone.REGION) & (scores == 0), visdrone.OTHERS, class_ids)
    return Detections(boxes, scores, _parse_labels(rows, class_ids, class_map))


def _parse_labels(rows: Rows, class_ids: NDArray[np.float64], class_map: ClassMap) -> NDArray[np.int64]:
    rows.reject(class_map.find_unknown(class_ids), class_map.describe_unknown("{}"), class_ids)
    return class_map.map_ids(class_ids)


def _concatenate_scores(detections: Mapping[str, Detections]) -> NDArray[np.floating]:
    return np.concatenate([np.zeros(0), *(image_detections.scores for image_detections in detections.values())])
