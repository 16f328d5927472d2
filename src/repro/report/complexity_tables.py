"""Parameters, GFLOPs, FPS and training time of the networks, beside the published values."""

import math
from statistics import fmean

import pandas as pd

from repro.errors import ReproError
from repro.papers import Table
from repro.papers.table import get_full_width_network
from repro.report import captions
from repro.report.results import Results, get_table, load_published
from repro.report.sheet import Sheet, format_label, join_with_published
from repro.runs.model_sizes import compute_frame_flops_ratio, format_speed_key, get_model_size
from repro.runs.store import Record, RecordStore

_COUNTING_NOTE = (
    "Ours: the full-width networks, even where a profile trains and scores narrower ones. Counted at 640 x 640 after "
    "Conv-BN fusion, over convolution and linear layers only."
)


def measure_complexity(table: str | Table) -> pd.DataFrame:
    """Return `params_m`, `gflops` and `fps` at 640 px of each row's full-width network in `table`."""
    table, fps_by_key = get_table(table), load_fps()
    rows = {}
    for label in table.rows:
        network = get_full_width_network(table, label)
        size = get_model_size(*network)
        rows[label] = [size["params"] / 1e6, size["gflops"], fps_by_key.get(format_speed_key(*network, 640))]
    return pd.DataFrame.from_dict(rows, "index", float, ["params_m", "gflops", "fps"])


def build_complexity_table(table: str | Table) -> Sheet:
    """Return those of parameters, GFLOPs and FPS that the paper prints, beside ours. If it has none, our sizes."""
    name = get_table(table).name
    paper, ours, notes = load_published(name), measure_complexity(table), [_COUNTING_NOTE]
    if "fps" in paper:
        notes += [f"{note} The paper's are from an RTX 4070, so compare only ratios." for note in describe_fps()]
    columns = [column for column in ours if column in paper]
    frame = join_with_published(paper, ours[columns]) if columns else ours[["params_m", "gflops"]]
    return Sheet(frame, tuple(notes), name=f"{name}-complexity")


def build_comparison_table(results: Results, table: str | Table, metric: str = "ap50") -> Sheet:
    """Return each recorded row's size, its `metric`, and its gain over the table's baseline with the 95 % interval.

    Args:
        results: The records of one profile.
        table: A table's name, or a `Table` of your own. Without a `baseline`, its first row is the baseline.
        metric: "ap50" or "ap".
    """
    if metric not in ("ap50", "ap"):
        raise ReproError(f"metric must be ap50 or ap, not {metric!r}.")
    table = get_table(table)
    baseline = table.baseline if table.baseline in table.rows else next(iter(table.rows), "")
    scores, rows = results.frame(table)[metric], {}
    for label, (record, *_) in results.records(table).items():
        gain = None if label == baseline else results.gain(table, label, baseline, metric)
        rows[label] = {"params_m": record["size"]["params"] / 1e6, "gflops": record["size"]["gflops"]}
        rows[label][metric] = scores[label]
        rows[label] |= zip(("Gain", "Low", "High"), gain[:3] if gain else [math.nan] * 3, strict=True)
    notes = [
        f'Gain: {metric.upper()} points over the row "{format_label(baseline)}"; Low and High bound its 95 % interval.',
        "Sizes are those of the trained networks, at 640 x 640 after Conv-BN fusion.",
        *results.describe_gains(table, metric),
    ]
    if rows and (missing := [label for label in table.rows if label not in rows]):
        notes.append(f"Not run: {captions.format_labels(missing)}.")
    name = f"{table.name}-{results.profile.name}-comparison"
    return Sheet(pd.DataFrame.from_dict(rows, "index"), tuple(notes), title=results.format_title(table), name=name)


def measure_record_costs(record: Record, class_count: int, fps_by_key: dict[str, float]) -> Record:
    """Return the input size, parameters, GFLOPs of a 16:9 frame and FPS of the network that `record` trained."""
    run, size = record["run"], record["size"]
    image_size = run["recipe"]["imgsz"]
    return {
        "Image size": image_size,
        "params_m": size["params"] / 1e6,
        "gflops": size["gflops"] * compute_frame_flops_ratio(image_size),
        "fps": fps_by_key.get(format_speed_key(run["model"], class_count, run["options"], image_size), math.nan),
    }


def measure_run_costs(results: Results, table: str | Table) -> pd.DataFrame:
    """Return the cost of each recorded row of `table`, at the width and input size that it was trained at."""
    table, fps_by_key, rows = get_table(table), load_fps(), {}
    for label, records in results.records(table).items():
        rows[label] = measure_record_costs(records[0], get_full_width_network(table, label)[1], fps_by_key) | {
            "Steps": records[0]["timing"]["steps"],
            "Core-minutes": fmean(record["timing"]["train_core_s"] for record in records) / 60,
            "Wall minutes": fmean(record["timing"]["train_s"] for record in records) / 60,
        }
    return pd.DataFrame.from_dict(rows, "index")


def build_run_cost_table(results: Results, table: str | Table) -> Sheet:
    """Return `measure_run_costs` with its notes."""
    frame = measure_run_costs(results, table)
    notes = (
        "GFLOPs are those of a 16:9 frame with that long side. Steps and minutes are those of training: core-minutes "
        "count CPU time only, and wall minutes depend on what else shared the machine.",
        *captions.describe_mixed_hardware(results.records(table)),
        *describe_fps(),
    )
    return Sheet(
        frame,
        notes if len(frame) else (results.describe_missing(table),),
        title=f"{results.profile.name} profile",
        name=f"{get_table(table).name}-{results.profile.name}-costs",
    )


def load_fps() -> dict[str, float]:
    """Return the measured frame rates, by `format_speed_key`."""
    return (RecordStore("facts").get("fps") or {}).get("fps", {})


def describe_fps() -> list[str]:
    """Return the note on how FPS was measured, if it was."""
    note = "Our FPS: batch 1, from a decoded VisDrone frame to boxes, untrained weights, {device}, {threads} threads."
    record = RecordStore("facts").get("fps")
    return [note.format(**record["hardware"])] if record else []
