"""The local executor. Each job has its own process, so a crash affects no other job."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

import psutil
from filelock import Timeout

from repro.errors import ReproError
from repro.runs.cost_estimate import estimate_cpu_worker_bytes
from repro.runs.job import Job
from repro.utils import environment

Failures = dict[str, str]  # error messages by job label


def allocate_devices(jobs: Sequence[Job], workers: int | None, ranks: int) -> list[list[str]]:
    """Return each worker's device names, one per rank. GPUs are assigned round-robin.

    Args:
        jobs: The jobs to run, at least one. There are no more workers than jobs.
        workers: The worker count. By default it is the profile's `jobs_per_gpu` per GPU or, without a GPU, one per
            core as far as memory allows.
        ranks: Devices per job.
    """
    import torch

    if gpu_count := torch.cuda.device_count():
        if ranks > gpu_count:
            raise ReproError(f"A run cannot use {ranks} GPUs: this machine has {gpu_count}.")
        worker_count = min(workers or gpu_count // ranks * jobs[0].sources.profile.jobs_per_gpu, len(jobs))
        return [
            [f"cuda:{(worker * ranks + rank) % gpu_count}" for rank in range(ranks)] for worker in range(worker_count)
        ]
    memory_limit = psutil.virtual_memory().available // max(estimate_cpu_worker_bytes(job.run) for job in jobs)
    default_count = max(min(environment.get_thread_count() // ranks, memory_limit), 1)
    return [["cpu"] * ranks] * min(workers or default_count, len(jobs))


def run_locally(jobs: Sequence[Job], workers: int | None, ranks: int) -> Iterator[Failures]:
    """Start `jobs` in order, and yield the failures so far every second until all have ended.

    The arguments are those of `allocate_devices`.
    """
    pending, idle_workers = list(jobs), allocate_devices(jobs, workers, ranks)
    profile = jobs[0].sources.profile
    if profile.requires_gpu and "cpu" in idle_workers[0]:
        raise ReproError(
            f"The {profile.name} profile sets requires_gpu, and PyTorch finds no usable GPU on this machine. "
            "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use EXECUTOR=slurm or PROFILE=laptop."
        )
    context: Any = multiprocessing.get_context("spawn" if sys.platform != "linux" else "forkserver")
    context.set_forkserver_preload(["repro.runs.execute", "torch._dynamo", "torch.utils.tensorboard"])
    variables = dict(os.environ, OMP_NUM_THREADS=str(max(environment.get_thread_count() // len(idle_workers), 1)))
    running: dict[Any, tuple[Job, list[str], Connection]] = {}
    failures: Failures = {}
    try:
        while pending or running:
            pending = [job for job in pending if not job.done]
            while idle_workers and (job := next(filter(_is_unlocked, pending), None)):
                pending.remove(job)
                devices = idle_workers.pop(0)
                receiver, sender = context.Pipe(duplex=False)
                process = context.Process(target=_run_worker, args=(job, devices, variables, sender))
                process.start()
                sender.close()
                running[process] = job, devices, receiver
            ended = wait([process.sentinel for process in running], timeout=1)
            for process in [process for process in running if process.sentinel in ended]:
                job, devices, receiver = running.pop(process)
                process.join()
                idle_workers.append(devices)
                if not job.done:
                    failures[job.label] = _receive_error(receiver, process.exitcode)
            yield failures
    finally:
        for process in running:
            process.kill()


def _is_unlocked(job: Job) -> bool:
    try:
        with job.create_lock().acquire(blocking=False):
            return True
    except Timeout:
        return False


def _receive_error(receiver: Connection, exit_code: int) -> str:
    try:
        return receiver.recv()
    except EOFError:
        return f"its process exited with code {exit_code}" + (", possibly out of memory" if exit_code == -9 else "")


def _run_worker(job: Job, devices: list[str], variables: dict[str, str], sender: Connection) -> None:
    from repro.runs.execute import execute_job
    from repro.utils.devices import select_device

    os.environ.clear()  # the fork server has the environment of the first sweep that it served
    os.environ.update(variables)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent kills its workers
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        execute_job(job, [select_device(name) for name in devices])
    except Exception as error:
        if not isinstance(error, ReproError | OSError):
            traceback.print_exc()
        sender.send(f"{error}"[:2000] or type(error).__name__)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
