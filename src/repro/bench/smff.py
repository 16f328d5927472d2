"""Full-size SMFF-YOLO on a real image at 640, against the same network in float32 eager mode."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch

from repro.acceleration import accelerate_modules, keep_freed_memory
from repro.bench.subprocesses import Pause, compare_in_subprocesses
from repro.config.recipe import Recipe
from repro.data import open_split
from repro.data.training.batches import BatchDataset
from repro.engine.inference import copy_for_inference
from repro.models.detector import TrainingContext
from repro.models.registry import build
from repro.utils.devices import create_autocast, select_device

PEER = "float32 eager"
IMAGE_SIZE = 640
MODEL_OPTIONS: dict[str, Any] = {}


def run(data: Path) -> list[dict[str, Any]]:
    """Return one row for a training step without its update, and one for inference."""
    open_split(data, "train")  # raise a data error here, not in a subprocess
    return [
        compare_in_subprocesses(name, PEER, partial(measure, data, False), partial(measure, data, True), 3)
        for name, measure in (("loss and gradients", _train), ("forward pass", _predict))
    ]


def _build_network_and_batch(data: Path) -> tuple[Any, dict[str, torch.Tensor], torch.device]:
    torch.manual_seed(0)
    split, device = open_split(data, "train"), select_device()
    batches = BatchDataset(split, Recipe(batch=1, imgsz=IMAGE_SIZE), seed=0)
    network = build("smff-yolo", len(split.classes), **MODEL_OPTIONS)
    network.prepare(TrainingContext(Recipe(imgsz=IMAGE_SIZE), batches.compute_box_sizes(), len(batches)))
    batch = {name: tensor.to(device) for name, tensor in batches[0].items()}
    return network.to(device), batch | {"img": batch["img"] / 255}, device


def _train(data: Path, is_peer: bool, pause: Pause) -> None:
    network, batch, device = _build_network_and_batch(data)
    if not is_peer:
        accelerate_modules(network.to(memory_format=torch.channels_last), kernels=device.type == "cpu")
        keep_freed_memory()
        batch["img"] = batch["img"].contiguous(memory_format=torch.channels_last)
    while True:
        pause()
        with nullcontext() if is_peer else create_autocast(device):
            loss = network(batch)[0]
        loss.backward()


@torch.no_grad()
def _predict(data: Path, is_peer: bool, pause: Pause) -> None:
    network, batch, _ = _build_network_and_batch(data)
    network = network.eval().fuse(verbose=False) if is_peer else copy_for_inference(network)
    while True:
        pause()
        network(batch["img"])
