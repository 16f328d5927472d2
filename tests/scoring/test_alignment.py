"""Results that fit the ground truth only under another reading are rejected, and weak results are not."""

import json
from dataclasses import replace

import numpy as np
import pytest

from repro.data import open_split
from repro.errors import ReproError
from repro.scoring import Detections, read_detections, score, write_visdrone
from repro.scoring.result_files import describe_confidence_cutoff


@pytest.fixture(scope="module")
def split(scenes):
    return open_split(scenes, "val")


def write_yolo(directory, split, make_row, map_label=int):
    directory.mkdir(exist_ok=True)
    for sample in split.samples:
        rows = [
            (map_label(label), *make_row(*box))
            for box, label in zip(sample.boxes / (256, 160, 256, 160), sample.labels, strict=True)
        ]
        np.savetxt(directory / f"{sample.name}.txt", rows, "%g")
    return directory


def make_yolo_row(left, top, right, bottom):
    return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top, 0.9


def write_json(path, split, make_fields):
    results = [
        {"image_id": sample.name, "category_id": label + 1, "bbox": [*box[:2], box[2] - box[0], box[3] - box[1]]}
        | {"score": 0.9}
        | make_fields(index, box, label)
        for index, sample in enumerate(split.samples)
        for box, label in zip(sample.boxes.tolist(), sample.labels.tolist(), strict=True)
    ]
    (path / "results.json").write_text(json.dumps(results))
    return path / "results.json"


def compute_ap(path, split, **options):
    return score(split, read_detections(path, split, **options), "coco")["ap"]


@pytest.mark.parametrize(
    ("make_row", "order"),
    [
        (lambda *box: np.roll(make_yolo_row(*box), 1), "score center-x center-y width height"),
        (lambda *box: (*box, 0.9), "left top right bottom score"),
        (lambda x1, y1, x2, y2: (y1, x1, y2, x2, 0.9), "top left bottom right score"),
        (lambda x1, y1, x2, y2: (x1, y1, x2 - x1, y2 - y1, 0.9), "left top width height score"),
    ],
)
def test_another_column_order_in_yolo_text_is_named(split, tmp_path, make_row, order):
    with pytest.raises(ReproError, match=f"column order is `{order}`"):
        read_detections(write_yolo(tmp_path, split, make_row), split)


def test_corners_in_coco_json_are_named_unless_verification_is_off(split, tmp_path):
    path = write_json(tmp_path, split, lambda index, box, label: {"bbox": box})
    with pytest.raises(ReproError, match=r"column order is `left top right bottom score`.*--no-verify"):
        read_detections(path, split)
    assert compute_ap(path, split, verify=False) < 5


def test_a_class_offset_is_named_with_the_option_that_resolves_it(split, tmp_path):
    split = replace(split, classes=(*split.classes, "unused"), category_ids=tuple(range(11)))
    for path in (
        write_json(tmp_path, split, lambda *_: {}),
        write_yolo(tmp_path / "labels", split, make_yolo_row, lambda label: label + 1),
    ):
        with pytest.raises(ReproError, match=r"offset of \+1.*--first-class 1"):
            read_detections(path, split)
        assert compute_ap(path, split, first_class=1) == pytest.approx(100)


@pytest.mark.parametrize("order", [(9, 8, 7, 6, 5, 4, 3, 2, 1, 0), (3, 1, 2, 0, 4, 5, 6, 7, 8, 9)])
def test_another_class_order_is_named_with_the_option_that_resolves_it(split, tmp_path, order):
    path = write_yolo(tmp_path, split, make_yolo_row, order.index)
    with pytest.raises(ReproError, match=r"class order is different.*--class-names"):
        read_detections(path, split)
    assert compute_ap(path, split, class_names=[split.classes[label] for label in order]) == pytest.approx(100)
    with pytest.raises(ReproError, match="class_names has dog"):
        read_detections(path, split, class_names=["car", "dog"])


