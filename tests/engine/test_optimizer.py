import copy

import pytest
import torch
from torch import nn

from repro.config.recipe import Recipe
from repro.engine.optimizer import build_optimizer


@pytest.mark.parametrize("name", ["SGD", "AdamW", "Muon"])
def test_an_overflow_in_the_first_update_does_not_affect_later_updates(name, monkeypatch):
    monkeypatch.setattr(torch, "empty_like", lambda tensor: torch.full_like(tensor, torch.nan))
    torch.manual_seed(0)
    actual, inputs = nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8)), torch.rand(2, 8, 5, 5)
    expected = copy.deepcopy(actual)
    for network, loss_scaling, loss_factors in ((actual, True, (torch.inf, 1, 1)), (expected, False, (1, 1))):
        optimizer = build_optimizer(network, Recipe(optimizer=name), loss_scaling)
        scaler = torch.amp.GradScaler("cpu", enabled=loss_scaling)
        for factor in loss_factors:
            scaler.scale(network(inputs).relu().mean() * factor).backward()
            scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    torch.testing.assert_close(list(actual.parameters()), list(expected.parameters()))
