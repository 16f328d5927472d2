"""A thread pool for CPU inference. One image per core is faster than intra-op parallelism on small layers."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numba
import torch

from repro.acceleration.cpu.jit import sync_thread_count

MAX_WORKERS = 8  # more would contend for the GIL, so further cores become intra-op threads


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[tuple[Item, Future[Result]]]:
    """Apply `function` to each item in worker threads, in inference mode.

    Args:
        function: Called with one item. PyTorch's threads are divided among the workers.
        items: Read lazily, at most one item per worker ahead of the consumer. If reading raises, the earlier items
            are yielded first.

    Yields:
        Each item with the future of its result, in input order.
    """
    thread_count = torch.get_num_threads()
    sync_thread_count()
    # Numba's workqueue layer is not thread-safe.
    worker_count = 1 if numba.threading_layer() == "workqueue" else min(thread_count, MAX_WORKERS)
    pending: deque[tuple[Item, Future[Result]]] = deque()
    try:
        with ThreadPoolExecutor(
            worker_count, initializer=_set_thread_count, initargs=(thread_count // worker_count,)
        ) as pool:
            try:
                for item in items:
                    pending.append((item, pool.submit(torch.inference_mode()(function), item)))
                    if len(pending) > worker_count:
                        yield pending.popleft()
            except Exception:
                yield from pending
                raise
            yield from pending
    finally:
        torch.set_num_threads(thread_count)  # a worker's setting also becomes the default of new threads


def _set_thread_count(thread_count: int) -> None:
    torch.get_num_threads()  # a thread's first call resets its count to the process's, so it must come first
    torch.set_num_threads(thread_count)
    sync_thread_count()
