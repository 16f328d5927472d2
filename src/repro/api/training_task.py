"""Training one model on a user's dataset, in a run directory that no other run can overwrite."""

import glob
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import torch
import yaml
from filelock import FileLock, Timeout
from safetensors.torch import save
from torch import Tensor
from tqdm import tqdm

from repro.api.fine_tuning import remap_class_rows
from repro.api.initial_weights import load_matching_layers
from repro.api.training_plots import add_plot_callbacks
from repro.config.recipe import Recipe
from repro.data import Split, fingerprint
from repro.engine.distributed import launch_distributed
from repro.engine.run_log import LOSS_REPORT_SECONDS, log_epochs, throttle_callback
from repro.engine.train_and_save import SNAPSHOT_FILENAME, train_and_save
from repro.engine.trainer import Trainer
from repro.errors import ReproError
from repro.models.checkpoint import read_metadata, save_network
from repro.models.custom_blocks import BlockCarrier
from repro.models.detector import Detector
from repro.runs.run import compute_digest
from repro.runs.store import write_record
from repro.utils.files import WEIGHTS_FILENAME, generate_numbered_paths, write_atomically

IN_PROGRESS = "in-progress"  # holds the run's identity, from its start until its final validation has ended


class FinishedRun(NamedTuple):
    """The paths that Ultralytics' users read from `model.trainer`."""

    save_dir: Path
    best: Path  # the checkpoint that `select` chose


@dataclass(frozen=True)
class TrainingTask:
    """One training run. It is pickled for each device's process."""

    model: str
    options: dict[str, Any]
    recipe: Recipe
    train: Split
    val: Split | None = None
    seed: int = 0
    initial_weights: dict[str, Tensor] | None = None
    initial_classes: Sequence[str] = ()  # the class names of `initial_weights`, if they are known
    metadata: dict[str, Any] = field(default_factory=dict)  # added to the checkpoint
    callbacks: dict[str, list[Any]] = field(default_factory=dict)
    compile: bool | str | None = None
    show_progress: bool = True
    arguments: dict[str, Any] | None = None  # the content of args.yaml; None writes neither it nor the epochs' log
    plots: bool = False
    save_period: int = -1
    blocks: BlockCarrier = field(default_factory=BlockCarrier, compare=False, repr=False)

    @cached_property
    def identity(self) -> str:
        """A hash of everything that determines the trained weights."""
        weights = {name: tensor.contiguous().clone() for name, tensor in (self.initial_weights or {}).items()}
        weights_hash = hashlib.sha256(save(weights)).hexdigest() if weights else None
        recipe = self.recipe.model_dump()
        return compute_digest([self.model, self.options, recipe, self.seed, fingerprint(self.train), weights_hash])

    def run(self, directory: Path, devices: list[torch.device], resume: bool = True) -> None:
        """Write the checkpoint and the learning curve to `directory`. With `resume`, completed work is not repeated."""
        checkpoint = directory / WEIGHTS_FILENAME
        was_interrupted = resume and _read_identity(directory) == self.identity
        if was_interrupted and checkpoint.exists() and read_metadata(checkpoint).get("identity") == self.identity:
            return
        if not resume:
            (directory / SNAPSHOT_FILENAME).unlink(missing_ok=True)
        if not (directory / SNAPSHOT_FILENAME).exists():  # otherwise `Trainer` checks the snapshot's own identity
            with write_atomically(directory / IN_PROGRESS) as temporary_path:
                temporary_path.write_text(self.identity)
        launch_distributed(partial(self._run_rank, directory), devices)

    def _load_initial_weights(self, network: Detector) -> None:
        tensors = remap_class_rows(network, self.initial_weights or {}, self.initial_classes, self.train.classes)
        load_matching_layers(network, tensors)

    def _save_periodic_checkpoint(self, directory: Path, trainer: Trainer) -> None:
        if trainer.epoch % self.save_period == 0:  # from epoch 0, as in Ultralytics
            trainer.calibrate_ema()
            path = directory / f"epoch{trainer.epoch}.safetensors"
            save_network(trainer.ema.ema, path, recipe=self.recipe.model_dump(), **self.metadata)

    def _run_rank(self, directory: Path, device: torch.device) -> None:
        with ExitStack() as stack:

            def add_callbacks(trainer: Trainer) -> None:
                trainer.callbacks.update({event: list(hooks) for event, hooks in self.callbacks.items()})
                stack.enter_context(_create_progress_bar(trainer, self.show_progress))
                if self.arguments is not None:
                    with write_atomically(directory / "args.yaml") as temporary_path:
                        text = yaml.safe_dump(self.arguments, sort_keys=False, allow_unicode=True)
                        temporary_path.write_text(text, "utf-8")
                    stack.enter_context(log_epochs(trainer, directory, directory))
                if self.plots:
                    add_plot_callbacks(trainer, directory)
                if self.save_period > 0:
                    trainer.add_callback("on_fit_epoch_end", partial(self._save_periodic_checkpoint, directory))
                curve = {"curve": trainer.progress.curve}
                for event in ("on_train_start", "on_fit_epoch_end"):
                    trainer.add_callback(event, lambda _: write_record(directory / "curve.json", curve))

            train_and_save(
                self.model,
                self.options,
                self.recipe,
                self.train,
                self.val,
                seed=self.seed,
                device=device,
                directory=directory,
                identity=self.identity,
                metadata=self.metadata | {"identity": self.identity},
                add_callbacks=add_callbacks,
                load_initial_weights=self._load_initial_weights if self.initial_weights else None,
                compile=self.compile,
            )


