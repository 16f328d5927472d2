"""Ultralytics' `freeze`: the named layers keep their weights and their BatchNorm statistics."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import nn

from repro.errors import ReproError
from repro.models.detector import Detector


def find_frozen_modules(network: Detector, names: Sequence[str]) -> list[nn.Module]:
    """Return the modules that `names`, such as "0" or "23.cv2", select, with all of their descendants.

    Raises `ReproError` if a name selects nothing, or if no parameter would be left to train.
    """
    modules = dict(network.model.named_modules())
    layer_range = f"The layers of this network are 0 to {len(network.model) - 1}."
    if unknown := [name for name in names if not name or name not in modules]:
        raise ReproError(f"freeze: there is no layer {unknown[0]!r}. {layer_range}")
    frozen = nn.ModuleList(modules[name] for name in names)
    if not set(network.parameters()) - set(frozen.parameters()):
        raise ReproError(f"freeze leaves no parameter to train. {layer_range}")
    return list(frozen.modules())[1:]


def freeze_modules(network: Detector, names: Sequence[str]) -> None:
    """Disable the gradients of the modules that `names` select, and put their BatchNorm layers in evaluation mode."""
    for module in find_frozen_modules(network, names):
        module.requires_grad_(False)
        if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm):
            module.eval()


@contextmanager
def substitute_frozen_batch_norm(network: Detector, names: Sequence[str]) -> Iterator[None]:
    """Within the block, the BatchNorm layers under `names` use and keep their statistics even in training mode."""
    from torchvision.ops import FrozenBatchNorm2d  # slow to import, and `repro.load` imports this module

    prefixes = tuple(f"model.{name}." for name in names)
    layers = {
        name: module
        for name, module in network.named_modules()
        if isinstance(module, nn.BatchNorm2d) and f"{name}.".startswith(prefixes)
    }
    for name, layer in layers.items():
        substitute = FrozenBatchNorm2d(layer.num_features, layer.eps)
        substitute.load_state_dict(layer.state_dict(), assign=True)
        network.set_submodule(name, substitute)
    try:
        yield
    finally:
        for name, layer in layers.items():
            network.set_submodule(name, layer)
