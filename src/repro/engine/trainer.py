"""The training loop of every network.

It follows Ultralytics' optimizer groups, schedules, gradient clipping, EMA and callback names. Ultralytics' own loop
cannot resume exactly, run several ranks on a CPU, or start without network access.
"""

import logging
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from ultralytics.utils.torch_utils import init_seeds, unset_deterministic

from repro.acceleration import TrainingAccelerator, keep_freed_memory
from repro.blocks.synchronization import average_over_ranks, synchronize_network
from repro.config.recipe import Recipe
from repro.data.sample import Split
from repro.data.training.batches import BatchDataset
from repro.data.training.loader import build_loader
from repro.engine.calibration import freeze_batch_norm
from repro.engine.freezing import freeze_modules
from repro.engine.multi_scale import get_largest_input_size, resize_batch
from repro.engine.optimizer import build_optimizer
from repro.engine.recipe_checks import require_supported
from repro.engine.schedule import Pass, Schedule
from repro.engine.snapshot import SnapshotMismatchError, TrainingProgress, load_snapshot, save_snapshot
from repro.engine.stopping import StopCondition
from repro.engine.weight_selection import WeightSelector
from repro.errors import ReproError
from repro.models.detector import Detector, TrainingContext
from repro.utils import environment
from repro.utils.devices import create_autocast, get_compute_dtype

MAX_GRADIENT_NORM = 10.0
SNAPSHOT_TIME_FRACTION = 0.015  # the snapshot interval grows until saving takes at most this fraction of the time

log = logging.getLogger(__name__)


def _round_for_curve(value: float) -> float:
    return float(f"{value:.5g}")


