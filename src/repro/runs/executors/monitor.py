"""One progress bar for a set of jobs, and a line with the loss of each running job."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing

from tqdm import tqdm

from repro.runs.executors.local import Failures
from repro.runs.job import Job

LOG_INTERVAL_SECONDS = 60

log = logging.getLogger(__name__)


class _StatusLines:
    """The progress and loss of each running job: in place on a terminal, and otherwise periodically in the log."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.stale_statuses = {job.key: job.read_status() for job in jobs}  # left by an interrupted sweep
        self.lines: dict[str, tqdm] = {}
        self.log_times: dict[str, float] = {}

    def update(self, job: Job) -> None:
        status = job.read_status()
        if status.loss is None or status == self.stale_statuses[job.key]:
            return
        if job.key not in self.lines:
            self.lines[job.key] = tqdm(bar_format="  {desc}", leave=False, disable=None)
        line, text = self.lines[job.key], f"{job.label}: {status.progress:.0%}, loss {status.loss:.4g}"
        if not line.disable:
            line.set_description_str(text)
        elif time.monotonic() >= self.log_times.get(job.key, 0):
            log.info("%s", text)
            self.log_times[job.key] = time.monotonic() + LOG_INTERVAL_SECONDS

    def remove(self, key: str) -> None:
        if key in self.lines:
            self.lines.pop(key).close()

    def close(self) -> None:
        for key in list(self.lines):
            self.remove(key)


def monitor_jobs(jobs: Sequence[Job], costs: Sequence[float], executor: Iterator[Failures]) -> Failures:
    """Show progress until `executor` is exhausted, and return its failures.

    Args:
        jobs: The jobs that `executor` runs.
        costs: Each job's estimated total time, which is its weight in the progress bar.
        executor: Yields the failures so far, periodically, until every job has ended.
    """
    failures: Failures = {}
    unfinished = dict(enumerate(jobs))

    def compute_completed_cost() -> float:
        return sum(costs) - sum(costs[index] * (1 - job.progress) for index, job in unfinished.items())

    bar_format = "{desc} {percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} left"
    bar = tqdm(total=sum(costs), initial=compute_completed_cost(), bar_format=bar_format, smoothing=0, disable=None)
    with bar, closing(_StatusLines(jobs)) as status_lines:
        for failures in executor:
            for index, job in list(unfinished.items()):
                if job.done or job.label in failures:
                    del unfinished[index]
                    status_lines.remove(job.key)
                    status = failures.get(job.label, "done")
                    with tqdm.external_write_mode():
                        log.info("[%d/%d] %s: %s", len(jobs) - len(unfinished), len(jobs), job.label, status)
                else:
                    status_lines.update(job)
            bar.set_description_str(f"{len(jobs) - len(unfinished)} of {len(jobs)} runs", refresh=False)
            bar.update(max(min(compute_completed_cost(), bar.total) - bar.n, 0))
    return failures
