"""The time and memory that a plan's unfinished runs need, as `repro plan` reports them."""

from itertools import pairwise
from typing import Any

from tqdm import tqdm

from repro.papers.plan import Plan
from repro.runs import cost_estimate
from repro.runs.executors.local import allocate_devices
from repro.runs.job import Job

_DURATION_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def estimate_plan(plan: Plan, worker_count: int | None = None) -> dict[str, Any]:
    """Return the output of `repro plan --json`.

    Args:
        plan: The runs. Finished ones have no time left and no memory estimate.
        worker_count: Concurrent runs, each with a device to itself. The default is the number of GPUs or cores that
            a local sweep would use.
    """
    pending = [job for job in plan.jobs if not job.done]
    runs = [_estimate_job(plan, job) for job in tqdm(plan.jobs, "Estimating", leave=False, disable=None, delay=2)]
    durations = [run["seconds_left"] for run in runs]
    if pending and not worker_count:
        devices = [devices[0] for devices in allocate_devices(pending, None, 1)]
        worker_count = len(devices) if "cpu" in devices else len(set(devices))
    worker_count = max(min(worker_count or 1, len(pending)), 1)
    return {
        "profile": plan.profile.name,
        "runs": runs,
        "device": cost_estimate.get_local_throughput()[1] if pending else None,
        "jobs": worker_count,
        "seconds_left": sum(durations),
        "wall_seconds_left": round(cost_estimate.estimate_wall_seconds(durations, worker_count)),
        "missing": list(plan.missing),
    }


def format_duration(seconds: float) -> str:
    """Format `seconds` with its two most significant units, such as "3 h 58 min"."""
    for (unit, length), (minor_unit, minor_length) in reversed(list(pairwise(_DURATION_UNITS))):
        major_count, minor_count = divmod(round(seconds / minor_length), length // minor_length)
        text = f"{major_count:,} {unit}" * bool(major_count) + f" {minor_count} {minor_unit}" * bool(minor_count)
        if major_count < (60 if unit == "min" else 24):
            break
    return text.strip() or "0 s"


def _estimate_job(plan: Plan, job: Job) -> dict[str, Any]:
    memory = {}
    if not job.done:
        data = plan.get_data_description(job.run.dataset)
        memory = cost_estimate.estimate_memory(job.run, data, plan.profile.requires_gpu or _has_half_precision())
    return {
        "key": job.key,
        "model": job.run.model,
        "row": job.label,
        "tables": job.tables,
        "done": job.done,
        "seconds_left": round(plan.estimate_remaining_seconds(job)),
        "memory_bytes": memory.get("required_bytes"),
        "checkpointing": memory.get("checkpointing"),
    }


def _has_half_precision() -> bool:
    from repro.utils.devices import get_compute_dtype, select_device

    return get_compute_dtype(select_device()).itemsize == 2
