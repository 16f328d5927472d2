"""The optimizer of a recipe, with Ultralytics' parameter groups."""

import math
from itertools import product
from typing import Any

import torch
from torch import nn
from ultralytics.optim import MuSGD

from repro.config.recipe import Recipe
from repro.engine.muon import Muon

NORMALIZATION_LAYERS = tuple(layer for name, layer in vars(nn).items() if "Norm" in name)
MAX_ADAMW_UPDATES = 10_000  # optimizer="auto" selects MuSGD for a longer run


def select_optimizer(recipe: Recipe, image_count: int, class_count: int) -> Recipe:
    """Return `recipe` with the optimizer, learning rate and momentum of Ultralytics' `optimizer="auto"`."""
    images_per_epoch = recipe.epoch_steps * recipe.batch if recipe.epoch_steps else image_count
    update_count = math.ceil(images_per_epoch / max(recipe.batch, recipe.nbs)) * recipe.epochs
    if update_count > MAX_ADAMW_UPDATES:  # Ultralytics' warm-up replaces its initial momentum of 0.9
        selected = {"optimizer": "MuSGD", "lr0": 0.01, "momentum": recipe.momentum if recipe.warmup_epochs else 0.9}
    else:
        selected = {"optimizer": "AdamW", "lr0": round(0.01 / (4 + class_count), 6), "momentum": 0.9}
    return recipe.model_copy(update=selected | {"warmup_bias_lr": 0.0})


def build_optimizer(network: nn.Module, recipe: Recipe, loss_scaling: bool) -> torch.optim.Optimizer:
    """Return an optimizer with three groups: decayed weights, normalization weights and biases.

    Args:
        network: Already on its device.
        recipe: Its weight decay is stated for updates of `nbs` images, and is scaled to the actual number.
        loss_scaling: Whether a `GradScaler` is in use. It leaves overflow checks to a fused optimizer, which the
            matrix updates of Muon are not.
    """
    parameters: dict[str, list[nn.Parameter]] = {"weight": [], "bn": [], "bias": []}
    for prefix, module in network.named_modules():
        for name, parameter in module.named_parameters(prefix, recurse=False):
            kind = "bias" if "bias" in name else "bn" if isinstance(module, NORMALIZATION_LAYERS) else "weight"
            parameters[kind].append(parameter)
    weight_decay = recipe.weight_decay * recipe.batch * recipe.accumulation_steps / recipe.nbs
    groups: list[dict[str, Any]] = [
        {"params": members, "param_group": kind, "weight_decay": weight_decay if kind == "weight" else 0.0}
        for kind, members in parameters.items()
    ]
    if recipe.optimizer == "SGD":
        return _build_sgd(network, groups, recipe, loss_scaling)
    if recipe.optimizer == "MuSGD":
        return _build_musgd(network, groups, recipe)
    betas = recipe.momentum, 0.999
    if recipe.optimizer == "Muon":
        groups = [group | {"muon_limit": recipe.muon_limit} for group in groups]
        return Muon(groups, recipe.lr0, betas, fused=not loss_scaling)
    return getattr(torch.optim, recipe.optimizer)(groups, recipe.lr0, betas, fused=True)


def _build_sgd(network: nn.Module, groups: list[dict[str, Any]], recipe: Recipe, loss_scaling: bool) -> torch.optim.SGD:
    optimizer = torch.optim.SGD(groups, recipe.lr0, recipe.momentum, nesterov=recipe.momentum > 0, fused=True)
    if loss_scaling:  # fused SGD leaves its new momentum buffers uninitialized if an overflow skips the first update
        for parameter in network.parameters():
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def _build_musgd(network: Any, groups: list[dict[str, Any]], recipe: Recipe) -> MuSGD:
    """As in Ultralytics, matrices get Muon's update, and the class branch gets 3 times the learning rate."""
    class_branch = set(getattr(network.model[-1], "cv3", nn.Identity()).parameters())
    split_groups = []
    for group, use_muon, lr_scale in product(groups, (False, True), (1, 3)):
        members = [
            parameter
            for parameter in group["params"]
            if (parameter.ndim in (2, 4)) == use_muon and (parameter in class_branch) == (lr_scale > 1)
        ]
        if members:
            split_groups.append(group | {"params": members, "use_muon": use_muon, "lr_scale": lr_scale})
    return MuSGD(split_groups, recipe.lr0, recipe.momentum, nesterov=True, muon=0.2, sgd=1.0)
