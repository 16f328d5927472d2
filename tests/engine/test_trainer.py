import copy
from itertools import islice

import pytest
import torch

import repro
from repro.bench.upstream import UpstreamTrainer, to_upstream_model
from repro.config.recipe import Recipe
from repro.data import select
from repro.engine import weight_selection
from repro.engine.trainer import Trainer
from repro.errors import ReproError

CPU = torch.device("cpu")


def test_schedule_and_optimizer_match_ultralytics_trainer(train, tmp_path, monkeypatch):
    subset = select(train, [sample.name for sample in train.samples[:6]])
    recipe = Recipe(imgsz=64, batch=2, nbs=6, epochs=4, warmup_epochs=2, close_mosaic=1, select="last")
    trainer = Trainer(repro.build("yolov8n", 10), subset, None, recipe, seed=0, device=CPU)
    upstream_trainer = UpstreamTrainer(to_upstream_model(repro.build("yolov8n", 10)), subset, recipe, tmp_path, "cpu")
    monkeypatch.setattr(upstream_trainer, "validate", lambda: ({}, 0.0))
    monkeypatch.setattr(upstream_trainer, "save_model", lambda: False)
    monkeypatch.setattr(upstream_trainer, "final_eval", lambda: None)
    history = {trainer: [], upstream_trainer: []}
    for instance in history:
        instance.add_callback(
            "on_train_batch_end",
            lambda t: history[t].append(
                [t.ema.updates, type(t.optimizer)]
                + [(len(g["params"]), g["nesterov"], g["weight_decay"]) for g in t.optimizer.param_groups]
                + [round(g[key], 12) for g in t.optimizer.param_groups for key in ("lr", "momentum")]
            ),
        )
        instance.train()
    assert len(history[trainer]) == 12
    assert history[trainer] == history[upstream_trainer]


@pytest.mark.parametrize(
    ("name", "options", "overrides"),
    [
        ("dgf-yolo", {}, {"optimizer": "Muon", "lr0": 0.003}),
        ("yolov8n", {}, {"crop": None, "imgsz": 64, "close_mosaic": 1, "select": "best"}),
        ("smff-yolo", {"width": 0.125}, {"optimizer": "Adam", "lr0": 0.001}),
    ],
)
def test_an_interrupted_run_ends_with_the_same_weights(train, make_trainer, tmp_path, name, options, overrides):
    val, path = select(train, [train.samples[0].name]), tmp_path / "snapshot"
    uninterrupted = make_trainer(name, options, val=val, **overrides)
    uninterrupted.train()
    interrupted = make_trainer(name, options, path, val, **overrides)
    list(islice(interrupted.steps(), 7))
    resumed = make_trainer(name, options, path, val, **overrides)
    resumed.snapshot_seconds = 60
    assert 5 <= resumed.progress.step <= 7
    resumed.train()
    torch.testing.assert_close(resumed.networks.state_dict(), uninterrupted.networks.state_dict(), atol=0, rtol=0)
    assert resumed.progress.curve == uninterrupted.progress.curve


def test_a_truncated_snapshot_restarts_training_and_a_mismatched_identity_raises(make_trainer, tmp_path, caplog):
    path = tmp_path / "snapshot"
    next(make_trainer(snapshot=path, identity="a").steps())
    with pytest.raises(ReproError, match="other settings or data"):
        make_trainer(snapshot=path, identity="b")
    path.write_bytes(path.read_bytes()[:5000])
    assert make_trainer(snapshot=path, identity="a").progress.step == 0
    assert "starts again" in caplog.text


def test_a_diverged_run_stops_and_leaves_no_snapshot(make_trainer, tmp_path):
    diverging = make_trainer(snapshot=tmp_path / "snapshot")
    diverging.network.model[0].bn.bias.data[0] = torch.nan
    with pytest.raises(ReproError, match="diverged"):
        diverging.train()
    assert not (tmp_path / "snapshot").exists()


def test_the_best_epoch_on_val_is_the_result(train, make_trainer, monkeypatch):
    aps, ema_states = iter([1, 3, 2]), []
    monkeypatch.setattr(weight_selection, "score", lambda *_: {"ap50": 0, "ap": next(aps)})
    trainer = make_trainer(val=select(train, [train.samples[0].name]), select="best", epochs=3, epoch_steps=2, nbs=2)
    trainer.add_callback("on_fit_epoch_end", lambda t: ema_states.append(copy.deepcopy(t.ema.ema.state_dict())))
    trainer.train()
    torch.testing.assert_close(trainer.result.state_dict(), ema_states[1], atol=0, rtol=0)


def test_trained_starting_weights_are_the_result_if_no_epoch_beats_them(train, monkeypatch, caplog):
    aps = iter([3, 1, 2])
    monkeypatch.setattr(weight_selection, "score", lambda *_: {"ap50": 0, "ap": next(aps)})
    network, recipe = repro.build("kestrel", 10), Recipe(imgsz=64, batch=2, nbs=2, epochs=2, epoch_steps=1)
    expected = copy.deepcopy(network.state_dict())
    trainer = Trainer(
        network, train, select(train, [train.samples[0].name]), recipe, seed=0, device=CPU, has_initial_weights=True
    )
    trainer.train()
    assert [epoch["val_ap"] for epoch in trainer.progress.curve] == [1, 2]
    assert "initial weights: their AP on val is 3.00, and the best epoch's is 2.00" in caplog.text
    torch.testing.assert_close(trainer.result.state_dict(), expected, atol=0, rtol=0)


def test_training_in_bfloat16_logs_the_losses_of_float32(make_trainer, set_compute_dtype):
    losses = []
    for dtype in (torch.float32, torch.bfloat16):
        set_compute_dtype(dtype)
        trainer = make_trainer("dgf-yolo", epochs=1, epoch_steps=1)
        trainer.train()
        losses.append(trainer.progress.curve[0])
    assert losses[0] != losses[1]
    assert losses[1]["deg"] == pytest.approx(losses[0]["deg"], rel=0.05)
    assert losses[1]["cls"] == pytest.approx(losses[0]["cls"], rel=0.25)
