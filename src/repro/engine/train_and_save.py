"""From a model's name to a saved checkpoint: the sequence that table runs and `Model.train` share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from repro.config.recipe import Recipe
from repro.data.sample import Split
from repro.engine.trainer import Trainer
from repro.models.checkpoint import save_network
from repro.models.detector import Detector
from repro.models.registry import build
from repro.utils.files import WEIGHTS_FILENAME

SNAPSHOT_FILENAME = "snapshot.safetensors"


def train_and_save(
    model: str,
    options: dict[str, Any],
    recipe: Recipe,
    train: Split,
    val: Split | None,
    *,
    seed: int,
    device: torch.device,
    directory: Path,
    identity: str,
    metadata: dict[str, Any],
    add_callbacks: Callable[[Trainer], Any],
    load_initial_weights: Callable[[Detector], Any] | None = None,
    compile: bool | str | None = None,
) -> Trainer:
    """Build and train a network on one rank, resuming from `directory`, and save rank 0's result there.

    Args:
        model: A registered name, with its builder's `options`.
        metadata: Stored in the checkpoint, beside the recipe.
        add_callbacks: Receives rank 0's trainer before training starts.
        load_initial_weights: Receives the new network, if the run starts from trained weights.

    The other arguments are those of `Trainer`.
    """
    torch.manual_seed(seed)
    network = build(model, len(train.classes), **options)
    if load_initial_weights:
        load_initial_weights(network)
    trainer = Trainer(
        network,
        train,
        val,
        recipe,
        seed=seed,
        device=device,
        snapshot=directory / SNAPSHOT_FILENAME,
        identity=identity,
        has_initial_weights=load_initial_weights is not None,
        compile=compile,
    )

    def save_result(trainer: Trainer) -> None:
        save_network(trainer.result, directory / WEIGHTS_FILENAME, recipe=recipe.model_dump(), **metadata)

    if trainer.rank == 0:
        add_callbacks(trainer)
        trainer.callbacks["on_train_end"].insert(0, save_result)  # first, so that a failing callback loses nothing
    trainer.train()
    return trainer
