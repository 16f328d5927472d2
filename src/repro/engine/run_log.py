"""A run's learning curve while it trains: Ultralytics' `results.csv` and, if it is installed, TensorBoard's events."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from repro.engine.trainer import Trainer
from repro.utils.files import write_atomically

RESULTS_FILENAME = "results.csv"
LOSS_REPORT_SECONDS = 10  # reading the loss synchronizes the host with a GPU
METRIC_COLUMNS = {
    "precision": "metrics/precision(B)",
    "recall": "metrics/recall(B)",
    "ap50": "metrics/mAP50(B)",
    "ap": "metrics/mAP50-95(B)",
}


def throttle_callback(callback: Callable[[Trainer], Any], seconds: float, *, delay: bool) -> Callable[[Trainer], None]:
    """Return a callback that runs `callback` at most once in `seconds`. With `delay`, the first call waits too."""
    due_time = time.monotonic() + (seconds if delay else 0)

    def run_if_due(trainer: Trainer) -> None:
        nonlocal due_time
        if time.monotonic() >= due_time:
            callback(trainer)
            due_time = time.monotonic() + seconds

    return run_if_due


def collect_epoch_scalars(trainer: Trainer) -> dict[str, float]:
    """Return the last epoch's losses, metrics (as fractions) and learning rates, under Ultralytics' column names."""
    scalars = {f"train/{name}_loss": value for name, value in trainer.tloss.items()}
    if trainer.metrics:
        scalars |= {column: trainer.val_scores[name] / 100 for name, column in METRIC_COLUMNS.items()}
    return scalars | trainer.lr


@contextmanager
def log_epochs(trainer: Trainer, directory: Path, tensorboard_directory: Path) -> Iterator[None]:
    """Log each epoch that `trainer` ends within the block. Epochs that a resumed run repeats are replaced.

    Args:
        trainer: Rank 0's trainer, before it trains.
        directory: Receives `results.csv`.
        tensorboard_directory: Receives the event files.
    """
    path, completed_epochs, writer = directory / RESULTS_FILENAME, len(trainer.progress.curve), None
    _truncate_results(path, completed_epochs)
    if find_spec("tensorboard"):
        from torch.utils.tensorboard import SummaryWriter

        writer = SummaryWriter(str(tensorboard_directory), purge_step=completed_epochs + 1)

    def log_epoch(trainer: Trainer) -> None:
        scalars = collect_epoch_scalars(trainer)
        values = {"time": trainer.progress.seconds} | scalars
        header = "" if path.exists() else f"epoch,{','.join(values)}\n"
        with path.open("a", encoding="utf-8") as file:
            file.write(f"{header}{trainer.epoch + 1},{','.join(f'{value:.6g}' for value in values.values())}\n")
        if writer:
            for name, value in scalars.items():
                writer.add_scalar(name, value, trainer.epoch + 1)
            writer.flush()

    trainer.callbacks["on_fit_epoch_end"].insert(0, log_epoch)  # a user's callback can then read the new row
    try:
        yield
    finally:
        if writer:
            writer.close()


def _truncate_results(path: Path, epoch_count: int) -> None:
    """Keep the header and the complete rows of the first `epoch_count` epochs, or delete the file if there are none."""
    header, *lines = (path.exists() and path.read_text("utf-8").splitlines(keepends=True)) or [""]
    epochs = set(map(str, range(1, epoch_count + 1)))
    if rows := [line for line in lines if line.partition(",")[0] in epochs and line.endswith("\n")]:
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(header + "".join(rows), "utf-8")
    else:
        path.unlink(missing_ok=True)
