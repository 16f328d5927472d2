"""The registry of models: each name maps to a builder and preset options."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repro.errors import ReproError
from repro.models.model_yaml import is_yaml_name, read_architecture, read_class_count

if TYPE_CHECKING:
    from repro.models.detector import Detector


@dataclass(frozen=True)
class ModelSpec:
    """`builder` is "module:function", imported on first use and called as `function(classes, **options)`."""

    builder: str
    family: str  # networks of a family share a loss, and a numerics revision
    options: dict[str, Any] = field(default_factory=dict)
    recipe: dict[str, Any] = field(default_factory=dict)  # its overrides of the default training recipe
    setup: str = "dgf"  # the setup of a profile that `train(profile=...)` takes its recipe from


_DGF_BUILDER = "repro.models.dgf:build_dgf_yolo"
_UPSTREAM_BUILDER = "repro.models.baselines.upstream_yolo:build_upstream_yolo"

MODELS: dict[str, ModelSpec] = {
    "dgf-yolo": ModelSpec(_DGF_BUILDER, "aligned"),
    "yolo12n-p2": ModelSpec(_DGF_BUILDER, "aligned", {"dsa": None, "attention": None, "fsp": None}),
    **{
        name: ModelSpec(
            _UPSTREAM_BUILDER, "aligned", {"config": f"{name}.yaml"}, setup="control" if "yolo26" in name else "dgf"
        )
        for name in ("yolo12n", "yolo12s", "yolo12m", "yolo11n", "yolov8n", "yolo26n", "yolo26n-p2")
    },
    "kestrel": ModelSpec(
        "repro.models.kestrel:build_kestrel",
        "aligned",
        recipe={"imgsz": 1280, "enlarge": 16, "iou_power": 2, "cls": 1.5, "small_boxes": True},
        setup="kestrel",
    ),
    "smff-yolo": ModelSpec("repro.models.smff:build_smff_yolo", "anchored", setup="smff"),
    "yolov7": ModelSpec("repro.models.baselines.yolov7:build_yolov7", "anchored", setup="smff"),
    "yolov5n": ModelSpec("repro.models.baselines.yolov5:build_yolov5", "anchored", {"scale": "n"}),
    "yolov5l": ModelSpec("repro.models.baselines.yolov5:build_yolov5", "anchored", {"scale": "l"}, setup="smff"),
    "tph-yolov5n": ModelSpec("repro.models.baselines.yolov5:build_tph_yolov5n", "anchored"),
    "yolox-nano": ModelSpec("repro.models.baselines.yolox:build_yolox_nano", "yolox"),
    "faster-rcnn": ModelSpec("repro.models.baselines.faster_rcnn:build_faster_rcnn", "torchvision", setup="smff"),
    "retinanet": ModelSpec("repro.models.baselines.retinanet:build_retinanet", "torchvision", setup="smff"),
}


YAML_MODEL = ModelSpec("repro.models.yaml_detector:build_yaml_detector", "aligned")


def get_model_spec(name: str) -> ModelSpec:
    """Return the registry entry of `name`, or raise `ReproError` with the valid names."""
    if is_yaml_name(name):
        return YAML_MODEL
    if name not in MODELS:
        raise ReproError(f"There is no model named {name!r}. The names are: {', '.join(sorted(MODELS))}.")
    return MODELS[name]


def resolve_model(name: str | Path, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the name and options that checkpoints and run keys store. For a YAML file they hold its contents."""
    if not is_yaml_name(name) or "architecture" in options:
        return str(name), options
    options = dict(options)
    architecture = read_architecture(name, options.pop("scale", None))
    return Path(name).name, options | {"architecture": architecture}


def build(name: str | Path, classes: int | None = None, **options: Any) -> "Detector":  # noqa: UP037  (not imported at run time)
    """Build a randomly initialized network.

    Args:
        name: A key of `MODELS`, or a model YAML file.
        classes: The number of classes. The default is 1, or the `nc` of a YAML file.
        **options: Arguments of the model's builder. They must be JSON values, because checkpoints store them.
    """
    if classes is None:
        classes = read_class_count(name) if is_yaml_name(name) and "architecture" not in options else 1
    name, options = resolve_model(name, options)
    spec = get_model_spec(name)
    if classes < 1:
        raise ReproError(f"A model needs at least one class, not {classes}.")
    module, function = spec.builder.split(":")
    builder: Callable[..., Detector] = getattr(import_module(module), function)
    option_names = list(inspect.signature(builder).parameters)[1:]
    if unknown_options := sorted(set(options) - set(option_names)):
        raise ReproError(
            f"{name} has no option {', '.join(unknown_options)}. Its options are: {', '.join(option_names)}."
        )
    try:
        network = builder(classes, **spec.options | options)
    except ReproError as error:
        raise (ReproError(f"{name}: {error}") if spec is YAML_MODEL else error) from None
    network.description = {"model": name, "classes": classes, "options": options}
    return network
