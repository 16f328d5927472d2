"""A smoke test of every benchmark, on small inputs and in this process. No test asserts on a time."""

import sys
from contextlib import nullcontext, suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import repro
from repro.bench import (
    assign,
    finetune,
    fps,
    frames,
    load,
    long_video,
    predict,
    score,
    smff,
    subprocesses,
    tile,
    train,
    val,
    video,
    weights,
)
from repro.cli.bench_commands import Benchmark
from repro.config.recipe import Recipe
from repro.data import open_split, read_image
from repro.utils import timing

SMALL_RECIPE = Recipe(imgsz=64, batch=2, nbs=2, epochs=1, epoch_steps=2, select="last")


def run_in_process(implementations, iterations, warmup=1):
    """Replace `time_in_subprocesses`: run one iteration of each implementation, and report 1 s."""

    def run_implementation(implementation):
        reports = []

        def pause(**report):
            reports.append({"peak_mb": 1, **report, "hardware": {}})
            if len(reports) == 2:
                raise SystemExit

        with suppress(SystemExit):
            implementation(pause)
        return 1.0, reports[1]

    return [run_implementation(implementation) for implementation in implementations]


@pytest.fixture(autouse=True)
def small_inputs(workspace, monkeypatch):
    def open_three_images(data, name):
        split = open_split(data, name, "visdrone")
        return replace(split, samples=split.samples[:3])

    for module in (assign, predict, score, smff, tile, train, val, video, weights, repro.api.model):
        monkeypatch.setattr(module, "open_split", open_three_images)
    for module in (subprocesses, train):
        monkeypatch.setattr(module, "time_in_subprocesses", run_in_process)


@pytest.fixture
def checkpoint(workspace):
    model = repro.load("kestrel-visdrone")
    model.recipe = SMALL_RECIPE
    model.save(path := workspace / "small.safetensors")
    return path


def test_every_benchmark_has_a_smoke_test():
    assert [each for each in Benchmark if f"test_{each.name}" not in globals()] == []


def test_timing_interleaves_calls_and_discards_the_warmup(monkeypatch):
    durations, clock = iter(range(1, 7)), [0]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[-1])
    calls = [lambda: clock.append(clock[-1] + next(durations))] * 2
    assert timing.time_interleaved(calls, repeats=2, warmup=1) == [[3, 5], [4, 6]]


def test_assign(scenes):
    assert [row["name"] for row in assign.run(scenes, (2,))] == ["2 boxes an image"]


def test_score(scenes, monkeypatch):
    monkeypatch.setattr(score, "MAX_DETECTIONS", 10)
    assert {"coco", "ultralytics", "visdrone"} <= {row["name"] for row in score.run(scenes)}


def test_smff(scenes, monkeypatch):
    monkeypatch.setattr(smff, "IMAGE_SIZE", 64)
    monkeypatch.setattr(smff, "MODEL_OPTIONS", {"width": 0.125})
    assert [row["name"] for row in smff.run(scenes)] == ["loss and gradients", "forward pass"]


def test_train(scenes, tiny_profile, monkeypatch):
    profile = train.load_profile(tiny_profile)
    monkeypatch.setattr(train, "load_profile", lambda _: profile)
    monkeypatch.setattr(train, "CASES", [("yolov8n", "all")])
    monkeypatch.setattr(train, "CPU_STEPS", {False: 1})
    assert [row["name"] for row in train.run(scenes)] == ["yolov8n, all"]


def test_val(scenes, monkeypatch):
    monkeypatch.setattr(weights, "RECIPE_OVERRIDES", SMALL_RECIPE.model_dump())
    (row,) = val.run(scenes)
    assert row["ours_ap50"] == pytest.approx(row["peer_ap50"], abs=1)


def test_predict(scenes, checkpoint, monkeypatch):
    monkeypatch.setattr(repro.api.runtime_selection, "get_installed_runtimes", dict)
    rows = predict.run(scenes, checkpoint)
    assert [row["peer_runtime"] for row in rows] == ["pt", "pt", "openvino"]
    assert all(row["ours_boxes"] == row["peer_boxes"] for row in rows[:2])


