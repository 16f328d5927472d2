"""The settings of `train`, `val`, `predict`, `track` and `export`, which are all validated here before any work."""

import difflib
import inspect
import math
from collections.abc import Collection, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    StrictInt,
    create_model,
    model_validator,
)
from ultralytics.utils import DEFAULT_CFG_DICT, ROOT, YAML

from repro.api.upstream_arguments import remove_upstream_defaults
from repro.config.recipe import Recipe
from repro.engine.tiling import Tiling
from repro.errors import ReproError, convert_errors
from repro.models.registry import get_model_spec
from repro.runs.profile import load_profile
from repro.utils.devices import select_device

DEFAULT_RECIPE = Recipe(enlarge=8)  # without `enlarge`, a box smaller than the stride may have no positive anchor
MAX_IMAGE_SIZE = 16_384
VAL_RECIPE_FIELDS = ("imgsz", "conf", "iou", "max_det", "batch")
ULTRALYTICS_TRACKERS = ROOT / "cfg" / "trackers"
TRACKER_KEYS = {"track_high_thresh", "track_low_thresh", "new_track_thresh", "track_buffer", "max_age"}


def _to_list(value: Any) -> Any:
    """Accept one item, a sequence or array, or comma-separated text."""
    if isinstance(value, str):
        return [int(item) if item.strip().isdecimal() else item.strip() for item in value.split(",")]
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, Collection) else [value]


def _to_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) or type(value) in (int, float) else value


def _round_image_size(sides: list[int]) -> list[int]:
    return [math.ceil(side / 32) * 32 for side in (sides[0], sides[-1])]


def _validate_tile_size(size: bool | int) -> bool | int:
    if not isinstance(size, bool) and not 32 <= size <= MAX_IMAGE_SIZE:
        raise ValueError(f"expected true, false or a side of 32 to {MAX_IMAGE_SIZE} pixels")
    return size


def _parse_precision(value: Any) -> Any:
    return {"16": 16, "fp16": 16, "32": 32, "fp32": 32}.get(str(value).lower(), value)


def _parse_fraction(value: Any) -> Any:
    """Check Ultralytics' forms of `fraction`: a ratio, an image count, or one of those for train, val and test."""
    items = list(value) if isinstance(value, list | tuple) else [value]
    is_valid = all(type(item) in (int, float) and item >= 0 and (item <= 1 or type(item) is int) for item in items)
    if not (is_valid and 1 <= len(items) <= 3 and all(items[:2])):
        raise ValueError("expected a ratio in (0, 1], an image count, or a list of them for [train, val, test]")
    return items if isinstance(value, list | tuple) else value


def _resolve_tracker(name: str) -> str:
    """Return the path of a tracker's YAML file, given that path or the name of one that Ultralytics ships."""
    built_in = {path.stem: path for path in sorted(ULTRALYTICS_TRACKERS.glob("*.yaml"))}
    path = Path(name) if Path(name).is_file() else built_in.get(name.removesuffix(".yaml"))
    if path is None or path.suffix not in (".yaml", ".yml"):
        raise ValueError(f"expected a YAML file or one of {', '.join(built_in)}")
    config = YAML.load(path)
    if config.get("tracker_type") not in tuple(built_in):
        raise ValueError(f"tracker_type in {path} must be one of {', '.join(built_in)}")
    if missing := sorted(TRACKER_KEYS.intersection(YAML.load(built_in[config["tracker_type"]])) - set(config)):
        raise ValueError(f"{path} lacks {', '.join(missing)}")
    return str(path.absolute())


Fraction = Annotated[float, Field(ge=0, le=1)]
Text = Annotated[str, BeforeValidator(_to_text), Field(min_length=1)]
ImageSize = Annotated[  # (height, width), rounded up to the stride as in Ultralytics
    list[Annotated[int, Field(ge=32, le=MAX_IMAGE_SIZE)]],
    Field(min_length=1, max_length=2),
    BeforeValidator(_to_list),
    AfterValidator(_round_image_size),
]
Precision = Annotated[Literal[16, 32], BeforeValidator(_parse_precision)]
# These two names mean something else in Ultralytics, whose defaults therefore select ours.
TaskName = Annotated[Text | None, BeforeValidator(lambda value: None if value == "detect" else value)]
ProfileName = Annotated[Text | None, BeforeValidator(lambda value: None if value is False else value)]
TileSize = Annotated[bool | int, Field(union_mode="left_to_right"), AfterValidator(_validate_tile_size)]
CompileMode = bool | Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]


