"""Checkpoints: tensors and JSON metadata in a safetensors file, so that loading one executes no code from it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from repro.errors import ReproError
from repro.models.detector import Detector
from repro.models.model_yaml import is_yaml_name
from repro.models.registry import build
from repro.utils.files import write_atomically

FORMAT = 1
PICKLE_SUFFIXES = (".pt", ".pth")


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> None:
    """Atomically write `tensors`, and `metadata` as JSON."""
    contiguous = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(contiguous, {"repro": json.dumps({"format": FORMAT, **metadata})}))


def read_metadata(path: Path) -> dict[str, Any]:
    """Return the metadata of `write_tensors`. Raises `ReproError` for a truncated, foreign or newer file."""
    try:
        with safe_open(path, "pt") as file:
            metadata = json.loads((file.metadata() or {})["repro"])
    except (SafetensorError, KeyError, ValueError) as error:
        raise ReproError(f"{path} is not a whole checkpoint of this package ({error}).") from None
    if metadata["format"] > FORMAT:
        raise ReproError(f"{path} has format {metadata['format']}; this version reads up to {FORMAT}. Upgrade repro.")
    return metadata


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the metadata of `write_tensors`."""
    metadata = read_metadata(path)
    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name).clone() for name in file.keys()}, metadata  # noqa: SIM118


def is_pickle(path: Path) -> bool:
    """Whether `path` is named like a PyTorch pickle, and does not start with a safetensors header."""
    with path.open("rb") as file:
        return path.suffix.lower() in PICKLE_SUFFIXES and file.read(10)[8:] != b'{"'


def save_network(network: Detector, path: Path, **metadata: Any) -> None:
    """Write a checkpoint. `metadata` holds JSON values that describe the weights, such as their recipe."""
    names = list(network.names.values())
    write_tensors(path, network.state_dict(), {**network.description, "names": names, **metadata})


def load_network(path: Path) -> tuple[Detector, dict[str, Any]]:
    """Return a checkpoint's network, in evaluation mode, and its metadata."""
    tensors, metadata = read_tensors(path)
    if "model" not in metadata:
        raise ReproError(f"{path} is the snapshot of an unfinished run, not a model. Train again to resume it.")
    if is_yaml_name(metadata["model"]) and "architecture" not in metadata["options"]:
        raise ReproError(f"{path} names {metadata['model']} without holding its layers.")  # no other file is read
    network = build(metadata["model"], metadata["classes"], **metadata["options"])
    network.names = dict(enumerate(metadata["names"]))
    load_weights(network, tensors, path)
    return network.eval(), metadata


def load_weights(network: nn.Module, tensors: Mapping[str, Tensor], source: Path) -> None:
    """Load every tensor, or raise an error that names the mismatches and `source`, leaving `network` unchanged."""
    state = network.state_dict()
    mismatches = [f"{name} is missing" for name in state if name not in tensors]
    mismatches += [f"{name} is unexpected" for name in tensors if name not in state]
    mismatches += [
        f"{name} is {tuple(tensors[name].shape)} where the network has {tuple(tensor.shape)}"
        for name, tensor in state.items()
        if name in tensors and tensors[name].shape != tensor.shape
    ]
    if mismatches:
        more = f"; and {len(mismatches) - 3} more" if len(mismatches) > 3 else ""
        raise ReproError(f"The weights in {source} are for another architecture: {'; '.join(mismatches[:3])}{more}.")
    network.load_state_dict(tensors)


def transfer_weights(network: nn.Module, tensors: Mapping[str, Tensor]) -> list[str]:
    """Load each layer whose tensors all match in name and shape, and return the names of the loaded tensors."""
    state = network.state_dict()
    mismatched = (name for name, tensor in state.items() if name not in tensors or tensors[name].shape != tensor.shape)
    skipped_layers = set(map(_get_layer_name, mismatched))
    loaded = [name for name in state if _get_layer_name(name) not in skipped_layers]
    network.load_state_dict({name: tensors[name] for name in loaded}, strict=False)
    return loaded


def _get_layer_name(tensor_name: str) -> str:
    """A convolution and its BatchNorm count as one layer."""
    return tensor_name.rpartition(".")[0].removesuffix(".conv").removesuffix(".bn")
