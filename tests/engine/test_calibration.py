import copy

import pytest
import torch

import repro
from repro.config.recipe import Recipe
from repro.data import select
from repro.engine.trainer import Trainer


@pytest.mark.parametrize(
    ("selection", "epoch_steps", "steps"), [("last", 9, range(18)), ("best", 9, range(2, 18)), ("last", 1, range(16))]
)
def test_the_result_has_the_statistics_of_its_own_weights(
    train, make_trainer, set_compute_dtype, selection, epoch_steps, steps
):
    set_compute_dtype(torch.float32)
    trainer = make_trainer(
        "kestrel", val=select(train, [train.samples[0].name]), select=selection, epochs=2, epoch_steps=epoch_steps
    )
    trainer.train()
    assert not trainer.result.training
    network, inputs = copy.deepcopy(trainer.result).train(), []
    layer = network.model[3].bn
    layer.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    for step in steps:
        network(trainer.batches[step]["img"] / 255)
    variance, mean = (
        torch.stack(each).mean(0) for each in zip(*(torch.var_mean(x, (0, 2, 3)) for x in inputs), strict=True)
    )
    torch.testing.assert_close(trainer.result.model[3].bn.running_mean, mean, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(trainer.result.model[3].bn.running_var, variance, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("has_untrained_layer", "is_frozen"), [(False, True), (True, False)])
def test_a_short_fine_tune_keeps_trained_statistics(train, has_untrained_layer, is_frozen):
    network = repro.load("kestrel-visdrone").model
    if has_untrained_layer:
        network.model[1].bn.reset_running_stats()
    start = copy.deepcopy(network.model[0])
    recipe = Recipe(imgsz=64, batch=2, nbs=2, epochs=1, epoch_steps=2, select="last")
    trainer = Trainer(network, train, None, recipe, seed=0, device=torch.device("cpu"), has_initial_weights=True)
    trainer.train()
    assert not torch.equal(trainer.result.model[0].conv.weight, start.conv.weight)
    assert torch.equal(trainer.result.model[0].bn.running_mean, start.bn.running_mean) == is_frozen
