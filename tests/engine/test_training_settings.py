"""The trainer's settings that follow Ultralytics: `time`, `patience`, `val`, `freeze`, `amp` and the others."""

import copy
import random
from itertools import islice
from types import SimpleNamespace

import pytest
import torch
from ultralytics.cfg import get_cfg
from ultralytics.engine.trainer import BaseTrainer
from ultralytics.models.yolo.detect import DetectionTrainer

import repro
from repro.config.recipe import Recipe
from repro.engine import trainer as trainer_module
from repro.engine import weight_selection
from repro.engine.multi_scale import get_largest_input_size, resize_batch
from repro.engine.optimizer import build_optimizer, select_optimizer
from repro.engine.recipe_checks import require_supported
from repro.errors import ReproError

ONE_STEP = {"epochs": 1, "epoch_steps": 1, "warmup_epochs": 0}
FAMILIES = [
    ("kestrel", {}),
    *(
        pytest.param(*case, marks=pytest.mark.slow)
        for case in (
            ("dgf-yolo", {}),
            ("smff-yolo", {"width": 0.125}),
            ("yolox-nano", {}),
            ("faster-rcnn", {"width": 0.125}),
            ("retinanet", {"width": 0.125}),
        )
    ),
]


@pytest.fixture
def make_idle_trainer(make_trainer, monkeypatch):
    """Return a factory of trainers whose passes only advance a fake clock by an hour, and log the learning rate."""
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(
        trainer_module, "time", SimpleNamespace(perf_counter=lambda: clock.seconds, process_time=lambda: 0.0)
    )
    monkeypatch.setattr(weight_selection, "detect", lambda *_: {})

    def build_trainer(**settings):
        trainer = make_trainer("kestrel", batch=1, nbs=1, warmup_epochs=0, **settings)
        trainer.learning_rates, trainer.calibrate_ema = [], lambda: None

        def run_pass(current, batch):
            clock.seconds += 3600
            trainer.schedule.apply(trainer.optimizer, current.steps[-1])
            trainer.learning_rates.append(trainer.optimizer.param_groups[0]["lr"])
            trainer.loss_items = {"box": torch.tensor(2.0)}

        trainer._run_pass = run_pass
        return trainer

    return build_trainer


@pytest.mark.parametrize("epochs", [1, 100])
def test_time_overrides_epochs_and_the_schedule_ends_with_it(make_idle_trainer, epochs):
    trainer = make_idle_trainer(time=6.5, epochs=epochs, epoch_steps=2, lr0=1, lrf=0)
    trainer.train()
    assert trainer.learning_rates == [1, 1, 0.75, 0.75, 0.5, 0.5, 0.25]
    assert trainer.progress.curve == [{"step": step, "box": 2} for step in (2, 4, 6, 7)]
    assert trainer.batches.epochs == 4  # close_mosaic counts back from it


def test_a_resumed_run_gets_only_the_remaining_time(make_idle_trainer, tmp_path):
    settings = {"time": 3.5, "epoch_steps": 2, "lr0": 1, "lrf": 0, "snapshot": tmp_path / "snapshot"}
    list(islice(make_idle_trainer(**settings).steps(), 3))
    (resumed := make_idle_trainer(**settings)).train()
    assert (resumed.progress.step, resumed.learning_rates) == (4, [0.5])


@pytest.mark.parametrize("select", ["best", "last"])
def test_patience_counts_epochs_without_a_higher_ap_across_a_resume(
    train, make_idle_trainer, monkeypatch, tmp_path, select
):
    aps = iter([1, 3, 2, 3, 9])
    monkeypatch.setattr(weight_selection, "score", lambda *_: {"ap50": 0, "ap": next(aps)})
    settings = {"patience": 2, "epochs": 9, "epoch_steps": 1, "select": select, "val": train}
    interrupted = make_idle_trainer(snapshot=tmp_path / "snapshot", **settings)
    list(islice(interrupted.steps(), 3))
    (resumed := make_idle_trainer(snapshot=tmp_path / "snapshot", **settings)).train()
    assert [epoch["val_ap"] for epoch in resumed.progress.curve] == [1, 3, 2, 3]


def test_a_callback_can_stop_the_run(make_idle_trainer):
    trainer = make_idle_trainer()
    trainer.add_callback("on_fit_epoch_end", lambda t: setattr(t, "stop", True))
    trainer.train()
    assert trainer.progress.step == 3


def test_the_thread_count_is_restored_after_training_beside_a_gpu(make_idle_trainer, monkeypatch):
    trainer, thread_counts = make_idle_trainer(), []
    trainer.device, trainer._run_steps = torch.device("cuda"), lambda: iter([None])
    monkeypatch.setattr(torch, "get_num_threads", lambda: 7)
    monkeypatch.setattr(torch, "set_num_threads", thread_counts.append)
    trainer.train()
    assert thread_counts == [1, 7]