class Settings(BaseModel):
    """A name that Ultralytics also has means the same here. None selects the model's own value."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())

    device: Any = None  # "cpu" or a GPU's index; by default the first GPU if there is one
    verbose: bool = True  # show progress


class DatasetSettings(Settings):
    data: Text | None = None  # a dataset's directory or YAML file; by default the checkpoint's
    task: TaskName = None  # "all", or "pedestrian" to merge the person classes and drop the rest
    classes: Annotated[list[StrictInt | str], BeforeValidator(_to_list)] | None = None  # keep only these labels
    single_cls: bool = False  # merge all classes into one, named "item"
    fraction: Annotated[Any, AfterValidator(_parse_fraction)] = 1.0  # the first images of the training split
    cache: bool | Literal["ram", "disk"] = True  # keep decoded training images in the disk cache
    workers: NonNegativeInt | None = None  # accepted for Ultralytics' scripts, and without effect
    plots: bool = False  # write curves and a confusion matrix
    deterministic: bool = True  # accepted for Ultralytics' scripts, and without effect


class TrainSettings(DatasetSettings):
    """Everything but the fields of `Recipe`."""

    profile: ProfileName = None  # start from this profile's recipe for the model
    plots: bool = True  # write curves, a confusion matrix and sample batches to the run directory
    save_period: int = -1  # save a checkpoint every this many epochs; a value below 1 saves none
    pretrained: bool | Text = Field(True, union_mode="left_to_right")  # initial weights; True uses the loaded ones
    project: Text = "runs"  # the parent of the run directory
    name: Text | None = None  # the run directory; by default the model's name and a hash of the run
    exist_ok: bool = False  # overwrite a finished run of the same name
    resume: bool = True  # continue an interrupted run with the same settings and data
    save: bool = True  # False writes no run directory
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0  # determines initialization, data order and augmentation
    compile: CompileMode | None = None  # use torch.compile, or this mode of it


class TileSettings(BaseModel):
    """Sliced inference, for `val`, `predict` and `track`."""

    tile: TileSize = False  # a tile's side in source pixels, or True for `imgsz`
    tile_overlap: Annotated[float, Field(ge=0, le=0.9)] = Tiling.overlap  # the fraction that adjacent tiles share

    @model_validator(mode="after")
    def _require_tile(self) -> Self:
        if not self.tile and self.tile_overlap != Tiling.overlap:
            raise ValueError("tile_overlap applies only with tile=True or a tile size")
        return self

    def get_tiling(self, imgsz: Sequence[int], max_detections: int | None) -> Tiling | None:
        """Return the tiles for an input of `imgsz` (height, width), or None without `tile`."""
        size = imgsz if self.tile is True else (self.tile, self.tile)
        return Tiling(size, self.tile_overlap, max_detections) if self.tile else None


class ValSettings(DatasetSettings, TileSettings):
    """Everything but `VAL_RECIPE_FIELDS`."""

    split: Text = "val"
    save: Literal[False] = False
    protocol: Text = "ultralytics"  # of the error analysis, the plots and the report
    report: Text | None = None  # the path of an HTML report to write
    project: Text = "runs/detect"  # with `plots=True`, the plots and the report go to project/name
    name: Text = "val"  # numbered if that directory exists
    save_dir: Text | None = None  # an exact directory, instead of project/name
    exist_ok: bool = False  # overwrite the files in project/name


class InferenceSettings(Settings):
    """Shared by `predict`, `track` and `export`."""

    imgsz: ImageSize | None = None  # the input size: one side, or height and width
    batch: Annotated[int, Field(ge=1, le=4096)] = 1  # images or frames per forward pass
    conf: Fraction | None = None  # the score threshold
    iou: Fraction | None = None  # the IoU threshold of NMS
    max_det: PositiveInt | None = None  # the maximum number of detections per image
    agnostic_nms: bool = False  # suppress overlapping boxes of different classes too
    half: bool | None = None  # True is `quantize=16`
    quantize: Precision | None = None  # the bits per float: 16 or 32
    exist_ok: bool = False  # overwrite earlier output

    @property
    def precision(self) -> int | None:
        """The bits per float that `quantize` or `half` asks for, if either does."""
        return self.quantize or {True: 16, False: 32, None: None}[self.half]


class PredictSettings(InferenceSettings, TileSettings):
    """The settings of `predict`."""

    stream: bool = False  # return a generator, which runs in bounded memory
    count_tracks: bool | None = None  # `predict` tracks a video's boxes to count objects; by default, if it saves files
    runtime: Literal["auto", "fastest", "torch"] = "auto"  # the CPU runtime of the layers before the head
    classes: Annotated[list[StrictInt | str], BeforeValidator(_to_list)] | None = None  # names or indices to keep
    rect: bool = True  # pad only to a multiple of 32, not to all of `imgsz`
    vid_stride: PositiveInt = 1  # process every `vid_stride`-th video frame
    stream_buffer: bool = False  # queue a live stream's frames instead of dropping them
    embed: Annotated[list[int], BeforeValidator(_to_list)] | None = None  # return the embeddings of these layers
    visualize: bool = False  # write each image's LayerCAM overlay, as <stem>_cam.jpg
    compile: CompileMode = False  # use torch.compile, or this mode of it
    channels_last: bool | None = None  # the memory layout of Ultralytics' own forward pass
    dnn: bool = False  # run a float32 ONNX export in OpenCV instead of ONNX Runtime

    project: Text | None = None  # the parent of the output directory
    name: Text | None = None  # the output directory; numbered if it exists
    save_dir: Text | None = None  # an exact output directory, instead of project/name
    save: bool = False  # write annotated images or videos
    save_txt: bool = False  # write a YOLO label file per image or frame
    save_conf: bool = False  # add scores to the label files
    save_crop: bool = False  # write each detection's crop
    save_frames: bool = False  # write a video's annotated frames as images too
    show: bool = False  # display the annotated images in a window
    show_boxes: bool = True  # draw boxes
    show_conf: bool = True  # draw scores
    show_labels: bool = True  # draw class names, track ids and the legend
    line_width: Annotated[int, Field(ge=1, le=1000)] | None = None  # in pixels; by default from the image size


class TrackSettings(PredictSettings):
    """The settings of `track`."""

    tracker: Annotated[Text, AfterValidator(_resolve_tracker)] | None = None  # a YAML file or a tracker's name
    persist: bool = False  # continue the tracks of the previous call


class ExportSettings(InferenceSettings):
    """The settings of `export`. `format` is "onnx" or "openvino"."""

    format: Annotated[Literal["onnx", "openvino"], BeforeValidator(lambda value: str(value).lower())] = "onnx"
    dynamic: bool | None = None  # accept any batch size and image size
    nms: bool | None = None  # embed NMS in the graph
    opset: Annotated[int, Field(ge=14, le=20)] | None = None  # the ONNX operator set
    simplify: bool = False  # simplify the ONNX graph with onnxslim


def parse_settings[Schema: BaseModel](
    schema: type[Schema], values: Mapping[str, Any], other_names: Collection[str] = ()
) -> Schema:
    """Validate keyword arguments, or raise a `ReproError` that names the invalid ones.

    Args:
        schema: The settings of one command.
        values: The user's keyword arguments. Text such as "no" is converted to the field's type.
        other_names: Names that are valid too, and that the caller passes to `apply_overrides`.
    """
    known = [*schema.model_fields, *other_names]
    values = remove_upstream_defaults(values, known, _list_command_settings())
    _require_known(values, known, "setting")
    # Ultralytics' None selects a default, as for `project`. For `classes` it clears a checkpoint's selection.
    unset = {name for name, value in values.items() if value is None is DEFAULT_CFG_DICT.get(name, 0)} - {"classes"}
    values = {name: value for name, value in values.items() if name not in (*unset, *other_names)}
    return _validate(schema, values, "Invalid setting")


def _list_command_settings() -> dict[str, Collection[str]]:
    return {
        "train": [*TrainSettings.model_fields, *Recipe.model_fields],
        "val": [*ValSettings.model_fields, *VAL_RECIPE_FIELDS],
        "predict": list(PredictSettings.model_fields),
        "track": list(TrackSettings.model_fields),
        "export": list(ExportSettings.model_fields),
    }


def remove_unset_thresholds(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` without a `conf`, `iou` or `max_det` of None, which is Ultralytics' default for each."""
    return {
        name: value for name, value in values.items() if value is not None or name not in ("conf", "iou", "max_det")
    }


