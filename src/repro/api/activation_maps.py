"""Ultralytics' class activation maps for any dense head. Its own hooks read only the inputs and outputs of `Detect`."""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

from torch import Tensor, nn
from ultralytics.utils.plotting import class_activation_map

from repro.models.detector import Detector

MIN_PROBABILITY = 1e-7  # keeps the logits and their gradients finite in float32


class _ClassLogitHead(nn.Module):
    """Maps one feature map per level to (B, classes, cells) logits of the detection scores."""

    def __init__(self, network: Detector) -> None:
        super().__init__()
        self.decode_dense = network.decode_dense

    def forward(self, features: list[Tensor]) -> Tensor:
        return self.decode_dense(features)[:, 4:].float().logit(MIN_PROBABILITY)


class _BackendAdapter:
    """Has the head at `model.model[-1]`, as Ultralytics' `AutoBackend` does."""

    def __init__(self, network: Detector) -> None:
        self.network, self.model = network, SimpleNamespace(model=[_ClassLogitHead(network)])

    def __call__(self, images: Tensor) -> Tensor:
        return self.model.model[-1](self.network.extract_features(images))


def save_activation_maps(
    network: Detector, images: Tensor, paths: Sequence[str], directory: Path, conf: float, classes: list[int] | None
) -> None:
    """Write a LayerCAM overlay of each image's most confident predictions to `directory`, as `<stem>_cam.jpg`.

    Args:
        network: In evaluation mode.
        images: (B, 3, H, W) RGB in [0, 1].
        paths: The source of each image.
        directory: Created if it does not exist.
        conf: The lowest score that contributes, unless no prediction reaches it.
        classes: The class indices that contribute, or None for all.
    """
    class_activation_map(_BackendAdapter(network), images, list(paths), directory, conf=conf, classes=classes)
