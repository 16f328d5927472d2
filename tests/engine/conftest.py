import pytest
import torch

import repro
from repro.config.recipe import Recipe
from repro.data import open_split
from repro.engine.trainer import Trainer
from repro.utils.devices import get_compute_dtype

SHORT = {"imgsz": 128, "crop": 64, "batch": 2, "nbs": 4, "epochs": 4, "epoch_steps": 3, "select": "last"}
SHORT |= {"warmup_epochs": 1, "enlarge": 8, "small_boxes": True}


@pytest.fixture(scope="module")
def train(scenes):
    return open_split(scenes, "train", "visdrone")


@pytest.fixture
def make_trainer(train):
    """Return a factory of 12-step trainers with one initialization. With `snapshot`, they save after every update."""

    def build_trainer(name="yolov8n", options=None, snapshot=None, val=None, identity="", device="cpu", **overrides):
        torch.manual_seed(0)
        network, recipe = repro.build(name, len(train.classes), **options or {}), Recipe(**SHORT | overrides)
        trainer = Trainer(
            network, train, val, recipe, seed=0, device=torch.device(device), snapshot=snapshot, identity=identity
        )
        trainer.snapshot_seconds = 0 if snapshot else 60
        return trainer

    return build_trainer


@pytest.fixture
def set_compute_dtype(monkeypatch):
    """Return a function that overrides the dtype that `amp=True` selects, regardless of hardware support."""

    def set_dtype(dtype):
        def select_dtype(device, amp=True):
            return dtype if amp is True else get_compute_dtype(device, amp)

        for module in ("repro.utils.devices", "repro.engine.trainer", "repro.engine.muon"):
            monkeypatch.setattr(f"{module}.get_compute_dtype", select_dtype)

    return set_dtype