@pytest.mark.parametrize(("name", "options"), FAMILIES)
def test_every_family_trains_with_the_settings_and_frozen_layers_do_not_change(make_trainer, name, options):
    settings = {"degrees": 30, "shear": 5, "perspective": 0.0005, "flipud": 0.5, "mixup": 1, "close_mosaic": 0}
    settings |= {"freeze": 1, "multi_scale": 0.9, "amp": False, "optimizer": "MuSGD", "epoch_steps": 3, "nbs": 2}
    trainer, sizes = make_trainer(name, options, **ONE_STEP | settings), set()
    trainer.network.register_forward_pre_hook(lambda _, inputs: sizes.add(inputs[0]["img"].shape[-1]))
    initial = copy.deepcopy(trainer.network.model)
    trainer.train()
    torch.testing.assert_close(trainer.result.model[0].state_dict(), initial[0].state_dict(), atol=0, rtol=0)
    assert any(
        not torch.equal(*pair)
        for pair in zip(trainer.result.model[1].parameters(), initial[1].parameters(), strict=True)
    )
    assert len(sizes) > 1


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("kestrel", {"freeze": [99]}, "no layer '99'. The layers of this network are 0 to"),
        ("kestrel", {"freeze": ["0.cv9"]}, "no layer '0.cv9'"),
        ("yolox-nano", {"box": 5, "dfl": 1}, "box and dfl: yolox-nano has its own loss"),
        ("kestrel", {"multi_scale": 0.5}, "compile=True needs one input size"),
        ("kestrel", {"val": True}, "val=True needs a val split"),
        ("kestrel", {"patience": 5}, "patience needs a val split"),
    ],
)
def test_a_setting_that_cannot_apply_is_named(name, settings, message):
    with pytest.raises(ReproError, match=message):
        require_supported(repro.build(name), Recipe(select="last", **settings), None, compile=True)


def test_freezing_every_layer_is_an_error():
    network = repro.build("kestrel")
    with pytest.raises(ReproError, match="no parameter to train"):
        require_supported(network, Recipe(select="last", freeze=len(network.model)), None, None)


def test_box_and_dfl_scale_their_loss_terms(make_trainer):
    trainers = [make_trainer("kestrel", **ONE_STEP | gains) for gains in ({}, {"box": 15, "dfl": 0.5})]
    for trainer in trainers:
        trainer.calibrate_ema = lambda: None
        trainer.train()
    ratios = {name: value / trainers[0].tloss[name] for name, value in trainers[1].tloss.items()}
    assert ratios == pytest.approx({"box": 2, "cls": 1, "dfl": 1 / 3})


@pytest.mark.parametrize(("amp", "expected"), [(True, torch.bfloat16), (False, torch.float32), ("fp16", torch.float32)])
def test_amp_selects_the_dtype_of_the_forward_pass(make_trainer, set_compute_dtype, amp, expected):
    set_compute_dtype(torch.bfloat16)
    trainer = make_trainer("kestrel", amp=amp, **ONE_STEP)

    def raise_dtype(module, inputs, output):
        raise RuntimeError(output.dtype)

    trainer.network.model[0].register_forward_hook(raise_dtype)
    with pytest.raises(RuntimeError, match=str(expected)):
        trainer.train()


def test_multi_scale_draws_the_sizes_of_ultralytics():
    images = torch.zeros(1, 1, 160, 160)
    upstream = SimpleNamespace(
        args=get_cfg(overrides={"imgsz": 160, "multi_scale": 0.5}), stride=32, device=images.device
    )
    random.seed(0)
    expected = {DetectionTrainer.preprocess_batch(upstream, {"img": images})["img"].shape for _ in range(60)}
    assert {resize_batch(images, 0.5, 0, step).shape for step in range(60)} == expected
    assert get_largest_input_size(Recipe(imgsz=160, multi_scale=0.5)) == max(expected)[-1]


@pytest.mark.parametrize("image_count", [6400, 6401])
def test_the_automatic_optimizer_takes_the_step_of_ultralytics(image_count):
    recipe = select_optimizer(Recipe(warmup_epochs=0), image_count, class_count=3)
    actual = repro.build("kestrel", 3)
    expected, upstream = (
        copy.deepcopy(actual),
        SimpleNamespace(args=get_cfg(), data={"nc": 3}, batch_size=16, accumulate=4),
    )
    update_count = -(-image_count // 64) * 100
    optimizers = [
        build_optimizer(actual, recipe, loss_scaling=False),
        BaseTrainer.build_optimizer(upstream, expected, "auto", decay=recipe.weight_decay, iterations=update_count),
    ]
    assert recipe.model_dump(include={"optimizer", "lr0", "warmup_bias_lr"}).items() <= vars(upstream.args).items()
    trainer_module.Schedule(recipe, 1).apply(optimizers[0], 0)
    for network, optimizer in zip((actual, expected), optimizers, strict=True):
        for parameter in network.model[-1].parameters():
            parameter.grad = parameter.detach().sin()
        optimizer.step()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())
