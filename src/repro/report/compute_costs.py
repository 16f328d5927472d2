"""The training compute of a run, in FLOPs and in estimated core-hours."""

from collections.abc import Iterable
from statistics import fmean

from repro.data.splits import OFFICIAL_COUNTS
from repro.papers import Table
from repro.papers.plan import Plan
from repro.papers.table import get_full_width_network
from repro.report.captions import format_significant
from repro.runs.cost_estimate import Throughput
from repro.runs.job import Job
from repro.runs.model_sizes import get_model_size
from repro.runs.profile import load_profile
from repro.runs.store import Record, RecordStore

COMPUTE_NOTE = (
    "Training compute is 3 times the forward FLOPs of every training input. The papers' is that of our full-width "
    "network under their stated epochs and input size."
)


def compute_training_flops(records: Iterable[Record]) -> float:
    """Return the mean training FLOPs of `records`."""
    return fmean(
        _count_flops(
            record["size"]["gflops"],
            record["run"]["recipe"]["crop"] or record["run"]["recipe"]["imgsz"],
            record["timing"]["steps"] * record["run"]["recipe"]["batch"],
        )
        for record in records
    )


def compute_published_flops(table: Table, label: str) -> float:
    """Return the training FLOPs of the row `label` under its paper's recipe."""
    run = table.build_run(label, load_profile("paper"))
    input_count = run.recipe.epochs * OFFICIAL_COUNTS[run.dataset, "train"][0]
    return _count_flops(get_model_size(*get_full_width_network(table, label))["gflops"], run.recipe.imgsz, input_count)


def _count_flops(gflops_at_640: float, image_size: int, input_count: int) -> float:
    """A backward pass costs two forward passes."""
    return 3 * gflops_at_640 * 1e9 * (image_size / 640) ** 2 * input_count


def estimate_core_hours(plan: Plan, jobs: Iterable[Job]) -> str | None:
    """Return the remaining CPU core-hours of `jobs` as text. Returns None for a GPU profile or without a record."""
    if plan.profile.requires_gpu or not (record := RecordStore("facts").get("pace")):
        return None
    return format_significant(
        sum(plan.estimate_remaining_seconds(job, Throughput(**record["pace"])) for job in jobs) / 3600
    )
