"""Whole training steps, loading and augmentation included, against Ultralytics' trainer on the same network."""

import itertools
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from repro.bench.comparison import build_row
from repro.bench.subprocesses import Pause, time_in_subprocesses
from repro.bench.upstream import UpstreamTrainer, to_upstream_model
from repro.data import for_task, open_split
from repro.engine.trainer import Trainer
from repro.models.registry import build
from repro.runs.profile import load_profile
from repro.utils.devices import select_device

type StepCounts = dict[bool | str, int]

CASES = (("yolo12n-p2", "pedestrian"), ("yolo12n-p2", "all"), ("dgf-yolo", "pedestrian"), ("dgf-yolo", "all"))
CPU_STEPS: StepCounts = {False: 3}  # in one timed iteration, so that the median does not skip the crowded batches
PEER = "Ultralytics trainer"

GPU_CASE = "dgf-yolo", "pedestrian"  # only one, as it takes minutes to compile
# The steps in an iteration, by `compile` mode, as whole accumulation windows. Our loader prefetches up to 32 windows
# while paused, so it needs longer iterations.
GPU_STEPS: StepCounts = {False: 256, True: 2048}
# Upstream's compile="reduce-overhead" raises an error in this recipe: a replay overwrites the accumulated gradients.
GPU_PEER_STEPS: StepCounts = {False: 48, "default": 48}
ITERATIONS = 3


def run(data: Path) -> list[dict[str, Any]]:
    """Return one row for each case and peer. The seconds are those of one step of DGF-YOLO's `paper` recipe."""
    open_split(data, "train")  # raise a data error here, not in a subprocess
    if select_device().type == "cuda":
        return _time_case(data, *GPU_CASE, GPU_STEPS, GPU_PEER_STEPS)
    return [row for case in CASES for row in _time_case(data, *case, CPU_STEPS, CPU_STEPS)]


def _time_case(data: Path, model: str, task: str, steps: StepCounts, peer_steps: StepCounts) -> list[dict[str, Any]]:
    """Return a row for each pair of our trainer's `compile` modes and upstream's."""
    runs = [(False, *each) for each in steps.items()] + [(True, *each) for each in peer_steps.items()]
    results = time_in_subprocesses([partial(_train, data, model, task, *each) for each in runs], ITERATIONS, warmup=0)
    timings = [
        (mode, seconds / step_count, report)
        for (_, mode, step_count), (seconds, report) in zip(runs, results, strict=True)
    ]
    rows = []
    for mode, seconds, report in timings[: len(steps)]:
        case = f"{model}, {task}" + (", compiled" if mode else "")
        for peer_mode, peer_seconds, peer_report in timings[len(steps) :]:
            row = build_row(case, f"{PEER}, compile={peer_mode}" if peer_mode else PEER, seconds, peer_seconds)
            memory = {"ours_peak_mb": report["peak_mb"], "peer_peak_mb": peer_report["peak_mb"]}
            rows.append(row | memory | report["hardware"])
    return rows


def _train(
    data: Path, model: str, task: str, is_upstream: bool, compile: bool | str, step_count: int, pause: Pause
) -> None:
    """Train with upstream's trainer or with ours, and pause after each `step_count`."""
    split, device = for_task(open_split(data, "train"), task), select_device()
    recipe = load_profile("paper").get_setup("dgf").recipe
    warmup_steps = 5 * recipe.accumulation_steps if device.type == "cuda" else step_count + 1
    steady_state = {"select": "last", "warmup_epochs": 0, "epoch_steps": 1 + warmup_steps + ITERATIONS * step_count}
    recipe, network = recipe.model_copy(update=steady_state), build(model, len(split.classes))
    with tempfile.TemporaryDirectory() as directory:
        trainer: Any
        if is_upstream:
            trainer = UpstreamTrainer(to_upstream_model(network), split, recipe, Path(directory), str(device), compile)
        else:
            trainer = Trainer(network, split, None, recipe, seed=0, device=device, compile=compile)
        timed_steps = itertools.count(1 - warmup_steps)

        def pause_between_iterations(_: Any) -> None:
            if (step := next(timed_steps)) >= 0 and step % step_count == 0:
                pause()

        trainer.add_callback("on_train_batch_end", pause_between_iterations)
        trainer.train()
