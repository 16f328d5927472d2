"""The rows of a benchmark's report."""

import statistics
from collections.abc import Callable
from typing import Any

from repro.utils.timing import time_interleaved


def compare_timings(
    name: str, peer: str, call: Callable[[], Any], peer_call: Callable[[], Any], repeats: int
) -> dict[str, Any]:
    """Return a report row with the median seconds of this package's `call` and of `peer_call` over `repeats`."""
    return build_row(name, peer, *map(statistics.median, time_interleaved([call, peer_call], repeats)))


def build_row(name: str, peer: str, seconds: float, peer_seconds: float) -> dict[str, Any]:
    """Return a report row. A `ratio` above 1 means that this package is faster than `peer`."""
    return {"name": name, "peer": peer, "ours_s": seconds, "peer_s": peer_seconds, "ratio": peer_seconds / seconds}
