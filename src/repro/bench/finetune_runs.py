"""One run of the fine-tuning study: this package's trainer or Ultralytics', from the same weights, on one thread."""

import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import cv2
import torch
import yaml
from ultralytics.models.yolo.detect import DetectionTrainer

from repro.api import Model
from repro.api.fine_tuning import remap_class_rows
from repro.bench.finetune_datasets import Splits
from repro.bench.upstream import to_upstream_model, write_yolo
from repro.data import Split
from repro.engine.inference import detect
from repro.models.checkpoint import transfer_weights
from repro.models.detector import Detector
from repro.models.registry import build
from repro.runs.provenance import describe_provenance
from repro.runs.store import Record
from repro.scoring.evaluation import round_floats
from repro.scoring.ignored_regions import is_half_masked
from repro.scoring.scores import ProtocolScores

PROTOCOL = "ultralytics"
_RECORDED_SETTINGS = ("imgsz", "batch", "nbs")


def measure_run(trainer: str, weights: str, splits: Splits, settings: Record) -> Record:
    """Fine-tune, and score the selected epoch on the test split. Call it in a new process.

    Both trainers' clocks are replaced by the process's CPU clock, so that `time` is independent of other processes.

    Args:
        trainer: A key of `TRAINERS`.
        weights: A checkpoint, or the name of shipped weights.
        splits: The trainer sees only "train" and "val".
        settings: The arguments of `train` that differ from its defaults: `seed`, and `epochs` or `time`.
    """
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    cpu_clock = SimpleNamespace(**vars(time) | dict.fromkeys(("time", "perf_counter"), time.process_time))
    with (
        tempfile.TemporaryDirectory() as directory,
        patch("repro.engine.trainer.time", cpu_clock),
        patch("ultralytics.engine.trainer.time", cpu_clock),
    ):
        data, start = write_dataset(splits, Path(directory)), time.process_time()
        network, resolved = TRAINERS[trainer](weights, data, settings)
        cpu_seconds = round(time.process_time() - start, 1)
    run = {"trainer": trainer, "settings": settings, "resolved": resolved, "cpu_s": cpu_seconds}
    return run | score_network(network, weights, splits["test"]) | describe_provenance(torch.device("cpu"))


def write_dataset(splits: Splits, directory: Path) -> Path:
    """Write the train and val splits in the YOLO format, and return the path of their `data.yaml`."""
    contents: dict[str, Any] = {name: str(write_yolo(splits[name], directory / name)) for name in ("train", "val")}
    (path := directory / "data.yaml").write_text(yaml.safe_dump(contents | {"names": list(splits["train"].classes)}))
    return path


def score_network(network: Detector, weights: str, split: Split) -> Record:
    """Score `network` with the inference settings of `weights`, without the detections in ignored regions."""
    detections = detect(network, split, Model(weights).recipe)
    for sample in split.samples:
        detections[sample.name] = (found := detections[sample.name])[~is_half_masked(sample, found.boxes)]
    scorer = ProtocolScores(split, detections, PROTOCOL)
    scores = {name: scorer.scores[name] for name in ("ap50", "ap")}
    return round_floats(scores | {"per_class": scorer.per_class, "bootstrap": scorer.replicates()}, 2)


def build_start(weights: str, data: Path, settings: Record) -> tuple[Detector, Record]:
    """Return the untuned network: `weights` with the class rows that the dataset's classes share with them."""
    model, classes = Model(weights), yaml.safe_load(data.read_text())["names"]
    description = model.model.description
    torch.manual_seed(settings["seed"])
    network = build(description["model"], len(classes), **description["options"])
    transfer_weights(network, remap_class_rows(network, model.model.state_dict(), list(model.names.values()), classes))
    return network, {}


def train_ours(weights: str, data: Path, settings: Record) -> tuple[Detector, Record]:
    """Call `train` as a user would. Returns the result, and the settings that the defaults resolved to."""
    model, curve = Model(weights), []
    model.add_callback("on_train_end", lambda trainer: curve.extend(trainer.progress.curve))
    model.train(data, **settings, device="cpu", project=data.parent, plots=False, verbose=False)
    resolved = model.recipe.model_dump(include={*_RECORDED_SETTINGS, "optimizer", "lr0"})
    return model.model, resolved | {"val_ap": [round(epoch["val_ap"], 2) for epoch in curve]}


class _OfflineTrainer(DetectionTrainer):
    def get_dataset(self) -> dict[str, Any]:
        """Read the file without Ultralytics' checks, which download a font."""
        contents = yaml.safe_load(Path(self.args.data).read_text())
        return contents | {"names": dict(enumerate(contents["names"])), "nc": len(contents["names"]), "channels": 3}


def train_upstream(weights: str, data: Path, settings: Record) -> tuple[Detector, Record]:
    """Train `build_start`'s network with Ultralytics' defaults at the weights' input size, and return its `best.pt`."""
    result, network = (build_start(weights, data, settings)[0] for _ in range(2))
    overrides = settings | {"data": str(data), "imgsz": Model(weights).recipe.imgsz}
    overrides |= {"device": "cpu", "project": str(data.parent), "plots": False, "model": "yolo12n.yaml"}
    trainer = _OfflineTrainer(overrides=overrides)
    torch.set_num_threads(1)  # Ultralytics has set its own count
    trainer.model = to_upstream_model(network)
    trainer.train()
    result.load_state_dict(torch.load(trainer.best, weights_only=False)["model"].float().state_dict())
    resolved = {name: getattr(trainer.args, name) for name in _RECORDED_SETTINGS}
    resolved |= {"optimizer": type(trainer.optimizer).__name__, "lr0": trainer.optimizer.param_groups[0]["initial_lr"]}
    return result, resolved | {
        "val_ap": [round(100 * ap, 2) for ap in trainer.read_results_csv()["metrics/mAP50-95(B)"]]
    }


TRAINERS = {"start": build_start, "repro": train_ours, "ultralytics": train_upstream}
