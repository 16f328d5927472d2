import json
from dataclasses import replace

import numpy as np
import pytest

from repro.bench import score as bench
from repro.data import for_task, generate_scenes, limits
from repro.errors import ReproError
from repro.scoring import (
    PROTOCOLS,
    ProtocolScores,
    count_levels,
    evaluate,
    find_most_occluded,
    interval,
    map_detections_to_task,
    outcomes,
    score,
)
from repro.scoring.bootstrap import draw_resamples

BOX = (100, 100, 120, 140)
ELSEWHERE = (310, 310, 330, 350)


def test_only_the_official_protocols_ignore_a_detection_in_an_ignored_region(one_image):
    rows = [(*BOX, 0)], [(*ELSEWHERE, 0, 0.9), (*BOX, 0, 0.8)], [(300, 300, 400, 400)]
    assert {name: score(*one_image(*rows, protocol=name), name)["ap"] for name in PROTOCOLS} == pytest.approx(
        {"visdrone": 100, "uavdt": 100, "coco": 50, "ultralytics": 49.75, "yolov12": 49.75}
    )


@pytest.mark.parametrize(
    ("dataset", "protocol"), [("visdrone", "uavdt"), ("uavdt", "visdrone"), ("custom", "uavdt"), ("custom", "visdrone")]
)
def test_protocol_of_another_dataset_is_rejected(one_image, dataset, protocol):
    split, detections = one_image([(*BOX, 0)], [(*BOX, 0, 0.9)])
    with pytest.raises(ReproError, match=f"rules of the {protocol} dataset, but the ground truth is a {dataset}"):
        score(replace(split, dataset=dataset), detections, protocol)


def test_visdrone_keeps_the_first_500_in_the_order_given(one_image):
    false_positives, true_positive = [(*ELSEWHERE, -1, 0.1)] * 500, [(*BOX, 0, 0.9)]
    late, early = (
        ProtocolScores(*one_image([(*BOX, 0)], predicted), "visdrone")
        for predicted in (false_positives + true_positive, true_positive + false_positives)
    )
    assert (late.scores["ap"], early.scores["ap"], early.effective_cap) == (0, 100, 500)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_detections_score_zero_and_no_ground_truth_is_rejected(one_image, protocol):
    assert set(score(*one_image([(*BOX, 0)], protocol=protocol), protocol).values()) == {0}
    with pytest.raises(ReproError, match="no true boxes"):
        score(*one_image([], [(*BOX, 0, 0.5)], protocol=protocol), protocol)


def test_each_class_has_its_own_ap(one_image):
    case = one_image([(*BOX, 0), (*ELSEWHERE, 3)], [(100, 100, 120, 129, 0, 0.9), (*ELSEWHERE, 4, 0.9)])
    assert ProtocolScores(*case, "coco").per_class == {
        "pedestrian": {"ap": 50, "ap50": 100, "ap75": 0},  # IoU 0.725 passes five thresholds
        "car": {"ap": 0, "ap50": 0, "ap75": 0},
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda predicted: {}, "no detections were given for a"),
        (lambda predicted: {"a": predicted, "b": predicted}, "no image named b"),
        (lambda predicted: {"a": replace(predicted, scores=np.array([np.nan]))}, "not finite"),
        (lambda predicted: {"a": replace(predicted, labels=np.array([10]))}, "unknown class 10"),
        (lambda predicted: {"a": replace(predicted, scores=np.ones(2))}, "shapes"),
        (lambda predicted: {"a": predicted[np.zeros(100_001, int)]}, "the limit is 100,000"),
    ],
)
def test_bad_detections_are_rejected(one_image, change, message):
    split, predicted = one_image([(*BOX, 0)], [(*BOX, 0, 0.9)])
    with pytest.raises(ReproError, match=message):
        score(split, change(predicted["a"]), "coco")


def test_too_many_candidate_pairs_are_rejected_before_matching(one_image):
    case = one_image([(*BOX, 0)] * limits.BOXES_PER_IMAGE, [(*BOX, 0, 0.9)] * 30_000)
    with pytest.raises(ReproError, match="600,000,000 pairings"):
        score(*case, "ultralytics")


def test_matching_in_batches_changes_nothing(random_case, monkeypatch):
    expected = evaluate(*random_case(1))
    monkeypatch.setattr("repro.scoring.overlaps._PAIRS_PER_BATCH", 7)
    monkeypatch.setattr("repro.scoring.average_precision._ELEMENTS_PER_BATCH", 3000)
    assert evaluate(*random_case(1)) == expected


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_replicate_is_the_score_of_the_resampled_images(random_case, protocol):
    split, detections = random_case(2, crowds=True, protocol=protocol)
    replicates = ProtocolScores(split, detections, protocol).replicates()
    for index, counts in enumerate(draw_resamples(split)[:10]):
        drawn = {f"{s.name}.{copy}": s for s, count in zip(split.samples, counts, strict=True) for copy in range(count)}
        resampled = replace(split, samples=tuple(replace(sample, name=name) for name, sample in drawn.items()))
        scores = score(resampled, {name: detections[sample.name] for name, sample in drawn.items()}, protocol)
        assert {key: values[index] for key, values in replicates.items()} == pytest.approx(
            {key: scores[key] for key in replicates}
        )


