"""The whole state of a run in progress, at full precision, so that resuming changes nothing."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from repro.errors import ReproError
from repro.models.checkpoint import load_weights, read_tensors, write_tensors
from repro.utils.files import delete_temporary_files


@dataclass
class TrainingProgress:
    identity: str  # of the run; a snapshot of any other is rejected
    step: int = 0  # batches done
    updates: int = 0  # optimizer steps done
    seconds: float = 0.0
    core_seconds: float = 0.0  # of this process, over all its threads
    best: float | None = None  # the highest AP on val so far
    sums: dict[str, float] = field(default_factory=dict)  # each loss term over this epoch so far
    curve: list[dict[str, float]] = field(default_factory=list)  # one entry an epoch
    scaler: dict[str, Any] = field(default_factory=dict)


class SnapshotMismatchError(ReproError):
    """The directory holds a snapshot that this run would overwrite."""


def save_snapshot(
    path: Path, networks: nn.Module, optimizer: torch.optim.Optimizer, progress: TrainingProgress
) -> None:
    delete_temporary_files(path)
    tensors = dict(networks.state_dict())
    for name, parameter in networks.named_parameters():
        tensors |= {f"{name}/{key}": value for key, value in optimizer.state.get(parameter, {}).items()}
    write_tensors(path, tensors, {"progress": asdict(progress)})


def load_snapshot(path: Path, networks: nn.Module, optimizer: torch.optim.Optimizer, identity: str) -> TrainingProgress:
    tensors, metadata = read_tensors(path)
    progress = TrainingProgress(**metadata["progress"])
    if progress.identity != identity:
        raise SnapshotMismatchError(
            f"{path.parent} holds an unfinished run with other settings or data. Choose another directory."
        )
    load_weights(networks, {name: tensor for name, tensor in tensors.items() if "/" not in name}, path)
    parameters = dict(networks.named_parameters())
    for name, tensor in tensors.items():
        owner, _, key = name.partition("/")
        if key:
            parameter = parameters[owner]
            # Fused optimizers read a weight and its state in memory order, so the two need the same strides.
            same_shape = tensor.shape == parameter.shape
            state = torch.empty_like(parameter).copy_(tensor) if same_shape else tensor.to(parameter.device)
            optimizer.state[parameter][key] = state
    return progress
