"""Each part of `Analysis` against an outside implementation, and on cases that are computed by hand."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro.bench.coco_peers import evaluate_with_peer, to_coco_dataset, to_coco_results
from repro.bench.score import FASTEST_PEER
from repro.data import for_task, open_split, select
from repro.errors import ReproError
from repro.scoring import PROTOCOLS, Analysis, Detections, read_detections, score
from repro.scoring.overlaps import Boxes, compute_area, compute_intersection, find_overlapping_pairs

seeds = st.integers(0, 2**32)
TIDE_NAMES = {
    "Cls": "classification",
    "Loc": "localization",
    "Both": "both",
    "Dupe": "duplicate",
    "Bkg": "background",
    "Miss": "missed",
}


@pytest.fixture(scope="module")
def real_case(real_data):
    directory = real_data.parent / "scoring/detections"
    if not directory.exists():
        pytest.skip("there are no reference detections")
    val = open_split(real_data, "val")
    detections = read_detections(directory, val, missing="skip")
    names = sorted(detections)[::8]
    return select(val, names), {name: detections[name] for name in names}


def scale_case(split, detections, factor):
    samples = [replace(each, boxes=each.boxes * factor, ignored=each.ignored * factor) for each in split.samples]
    scaled = {name: replace(each, boxes=each.boxes * factor) for name, each in detections.items()}
    return replace(split, samples=tuple(samples)), scaled


def assert_equal_to_pycocotools(split, detections):
    analysis = Analysis(split, detections, "coco")
    expected = evaluate_with_peer("pycocotools", to_coco_dataset(split), to_coco_results(split, detections))
    precision, recall = (np.ma.masked_less(expected[key][..., -1], 0) * 100 for key in ("precision", "recall"))
    for index, scores in enumerate(analysis.sizes.values(), 1):
        by_threshold = precision[..., index].mean(axis=(1, 2))
        values = by_threshold.mean(), by_threshold[0], by_threshold[5], recall[..., index].mean()
        values = [None if value is np.ma.masked else value for value in values]
        assert [scores[key] for key in ("ap", "ap50", "ap75", "ar")] == pytest.approx(values, abs=1e-9)
    for name, curve in analysis.pr_curves.items():
        assert curve == pytest.approx(precision[0, :, split.classes.index(name), 0].data, abs=1e-9)


@settings(max_examples=25)
@given(seeds, st.booleans(), st.booleans(), st.sampled_from([8, 16]))
def test_sizes_and_pr_curves_equal_pycocotools(random_case, seed, tied_scores, crowds, factor):
    # The factors put boxes on both sides of 32 x 32 and 96 x 96, and exactly on them.
    assert_equal_to_pycocotools(*scale_case(*random_case(seed, tied_scores, crowds, images=5), factor))


def test_sizes_equal_pycocotools_on_visdrone(real_case):
    split, detections = real_case
    assert_equal_to_pycocotools(split, {name: each[each.labels >= 0] for name, each in detections.items()})


def test_the_benchmarked_peer_computes_the_same_precision(random_case):
    split, detections = scale_case(*random_case(0), 16)
    inputs = to_coco_dataset(split), to_coco_results(split, detections)
    expected = evaluate_with_peer("pycocotools", *inputs)["precision"]
    assert np.allclose(evaluate_with_peer(FASTEST_PEER, *inputs)["precision"], expected)


def test_sizes_use_the_area_field_of_a_coco_file(tmp_path):
    boxes_and_areas = [([0.1, 0, 100, 100], 900), ([200.1, 0, 32, 32], None), ([300, 0, 50, 50], "n/a")]
    dataset = {
        "images": [{"id": 0, "file_name": "a.jpg", "width": 640, "height": 640}],
        "categories": [{"id": 1, "name": "person"}, {"id": 2, "name": "car"}],
        "annotations": [
            {"id": index, "image_id": 0, "category_id": 1 + index // 2, "bbox": box, "area": area}
            for index, (box, area) in enumerate(boxes_and_areas)
        ],
    }
    (path := tmp_path / "val.json").write_text(json.dumps(dataset))
    split = open_split(path, "val", need_images=False)
    detections = {"a": Detections(np.array([[0.1, 0, 100.1, 100]]), np.ones(1), np.zeros(1, int))}
    sizes = Analysis(split, detections).sizes
    assert [scores["boxes"] for scores in sizes.values()] == [2, 2, 0]
    assert (sizes["small"]["ar"], sizes["medium"]["ar"], sizes["large"]["ar"]) == (50, 0, None)
    assert Analysis(for_task(split, "pedestrian"), detections).sizes["small"] == sizes["small"]


def assert_equal_to_tidecv(split, detections):
    import tidecv

    ground_truth, predictions = tidecv.Data("truth", max_dets=10_000), tidecv.Data("predictions")
    for entry in to_coco_dataset(split)["annotations"]:
        add = ground_truth.add_ignore_region if entry["iscrowd"] else ground_truth.add_ground_truth
        add(entry["image_id"], entry["category_id"], entry["bbox"])
    for index, sample in enumerate(split.samples):
        ground_truth.add_image(index, sample.name)
    for image, *box, confidence, label in to_coco_results(split, detections).tolist():
        predictions.add_detection(int(image), int(label), confidence, box)
    run = tidecv.TIDE().evaluate(ground_truth, predictions, mode="bbox")
    with pytest.MonkeyPatch.context() as patch:
        # Ten of TIDE's 101 recalls differ from pycocotools' in the last bit.
        patch.setattr("repro.scoring.average_precision.RECALLS", np.arange(101) / 100)
        errors = Analysis(split, detections, "coco").errors
    for error_type, cost in run.fix_main_errors().items():
        counted = [each for each in run.error_dict[error_type] if getattr(each, "pred", {}).get("used", 0) is not None]
        actual = errors[TIDE_NAMES[error_type.short_name]]
        assert (actual["count"], actual["ap_cost"]) == pytest.approx((len(counted), cost), abs=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_errors_equal_tidecv(random_case, seed):
    split, detections = random_case(seed, crowds=seed % 2, most=20)
    random = np.random.default_rng(seed)  # jitter removes IoU ties, which TIDE and pycocotools break differently
    samples = [replace(each, boxes=each.boxes + random.random(each.boxes.shape) / 9) for each in split.samples]
    jittered = {
        name: Detections(each.boxes + random.random(each.boxes.shape) / 9, each.scores, each.labels % 3)
        for name, each in detections.items()
    }
    assert_equal_to_tidecv(replace(split, samples=tuple(samples)), jittered)


def test_errors_equal_tidecv_on_visdrone(real_case):
    split, detections = real_case
    labels = np.concatenate([sample.labels for sample in split.samples])
    random = np.random.default_rng(0)
    retained = [each[np.isin(each.labels, labels)] for each in detections.values()]
    untied = [replace(each, scores=each.scores + random.random(len(each)) / 1e9) for each in retained]
    assert_equal_to_tidecv(split, dict(zip(detections, untied, strict=True)))


@pytest.fixture
def each_error():
    """Four boxes of class 0 and one of class 1, with one error of each type ahead of or among the true positives."""
    ground_truth = [[x, 0, x + 10, 10, label] for x, label in ((0, 0), (50, 0), (100, 0), (150, 0), (200, 1))]
    detections = [
        [300, 300, 310, 310, 0, 0.9],  # background
        [0, 0, 10, 10, 0, 0.8],
        [0, 0, 10, 9, 0, 0.7],  # duplicate
        [50, 0, 60, 10, 1, 0.6],  # classification
        [100, 0, 110, 3, 0, 0.5],  # localization
        [0, 0, 10, 2, 1, 0.2],  # both
        [200, 0, 210, 10, 1, 0.1],
        [0, 0, 10, 10, -1, 0.95],  # VisDrone's "others"
    ]
    return ground_truth, detections


def test_error_costs_on_a_case_computed_by_hand(one_image, each_error):
    analysis = Analysis(*one_image(*each_error), "visdrone")  # the exact area: AP is 1/8 and 1/3
    expected_gains = {
        "classification": (1 / 8, 1 / 6),
        "localization": (1 / 8, 0),
        "both": (0, 1 / 6),
        "duplicate": (0, 0),
        "background": (1 / 8, 0),
        "missed": (1 / 6 - 1 / 8, 0),
    }
    for name, gains in expected_gains.items():
        error = analysis.errors[name]
        assert list(error["per_class"].values()) == pytest.approx(100 * np.array(gains))
        assert (error["count"], error["ap_cost"]) == pytest.approx((1, 100 * np.mean(gains)))
    assert [error["confident_count"] for error in analysis.errors.values()] == [1, 1, 0, 1, 1, None]


def test_list_errors_locates_each_error(one_image, each_error):
    frame = Analysis(*one_image(*each_error)).list_errors()
    assert frame["type"].tolist() == ["background", "duplicate", "classification", "localization", "both", "missed"]
    assert frame["left"].tolist() == [300, 0, 50, 100, 0, 150]
    assert frame["iou"].tolist() == pytest.approx([np.nan, 0.9, 1, 0.3, 0.2, np.nan], nan_ok=True)
    assert frame.loc[2, ["image", "class", "true_class", "score"]].tolist() == ["a", "people", "pedestrian", 0.6]
    assert frame["true_class"].isna().tolist() == [True] + [False] * 5


def test_errors_follow_the_ignored_regions_of_the_protocol(one_image, each_error):
    case = one_image(*each_error, ignored=[[290, 290, 320, 320]])
    counts = [Analysis(*case, protocol).errors["background"]["count"] for protocol in ("visdrone", "coco")]
    assert counts == [0, 1]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_deleting_background_errors_gains_their_cost(random_case, protocol):
    split, detections = random_case(3, protocol=protocol)
    detections = {
        name: replace(each, boxes=each.boxes + 30 * (each.scores > 0.8)[:, None]) for name, each in detections.items()
    }
    analysis = Analysis(split, detections, protocol)
    background_scores = analysis.list_errors().query("type == 'background'")["score"]
    corrected = {name: each[~np.isin(each.scores, background_scores)] for name, each in detections.items()}
    metric = PROTOCOLS[protocol].first_metric
    gain = score(split, corrected, protocol)[metric] - score(split, detections, protocol)[metric]
    assert gain > 1
    assert analysis.errors["background"]["ap_cost"] == pytest.approx(gain)


def test_without_detections_every_box_is_missed(one_image, each_error):
    analysis = Analysis(*one_image(each_error[0]))
    assert [error["ap_cost"] for error in analysis.errors.values()] == [0, 0, 0, 0, 0, 100]
    assert analysis.list_errors()["type"].tolist() == ["missed"] * 5
    assert analysis.confusion_matrix[-1, :2].tolist() == [4, 1]
    assert not analysis.pr_curves["people"].any()


@settings(max_examples=20)
@given(seeds, st.booleans(), st.sampled_from([0.0, 0.25, 0.5]))
def test_confusion_matrix_equals_ultralytics(random_case, seed, tied_scores, confidence):
    import torch
    from ultralytics.utils.metrics import ConfusionMatrix

    split, detections = random_case(seed, tied_scores)
    expected = ConfusionMatrix(dict(enumerate(split.classes)))
    for sample in split.samples:
        each = detections[sample.name]
        predicted = {"bboxes": each.boxes, "conf": each.scores, "cls": each.labels}
        batch = {"bboxes": torch.tensor(sample.boxes), "cls": torch.tensor(sample.labels)}
        expected.process_batch({key: torch.tensor(value) for key, value in predicted.items()}, batch, confidence)
    assert np.array_equal(Analysis(split, detections, "ultralytics", confidence).confusion_matrix, expected.matrix)


@given(seeds, st.sampled_from([0.1, 0.45, 0.5, 0.7]))
def test_pair_search_equals_a_dense_iou_matrix(seed, min_iou):
    random = np.random.default_rng(seed)
    corners = random.integers(-4, 5, (300, 2))
    boxes = Boxes(
        np.hstack([corners, corners + random.choice([1, 2, 3, 10, 20], (300, 2))]) * 1.5,
        *random.integers(2, size=(2, 300)),
    )
    a, b = boxes.corners[:, None], boxes.corners[None]
    ious = compute_intersection(a, b) / (compute_area(a) + compute_area(b) - compute_intersection(a, b))
    expected = (ious >= min_iou) & (boxes.images[:, None] == boxes.images) & (boxes.labels[:, None] == boxes.labels)
    pairs = find_overlapping_pairs(boxes, boxes, np.float64(min_iou))
    assert np.array_equal(np.sort(pairs.detection_indices * 300 + pairs.gt_indices), np.flatnonzero(expected))


def test_a_confidence_outside_0_to_1_is_rejected(random_case):
    with pytest.raises(ReproError, match="confidence is 25"):
        Analysis(*random_case(0), confidence=25)
