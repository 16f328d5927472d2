"""One run from start to record: train, detect, score."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch

from repro.data import for_task
from repro.engine.distributed import launch_distributed
from repro.engine.inference import detect
from repro.engine.run_log import LOSS_REPORT_SECONDS, log_epochs, throttle_callback
from repro.engine.train_and_save import SNAPSHOT_FILENAME, train_and_save
from repro.engine.trainer import Trainer
from repro.errors import ReproError
from repro.models.complexity import measure_complexity
from repro.models.initialization import load_pretrained
from repro.runs.data_sources import describe_splits
from repro.runs.job import Job
from repro.runs.provenance import describe_provenance
from repro.runs.qualitative_results import collect_qualitative_results
from repro.runs.store import Record
from repro.runs.weight_files import find_pretrained_file, find_run_weights
from repro.scoring import evaluate, write_visdrone
from repro.utils import environment


def execute_job(job: Job, devices: Sequence[torch.device]) -> None:
    """Write the job's weights, detections and record to the work directory.

    The process that holds the run's lock trains it. Any other blocks on the lock, and then returns.
    """
    with job.create_lock():
        if not job.done:
            launch_distributed(partial(_execute_rank, job), devices)


def _find_initial_weights(job: Job, fingerprint: str) -> Path | None:
    """Return the file that the job's run starts from, or None for random initialization."""
    if not job.run.previous:
        return find_pretrained_file(job.sources.profile, job.run.pretrained) if job.run.pretrained else None
    key = job.run.previous.compute_key(fingerprint)
    if not (path := find_run_weights(job.store, key)):
        raise ReproError(
            f"{job.label} starts from run {key}, whose weights are not in {job.store.directory}. Train it first."
        )
    return path


def _execute_rank(job: Job, device: torch.device) -> None:
    torch.set_num_threads(environment.get_thread_count())  # a forked worker starts with its server's
    run, directory, origin = job.run, job.directory, describe_provenance(device)
    splits = job.sources.open_splits(run.dataset)
    data = describe_splits(splits)
    if run.compute_key(data["fingerprint"]) != job.key:
        raise ReproError(f"The {run.dataset} files have changed since the sweep was planned. Start it again.")
    splits = {name: for_task(split, run.task) for name, split in splits.items()}
    train = splits.pop("train")
    initial_path = _find_initial_weights(job, data["fingerprint"])

    def report_status(trainer: Trainer) -> None:
        job.write_progress(trainer.progress.step / len(trainer.batches), sum(trainer.read_running_losses().values()))

    def add_callbacks(trainer: Trainer) -> None:
        stack.enter_context(log_epochs(trainer, directory, job.tensorboard_directory))
        trainer.add_callback("on_train_batch_end", throttle_callback(report_status, LOSS_REPORT_SECONDS, delay=False))
        trainer.add_callback("on_train_end", lambda _: job.write_progress(1))

    with ExitStack() as stack:
        trainer = train_and_save(
            run.model,
            run.options,
            run.recipe,
            train,
            splits.get("val"),
            seed=run.seed,
            device=device,
            directory=directory,
            identity=job.key,
            metadata={"task": run.task},
            add_callbacks=add_callbacks,
            load_initial_weights=partial(load_pretrained, path=initial_path) if initial_path else None,
        )
    if trainer.rank:
        return

    qualitative_results: Record = {}
    scores, start = {}, time.perf_counter()
    for name, split in splits.items():
        detections = detect(trainer.result, split, run.recipe)
        write_visdrone(directory / "detections" / name, detections)
        scores[name] = evaluate(split, detections)
        qualitative_results |= collect_qualitative_results(
            trainer.result, split, detections, run.recipe.imgsz, job.qualitative_images
        )
    origin["hardware"]["precision"] = str(trainer.compute_dtype).removeprefix("torch.")  # `amp` can override it
    progress = trainer.progress
    seconds = {
        "train_s": progress.seconds,
        "train_core_s": progress.core_seconds,
        "score_s": time.perf_counter() - start,
    }
    timing = {name: round(value, 1) for name, value in seconds.items()}
    record = {
        "key": job.key,
        "profile": job.store.name,
        "run": run.model_dump(mode="json"),
        "revision": run.revision,
        "data": data,
        "size": measure_complexity(trainer.result)._asdict(),
        "timing": timing | {"steps": progress.step, "devices": trainer.world_size},
        **origin,
        "execution": trainer.accelerator.describe(),
        "curve": progress.curve,
        "scores": scores,
        "pictures": qualitative_results,
    }
    job.store.put(job.key, record)
    (directory / SNAPSHOT_FILENAME).unlink(missing_ok=True)
    job.write_progress(0)  # for a later fresh sweep
