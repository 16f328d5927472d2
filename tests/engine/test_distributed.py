"""Two ranks against one, in float64: the number of ranks changes only rounding."""

import pytest
import torch
from torch import distributed, multiprocessing

import repro
from repro.blocks.checkpointing import set_checkpointing
from repro.config.recipe import Recipe
from repro.data import open_split
from repro.engine.trainer import Trainer

RECIPE = {"imgsz": 128, "crop": 64, "batch": 2, "nbs": 4, "epochs": 1, "epoch_steps": 4, "warmup_epochs": 0}
RECIPE |= {"select": "last", "enlarge": 8, "small_boxes": True, "lr0": 1e-3}
SMALL_SMFF = {"width": 0.0625, "heads": [1, 2], "swin": False}


def train_network(split, name, options, overrides):
    """Return the live state and the learning curve after two updates of two accumulated batches each."""
    torch.manual_seed(0)
    network = repro.build(name, len(split.classes), **options).double()
    set_checkpointing(network, distributed.is_initialized())
    trainer = Trainer(network, split, None, Recipe(**RECIPE | overrides), seed=0, device=torch.device("cpu"))
    trainer.train()
    return trainer.network.state_dict(), trainer.progress.curve


def train_rank(rank, directory, arguments):
    distributed.init_process_group("gloo", (directory / "rendezvous").as_uri(), world_size=2, rank=rank)
    torch.save(train_network(*arguments), directory / f"rank{rank}.pt")
    distributed.destroy_process_group()


def stop_rank(rank, directory, split, overrides):
    """Train with a clock and scores that only rank 0 sees, and save the number of steps."""
    distributed.init_process_group("gloo", (directory / "rendezvous").as_uri(), world_size=2, rank=rank)
    recipe = Recipe(**RECIPE | {"epochs": 9, "epoch_steps": 1, "nbs": 2} | overrides)
    trainer = Trainer(repro.build("kestrel", 10), split, split, recipe, seed=0, device=torch.device("cpu"))
    trainer.calibrate_ema, trainer._validate = lambda: None, lambda: {} if rank else {"val_ap": 1.0}
    if rank == 0:
        trainer.add_callback("on_train_batch_end", lambda t: setattr(t.progress, "seconds", 3600))
    trainer.train()
    (directory / f"rank{rank}").write_text(str(trainer.progress.step))
    distributed.destroy_process_group()


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("overrides", [{"time": 1}, pytest.param({"patience": 1}, marks=pytest.mark.slow)], ids=str)
def test_all_ranks_stop_at_the_same_step(scenes, tmp_path, monkeypatch, overrides):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    arguments = tmp_path, open_split(scenes, "train", "visdrone"), overrides
    multiprocessing.start_processes(stop_rank, arguments, 2, start_method="fork")
    assert [(tmp_path / f"rank{rank}").read_text() for rank in range(2)] == ["2", "2"]


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "options", "overrides"),
    [
        ("kestrel", {"box_loss": "wiou"}, {}),
        ("smff-yolo", SMALL_SMFF, {}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in (
                ("kestrel", {}, {"freeze": 2, "multi_scale": 0.9, "mixup": 0.5, "close_mosaic": 0}),
                ("dgf-yolo", {}, {}),
                ("smff-yolo", SMALL_SMFF | {"swin": True}, {"pooled": True}),
                ("yolov5n", {}, {}),
                ("yolox-nano", {}, {}),
                ("faster-rcnn", {"width": 0.125}, {}),
                ("retinanet", {"width": 0.125}, {}),
            )
        ),
    ],
)
def test_two_ranks_train_the_same_weights_as_one(
    scenes, tmp_path, monkeypatch, set_compute_dtype, name, options, overrides
):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # OpenMP's threads do not survive a fork
    set_compute_dtype(torch.float32)  # no autocast
    arguments = open_split(scenes, "train", "visdrone"), name, options, overrides
    expected_state, expected_curve = train_network(*arguments)
    multiprocessing.start_processes(train_rank, (tmp_path, arguments), 2, start_method="fork")
    for rank in range(2):
        state, curve = torch.load(tmp_path / f"rank{rank}.pt")
        torch.testing.assert_close(state, expected_state, rtol=1e-8, atol=1e-8)
        assert curve == [pytest.approx(epoch, rel=1e-4) for epoch in expected_curve]
