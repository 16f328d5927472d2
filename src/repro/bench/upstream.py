"""Unmodified Ultralytics on our networks and data: the peer of the benchmarks, and the reference of the tests."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.nn.modules import Detect
from ultralytics.nn.tasks import DetectionModel

from repro.acceleration import replace_modules
from repro.config.recipe import Recipe
from repro.data import Split
from repro.errors import ReproError
from repro.models.checkpoint import load_network


def to_upstream_model(network: Any) -> DetectionModel:
    """Move an anchor-free detector's layers into a `DetectionModel`, with upstream's head and loss."""
    if not isinstance(head := network.model[-1], Detect):
        raise ReproError(f"Ultralytics has no head like {network.description['model']}'s. Give anchor-free weights.")
    head.f = head.f[: head.nl]
    replace_modules(network, {type(head): Detect})
    upstream = DetectionModel("yolov8n.yaml", verbose=False)  # any upstream model, whose layers are replaced
    for name in ("model", "save", "stride", "nc", "names", "yaml", "task"):
        setattr(upstream, name, getattr(network, name))
    upstream.args = get_cfg()
    return upstream.train(network.training)


def load_upstream_model(weights: Path) -> YOLO:
    """One of our anchor-free checkpoints in Ultralytics' own `YOLO`."""
    model = YOLO("yolo12n.yaml")
    model.model = to_upstream_model(load_network(weights)[0])
    model.model.args, model.model.pt_path = vars(model.model.args), str(weights)
    return model


def write_yolo(split: Split, directory: Path) -> Path:
    """Link a split's images into `directory` beside YOLO label files, and return the image directory."""
    for kind in ("images", "labels"):
        (directory / kind).mkdir(parents=True)
    for sample in split.samples:
        (directory / "images" / f"{sample.name}{sample.path.suffix}").symlink_to(sample.path.absolute())
        corners = sample.boxes.reshape(-1, 2, 2) / (sample.width, sample.height)
        rows = np.column_stack((sample.labels, corners.mean(1), corners[:, 1] - corners[:, 0]))
        np.savetxt(directory / "labels" / f"{sample.name}.txt", rows, "%.7g")
    return directory / "images"


class UpstreamTrainer(DetectionTrainer):
    """Ultralytics' trainer without its dataset look-up, which downloads a font, and with the window of a long run."""

    def __init__(
        self,
        network: DetectionModel,
        split: Split,
        recipe: Recipe,
        output_directory: Path,
        device: str,
        compile: bool | str = False,
    ) -> None:
        images = str(write_yolo(split, output_directory / "data"))
        names = dict(enumerate(split.classes))
        repeats = math.ceil(
            (recipe.epoch_steps or 1) * recipe.batch / len(split.samples)
        )  # upstream has no epoch_steps
        self.dataset_spec = {
            "train": [images] * repeats,
            "val": images,
            "names": names,
            "nc": len(names),
            "channels": 3,
        }
        shared = {name: value for name, value in recipe.model_dump().items() if hasattr(get_cfg(), name)}
        amp = False if device == "cpu" else "bf16"  # the check behind amp=True downloads weights
        quiet = {"project": str(output_directory), "plots": False, "val": False, "model": "yolo12n.yaml"}
        super().__init__(overrides=shared | quiet | {"device": device, "amp": amp, "compile": compile})
        self.model = network

    def get_dataset(self) -> dict[str, Any]:
        return self.dataset_spec

    def _build_train_pipeline(self) -> None:
        super()._build_train_pipeline()  # it shortens the accumulation window of a run with under 400 updates
        self.accumulate = max(round(self.args.nbs / self.batch_size), 1)
