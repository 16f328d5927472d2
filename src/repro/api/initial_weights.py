"""Locating weights, and initializing a network from them."""

import copy
import logging
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from repro.errors import ReproError
from repro.models.checkpoint import is_pickle, read_metadata, read_tensors, transfer_weights
from repro.models.detector import Detector
from repro.models.initialization import load_pretrained
from repro.models.pretrained import list_pretrained_weights
from repro.utils.files import WEIGHTS_FILENAME

log = logging.getLogger(__name__)


def resolve_weights_path(name: str | Path) -> Path:
    """Map the name of shipped weights, or a run directory, to its checkpoint. Return any other path unchanged."""
    path = Path(name).expanduser()
    return list_pretrained_weights().get(
        str(name), path / WEIGHTS_FILENAME if (path / WEIGHTS_FILENAME).exists() else path
    )


def read_weights(name: str | Path, network: Detector) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the state dict and metadata of shipped weights, a checkpoint or another project's `.pt` file.

    A `.pt` file has no metadata, and only its tensors that fit `network` are returned, under `network`'s keys.
    """
    path = resolve_weights_path(name)
    if not path.is_file():
        raise ReproError(f"There is no file {path}. Weights are never downloaded.")
    if not is_pickle(path):
        return read_tensors(path)
    network = copy.deepcopy(network)
    keys = {*load_pretrained(network, path), "fitted"}  # that buffer marks anchors that came with a loaded head
    return {key: tensor for key, tensor in network.state_dict().items() if key in keys}, {}


def inherit_scale(model: str, options: dict[str, Any], weights: str | Path) -> dict[str, Any]:
    """Return `options`, with the `scale` of `weights` if they are a checkpoint of `model` and `options` sets none."""
    path = resolve_weights_path(weights)
    metadata = read_metadata(path) if path.is_file() and not is_pickle(path) else {}
    if metadata.get("model") != model or "scale" not in metadata["options"]:
        return options
    return {"scale": metadata["options"]["scale"]} | options


def load_matching_layers(network: Detector, tensors: dict[str, Tensor]) -> list[int]:
    """Load the layers of `tensors` that match `network`, and return the indices of the layers left incomplete."""
    loaded, state = set(transfer_weights(network, tensors)), network.state_dict()
    if not loaded:
        raise ReproError(f"No layer of the pretrained weights matches {network.description['model']}.")
    incomplete = sorted({int(name.split(".")[1]) for name in state if name not in loaded and name.startswith("model.")})
    details = f"; layers {', '.join(map(str, incomplete))} are wholly or partly untrained" if incomplete else ""
    # A warning, so that it reaches a user who has not configured logging.
    log.warning("Transferred %d of %d tensors%s.", len(loaded), len(state), details)
    return incomplete


def has_initial_statistics(network: nn.Module) -> bool:
    """Whether `network` has BatchNorm layers and none of them has seen a batch, which means that it is untrained."""
    means = [module.running_mean for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    return bool(means) and not any(mean is None or mean.any() for mean in means)
