"""Each protocol against a scorer that shares no code with it."""

import json
from functools import partial
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro.bench.coco_peers import score_with_pycocotools
from repro.data import for_task, open_split, select
from repro.scoring import map_detections_to_task, read_detections, score

seeds = st.integers(0, 2**32)


@pytest.mark.parametrize(
    "key", ["visdrone", "coco", "ultralytics", "ultralytics_pedestrian", "yolov12", "yolov12_pedestrian"]
)
def test_the_reference_scores(real_data, key):
    directory = real_data.parent / "scoring"
    if not directory.exists():
        pytest.skip("there are no reference scores")
    val = open_split(real_data, "val")
    predicted = read_detections(directory / "detections", val, missing="skip")
    protocol, task = [*key.split("_"), "all"][:2]
    scores = score(for_task(select(val, predicted), task), map_detections_to_task(val, predicted, task), protocol)
    expected_path = directory / ("expected-yolov12.json" if protocol == "yolov12" else "expected.json")
    assert scores == pytest.approx(json.loads(expected_path.read_text())[key], abs=1e-4)


@given(seeds, st.booleans(), st.booleans())
def test_coco_is_pycocotools(random_case, seed, tied_scores, crowds):
    case = random_case(seed, tied_scores, crowds)
    assert score(*case, "coco") == pytest.approx(score_with_pycocotools(*case), abs=1e-9)


def test_coco_caps_each_class_of_an_image_as_pycocotools_does(random_case):
    case = random_case(0, tied_scores=True, images=2, most=1500)
    assert score(*case, "coco") == pytest.approx(score_with_pycocotools(*case), abs=1e-9)


