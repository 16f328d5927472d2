"""Interleaved timing of implementations, each in its own process, so that none gains from another's settings."""

import multiprocessing
import signal
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from typing import Any

from repro.bench.comparison import build_row
from repro.errors import ReproError
from repro.utils.timing import time_interleaved

Report = dict[str, Any]
Pause = Callable[..., None]  # an implementation calls it when ready and after each iteration, with values to report
Implementation = Callable[[Pause], None]


def time_in_subprocesses(
    implementations: Sequence[Implementation], iterations: int, warmup: int = 1
) -> list[tuple[float, Report]]:
    """Return each implementation's median seconds per iteration and its last report. They start up concurrently."""
    with ExitStack() as stack:
        workers = [stack.enter_context(_start_worker(each)) for each in implementations]
        for worker in workers:
            worker.receive_report()
        seconds = time_interleaved([worker.run_iteration for worker in workers], iterations, warmup)
    return [(statistics.median(times), worker.report) for times, worker in zip(seconds, workers, strict=True)]


def compare_in_subprocesses(
    name: str,
    peer: str,
    implementation: Implementation,
    peer_implementation: Implementation,
    iterations: int,
    warmup: int = 1,
) -> dict[str, Any]:
    """Return one row: both implementations' median seconds, peak memory and reported values, and the hardware."""
    (seconds, report), (peer_seconds, peer_report) = time_in_subprocesses(
        [implementation, peer_implementation], iterations, warmup
    )
    hardware, reports = report.pop("hardware"), {"ours": report, "peer": peer_report}
    values = {f"{prefix}_{key}": each[key] for key in report for prefix, each in reports.items()}
    return build_row(name, peer, seconds, peer_seconds) | values | hardware


class _Worker:
    def __init__(self, process: Any, connection: Connection) -> None:
        self.process, self.connection = process, connection
        self.report: Report = {}

    def run_iteration(self) -> None:
        self.connection.send(None)
        self.receive_report()

    def receive_report(self) -> None:
        try:
            self.report = self.connection.recv()
        except EOFError:
            self.process.join()
            cause = ", perhaps for lack of memory" if self.process.exitcode == -signal.SIGKILL else ""
            raise ReproError(f"A benchmark process ended with exit code {self.process.exitcode}{cause}.") from None


@contextmanager
def _start_worker(implementation: Implementation) -> Iterator[_Worker]:
    context = multiprocessing.get_context("spawn")
    connection, child_connection = context.Pipe()
    process = context.Process(target=_serve, args=(child_connection, implementation))
    process.start()
    child_connection.close()
    try:
        yield _Worker(process, connection)
    finally:
        connection.close()  # the worker then unwinds, which stops its loader and removes its temporary files
        process.join(timeout=10)
        process.kill()
        process.join()


def _serve(connection: Connection, implementation: Implementation) -> None:
    import resource

    import torch

    from repro.runs.provenance import describe_hardware
    from repro.utils import environment
    from repro.utils.devices import select_device

    device = select_device()

    def pause(**report: Any) -> None:
        if device.type == "cuda":
            torch.cuda.synchronize()
        else:
            torch.set_num_threads(environment.get_thread_count())  # Ultralytics would leave a core idle
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)
        connection.send({"peak_mb": peak, **report, "hardware": describe_hardware(device)})
        try:
            connection.recv()
        except EOFError:
            sys.exit()

    sys.stdout = sys.stderr
    implementation(pause)
