"""The timing loop of every benchmark and runtime selection."""

import time
from collections.abc import Callable, Sequence


def time_interleaved(calls: Sequence[Callable[[], object]], repeats: int, warmup: int = 0) -> list[list[float]]:
    """Time `calls` round-robin, so that drift in the machine's speed affects all of them equally.

    Args:
        calls: Functions without arguments. One that uses a GPU must synchronize with it before returning.
        repeats: The number of timed iterations.
        warmup: The number of discarded iterations before those.

    Returns:
        For each call, its wall-clock seconds in each timed iteration.
    """
    durations: list[list[float]] = [[] for _ in calls]
    for _ in range(warmup + repeats):
        for call, seconds in zip(calls, durations, strict=True):
            start = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - start)
    return [seconds[warmup:] for seconds in durations]
