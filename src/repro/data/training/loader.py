"""The data loader of a run."""

import os
import sys
from collections import deque
from collections.abc import Sequence
from typing import Any

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

from repro.data.training.batches import BatchDataset
from repro.utils import environment

# Python's default, a fork server, would run a script's top level again in each worker, and so start training again.
START_METHOD = "fork" if sys.platform == "linux" else None
MAX_WORKERS = 16
PREFETCH_FACTOR = 2  # the most batches that one worker has in flight


class BufferedBatches(Dataset):
    """A worker's batches, written into a ring of reused shared-memory buffers.

    New memory for each batch costs more in page faults than the augmentation does. A batch's pixels are valid until
    the loader yields the same worker's next batch, and the pinning thread has copied them before that.
    """

    def __init__(self, batches: BatchDataset) -> None:
        self.batches = batches
        self.buffers: deque[torch.Tensor] = deque()

    def __getitem__(self, steps: int | range) -> dict[str, Any]:
        return self.batches.load_batch(steps, self._acquire_buffer)

    def _acquire_buffer(self, shape: tuple[int, ...]) -> torch.Tensor:
        buffer = self.buffers.popleft() if len(self.buffers) > PREFETCH_FACTOR else None
        if buffer is None or len(buffer) < shape[0]:
            buffer = torch.empty(shape, dtype=torch.uint8).share_memory_()
        self.buffers.append(buffer)
        return buffer[: shape[0]]


def count_workers(device: torch.device) -> int:
    """Return the number of loader processes. On a CPU there are none, as the network uses every core."""
    return min(environment.get_thread_count(), MAX_WORKERS) if device.type == "cuda" else 0


def build_loader(batches: BatchDataset, steps: Sequence[int | range], device: torch.device) -> DataLoader:
    """Return a loader of `batches[step]` for each of `steps`, in order."""
    worker_count = min(count_workers(device), len(steps))
    return DataLoader(
        BufferedBatches(batches) if device.type == "cuda" else batches,
        batch_size=None,
        sampler=steps,
        num_workers=worker_count,
        prefetch_factor=PREFETCH_FACTOR if worker_count else None,
        pin_memory=device.type == "cuda",
        worker_init_fn=_initialize_worker,
        multiprocessing_context=START_METHOD if worker_count else None,
    )


def _initialize_worker(worker_index: int) -> None:
    cv2.setNumThreads(0)
    if sys.platform != "win32":
        os.nice(5)  # the process that launches kernels must not wait for a core