def apply_overrides(recipe: Recipe, values: Mapping[str, Any], names: Collection[str]) -> Recipe:
    """Return `recipe` with the `values` whose keys are in `names`, validated."""
    overrides = {name: value for name, value in values.items() if name in names}
    return _validate(Recipe, recipe.model_dump() | overrides, "Invalid setting")


def parse_builder_options(model: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Validate `options`, which may include `classes`, against the type annotations of the model's builder."""
    module, function = get_model_spec(model).builder.split(":")
    parameters = list(inspect.signature(getattr(import_module(module), function)).parameters.values())[1:]
    fields: dict[str, Any] = {"classes": (PositiveInt, None)}
    fields |= {each.name: (Any if each.annotation is each.empty else each.annotation, None) for each in parameters}
    _require_known(options, fields, "option")
    schema = create_model("Options", __config__=ConfigDict(allow_inf_nan=False), **fields)
    return _validate(schema, options, f"Invalid option of {model}").model_dump(exclude_unset=True)


def _require_known(names: Collection[str], known: Collection[str], kind: str) -> None:
    if unknown := sorted(set(names) - set(known)):
        closest = difflib.get_close_matches(unknown[0], known, n=1)
        hint = f"Did you mean {closest[0]}? " if closest else ""
        raise ReproError(f"There is no {kind} {', '.join(unknown)}. {hint}The {kind}s are: {', '.join(sorted(known))}.")


def _validate[Schema: BaseModel](schema: type[Schema], values: Mapping[str, Any], context: str) -> Schema:
    with convert_errors(context):
        parsed = schema(**values)
    for name, value in values.items():
        if isinstance(value, bool) and not isinstance(getattr(parsed, name), bool | None):  # pydantic reads True as 1
            raise ReproError(f"{context}: {name}: expected a number, not {value}")
    return parsed


def parse_devices(device: Any) -> list[torch.device]:
    """Return the devices named by one value, a list or comma-separated text. None selects the default device."""
    names = device if isinstance(device, list | tuple) else str("" if device is None else device).split(",")
    return [select_device(str(name).strip()) for name in names or [""]]


def parse_device(device: Any) -> torch.device:
    """As `parse_devices`, for a command that runs on one device."""
    first, *others = parse_devices(device)
    if others:
        raise ReproError(f"device={device} names several devices, which only train supports.")
    return first


def parse_inference_device(device: Any, is_openvino: bool) -> torch.device | str:
    """As `parse_device`, but also accept Apple's "mps" and, for an OpenVINO export, devices such as "intel:gpu"."""
    if (str(device) == "mps" and torch.backends.mps.is_available()) or (
        is_openvino and str(device).startswith("intel:")
    ):
        return str(device)
    return parse_device(device)


def resolve_class_indices(classes: list[int | str], names: Mapping[int, str], owner: str = "model") -> list[int]:
    """Convert the `classes` setting, whose items are class indices or names, to indices."""
    indices: dict[int | str, int] = {name: index for index, name in names.items()}
    indices |= {index: index for index in names}
    if unknown := [each for each in classes if each not in indices]:
        known = ", ".join(f"{index} ({name})" for index, name in names.items())
        raise ReproError(f"classes: the {owner} has no class {unknown[0]!r}. Its classes are {known}.")
    return [indices[each] for each in classes]


def get_default_recipe(model: str, profile: str | Path | None) -> tuple[Recipe, dict[str, Any]]:
    """Return the default recipe and builder options of `model`: its paper's in `profile`, or else the library's."""
    if profile is None:
        return apply_overrides(DEFAULT_RECIPE, get_model_spec(model).recipe, Recipe.model_fields), {}
    setup = load_profile(profile).get_setup(get_model_spec(model).setup)
    return setup.get_recipe(model), setup.get_options(model)
