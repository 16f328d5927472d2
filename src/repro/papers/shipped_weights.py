"""The runs that the package's weights come from, Kestrel's chains for a CPU, and training them again."""

from pathlib import Path
from typing import NamedTuple

from repro.errors import ReproError
from repro.papers import TABLES, Row, Table
from repro.papers.plan import Plan
from repro.papers.selection import ScheduledRow
from repro.runs.executors.local import Failures
from repro.runs.profile import load_profile
from repro.runs.weight_files import find_run_weights


class WeightSource(NamedTuple):
    """The first seed of a row under a profile. `table.previous` leads to the earlier stages of its chain."""

    profile: str
    table: Table
    label: str


def define_kestrel_stage(setup: str, task: str, previous: WeightSource | None = None) -> WeightSource:
    """Return the stage that trains Kestrel on `task`, with the `workstation` setup named `setup`."""
    rows = {"Kestrel": Row("kestrel")}
    table = Table(
        setup, "A stage of a chain", rows, setup=setup, task=task, previous=previous.table if previous else None
    )
    return WeightSource("workstation", table, "Kestrel")


KESTREL_BASE = define_kestrel_stage("kestrel-base", "all")
KESTREL_VISDRONE_256 = define_kestrel_stage("kestrel-visdrone-256", "all", KESTREL_BASE)
KESTREL_PEDESTRIAN_256 = define_kestrel_stage("kestrel-pedestrian-256", "pedestrian", KESTREL_BASE)
# Recipes for a machine without a GPU. Every stage has a published record, whether or not the result is shipped.
CPU_CHAINS = {
    "kestrel-visdrone-cpu": define_kestrel_stage("kestrel-visdrone", "all", KESTREL_VISDRONE_256),
    "kestrel-pedestrian": define_kestrel_stage("kestrel-pedestrian", "pedestrian", KESTREL_PEDESTRIAN_256),
}
WEIGHT_SOURCES = {
    "kestrel-visdrone": WeightSource("gpu", TABLES["beyond-kestrel-all"], "Kestrel"),
    "kestrel-pedestrian": CPU_CHAINS["kestrel-pedestrian"],
    "dgf-yolo-visdrone": WeightSource("workstation", TABLES["beyond-kestrel-all"], "DGF-YOLO"),
    "dgf-yolo-pedestrian": WeightSource("gpu", TABLES["dgf-table2"], "ABCD"),
}
ALL_SOURCES = {
    **WEIGHT_SOURCES,
    **CPU_CHAINS,
    "kestrel-pedestrian-gpu": WeightSource("gpu", TABLES["beyond-kestrel"], "Kestrel"),
}


def get_weight_source(name: str) -> WeightSource:
    """Return the source of the weights `name`, shipped or not."""
    if name not in ALL_SOURCES:
        raise ReproError(f"There is no recipe for the weights {name!r}. Choose from {', '.join(ALL_SOURCES)}.")
    return ALL_SOURCES[name]


def plan_stage(source: WeightSource, data: Path | None = None, fresh: bool = False) -> Plan:
    """Return the plan of the last stage of `source`, which has one job."""
    plan = Plan((), load_profile(source.profile), data, fresh=fresh)
    plan.add_rows([ScheduledRow(source.table, source.label)])
    return plan


def train_chain(source: WeightSource, data: Path | None, fresh: bool = False) -> Failures:
    """Train `source` into the work directory, after each earlier stage whose weights are unavailable.

    Args:
        source: The last stage. It is trained unless the work directory has its record and weights.
        data: The directory of the datasets.
        fresh: Train every stage, instead of starting from the latest weights in the work directory or the package.
    """
    (job,) = plan_stage(source, data).jobs
    if not fresh and job.weights_path.exists() and job.store.get_work_path(job.key).exists():
        return {}
    if source.table.previous:
        previous = source._replace(table=source.table.previous)
        (previous_job,) = plan_stage(previous, data).jobs
        needs_training = fresh or not (previous_job.done and find_run_weights(previous_job.store, previous_job.key))
        if needs_training and (failures := train_chain(previous, data, fresh)):
            return failures
    return plan_stage(source, data, fresh=job.done).run()