class Trainer:
    """Call `train()`, then read `result`: the selected EMA weights, with re-estimated BatchNorm statistics.

    On one device, a callback can end the run at the next optimizer update by setting `stop`.

    Args:
        network: Trained in place.
        train: The training split.
        val: The split that is scored after each epoch, if the recipe asks for it.
        recipe: The training settings, exposed to callbacks as `args`.
        seed: Determines the data order and the augmentation.
        device: Where this rank computes.
        snapshot: A file that an interrupted run resumes from.
        identity: A snapshot with another identity is rejected.
        has_initial_weights: Whether `network` holds trained weights, which then compete under `select="best"`.
        compile: A mode of `torch.compile`, or whether to compile. See `TrainingAccelerator`.
        fused_groups: The most micro-batches in one pass. See `TrainingAccelerator`.
    """

    def __init__(
        self,
        network: Detector,
        train: Split,
        val: Split | None,
        recipe: Recipe,
        *,
        seed: int,
        device: torch.device,
        snapshot: Path | None = None,
        identity: str = "",
        has_initial_weights: bool = False,
        compile: bool | str | None = None,
        fused_groups: int | None = None,
    ) -> None:
        self.args, self.val, self.seed, self.device, self.snapshot = recipe, val, seed, device, snapshot
        self.batch_size, self.has_initial_weights = recipe.batch, has_initial_weights
        self.save_dir = snapshot and snapshot.parent
        self.stop = False
        self.snapshot_seconds = float(os.environ.get("REPRO_SNAPSHOT_SECONDS", 60))
        self.callbacks: dict[str, list[Callable[[Trainer], Any]]] = defaultdict(list)
        self.rank, self.world_size = 0, 1
        if distributed.is_initialized():
            self.rank, self.world_size = distributed.get_rank(), distributed.get_world_size()
        if recipe.batch % self.world_size:
            raise ReproError(f"A batch of {recipe.batch} does not divide among {self.world_size} devices.")
        require_supported(network, recipe, val, compile)
        self.compute_dtype = get_compute_dtype(device, recipe.amp)
        if device.type == "cpu":
            torch.set_num_threads(environment.get_thread_count())

        self.batches = BatchDataset(train, recipe, seed)
        self.schedule = Schedule(recipe, self.batches.epoch_steps)
        self.loss_sums: dict[str, Tensor] = {}  # over the current epoch
        self.tloss: dict[str, float] = {}  # the means of the last epoch
        self.metrics: dict[str, float] = {}
        self.val_scores: dict[str, float] = {}  # of the last validation, in percent
        self._prepare_network(network)
        network.names = dict(enumerate(train.classes))
        self.network = network.to(device, memory_format=torch.channels_last).train()
        self.selector = WeightSelector(self.network, self.batches, recipe, self.compute_dtype)
        self.ema, self.result = self.selector.ema, self.selector.result
        self.networks = nn.ModuleDict({"live": self.network, "average": self.ema.ema})
        if recipe.select == "best":
            self.networks["best"] = self.result

        if recipe.multi_scale:  # a compiled or fused pass has one input size, and memory must fit the largest
            recipe, compile, fused_groups = recipe.model_copy(update={"crop": get_largest_input_size(recipe)}), False, 1
        self.accelerator = TrainingAccelerator(
            self.network, recipe, len(self.batches), self.world_size, compile, fused_groups
        )
        if self.world_size > 1:
            synchronize_network(self.network)
        freeze_modules(self.network, recipe.freeze)
        image_count = len(self.batches) * recipe.batch
        self.is_batch_norm_frozen = has_initial_weights and freeze_batch_norm(self.network, image_count)
        self.model = nn.parallel.DistributedDataParallel(self.network) if self.world_size > 1 else self.network
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.compute_dtype == torch.float16)
        self.optimizer = build_optimizer(self.network, recipe, self.scaler.is_enabled())
        self.parameters = list(self.network.parameters())
        self.progress = self._restore_progress(identity)
        self.stop_condition = StopCondition(self.args, self.progress, self.world_size)

    @property
    def epochs(self) -> int:
        """The length of the run, which `time` estimates again after each epoch."""
        return self.schedule.epochs

    def add_callback(self, event: str, callback: Callable[[Trainer], Any]) -> None:
        self.callbacks[event].append(callback)

    def run_callbacks(self, event: str) -> None:
        for callback in self.callbacks.get(event, ()):
            callback(self)

    def train(self) -> None:
        try:
            for _ in self.steps():
                self.run_callbacks("on_train_batch_end")
            self._warn_if_start_is_best()
            self.run_callbacks("on_train_end")
        finally:
            unset_deterministic()

    def steps(self) -> Iterator[None]:
        """Train, and yield once for each micro-batch."""
        thread_count = torch.get_num_threads()
        if self.device.type != "cpu":  # the host's tensors are small, and spinning threads would slow the loader
            torch.set_num_threads(1)
        try:
            yield from self._run_steps()
        finally:
            torch.set_num_threads(thread_count)

    def read_running_losses(self) -> dict[str, float]:
        """Return each loss term's mean over the current epoch so far. It synchronizes the host with a GPU."""
        step_count = (self.progress.step - 1) % self.batches.epoch_steps + 1
        if not self.loss_sums:
            return self.tloss
        return {name: total / step_count for name, total in self._read_loss_sums().items()}

    def calibrate_ema(self) -> None:
        """Re-estimate the EMA's BatchNorm statistics for its current weights, except those that are frozen."""
        if self.rank == 0 and not self.is_batch_norm_frozen:
            self.selector.calibrate_ema(self.progress.step)

    def _run_steps(self) -> Iterator[None]:
        init_seeds(self.seed, deterministic=not self.accelerator.compile_mode)
        keep_freed_memory()  # forked loader workers inherit it
        progress, epoch_steps = self.progress, self.batches.epoch_steps
        self.loss_sums = {name: torch.tensor(value, device=self.device) for name, value in progress.sums.items()}
        self.clocks = time.perf_counter(), time.process_time()
        next_snapshot = time.perf_counter() + self.snapshot_seconds
        self.run_callbacks("on_train_start")
        if self.has_initial_weights and progress.best is None and self.args.select == "best":
            self._validate()  # fine-tuning then never returns weights that score below its start
        for current, batch in self._load_passes():
            self.epoch = progress.step // epoch_steps
            self._run_pass(current, batch)
            for name, value in self.loss_items.items():
                self.loss_sums[name] = self.loss_sums.get(name, 0) + value * len(current.steps)
            progress.step = current.steps.stop
            self._update_elapsed_time()
            is_stopping = current.ends_window and self.stop_condition.should_stop(self.stop, ends_epoch=False)
            if is_stopping or progress.step % epoch_steps == 0:
                is_stopping = self._end_epoch(is_stopping)
            is_snapshot_due = current.ends_window and not is_stopping and time.perf_counter() >= next_snapshot
            if self.snapshot and self.rank == 0 and is_snapshot_due:
                next_snapshot = self._save_snapshot(self.snapshot)
            for _ in current.steps:
                yield
            if is_stopping:
                return

    def _load_passes(self) -> Iterator[tuple[Pass, dict[str, Any]]]:
        """Yield each remaining pass with its batch. Under `time`, each epoch is planned when it starts."""
        plan = self.schedule.plan_passes(self.progress.step, self.accelerator.max_groups)
        while True:
            if epochs := self.stop_condition.estimate_epoch_count(self.batches.epoch_steps):
                self.schedule.set_epochs(epochs)
                self.batches.epochs = epochs
            passes = []
            for current in plan:
                passes.append(current)
                if self.args.time and current.steps.stop % self.batches.epoch_steps == 0:
                    break
            if not passes:
                return
            batches = self.batches.shard(self.rank, self.world_size, self.accelerator.applies_hsv)
            yield from zip(passes, build_loader(batches, [each.steps for each in passes], self.device), strict=True)

    def _update_elapsed_time(self) -> None:
        previous, self.clocks = self.clocks, (time.perf_counter(), time.process_time())
        self.progress.seconds += self.clocks[0] - previous[0]
        self.progress.core_seconds += self.clocks[1] - previous[1]

    def _prepare_network(self, network: Detector) -> None:
        box_sizes = self.batches.compute_box_sizes()
        if not len(box_sizes):
            raise ReproError("The training split has no boxes.")
        network.prepare(TrainingContext(self.args, box_sizes, len(self.batches), self.has_initial_weights))

    def _restore_progress(self, identity: str) -> TrainingProgress:
        if not (self.snapshot and self.snapshot.exists()):
            return TrainingProgress(identity)
        try:
            progress = load_snapshot(self.snapshot, self.networks, self.optimizer, identity)
        except SnapshotMismatchError:
            raise
        except ReproError as error:
            log.warning("%s Training starts again.", error)
            return TrainingProgress(identity)
        log.warning("Resuming from step %d of %d.", progress.step, len(self.batches))
        self.ema.updates = progress.updates
        self.scaler.load_state_dict(progress.scaler)
        return progress

    def _run_pass(self, current: Pass, batch: dict[str, Any]) -> None:
        """Accumulate the gradients of one pass, and update the weights if it ends a window."""
        self.schedule.apply(self.optimizer, current.steps[-1])
        torch.manual_seed(hash((self.seed, current.steps[0], 0)) % 2**32)  # R-CNN's sampling, equal on all ranks
        skip_all_reduce = self.world_size > 1 and not current.ends_window
        with self.model.no_sync() if skip_all_reduce else nullcontext(), self.accelerator.accelerate_pass():
            inputs = self.accelerator.prepare_batch(batch)
            if self.args.multi_scale:
                inputs["img"] = resize_batch(inputs["img"], self.args.multi_scale, self.seed, current.steps[0])
            with create_autocast(self.device, self.compute_dtype):
                loss, self.loss_items = self.model(inputs)
            self.scaler.scale(loss * self.world_size).backward()
        if self.world_size > 1:
            self.loss_items = average_over_ranks(self.loss_items)
        if current.ends_window:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad()
            self.ema.update(self.network)
        else:
            self.accelerator.retain_gradients()

    def _save_snapshot(self, path: Path) -> float:
        """Save the run's state, and return the `perf_counter` time at which the next snapshot is due."""
        self.progress.sums, self.progress.updates = self._read_loss_sums(), self.ema.updates
        self.progress.scaler = self.scaler.state_dict()
        start = time.perf_counter()
        save_snapshot(path, self.networks, self.optimizer, self.progress)
        end = time.perf_counter()
        return end + (self.snapshot_seconds and max(self.snapshot_seconds, (end - start) / SNAPSHOT_TIME_FRACTION))

    def _read_loss_sums(self) -> dict[str, float]:
        """Copy the losses to the host, which synchronizes it with a GPU, and raise if training has diverged."""
        totals = {name: float(total) for name, total in self.loss_sums.items()}
        weight_norm = torch.nn.utils.get_total_norm(self.ema.ema.parameters())
        if not math.isfinite(sum(totals.values()) + float(weight_norm)):
            raise ReproError(f"Training diverged by step {self.progress.step}: the loss is not finite. Lower lr0.")
        return totals

    def _end_epoch(self, is_stopping: bool) -> bool:
        """Log and validate a whole epoch or, if `is_stopping`, part of one. Returns whether the run ends early."""
        progress = self.progress
        self.tloss, self.loss_sums, self.metrics = self.read_running_losses(), {}, {}
        self.lr = {f"lr/pg{index}": group["lr"] for index, group in enumerate(self.optimizer.param_groups)}
        self.run_callbacks("on_train_epoch_end")
        is_last_epoch = is_stopping or (progress.step == len(self.batches) and not self.args.time)
        if is_last_epoch or self.args.validates_each_epoch:
            self.calibrate_ema()
        if self.args.validates_each_epoch:
            self.metrics = self._validate()
        rounded = {name: _round_for_curve(value) for name, value in (self.tloss | self.metrics).items()}
        progress.curve.append({"step": progress.step} | rounded)
        self.stop = self.stop_condition.update_early_stopping() or self.stop
        self._update_elapsed_time()
        self.run_callbacks("on_fit_epoch_end")
        is_stopping = is_stopping or self.stop_condition.should_stop(self.stop, ends_epoch=True)
        if is_stopping:
            self.calibrate_ema()
        self._update_elapsed_time()
        return is_stopping

    def _warn_if_start_is_best(self) -> None:
        best, epoch_ap = self.progress.best, max((entry.get("val_ap", 0) for entry in self.progress.curve), default=0)
        if self.has_initial_weights and best is not None and _round_for_curve(best) > epoch_ap:
            message = "The result is the initial weights: their AP on val is %.2f, and the best epoch's is %.2f."
            log.warning(message, best, epoch_ap)

    def _validate(self) -> dict[str, float]:
        """Score the EMA on val, and return the metrics of the learning curve. Only rank 0 has any."""
        if self.rank or self.val is None:
            return {}
        self.val_scores = self.selector.validate_ema(self.val, self.progress)
        return {"val_ap50": self.val_scores["ap50"], "val_ap": self.val_scores["ap"]}
