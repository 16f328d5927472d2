"""Our absolute scores beside the published ones, and which runs have a record."""

from statistics import fmean
from typing import Any

import pandas as pd

from repro.papers import TABLES
from repro.papers.selection import schedule_rows
from repro.report import captions
from repro.report.budgets import Budgets
from repro.report.compute_costs import COMPUTE_NOTE, compute_published_flops, compute_training_flops
from repro.report.results import Results, load_published
from repro.report.sheet import Sheet
from repro.runs.store import Record

DGF_ROWS = {
    "DGF-YOLO, pedestrians": ("dgf-table9", "DGF-YOLO(Ours)"),
    "YOLOv12n, pedestrians": ("dgf-table9", "YOLOv12n(Baseline)"),
    "DGF-YOLO, ten classes": ("dgf-table10", "DGF-YOLO(Ours)"),
    "YOLOv12n, ten classes": ("dgf-table10", "YOLOv12n(Baseline)"),
}
SMFF_ROWS = {
    "SMFF-YOLO, ten classes": ("smff-table6", "SMFF-YOLO"),
    "YOLOv7, ten classes": ("smff-table6", "YOLOv7"),
    "SMFF-YOLO, UAVDT": ("smff-table7", "SMFF-YOLO"),
}


def build_score_table(budgets: Budgets) -> Sheet:
    """Return the published AP50 of the main models beside ours under each profile, with our fraction of compute."""
    labels, rows = [], []
    notes = ["AP50 in percent. The papers report test scores; VisDrone's test split is test-dev.", COMPUTE_NOTE]
    for name, (table, label) in (DGF_ROWS | SMFF_ROWS).items():
        for results in budgets.select_complete(table, [label]):
            records = results.records(table)[label]
            row = _build_score_row(results, table, label, results.get_protocol(table))
            percent = 100 * compute_training_flops(records) / compute_published_flops(TABLES[table], label)
            labels.append(name)
            rows.append(row | {"Seeds": len(records), "Our compute": f"{captions.format_significant(percent)} %"})
            notes += results.describe_source(table)[1:]
    if any(results.profile.generated for results in budgets.results):
        notes.insert(0, "NOT EVIDENCE: trained and scored on synthetic images.")
    if not rows:
        return Sheet(pd.DataFrame(), ("Not run.",))
    frame = pd.DataFrame(rows, labels)
    percentages = {"Our compute (%)": frame["Our compute"].str.removesuffix(" %")}
    export_frame = frame.drop(columns="Our compute").assign(**percentages)
    return Sheet(frame, tuple(dict.fromkeys(notes)), name="absolute-scores", export_frame=export_frame)


def build_progress_table(budgets: Budgets) -> Sheet:
    """Return how many distinct runs each profile has recorded, and how many its command would still train."""
    rows = {}
    for results in budgets.results:
        jobs = (job for table in TABLES.values() for label in table.rows for job in results.get_jobs(table, label))
        scheduled_jobs = (
            job
            for table, label, seed_count in schedule_rows(results.profile)
            for job in results.get_jobs(table, label)[:seed_count]
        )
        rows[results.profile.name] = {
            "Budget": results.profile.summary,
            "Runs recorded": len({job.key for job in jobs if job.done}),
            "Runs left": len({job.key for job in scheduled_jobs if not job.done}),
            "Command": captions.format_command(results.profile),
        }
    note = "A run is one distinct row at one seed. The command trains the runs that are left, or all with FRESH=1."
    return Sheet(pd.DataFrame.from_dict(rows, "index"), (note,), prose=True, name="progress")


def _build_score_row(results: Results, table: str, label: str, protocol: str) -> dict[str, Any]:
    records = results.records(table)[label]
    return {
        "Profile": results.profile.name,
        "Protocol": protocol,
        "Paper": float(load_published(table)["ap50"][label]),
        **{f"Ours, {split}": _average_ap50(records, split, protocol) for split in ("val", "test")},
    }


def _average_ap50(records: list[Record], split: str, protocol: str) -> float:
    if any(split not in record["scores"] for record in records):
        return float("nan")
    return fmean(record["scores"][split]["protocols"][protocol]["ap50"] for record in records)
