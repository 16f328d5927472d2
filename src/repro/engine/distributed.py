"""One run on several devices, each in its own process."""

import os
import tempfile
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import distributed, multiprocessing

from repro.errors import ReproError
from repro.utils import environment

BARRIER_TIMEOUT = timedelta(hours=6)  # the other ranks block while rank 0 validates


def launch_distributed(function: Callable[[torch.device], None], devices: Sequence[torch.device]) -> None:
    """Call `function`, which must be picklable, once for each device, as the ranks of one process group."""
    if len(devices) == 1:
        return function(devices[0])
    with tempfile.TemporaryDirectory() as directory:
        try:
            multiprocessing.spawn(_run_rank, (function, devices, Path(directory, "ranks").as_uri()), len(devices))
        except multiprocessing.ProcessRaisedException as error:
            message = error.msg.partition("repro.errors.ReproError: ")[2].strip()
            raise (ReproError(message) if message else error) from None


def create_host_group() -> Any:
    """Return a process group of all ranks whose collectives run on the host, and so do not wait for a GPU."""
    return distributed.new_group(backend="gloo", timeout=BARRIER_TIMEOUT)


def share_from_first_rank(value: int, group: Any) -> int:
    """Return rank 0's `value` on every rank of `group`, or `value` itself if `group` is None."""
    if group is None:
        return value
    tensor = torch.tensor(int(value))
    distributed.broadcast(tensor, 0, group)
    return int(tensor)


def _run_rank(
    rank: int, function: Callable[[torch.device], None], devices: Sequence[torch.device], init_method: str
) -> None:
    os.environ["OMP_NUM_THREADS"] = str(max(environment.get_thread_count() // len(devices), 1))
    on_gpu = devices[rank].type == "cuda"
    if on_gpu:
        torch.cuda.set_device(devices[rank])
    backend = "nccl" if on_gpu and distributed.is_nccl_available() else "gloo"
    distributed.init_process_group(backend, init_method, BARRIER_TIMEOUT, len(devices), rank)
    try:
        function(devices[rank])
    finally:
        distributed.destroy_process_group()