@given(seeds, st.booleans())
def test_ultralytics_is_its_validator(random_case, seed, tied_scores):
    import torch
    from ultralytics.engine.validator import BaseValidator
    from ultralytics.utils.metrics import ap_per_class, box_iou, compute_ap

    split, detections = random_case(seed, tied_scores)
    validator, stats = SimpleNamespace(iouv=torch.linspace(0.5, 0.95, 10)), []
    for sample in split.samples:
        predicted = detections[sample.name].sort_by_score()
        true_positives = np.zeros((len(predicted), 10), bool)
        if len(predicted) and len(sample.boxes):
            ious = box_iou(torch.tensor(sample.boxes), torch.tensor(predicted.boxes))
            true_positives = BaseValidator.match_predictions(
                validator, *map(torch.tensor, (predicted.labels, sample.labels)), ious
            )
        stats.append((np.asarray(true_positives), predicted.scores, predicted.labels, sample.labels))

    def integrate_with_trapezoids(recall, precision):
        """Ultralytics' own envelope, integrated as in 8.4.190."""
        _, envelope, recalls = compute_ap(recall, precision)
        grid = np.linspace(0, 1, 101)
        return np.trapezoid(np.interp(grid, recalls, envelope), grid), envelope, recalls

    matches, *others = map(np.concatenate, zip(*stats, strict=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ultralytics.utils.metrics.compute_ap", integrate_with_trapezoids)
        # One threshold a call, because only the first keeps its false positives.
        outputs = [ap_per_class(column[:, None], *others) for column in matches.T]
    precision, recall, ap = *outputs[0][2:4], np.hstack([output[5] for output in outputs])
    expected = {"ap": ap, "ap50": ap[:, 0], "precision": precision, "recall": recall}
    assert score(split, detections, "ultralytics") == pytest.approx({k: 100 * v.mean() for k, v in expected.items()})


def iou(a, b):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


@given(seeds, st.booleans())
def test_yolov12_matches_loop_implementation(random_case, seed, tied_scores):
    split, detections = random_case(seed, tied_scores)
    recalls, aps = np.linspace(0, 1, 101), []
    for label, percent in product(range(3), range(50, 100, 5)):
        rows, gt_count = [], 0
        for sample in split.samples:
            gt_boxes, matched = sample.boxes[sample.labels == label].tolist(), set()
            gt_count += len(gt_boxes)
            ranked = detections[sample.name].sort_by_score()
            ranked = ranked[ranked.labels == label]
            for box, confidence in zip(ranked.boxes.tolist(), ranked.scores, strict=True):
                best_iou, index = max(((iou(box, gt), index) for index, gt in enumerate(gt_boxes)), default=(0, None))
                rows.append((confidence, best_iou >= percent / 100 and index not in matched))
                if rows[-1][1]:
                    matched.add(index)
        if gt_count:
            true_positives = np.cumsum([correct for _, correct in sorted(rows, key=lambda row: -row[0])])
            precision = np.r_[true_positives / np.arange(1, len(rows) + 1), 0]
            envelope = np.r_[bool(rows), np.maximum.accumulate(precision[::-1])[::-1]]
            aps.append(
                100 * np.trapezoid(np.interp(recalls, np.r_[0, true_positives / gt_count, 1], envelope), recalls)
            )
    scores = score(split, detections, "yolov12")
    assert (scores["ap"], scores["ap50"]) == pytest.approx((np.mean(aps), np.mean(aps[::10])))


def compute_ap_and_recall(images, threshold):
    """All-point AP and recall by loops, for images given as (true boxes, [(score, box)])."""
    outcomes = []
    for gt_boxes, predicted in images:
        unmatched = list(gt_boxes)
        for confidence, box in sorted(predicted, key=lambda pair: -pair[0]):
            best, index = max(((iou(box, each), index) for index, each in enumerate(unmatched)), default=(0, None))
            outcomes.append((confidence, best >= threshold))
            if best >= threshold:
                del unmatched[index]
    true_positives = [is_match for _, is_match in sorted(outcomes, key=lambda pair: -pair[0])]
    precisions = [sum(true_positives[:count]) / count for count in range(1, len(true_positives) + 1)]
    total = sum(len(gt_boxes) for gt_boxes, _ in images)
    return 100 * sum(
        max(precisions[index:]) for index, is_match in enumerate(true_positives) if is_match
    ) / total, 100 * sum(true_positives) / total


def is_kept_by_toolkit(sample, box):
    def pixels(box):
        return [max(int(value + 0.5), 1) for value in (box[0], box[1], box[2] - box[0], box[3] - box[1])]

    mask = np.zeros((sample.height + 1, sample.width + 1))  # row and column 0 stay empty: the toolkit counts from 1
    for x, y, w, h in map(pixels, sample.ignored):
        mask[y : y + h + 1, x : x + w + 1] = 1
    x, y, w, h = pixels(box)
    return mask[y + 1 : y + h + 1, x + 1 : x + w + 1].sum() / (w * h) < 0.5


@pytest.mark.parametrize("seed", range(8))
def test_visdrone_is_the_toolkits_rule_pixel_by_pixel(random_case, seed):
    split, detections = random_case(seed, tied_scores=seed % 2)
    images = []
    for sample in split.samples:
        predicted, keeps = detections[sample.name], partial(is_kept_by_toolkit, sample)
        gt_boxes = [row for row in zip(sample.labels, sample.boxes.tolist(), strict=True) if keeps(row[1])]
        rows = zip(predicted.labels, predicted.scores, predicted.boxes.tolist(), strict=True)
        images.append((gt_boxes, [row for row in rows if keeps(row[2])]))
    present = [label for gt_boxes, _ in images for label in {label for label, _ in gt_boxes}]

    def mean(cap):
        table = {}
        for k in set(present):
            own = [
                ([b for c, b in gt_boxes if c == k], [r[1:] for r in predicted[:cap] if r[0] == k])
                for gt_boxes, predicted in images
            ]
            table[k] = [compute_ap_and_recall(own, percent / 100) for percent in range(50, 100, 5)]
        return np.mean([table[k] for k in present], axis=0)

    ap = mean(500)[:, 0]
    expected = {"ap": ap.mean(), "ap50": ap[0], "ap75": ap[5]}
    expected |= {f"ar{cap}": mean(cap)[:, 1].mean() for cap in (1, 10, 100, 500)}
    assert score(split, detections, "visdrone") == pytest.approx(expected)


@given(seeds, st.booleans())
def test_uavdt_is_one_classless_ap_outside_the_ignore_boxes(random_case, seed, tied_scores):
    split, detections = random_case(seed, tied_scores, protocol="uavdt")
    images = []
    for sample in split.samples:
        predicted = zip(detections[sample.name].scores, detections[sample.name].boxes.tolist(), strict=True)
        kept = [
            (confidence, box)
            for confidence, box in predicted
            if not any(x < box[0] and y < box[1] and box[2] < r and box[3] < b for x, y, r, b in sample.ignored)
        ]
        images.append((sample.boxes.tolist(), kept))
    assert score(split, detections, "uavdt")["ap70"] == pytest.approx(compute_ap_and_recall(images, 0.7)[0])
