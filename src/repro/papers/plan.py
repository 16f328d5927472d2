"""Expand tables into their distinct jobs, and run those."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from repro.data import MissingDataError
from repro.errors import ReproError
from repro.papers import Table
from repro.papers.figure_images import list_qualitative_images
from repro.papers.selection import ScheduledRow, schedule_rows
from repro.runs import cost_estimate
from repro.runs.data_sources import DataSources, describe_expected_data, describe_splits
from repro.runs.executors.local import Failures, run_locally
from repro.runs.executors.monitor import monitor_jobs
from repro.runs.executors.slurm import run_on_slurm
from repro.runs.job import Job
from repro.runs.profile import Profile, load_profile
from repro.runs.store import Record, RecordStore

log = logging.getLogger(__name__)


class Plan:
    """The distinct runs of some table rows under one profile.

    Args:
        tables: Every row of these is planned. `add_rows` adds more.
        profile: The data and training budget.
        data: The directory of the datasets. Without it, run keys use the recorded fingerprints.
        seeds: Seeds per row.
        fresh: Train every run again, whatever records exist.

    Attributes:
        jobs: One job per distinct run, in training order.
        missing: The error of each dataset that could not be found, by name.
    """

    def __init__(
        self, tables: Iterable[Table], profile: Profile, data: Path | None = None, seeds: int = 1, fresh: bool = False
    ) -> None:
        self.profile = profile
        self.seeds = seeds
        self.fresh = fresh
        self.store = RecordStore(profile.name)
        self.sources = DataSources(profile, data.absolute() if data else None)
        self.missing: dict[str, MissingDataError] = {}
        self.jobs: list[Job] = []
        self._local_data: dict[str, Record | None] = {}
        self._invalid_datasets: set[str] = set()
        self._data_versions: dict[str, list[Record]] = {}
        self.add_rows(ScheduledRow(table, label, seeds) for table in tables for label in table.rows)

    def add_rows(self, rows: Iterable[ScheduledRow]) -> None:
        """Append the jobs of `rows` in order. A run that is already planned keeps its position."""
        jobs = {job.key: job for job in self.jobs}
        for table, label, seed_count in rows:
            for job in self.build_row_jobs(table, label, seed_count):
                first = jobs.get(job.key) or (job.with_forced_rerun() if self.fresh else job)
                jobs[job.key] = replace(first, tables=tuple(dict.fromkeys((*first.tables, table.name))))
        self.jobs = list(jobs.values())

    def build_row_jobs(self, table: Table, label: str, seed_count: int | None = None) -> list[Job]:
        """Return one job per seed of a row, on the local data if present. `seed_count` defaults to `seeds`."""
        dataset = self.profile.get_setup(table.get_setup_name(label)).dataset
        data = self._describe_local_data(dataset) or self._select_data_version(table, dataset)
        return self._build_jobs(table, label, data, seed_count or self.seeds)

    def find_recorded_jobs(self, table: Table, label: str) -> list[Job]:
        """Return one job per seed of a row, for reading records.

        All rows of `table` use one version of a dataset: the one with records for the most rows. A tie goes to the
        local data, and then follows the order of `RecordStore.list_data_versions`.
        """
        dataset = self.profile.get_setup(table.get_setup_name(label)).dataset
        return self._build_jobs(table, label, self._select_data_version(table, dataset), self.seeds)

    def get_data_description(self, dataset: str) -> Record:
        """Return the image and class counts of `dataset`: the local ones, else recorded ones, else expected ones."""
        versions = filter(None, (self._local_data.get(dataset), *self._list_data_versions(dataset)))
        return next(versions, None) or describe_expected_data(dataset, self.profile)

    def estimate_remaining_seconds(self, job: Job, pace: cost_estimate.Throughput | None = None) -> float:
        """Estimate the remaining seconds of `job` on one device, at `pace` or else at this machine's throughput."""
        if job.done:
            return 0.0
        data = self.get_data_description(job.run.dataset)
        return cost_estimate.estimate_seconds(job.run, data, pace or cost_estimate.get_local_throughput()[0]) * (
            1 - job.progress
        )

    def list_runnable_jobs(self) -> list[Job]:
        """Return the jobs without a record, except those of a missing optional dataset.

        Raises:
            MissingDataError: If such a job needs a missing dataset that is not optional.
        """
        pending = [job for job in self.jobs if not job.done]
        missing_datasets = sorted({job.run.dataset for job in pending} & set(self.missing))
        for dataset in missing_datasets:
            if not self.profile.datasets[dataset].optional:
                raise self.missing[dataset]
        for dataset in missing_datasets:
            log.info("Skipping the runs on %s: %s", dataset, self.missing[dataset])
        return [job for job in pending if job.run.dataset not in self.missing]

    def run(self, workers: int | None = None, ranks: int = 1, slurm: dict[str, Any] | None = None) -> Failures:
        """Train the jobs that have no record.

        Args:
            workers: Concurrent runs, or None for the executor's default.
            ranks: Devices per run.
            slurm: Parameters of submitit's `SlurmExecutor`, or None to train on this machine.

        Returns:
            The error message of each failed job, by label.
        """
        jobs = self.list_runnable_jobs()
        self._record_data_versions()
        if self.fresh:
            for job in jobs:
                job.write_rerun_marker()
        failures = self._run_jobs(jobs, workers, ranks, slurm) if jobs else {}
        if self.fresh and not failures:
            for job in self.jobs:
                job.rerun_marker_path.unlink(missing_ok=True)
        return failures

    def _run_jobs(self, jobs: list[Job], workers: int | None, ranks: int, slurm: dict[str, Any] | None) -> Failures:
        throughput, _ = cost_estimate.get_local_throughput()
        costs = [
            cost_estimate.estimate_seconds(job.run, self.get_data_description(job.run.dataset), throughput)
            for job in jobs
        ]
        executor = run_locally(jobs, workers, ranks) if slurm is None else run_on_slurm(jobs, workers, ranks, slurm)
        return monitor_jobs(jobs, costs, executor)

    def _build_jobs(self, table: Table, label: str, data: Record | None, seed_count: int) -> list[Job]:
        jobs = []
        for seed in range(seed_count):
            run = table.build_run(label, self.profile, seed)
            key = run.compute_key(data["fingerprint"] if data else "no data")
            name = f"{table.name} {label}" + (f", seed {seed}" if seed_count > 1 else "")
            jobs.append(
                Job(
                    run,
                    key,
                    self.store,
                    self.sources,
                    name,
                    qualitative_images=() if seed else list_qualitative_images(table, label),
                )
            )
        return jobs

    def _record_data_versions(self) -> None:
        """Store the description of each local dataset, so that its records can be found without it."""
        for dataset, data in self._local_data.items():
            if data is None:
                continue
            recorded = [version["fingerprint"] for version in self._list_data_versions(dataset)]
            if recorded and data["fingerprint"] not in recorded:
                log.warning(
                    "The %s files (fingerprint %s) differ from those of the existing records (%s), so their runs are "
                    "separate. Each table shows the version with the most rows.",
                    *(dataset, data["fingerprint"], ", ".join(recorded)),
                )
            self.store.put_data_version(dataset, data)
        self._data_versions.clear()

    def _describe_local_data(self, dataset: str) -> Record | None:
        if dataset not in self._local_data:
            try:
                self._local_data[dataset] = describe_splits(self.sources.open_splits(dataset))
            except MissingDataError as error:
                self.missing[dataset] = error
                self._local_data[dataset] = None
        return self._local_data[dataset]

    def _list_data_versions(self, dataset: str) -> list[Record]:
        if dataset not in self._data_versions:
            self._data_versions[dataset] = self.store.list_data_versions(dataset)
        return self._data_versions[dataset]

    def _select_data_version(self, table: Table, dataset: str) -> Record | None:
        versions = self._list_data_versions(dataset)
        if len(versions) == 1:
            return versions[0]  # avoids hashing the local dataset
        if dataset not in self._invalid_datasets:
            try:
                versions = list(filter(None, (self._describe_local_data(dataset), *versions)))
            except ReproError:  # invalid or incomplete local data cannot be the data of any record
                self._invalid_datasets.add(dataset)
        if len(versions) <= 1:
            return next(iter(versions), None)
        labels = [label for label in table.rows if self.profile.has_setup(table.get_setup_name(label))]
        runs = [table.build_run(label, self.profile) for label in labels]

        def count_recorded_rows(version: Record) -> int:
            return sum(self.store.get(run.compute_key(version["fingerprint"])) is not None for run in runs)

        return max(versions, key=count_recorded_rows)


def plan_tables(
    profile: str | Path = "demo",
    only: str | None = None,
    data: Path | None = None,
    seeds: int | None = None,
    fresh: bool = False,
) -> Plan:
    """Plan the rows that `only` names or, by default, those of the profile. See `schedule_rows` and `Plan`."""
    plan = Plan((), load_profile(profile), data, seeds or 1, fresh)
    plan.add_rows(schedule_rows(plan.profile, only, seeds))
    return plan
