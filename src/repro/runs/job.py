"""A run bound to its key, data and record store."""

import re
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from repro.models.custom_blocks import BlockCarrier
from repro.runs.data_sources import DataSources
from repro.runs.run import Run
from repro.runs.store import Record, RecordStore, read_record
from repro.utils.files import write_atomically


class JobStatus(NamedTuple):
    """A worker's report on its run."""

    progress: float = 0.0  # the completed fraction of training
    loss: float | None = None  # the sum of the loss terms, averaged over the current epoch


@dataclass(frozen=True)
class Job:
    """Everything that a worker process needs to execute one run."""

    run: Run
    key: str
    store: RecordStore
    sources: DataSources
    label: str  # its name in messages
    tables: tuple[str, ...] = ()
    qualitative_images: tuple[str, ...] = ()  # the val images whose qualitative results its record keeps
    rerun_start_time: float | None = None  # in a forced rerun, records older than this timestamp are ignored
    blocks: BlockCarrier = field(default_factory=BlockCarrier, compare=False, repr=False)

    @property
    def record(self) -> Record | None:
        """The run's record, or None if it is not finished."""
        if self.rerun_start_time is None:
            return self.store.get(self.key)
        path = self.store.get_work_path(self.key)
        return read_record(path) if path.exists() and path.stat().st_mtime > self.rerun_start_time else None

    @property
    def done(self) -> bool:
        """Whether the run has a record."""
        return self.record is not None

    @property
    def directory(self) -> Path:
        """The directory of the run's weights, detections and snapshot."""
        return self.store.get_run_directory(self.key)

    @property
    def weights_path(self) -> Path:
        """The path of the final checkpoint."""
        return self.store.get_weights_path(self.key)

    @property
    def progress(self) -> float:
        """The completed fraction of training, from 0 to 1."""
        if self.done:
            return 1.0
        return self.read_status().progress

    @property
    def tensorboard_directory(self) -> Path:
        """The directory of the run's TensorBoard events, named for TensorBoard's list of runs."""
        name = re.sub(r"[^\w+.]+", "-", self.label)[:100].strip("-")
        return self.store.directory / "tensorboard" / f"{name}-{self.key[:8]}"

    @property
    def rerun_marker_path(self) -> Path:
        """Stores `rerun_start_time` until a forced rerun ends, so that an interrupted one keeps its finished runs."""
        return self.directory / "renewal"

    def with_forced_rerun(self) -> Job:
        """Return a copy that ignores the records from before this rerun, or before the one that it resumes."""
        marker_path = self.rerun_marker_path
        return replace(self, rerun_start_time=float(marker_path.read_text()) if marker_path.exists() else time.time())

    def write_rerun_marker(self) -> None:
        """Write `rerun_start_time` to `rerun_marker_path`."""
        with write_atomically(self.rerun_marker_path) as temporary_path:
            temporary_path.write_text(repr(self.rerun_start_time))

    def create_lock(self) -> FileLock:
        """Return the lock that a process holds while it executes the run."""
        return FileLock(self.directory / "lock")

    def read_status(self) -> JobStatus:
        """Return what the run's worker last reported, which may be from an interrupted sweep."""
        path = self.directory / "progress"
        return JobStatus(*map(float, path.read_text().split())) if path.exists() else JobStatus()

    def write_progress(self, progress: float, loss: float | None = None) -> None:
        """Write `progress` (0 to 1) and the current `loss` to a file, which a sweep on another machine can read."""
        with write_atomically(self.directory / "progress") as temporary_path:
            temporary_path.write_text(f"{progress:.4f}" + ("" if loss is None else f" {loss:.6g}"))