def test_the_class_names_that_sahi_writes_override_its_ids(split, tmp_path):
    path = write_json(
        tmp_path, split, lambda i, box, label: {"category_id": 9 - label, "category_name": split.classes[label]}
    )
    assert compute_ap(path, split) == pytest.approx(100)


def test_predictions_exported_as_a_dataset_are_matched_by_file_and_class_name(split, tmp_path):
    path = write_json(tmp_path, split, lambda index, box, label: {"image_id": index, "category_id": 9 - label})
    images = [{"id": index, "file_name": sample.path.name} for index, sample in enumerate(split.samples)]
    categories = [{"id": 9 - label, "name": name} for label, name in enumerate(split.classes)]
    annotations = json.loads(path.read_text())
    path.write_text(json.dumps({"images": images, "categories": categories, "annotations": annotations}))
    assert compute_ap(path, split) == pytest.approx(100)


def test_another_image_numbering_is_named(split, tmp_path):
    split = replace(split, image_ids={str(index): sample.name for index, sample in enumerate(split.samples)})
    with pytest.raises(ReproError, match="image mapping is different"):
        read_detections(write_json(tmp_path, split, lambda index, *_: {"image_id": (index + 5) % 12}), split)
    path = write_json(tmp_path, split, lambda index, *_: {"image_id": index, "file_name": f"{index}.jpg"})
    with pytest.raises(ReproError, match=r"no image of visdrone val matches 0\.jpg"):
        read_detections(path, split)


def test_track_output_is_scored_only_with_its_confidences(split, tmp_path):
    assert compute_ap(write_yolo(tmp_path, split, lambda *box: (*make_yolo_row(*box), 7)), split) == pytest.approx(100)
    with pytest.raises(ReproError, match="track ids, not confidences"):
        read_detections(write_yolo(tmp_path, split, lambda *box: (*make_yolo_row(*box)[:4], 7)), split)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("jitter", "class_accuracy"), [(0, 0), (1, 0.3), (6, 1), (100, 0)])
def test_a_weak_detector_is_scored(split, tmp_path, seed, jitter, class_accuracy):
    rng, detections = np.random.default_rng(seed), {}
    for sample in split.samples:
        count = len(sample.boxes)
        labels = np.where(rng.random(count) < class_accuracy, sample.labels, rng.integers(10, size=count))
        boxes = sample.boxes + np.tile(rng.normal(0, jitter, (count, 2)), 2)
        detections[sample.name] = Detections(boxes, rng.random(count), labels)
    write_visdrone(tmp_path, detections)
    assert compute_ap(tmp_path, split) == pytest.approx(score(split, detections, "coco")["ap"], abs=0.1)


def test_results_that_fit_no_reading_give_a_warning(split, tmp_path, caplog):
    assert compute_ap(write_yolo(tmp_path, split, lambda *_: (0.5, 0.5, 0.9, 0.9, 0.9)), split) == 0
    assert "under 1 % of the ground truth is detected" in caplog.text


@pytest.mark.parametrize(
    ("settings", "min_score", "expected"),
    [
        ({"conf": 0.25}, 0.9, "cut at conf=0.25"),
        (None, 0.25, "no score below 0.25"),
        ({"conf": 0.001}, 0.9, None),
        (None, 0.001, None),
    ],
)
def test_a_confidence_cutoff_is_reported(tmp_path, settings, min_score, expected):
    detections = {"a": Detections(np.ones((20, 4)), np.linspace(min_score, 1, 20), np.zeros(20, int))}
    write_visdrone(tmp_path / "labels", detections)
    if settings:
        (tmp_path / "settings.json").write_text(json.dumps(settings))
    for path in (tmp_path, tmp_path / "labels"):
        warning = describe_confidence_cutoff(path, detections)
        assert warning is None if expected is None else expected in warning and "conf=0.001" in warning
