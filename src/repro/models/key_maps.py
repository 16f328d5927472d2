"""Convert the state dicts of upstream YOLOv7, YOLOv5 and torchvision's ResNet-50 to this package's keys and layout."""

import re

import torch
from torch import Tensor

StateDict = dict[str, Tensor]

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TORCHVISION_EPS, DETECTOR_EPS = 1e-5, 1e-3  # of BatchNorm
YOLO_STRIDES = (8, 16, 32)

# From a layer's index in `yolov7` to the index of its first convolution in upstream's cfg/training/yolov7.yaml.
_YOLOV7_CONVS = {0: 0, 1: 1, 2: 2, 3: 3, 12: 54, 13: 52, 17: 66, 18: 64}
_YOLOV7_ELANS = {4: 4, 6: 17, 8: 30, 10: 43, 16: 56, 21: 68, 24: 81, 27: 94}
_YOLOV7_POOL_DOWNS = {5: 13, 7: 26, 9: 39, 22: 77, 25: 90}
_YOLOV7_REP_CONVS = {28: 102, 29: 103, 30: 104}

# From our submodule names to upstream's.
_SPPCSPC = {
    "deep.0": "cv1",
    "shortcut": "cv2",
    "deep.1": "cv3",
    "deep.2.cv1": "cv4",
    "deep.2.cv2": "cv5",
    "deep.3": "cv6",
    "mix": "cv7",
}
_REP_CONV = {"conv1.conv": "rbr_dense.0", "conv1.bn": "rbr_dense.1", "conv2.conv": "rbr_1x1.0", "conv2.bn": "rbr_1x1.1"}


def convert_yolov7(upstream: StateDict) -> StateDict:
    """Return the layers of `yolov7` from https://github.com/WongKinYiu/yolov7 at its standard size."""
    prefixes = {f"{local_key}": f"{upstream_key}" for local_key, upstream_key in _YOLOV7_CONVS.items()}
    prefixes |= {f"11.{local_key}": f"51.{upstream_key}" for local_key, upstream_key in _SPPCSPC.items()}
    for layer, first in _YOLOV7_POOL_DOWNS.items():
        prefixes |= {f"{layer}.{n}": f"{first + i}" for i, n in enumerate(("pooled.1", "strided.0", "strided.1"))}
    for layer, first in _YOLOV7_REP_CONVS.items():
        prefixes |= {f"{layer}.{local_key}": f"{first}.{upstream_key}" for local_key, upstream_key in _REP_CONV.items()}
    converted = _add_prefix(_convert_head(_select_module(upstream, "model.105")), "model.31")
    for local_key, upstream_key in prefixes.items():
        converted |= _add_prefix(_select_module(upstream, f"model.{upstream_key}"), f"model.{local_key}")
    for layer, first in _YOLOV7_ELANS.items():
        layers = [_select_module(upstream, f"model.{first + offset}") for offset in range(8)]
        converted |= _add_prefix(_convert_elan(layers), f"model.{layer}")
    return converted


def convert_yolov5(upstream: StateDict) -> StateDict:
    """Return the layers of `yolov5` from https://github.com/ultralytics/yolov5, release 6.0 or later, at any scale."""
    body = {name: tensor for name, tensor in upstream.items() if not name.startswith("model.24.")}
    return body | _add_prefix(_convert_head(_select_module(upstream, "model.24")), "model.24")


def convert_resnet50(upstream: StateDict) -> StateDict:
    """Return the backbone of `faster-rcnn` and `retinanet` from a ResNet-50 with torchvision's layer names.

    The detectors take pixels in [0, 1] and use a larger BatchNorm epsilon, so ImageNet's standardization is folded into
    the stem and each BatchNorm's scale is corrected. The features are then upstream's, with black in place of gray as
    the stem's padding.
    """
    tensors = {name: tensor for name, tensor in upstream.items() if not name.startswith("fc.")}
    for name in [name.removesuffix(".running_var") for name in tensors if name.endswith(".running_var")]:
        variance = tensors[f"{name}.running_var"]
        correction = ((variance + DETECTOR_EPS) / (variance + TORCHVISION_EPS)).sqrt()
        tensors[f"{name}.weight"] = tensors[f"{name}.weight"] * correction
    mean, std = (torch.tensor(values)[:, None, None] for values in (IMAGENET_MEAN, IMAGENET_STD))
    tensors["conv1.weight"] = tensors["conv1.weight"] / std
    tensors["bn1.running_mean"] = tensors["bn1.running_mean"] + (tensors["conv1.weight"] * mean).sum((1, 2, 3))

    modules = {"conv1": "0", "bn1": "1"} | {f"layer{stage + 1}": f"stage{stage}" for stage in range(4)}
    return {
        "model.0.body." + re.sub(r"^\w+", lambda match: modules[match[0]], name): tensor
        for name, tensor in tensors.items()
    }


def _convert_elan(layers: list[StateDict]) -> StateDict:
    """Merge eight upstream layers: two parallel convolutions, a chain of four, a concatenation and a convolution."""
    first, second, *chain, _, mix = layers
    split = {name: torch.cat([tensor, second[name]]) if tensor.ndim else tensor for name, tensor in first.items()}
    split_channels, chain_channels = len(first["conv.weight"]), len(chain[0]["conv.weight"])
    chain_count = (mix["conv.weight"].shape[1] - 2 * split_channels) // chain_channels
    inputs = mix["conv.weight"].split([chain_channels] * chain_count + [split_channels] * 2, 1)
    mix = mix | {"conv.weight": torch.cat(inputs[::-1], 1)}  # upstream concatenates the deepest branch first
    converted = _add_prefix(split, "split") | _add_prefix(mix, "mix")
    for index, layer in enumerate(chain):
        converted |= _add_prefix(layer, f"chain.{index}")
    return converted


def _convert_head(head: StateDict) -> StateDict:
    """Convert `Detect` or `IDetect`, whose implicit offset and scale are folded into its convolutions."""
    converted = {"anchors": head["anchors"] * torch.tensor(YOLO_STRIDES)[:, None, None]}
    for level in range(len(YOLO_STRIDES)):
        weight, bias = head[f"m.{level}.weight"], head[f"m.{level}.bias"]
        if f"ia.{level}.implicit" in head:
            offset, scale = head[f"ia.{level}.implicit"].flatten(), head[f"im.{level}.implicit"].flatten()
            bias = (bias + weight.flatten(1) @ offset) * scale
            weight = weight * scale[:, None, None, None]
        converted |= {f"branches.{level}.weight": weight, f"branches.{level}.bias": bias}
    return converted


def _select_module(tensors: StateDict, module: str) -> StateDict:
    return {name.removeprefix(f"{module}."): t for name, t in tensors.items() if name.startswith(f"{module}.")}


def _add_prefix(tensors: StateDict, module: str) -> StateDict:
    return {f"{module}.{name}": tensor for name, tensor in tensors.items()}