def test_resamples_draw_whole_scenes_and_depend_on_nothing_else(random_case):
    weights = draw_resamples(random_case(0, images=8)[0])
    assert np.array_equal(weights, draw_resamples(random_case(1, images=8)[0]))
    assert np.array_equal(weights[:, 0::2], weights[:, 1::2])
    assert set(weights.sum(axis=1)) == {8}
    assert weights[0, ::2].tolist() == [2, 1, 0, 1]  # records made earlier must still pair up


def test_pairing_cancels_the_noise_that_two_models_share():
    noise = np.arange(201.0)
    assert interval(noise) == (5, 195)
    assert interval(noise + 0.5, noise) == (0.5, 0.5)
    with pytest.raises(ReproError, match="cannot be paired"):
        interval(noise, noise[1:])


def test_levels_at_their_boundaries(one_image):
    # At 1280 x 640 the letterbox halves both sides, and the stretch only the width.
    widths = [8, 9, 16, 31, 32, 64, 65, 128]
    split, _ = one_image([(0.1, 0, 0.1 + width, 600, 0) for width in widths], size=(1280, 640))
    assert count_levels(split, "stated") == {"P2": 1, "P3": 2, "P4": 2, "P5": 1, "none": 2}
    assert count_levels(split, "printed") == {"P2": 2, "P3": 2, "P4": 1, "P5": 2, "none": 1}
    flat, _ = one_image([(0, 0, 600, 8, 0)], size=(1280, 640))
    assert (count_levels(flat, "stated")["P2"], count_levels(flat, "printed")["P3"]) == (1, 1)


def test_recall_by_level_uses_one_confidence(one_image):
    tiny, small = (0, 0, 4, 9), (50, 50, 53, 59)
    predicted = [(*BOX, 0, 0.9), (*tiny, 0, 0.8), *[(*ELSEWHERE, 0, 0.3)] * 9, (*small, 0, 0.1)]
    result = evaluate(*one_image([(*BOX, 0), (*tiny, 0), (*small, 0)], predicted))
    assert 0.3 < result["protocols"]["ultralytics"]["confidence"] <= 0.8
    levels = result["levels"]["stated"]
    assert (levels["P2"], levels["P3"]) == ({"boxes": 2, "recall": 50}, {"boxes": 0, "recall": None})
    assert (levels["P5"], levels["overall"]) == ({"boxes": 1, "recall": 100}, {"boxes": 3, "recall": 66.667})
    assert "occlusion" not in result


def test_outcomes_classify_each_box(one_image):
    predicted = [(*BOX, 0, 0.5), (*BOX, 0, 0.6), (*ELSEWHERE, 1, 0.9), (*ELSEWHERE, 0, 0.2)]
    case = one_image([(*ELSEWHERE, 0), (*BOX, 0)], predicted, occlusion=[2, 0])
    outcome = outcomes(*case)["a"]
    assert (outcome.hits.scores.tolist(), outcome.false_alarms.scores.tolist()) == ([0.6], [0.9, 0.5])
    assert outcome.missed.tolist() == [True, False]
    assert not outcomes(*case, confidence=0.2)["a"].missed.any()
    assert evaluate(*case)["occlusion"] == {"images": 1, "precision": 33.333, "recall": 50, "f1": 40}


def test_the_occlusion_subset_is_the_thirty_most_occluded_images(one_image):
    (sample,) = (split := one_image([(*BOX, 0)])[0]).samples
    samples = tuple(replace(sample, name=str(count), occlusion=np.ones(count, np.int8)) for count in range(40))
    assert find_most_occluded(replace(split, samples=samples)) == [str(count) for count in range(39, 9, -1)]


@pytest.mark.parametrize(("dataset", "official"), [("visdrone", ["visdrone"]), ("uavdt", ["uavdt"]), ("custom", [])])
@pytest.mark.parametrize("task", ["all", "pedestrian"])
def test_a_record_carries_every_protocol_that_applies(random_case, dataset, official, task):
    split, detections = random_case(3)
    split, detections = for_task(replace(split, dataset=dataset), task), map_detections_to_task(split, detections, task)
    result = evaluate(split, detections)
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    for part in ("protocols", "bootstrap", "effective_caps"):
        assert list(result[part]) == ["ultralytics", "yolov12", "coco", *official]
    for name, scores in result["protocols"].items():
        assert scores["ap"] == round(score(split, detections, name)["ap"], 3)
        assert len(result["bootstrap"][name]["ap"]) == 200
    precision, recall, f1 = map(result["protocols"]["ultralytics"].get, ("precision", "recall", "f1"))
    assert f1 == pytest.approx(2 / (1 / precision + 1 / recall), abs=2e-3)


def test_single_precision_detections_score_the_same(random_case):
    split, detections = random_case(4, tied_scores=True)
    single = {name: replace(each, boxes=each.boxes.astype(np.float32)) for name, each in detections.items()}
    assert evaluate(split, single) == evaluate(split, detections)


def test_the_benchmark_has_a_case_for_each_protocol_and_for_scaling(tmp_path, monkeypatch):
    generate_scenes(tmp_path)
    monkeypatch.setattr(bench, "MAX_DETECTIONS", 40)
    cases = bench.run(tmp_path)
    names = ["coco", "ultralytics", "yolov12", "visdrone", "coco", "coco, by size", "visdrone x10"]
    assert [case["name"] for case in cases] == names
    assert all(case["ratio"] == case["peer_s"] / case["ours_s"] for case in cases)
