"""Read the tensors of another project's checkpoint, without importing or calling anything that the file names."""

import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from repro.errors import ReproError

WEIGHT_ENTRIES = ("ema", "model", "state_dict")  # where training checkpoints hold weights, in order of preference


class _Placeholder:
    """Replaces every class and function that a pickle names. It only stores attributes."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """Return the tensors of a safetensors file, or of a state dict, module or checkpoint written by `torch.save`.

    Raises:
        ReproError: If `path` is missing, is in another format, or holds no tensors.
    """
    if not path.is_file():
        raise ReproError(f"There is no file {path}. Weights are never downloaded.")
    try:
        content = load_file(path) if path.suffix.lower() == ".safetensors" else _unpickle_tensors(path)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, ValueError, EOFError, LookupError, OSError) as error:
        raise ReproError(
            f"{path} is not a complete safetensors file or PyTorch checkpoint ({type(error).__name__})."
        ) from error
    if isinstance(content, dict):
        content = next((content[name] for name in WEIGHT_ENTRIES if content.get(name) is not None), content)
    entries = content.items() if isinstance(content, dict) else _iterate_module_state(content)
    tensors = {
        str(name).removeprefix("module."): tensor.detach().float() if tensor.is_floating_point() else tensor
        for name, tensor in entries
        if isinstance(tensor, Tensor)
    }
    if not tensors:
        raise ReproError(f"{path} holds no state dict, either alone or under {', '.join(WEIGHT_ENTRIES)}.")
    return tensors


def _unpickle_tensors(path: Path) -> Any:
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    with torch.serialization.safe_globals([(_Placeholder, name) for name in names]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _iterate_module_state(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield what `state_dict()` would hold for the placeholder of an `nn.Module`."""
    for attribute in ("_parameters", "_buffers"):
        yield from ((prefix + name, tensor) for name, tensor in getattr(module, attribute, {}).items())
    for name, child in getattr(module, "_modules", {}).items():
        yield from _iterate_module_state(child, f"{prefix}{name}.")
