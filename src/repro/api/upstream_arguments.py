"""Ultralytics' arguments that a command does not implement, which it accepts only at their defaults."""

from collections.abc import Collection, Mapping
from typing import Any

from ultralytics.utils import DEFAULT_CFG_DICT

from repro.errors import ReproError

_ADVICE = {
    "mode": "call train, val, predict, track or export instead",
    "model": "pass the model to repro.load, or as the command's first argument; initial weights go in pretrained",
    "cfg": "pass the file's settings as arguments, such as train(**yaml.safe_load(text))",
    "source": "train and val take a dataset as data; predict and track take the source as their first argument",
    "augment": "test-time augmentation is not implemented for these detection heads. Use tile=True or a larger imgsz",
    "rect": "training inputs are square, and val always uses rectangular ones. Use crop to train on fewer pixels",
    "cls_remap": "class rows are always carried over by name. Rename a class in the dataset to initialize it anew",
    "cls_pw": "the losses have no class weights. Use cls for the whole class loss, or classes to train on a subset",
    "cutmix": "use mixup or mosaic, or crop with patches, to combine images",
    "copy_paste copy_paste_mode": "it needs segmentation masks. Use mixup or mosaic to combine images",
    "bgr": "inputs are always RGB. Use hsv_h for color augmentation",
    "distill_model dis": "distillation is not implemented. Use pretrained to start from trained weights",
    "channels_last": "the channels-last layout is always used. Omit it",
    "quantize": "train takes amp for its precision, val runs in float32, and predict and export take quantize=16",
    "split": "train scores the val split. Use val(split=...) for another",
    "save_json": "use predict with conf=0.001 to write detections, and repro score to score them",
    "optimize workspace": "it applies to other export formats than onnx and openvino. Omit it",
    "overlap_mask mask_ratio retina_masks": "it applies to segmentation, and these models only detect boxes. Omit it",
    "dropout auto_augment erasing": "it applies to classification, and these models only detect boxes. Omit it",
    "pose kobj rle angle dlog dgrad dlam": "it weights the loss of another task. Use box, cls and dfl",
}
ADVICE = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


def remove_upstream_defaults(
    values: Mapping[str, Any], known: Collection[str], commands: Mapping[str, Collection[str]]
) -> dict[str, Any]:
    """Return `values` without Ultralytics' other arguments, or raise if one of those is not at its default.

    Args:
        values: The user's keyword arguments.
        known: The names that the command implements.
        commands: The names that each command implements, for the error message.
    """
    others = {name: value for name, value in values.items() if name in DEFAULT_CFG_DICT and name not in known}
    for name, value in others.items():
        default = DEFAULT_CFG_DICT[name]
        if value is default or (isinstance(value, str | int | float) and value == default):
            continue
        if name == "mode" and isinstance(value, str) and set(commands.get(value, ())) == set(known):
            continue
        owners = [command for command, names in commands.items() if name in names]
        advice = ADVICE.get(name) or (f"pass it to {' or '.join(owners)} instead" if owners else "omit it")
        raise ReproError(f"{name}={value} is not supported: {advice}. Its default, {default}, is accepted.")
    return {name: value for name, value in values.items() if name not in others}
