import json

import pytest
from typer.testing import CliRunner

from repro.cli import app
from repro.config.recipe import Recipe
from repro.papers.plan_estimate import format_duration
from repro.runs import cost_estimate
from repro.runs.model_sizes import format_size_key
from repro.runs.run import Run
from repro.runs.store import RecordStore

DATA = {"images": {"train": 100, "val": 10}, "classes": 10}


def test_time_estimate_counts_steps_and_flops(workspace):
    sizes = {"yolov8n": {"gflops": 8, "tensors": 50}, cost_estimate.PROBE_MODEL: {"gflops": 1, "tensors": 100}}
    RecordStore("facts").put("sizes", {format_size_key(model, 1, {}): size for model, size in sizes.items()})
    recipe = Recipe(imgsz=640, crop=320, batch=4, epochs=2, select="best")
    run = Run(model="yolov8n", dataset="visdrone", task="pedestrian", recipe=recipe)
    assert cost_estimate.estimate_seconds(run, DATA, cost_estimate.Throughput(step_s=1, gflop_s=0)) == 50 / 2
    # 200 crops of 25 % of the area at three passes each, and three passes over val at 640 x 384.
    assert cost_estimate.estimate_seconds(run, DATA, cost_estimate.Throughput(0, 1)) == pytest.approx(
        8 * (200 * 0.25 * 3 + 30 * 0.6)
    )


def test_wall_time_is_never_below_the_longest_run():
    assert [cost_estimate.estimate_wall_seconds([10, 2, 2, 2], count) for count in (1, 2, 8)] == [16, 10, 10]


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        (0, "0 s"),
        (59.6, "1 min"),
        (486, "8 min 6 s"),
        (3599.9, "1 h"),
        (14261, "3 h 58 min"),
        (18_500_000, "214 d 3 h"),
    ],
)
def test_duration_has_two_units(seconds, expected):
    assert format_duration(seconds) == expected


def test_plan_names_the_device_and_divides_by_jobs(tiny_profile, monkeypatch):
    monkeypatch.delenv("REPRO_RESULTS")
    monkeypatch.setattr(
        cost_estimate, "get_local_throughput", lambda: (cost_estimate.Throughput(900, 0), "Example GPU")
    )
    arguments = ["plan", "--profile", str(tiny_profile), "--only", "dgf-table2:A", "--seeds", "4", "--jobs", "2"]
    text = CliRunner().invoke(app, arguments).stdout
    assert "Measured on one Example GPU: about 4 h in total.\nOn 2 of them, one run each: about 2 h." in text
    assert text.count(" GiB") == 4
    estimate = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert (estimate["seconds_left"], estimate["wall_seconds_left"]) == (4 * 3600, 2 * 3600)


def test_memory_is_traced_once_and_grows_with_the_batch(workspace, monkeypatch):
    runs = [Run(model="kestrel", dataset="visdrone", task="all", recipe=Recipe(batch=batch)) for batch in (4, 64)]
    small, large = (cost_estimate.estimate_memory(run, DATA, half_precision=True) for run in runs)
    assert 2**30 < small["required_bytes"] < large["required_bytes"]
    monkeypatch.delattr(cost_estimate, "trace_memory")
    assert cost_estimate.estimate_memory(runs[1], DATA, half_precision=True) == large
