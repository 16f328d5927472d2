"""Initialize a detector from pretrained weights, this package's or upstream's."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from repro.errors import ReproError
from repro.models.anchor_based_detector import AnchorBasedDetector
from repro.models.checkpoint import transfer_weights
from repro.models.detector import Detector
from repro.models.key_maps import StateDict, convert_resnet50, convert_yolov5, convert_yolov7
from repro.models.state_dicts import read_state_dict


class UpstreamFormat(NamedTuple):
    """How to recognize and convert another project's state dict."""

    name: str
    identifying_key: str
    convert: Callable[[StateDict], StateDict]
    backbone: tuple[str, ...]  # our modules that must all match


UPSTREAM_FORMATS = (
    UpstreamFormat("YOLOv7", "model.105.m.0.weight", convert_yolov7, tuple(f"model.{i}" for i in range(11))),
    UpstreamFormat("YOLOv5", "model.24.m.0.weight", convert_yolov5, tuple(f"model.{i}" for i in range(9))),
    UpstreamFormat("ResNet-50", "layer4.2.conv3.weight", convert_resnet50, ("model.0.body",)),
)
REQUIRED_TENSOR_FRACTION = 0.1  # of a network's first tensors; a few can match an unrelated file by coincidence


def load_pretrained(network: Detector, path: Path) -> list[str]:
    """Copy the weights of `path` that apply to a newly built `network`. Train it with `has_initial_weights=True`.

    A file in one of `UPSTREAM_FORMATS` provides the backbone, and the following layers up to the first that differs.
    Any other file, such as a checkpoint of this package or of Ultralytics, is matched by tensor names and shapes.

    Returns:
        The state-dict keys that were loaded.

    Raises:
        ReproError: If the file is unreadable, or its backbone is not that of `network`.
    """
    tensors = read_state_dict(path)
    upstream = next((each for each in UPSTREAM_FORMATS if each.identifying_key in tensors), None)
    problem = f"The weights in {path} do not fit {network.description['model']}"
    if upstream is None:
        loaded_keys = transfer_weights(network, tensors)
        layer_keys = [key for key in network.state_dict() if key.startswith("model.")]
        for key in layer_keys[: round(REQUIRED_TENSOR_FRACTION * len(layer_keys))]:
            if key not in loaded_keys:
                raise ReproError(f"{problem}: the layer of {key} is missing or has another shape.")
        return loaded_keys

    try:
        tensors = upstream.convert(tensors)
    except (KeyError, RuntimeError) as error:
        raise ReproError(f"{path} is not a standard {upstream.name} state dict ({error!r}).") from None
    for module in upstream.backbone:
        if mismatch := _describe_mismatch(network, tensors, module):
            raise ReproError(f"{problem}, which needs the same {upstream.name} backbone, unfused: {mismatch}.")
    modules = list(upstream.backbone)
    for index in range(len(upstream.backbone), len(network.model)):
        if _describe_mismatch(network, tensors, f"model.{index}"):
            break
        modules.append(f"model.{index}")
    prefixes = tuple(f"{module}." for module in modules)
    selected = {key: tensor for key, tensor in tensors.items() if key.startswith(prefixes)}
    network.load_state_dict(selected, strict=False)
    if isinstance(network, AnchorBasedDetector) and len(modules) == len(network.model):
        network.fitted.fill_(1)  # the loaded head is only valid with its own anchors
    return list(selected)


def _describe_mismatch(network: Detector, tensors: StateDict, module: str) -> str | None:
    """Describe the first difference in keys or shapes between `network` and `tensors` within `module`, if any."""
    expected, actual = (
        {
            key: tuple(tensor.shape)
            for key, tensor in state.items()
            if key.startswith(f"{module}.") and not key.endswith(".num_batches_tracked")  # absent from older files
        }
        for state in (network.state_dict(), tensors)
    )
    for key in expected | actual:
        if expected.get(key) != actual.get(key):
            return f"{key} is {expected.get(key, 'absent')} in the network and {actual.get(key, 'absent')} in the file"
    return None