def _create_progress_bar(trainer: Trainer, show: bool) -> tqdm:
    """Return a bar that follows `trainer`, with its current losses and last metrics. It shows only on a terminal."""
    bar = tqdm(total=len(trainer.batches), initial=trainer.progress.step, unit="step", disable=None if show else True)

    def update_position(_: Trainer) -> None:
        bar.total = len(trainer.batches)  # `time` changes it
        bar.update(trainer.progress.step - bar.n)

    def update_postfix(_: Trainer) -> None:
        bar.set_postfix(trainer.read_running_losses() | trainer.metrics)

    if not bar.disable:
        trainer.add_callback("on_train_batch_end", update_position)
        trainer.add_callback("on_train_batch_end", throttle_callback(update_postfix, LOSS_REPORT_SECONDS, delay=False))
        trainer.add_callback("on_fit_epoch_end", update_postfix)
    return bar


@contextmanager
def claim_run_directory(path: Path, identity: str, *, exist_ok: bool, resume: bool) -> Iterator[Path]:
    """Lock and yield a run directory, and mark the run as finished if the block exits without an exception.

    Args:
        path: The preferred directory. `path-2`, `path-3` and so on replace one that is locked or holds another run.
        identity: The run's `TrainingTask.identity`.
        exist_ok: Use `path` even if it holds a finished run.
        resume: Prefer a directory in which this run was interrupted.
    """
    path = path.resolve() if path.name in ("", "..") else path
    numbered = sorted(path.parent.glob(f"{glob.escape(path.name)}-[0-9]*"))
    interrupted = [each for each in (path, *numbered) if resume and _read_identity(each) == identity]
    for directory in [path] if exist_ok else chain(interrupted, generate_numbered_paths(path)):
        directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory / "lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            continue
        try:
            is_empty = not ((directory / WEIGHTS_FILENAME).exists() or (directory / SNAPSHOT_FILENAME).exists())
            if exist_ok or is_empty or (resume and _read_identity(directory) == identity):
                yield directory
                (directory / SNAPSHOT_FILENAME).unlink(missing_ok=True)
                (directory / IN_PROGRESS).unlink(missing_ok=True)
                return
        finally:
            lock.release()
    raise ReproError(f"Another process is training in {path}. Choose another name, or omit exist_ok.")


def _read_identity(directory: Path) -> str | None:
    """Return the identity of the unfinished run in `directory`, if there is one."""
    if (directory / IN_PROGRESS).is_file():
        return (directory / IN_PROGRESS).read_text()
    try:
        return read_metadata(directory / SNAPSHOT_FILENAME)["progress"][
            "identity"
        ]  # version 0.1 wrote only the snapshot
    except ReproError, FileNotFoundError:
        return None
