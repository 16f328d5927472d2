"""The fine-tuning study: the shipped weights on three small datasets, with our defaults and with Ultralytics'."""

import multiprocessing
import os
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from repro.api.initial_weights import resolve_weights_path
from repro.bench.finetune_datasets import DATASETS, Splits, require_disjoint_scenes
from repro.bench.finetune_runs import PROTOCOL, measure_run
from repro.models.checkpoint import read_metadata
from repro.models.pretrained import DEFAULT_WEIGHTS
from repro.runs.data_sources import describe_splits
from repro.runs.run import compute_digest
from repro.runs.store import Record, RecordStore, read_record, write_record
from repro.scoring import interval
from repro.utils import environment

RECORD_KEY = "finetune"
SHORT_RUN_IMAGES = 150  # 5 epochs of 30 images; a short run has the nearest whole number of epochs, and at least one
LONG_RUN_MINUTES = 10
METHOD = (
    "Both trainers start from the same weights, with class rows carried over by name, and run with their defaults on "
    "one CPU thread, at the weights' input size and without plots. `time` reads the process's CPU clock, and cpu_s is "
    "the CPU time of the whole call. Each trainer selects an epoch on val. Scores are on test, whose scenes are in "
    f"neither train nor val, under the {PROTOCOL} protocol, without detections in ignored regions. Intervals are "
    "paired 95 % bootstrap intervals over the test scenes, and do not cover the seed."
)


class Case(NamedTuple):
    """One run of the study."""

    dataset: str
    trainer: str
    settings: Record


def run(data: Path) -> list[Record]:
    """Run every case, one per core, write the record, and return its table. An interrupted study resumes."""
    datasets = {name: open_splits(data) for name, open_splits in DATASETS.items()}
    for splits in datasets.values():
        require_disjoint_scenes(splits)
    cases = [case for name, splits in datasets.items() for case in list_cases(name, splits)]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(environment.get_thread_count(), context, max_tasks_per_child=1) as pool:
        runs = list(pool.map(measure_case, cases, [datasets[case.dataset] for case in cases]))
    record = {
        "method": METHOD,
        "weights": describe_weights(),
        "datasets": {name: describe_dataset(splits) for name, splits in datasets.items()},
        "runs": runs,
    }
    RecordStore("facts").put(RECORD_KEY, record)
    shutil.rmtree(_get_run_directory())
    return build_rows(record)


def list_cases(dataset: str, splits: Splits) -> Iterator[Case]:
    """Yield the untuned start, and a short and a long run of each trainer."""
    yield Case(dataset, "start", {"seed": 0})
    short_epochs = max(round(SHORT_RUN_IMAGES / len(splits["train"].samples)), 1)
    for length in ({"epochs": short_epochs}, {"time": LONG_RUN_MINUTES / 60}):
        for trainer in ("repro", "ultralytics"):
            yield Case(dataset, trainer, {"seed": 0} | length)


def measure_case(case: Case, splits: Splits) -> Record:
    """Return the result of `case`, which is kept on disk until the study ends. Call it in a new process."""
    os.environ["OMP_NUM_THREADS"] = "1"
    sys.stdout = sys.stderr  # Ultralytics' log
    path = _get_run_directory() / f"{compute_digest([case, describe_weights(), describe_splits(splits)])}.json"
    if not (record := read_record(path)):
        record = {"run": {"dataset": case.dataset} | measure_run(case.trainer, DEFAULT_WEIGHTS, splits, case.settings)}
        write_record(path, record)
    return record["run"]


def describe_weights() -> Record:
    """Return the name of the starting weights, and the key of the run record that they come from."""
    return {"name": DEFAULT_WEIGHTS, "record": read_metadata(resolve_weights_path(DEFAULT_WEIGHTS))["record"]}


def describe_dataset(splits: Splits) -> Record:
    """Return the fingerprint, the class names, and each split's image and scene counts."""
    scene_counts = {name: len({sample.scene for sample in split.samples}) for name, split in splits.items()}
    return describe_splits(splits) | {"classes": list(splits["train"].classes), "scenes": scene_counts}


def build_rows(record: Record) -> list[Record]:
    """Return one row of text per run: its CPU seconds, its test scores, and their gains over the start."""
    starts = {run["dataset"]: run for run in record["runs"] if run["trainer"] == "start"}
    rows = []
    for run in record["runs"]:
        start, settings = starts[run["dataset"]], run["settings"]
        length = f"{60 * settings['time']:g} minutes" if "time" in settings else f"epochs={settings.get('epochs')}"
        row = {"Dataset": run["dataset"], "Run": "start" if run is start else f"{run['trainer']}, {length}"}
        row["CPU s"] = "" if run is start else f"{run['cpu_s']:.0f}"
        for metric in ("ap50", "ap"):
            low, high = interval(run["bootstrap"][metric], start["bootstrap"][metric])
            gain = f"{run[metric] - start[metric]:+z.1f} ({low:+z.1f} to {high:+z.1f})"
            row |= {metric.upper(): f"{run[metric]:.1f}", f"{metric.upper()} gain": "" if run is start else gain}
        rows.append(row)
    return rows


def _get_run_directory() -> Path:
    return RecordStore("facts").directory / RECORD_KEY
