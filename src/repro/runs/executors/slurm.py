"""The Slurm executor, built on submitit."""

import logging
import math
import os
import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from repro.errors import ReproError
from repro.runs.executors.local import Failures
from repro.runs.job import Job
from repro.utils import environment

DEFAULT_PARAMETERS = {"job_name": "repro", "time": 24 * 60, "cpus_per_task": 8}  # `time` is in minutes
MAX_REQUEUES = 1000

log = logging.getLogger(__name__)


def run_on_slurm(jobs: Sequence[Job], workers: int | None, ranks: int, options: dict[str, Any]) -> Iterator[Failures]:
    """Submit the jobs that are not queued yet, then yield the failures so far periodically until all have ended.

    Args:
        jobs: The jobs of one profile, at least one, in priority order.
        workers: The limit on concurrent tasks of the new job array.
        ranks: Devices per job.
        options: Parameters of submitit's `SlurmExecutor`. See `build_parameters`.
    """
    try:
        import submitit
    except ImportError:
        raise ReproError('Slurm needs submitit: in the checkout, pip install ".[slurm]".') from None
    log_directory = jobs[0].store.directory / "slurm"
    options = {"array_parallelism": workers or 256} | options
    parameters = build_parameters(options, ranks, jobs[0].sources.profile.requires_gpu)
    try:
        executor = submitit.SlurmExecutor(log_directory, max_num_timeout=MAX_REQUEUES)
        executor.update_parameters(**parameters)
        with FileLock(log_directory / "submit.lock"):
            slurm_ids = _submit_missing_jobs(executor, jobs, ranks, _requests_gpus(parameters))
    except (RuntimeError, ValueError) as error:
        raise ReproError(f"Slurm submission failed: {str(error).strip()}") from None

    unfinished = [job for job in jobs if job.key in slurm_ids]
    failures: Failures = {}
    start_time = time.monotonic()
    while unfinished:
        time.sleep(min(2 + (time.monotonic() - start_time) / 60, 60))  # back off, since the controller is shared
        try:
            queued_ids = _list_queued_ids()
        except ReproError:
            continue  # the jobs outlive a controller outage
        for job in [job for job in unfinished if slurm_ids[job.key] not in queued_ids]:
            unfinished.remove(job)
            if not job.done:
                task: Any = submitit.SlurmJob(log_directory, slurm_ids[job.key])
                has_returned = task.paths.result_pickle.exists() and not task.exception()
                failures[job.label] = (has_returned and task.result()) or f"see {task.paths.stderr}"
        yield failures


def build_parameters(options: dict[str, Any], ranks: int, requires_gpu: bool) -> dict[str, Any]:
    """Return `options` over the defaults, with `time` in minutes and, if `requires_gpu`, a GPU request.

    The request is `gpus_per_node=ranks`, unless `options` has its own.
    """
    parameters = DEFAULT_PARAMETERS | options
    parameters["time"] = parse_time_limit(str(parameters["time"]))  # submitit's requeue handler needs a number
    if requires_gpu and not _requests_gpus(parameters):
        parameters["gpus_per_node"] = ranks
    return parameters


def parse_time_limit(text: str) -> int:
    """Convert a time limit in any format of `sbatch --time` to minutes, rounded up. 0 means no limit."""
    if text.lower() in ("infinite", "unlimited"):
        return 0
    match = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)
    if not match:
        raise ReproError(
            f"Invalid Slurm time={text}. Use minutes, minutes:seconds, hours:minutes:seconds or "
            "days-hours[:minutes[:seconds]]."
        )
    days, fields = match[1], [int(field) for field in match[2].split(":")]
    unit_seconds = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
    seconds = int(days or 0) * 86400 + sum(field * unit for field, unit in zip(fields, unit_seconds, strict=False))
    return math.ceil(seconds / 60)


class _Task:
    """A job's entry point on a node. Submitit requeues a preempted or timed-out task if it has `checkpoint`."""

    def __call__(self, job: Job, ranks: int, requires_gpu: bool) -> str | None:
        """Execute `job`, resuming from its snapshot. Returns an error message if it fails."""
        from repro.runs.execute import execute_job

        os.environ["OMP_NUM_THREADS"] = os.environ.get("SLURM_CPUS_PER_TASK", str(environment.get_cpu_count()))
        try:
            execute_job(job, _select_devices(ranks, requires_gpu))
        except (ReproError, OSError) as error:
            return str(error)
        return None

    def checkpoint(self, *arguments: Any) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)


def _select_devices(ranks: int, requires_gpu: bool) -> list[Any]:
    import torch

    if not (requires_gpu or torch.cuda.is_available()):
        return [torch.device("cpu")] * ranks
    devices = [torch.device("cuda", rank) for rank in range(ranks)]
    for device in devices:
        try:
            torch.ones(1, device=device).add(1).item()  # a visible GPU can still lack a compatible driver or kernels
        except (RuntimeError, AssertionError) as error:  # a CPU-only build of PyTorch raises AssertionError
            node = os.environ.get("SLURMD_NODENAME")
            raise ReproError(f"The job needs a GPU, and {device} is unusable on node {node}: {error}") from None
    return devices


def _requests_gpus(parameters: dict[str, Any]) -> bool:
    has_gpu_count = any(parameters.get(name) for name in ("gpus_per_node", "gpus_per_task", "num_gpus"))
    return has_gpu_count or "gpu" in str(parameters.get("gres"))


def _submit_missing_jobs(executor: Any, jobs: Sequence[Job], ranks: int, requires_gpu: bool) -> dict[str, str]:
    """Submit, as one array, the jobs that are neither queued nor done. Returns Slurm ids by run key.

    The file `<Slurm id>.key` in the log directory holds the run key, which lets a later sweep re-attach.
    """
    log_directory: Path = executor.folder
    key_paths = {slurm_id: log_directory / f"{slurm_id}.key" for slurm_id in _list_queued_ids()}
    slurm_ids = {path.read_text(): slurm_id for slurm_id, path in key_paths.items() if path.exists()}
    if attached_count := sum(job.key in slurm_ids for job in jobs):
        log.info("Re-attached to %d Slurm jobs, which keep the parameters of their submission.", attached_count)
    if new_jobs := [job for job in jobs if job.key not in slurm_ids and not job.done]:
        tasks = executor.map_array(_Task(), new_jobs, [ranks] * len(new_jobs), [requires_gpu] * len(new_jobs))
        for job, task in zip(new_jobs, tasks, strict=True):
            (log_directory / f"{task.job_id}.key").write_text(job.key)
            slurm_ids[job.key] = task.job_id
    return slurm_ids


def _list_queued_ids() -> set[str]:
    """Return the ids of the user's pending and running jobs. Submitit uses `sacct`, which some clusters lack."""
    command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        raise ReproError(f"squeue exited with code {process.returncode}: {process.stderr.strip()}")
    return set(process.stdout.split())
