"""The Python entry points: an adapter to Ultralytics' interface, which holds every use of its private hooks."""

from pathlib import Path
from typing import Any

from repro.api.model import Model
from repro.api.upstream_patch import patch_ultralytics
from repro.models.custom_blocks import register_block
from repro.models.pretrained import DEFAULT_WEIGHTS
from repro.models.registry import build

__all__ = ["Model", "build", "load", "patch_ultralytics", "register_block"]


def load(weights_or_name: str | Path = DEFAULT_WEIGHTS, **options: Any) -> Model:
    """Return a model with Ultralytics' `train`, `val`, `predict`, `track` and `export`.

    Args:
        weights_or_name: A checkpoint, a run directory, an exported model or the name of shipped weights. The name of
            an architecture, or a model YAML file, gives an untrained network.
        **options: For an architecture, `classes` and the options of its builder.
    """
    return Model(weights_or_name, **options)