def test_stitched_frames_keep_each_box_on_its_pixels(scenes, workspace):
    split = open_split(scenes, "val", "visdrone")
    samples = [sample for sample in split.samples if sample.get_size() == split.samples[0].get_size()][:4]
    (frame,) = frames.stitch_frames(replace(split, samples=tuple(samples)), workspace, 5, 2, 2).samples

    def compute_box_colors(sample):
        image = read_image(sample)
        return [image[top:bottom, left:right].mean((0, 1)) for left, top, right, bottom in sample.boxes.astype(int)]

    expected = [color for sample in samples for color in compute_box_colors(sample)]
    assert frame.get_size() == (2 * samples[0].width, 2 * samples[0].height)
    assert abs(np.subtract(compute_box_colors(frame), expected)).mean() < 3


def test_tile(scenes, checkpoint, monkeypatch):
    for name, value in {"COLUMNS": 1, "ROWS": 1, "CONFIDENCES": (0.01,)}.items():
        monkeypatch.setattr(tile, name, value)
    (model := repro.load(checkpoint)).recipe = SMALL_RECIPE.model_copy(update={"imgsz": 320, "iou": 0.5})
    model.save(checkpoint)
    row, upstream_row = tile.run(scenes, checkpoint, frame_count=1)
    assert upstream_row["peer"] == "YOLO.predict(tile=True)" and upstream_row["peer_boxes"] > 0
    assert row["ours_boxes"] > 0 < row["peer_boxes"]
    assert {"ours_ap", "peer_ap", "ours_ap50", "peer_ap50"} <= row.keys()


def test_video(scenes, checkpoint, monkeypatch):
    monkeypatch.setattr(frames, "VIDEO_SIZE", (128, 64))
    rows = video.run(scenes, checkpoint, frame_count=3)
    assert [row["name"] for row in rows] == ["predict, 3 frames", "track, 3 frames"]
    assert all((row["ours_boxes"], row["ours_tracks"]) == (row["peer_boxes"], row["peer_tracks"]) for row in rows)


def test_long_video(scenes, checkpoint, monkeypatch):
    monkeypatch.setattr(frames, "VIDEO_SIZE", (16, 16))
    assert [row["name"] for row in long_video.run(scenes, checkpoint, frame_count=7)] == ["track, 7 frames"]


@pytest.mark.slow
def test_load(scenes, monkeypatch):
    monkeypatch.setattr(load, "REPEATS", 1)
    assert [row["name"] for row in load.run(scenes)] == ["load", "load and predict"]


def test_finetune(scenes, checkpoint, monkeypatch):
    split = open_split(scenes, "train", "visdrone")
    splits = {name: replace(split, samples=split.samples[:2]) for name in ("train", "val", "test")}
    cases = [finetune.Case("scenes", name, {"seed": 0, "epochs": 1}) for name in ("start", "repro", "ultralytics")]
    replacements = {
        "DATASETS": {"scenes": lambda data: splits},
        "DEFAULT_WEIGHTS": str(checkpoint),
        "ProcessPoolExecutor": lambda *arguments, **options: nullcontext(SimpleNamespace(map=map)),
        "describe_weights": dict,
        "list_cases": lambda *arguments: cases,
        "require_disjoint_scenes": lambda splits: None,
    }
    for name, value in replacements.items():
        monkeypatch.setattr(finetune, name, value)
    monkeypatch.setattr(sys, "stdout", sys.stdout)  # restores what a case changes in its own process
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert [row["Run"] for row in finetune.run(scenes)] == ["start", "repro, epochs=1", "ultralytics, epochs=1"]


def test_fps(scenes):
    split = open_split(scenes, "val", "visdrone")
    record = fps.measure_fps([("kestrel", 1, {}, 64)], replace(split, samples=split.samples[:3]))
    assert list(record["fps"]) == ["kestrel classes=1 imgsz=64"]
