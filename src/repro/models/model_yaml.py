"""Reading and validating an Ultralytics model YAML file, without building it."""

import importlib.util
import re
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator

from repro.errors import ReproError, convert_errors

CONFIG_DIRECTORY = Path(__file__).with_name("configs")
MAX_FILE_BYTES = 2**20
MAX_LAYERS = 1000  # of the backbone, and of the head
MAX_REPEATS = 100
MAX_ARGUMENT = 2**14

_Integer = Annotated[int, Field(strict=True, ge=-MAX_ARGUMENT, le=MAX_ARGUMENT)]
_Scalar = (
    StrictBool
    | _Integer
    | Annotated[float, Field(strict=True, ge=-MAX_ARGUMENT, le=MAX_ARGUMENT)]
    | Annotated[str, Field(max_length=200)]
    | None
)
_Row = tuple[
    _Integer | Annotated[list[_Integer], Field(min_length=1, max_length=32)],
    Annotated[int, Field(ge=1, le=MAX_REPEATS)],
    str,
    Annotated[list[_Scalar | Annotated[list[_Scalar], Field(max_length=32)]], Field(max_length=32)],
]
_Multiple = Annotated[float, Field(gt=0, le=8)]


class Architecture(BaseModel):
    """The keys of a model YAML file that determine its layers. Others are ignored, as Ultralytics ignores them."""

    model_config = ConfigDict(allow_inf_nan=False)

    backbone: Annotated[list[_Row], Field(min_length=1, max_length=MAX_LAYERS)]
    head: Annotated[list[_Row], Field(min_length=1, max_length=MAX_LAYERS)]
    scale: str | None = None
    scales: dict[str, tuple[_Multiple, _Multiple, Annotated[int, Field(gt=0)]]] | None = None
    depth_multiple: _Multiple = 1.0
    width_multiple: _Multiple = 1.0
    activation: Annotated[str, Field(max_length=200)] | None = None
    reg_max: Annotated[int, Field(ge=1, le=64)] = 16

    @model_validator(mode="after")
    def _select_scale(self) -> Self:
        scales = self.scales or {}
        self.scale = self.scale or next(iter(scales), None)
        if scales and self.scale not in scales:
            raise ValueError(f"scale must be one of {', '.join(scales)}, not {self.scale!r}")
        self.scales = {self.scale: scales[self.scale]} if scales and self.scale else None
        return self


def is_yaml_name(name: str | Path) -> bool:
    """Whether `name` has the suffix of a YAML file."""
    return str(name).lower().endswith((".yaml", ".yml"))


def find_model_yaml(name: str | Path) -> Path:
    """Return the file `name` or, for a bare name, one that this package or Ultralytics ships.

    As in Ultralytics, "yolo12s-mine.yaml" also finds "yolo12-mine.yaml".
    """
    path = Path(name).expanduser()
    candidates = [path, path.with_name(re.sub(r"(\d+)[nslmx]", r"\1", path.name, count=1))]
    if len(path.parts) == 1 and (ultralytics := importlib.util.find_spec("ultralytics")):
        directories = CONFIG_DIRECTORY, Path(str(ultralytics.origin)).parent / "cfg" / "models"
        shipped = {file.name: file for directory in directories for file in directory.rglob("*.yaml")}
        candidates += [shipped[each.name] for each in candidates if each.name in shipped]
    if not (found := next(filter(Path.is_file, candidates), None)):
        raise ReproError(f"There is no file {path}.")
    return found


def read_architecture(name: str | Path, scale: str | None = None) -> dict[str, Any]:
    """Return the `Architecture` of a model YAML file as JSON values, with only the selected scale.

    Args:
        name: As for `find_model_yaml`.
        scale: A key of the file's `scales`. The default is the letter in a name such as "yolo12s.yaml", then the file's
            `scale`, and then its first scale.
    """
    contents = _read_mapping(name)
    if scale and not contents.get("scales"):
        raise ReproError(f"{name} has no `scales`, so scale={scale!r} cannot be selected.")
    letter = re.search(r"yolov?\d+([nslmx])", Path(name).stem)
    contents["scale"] = scale or (letter[1] if letter else contents.get("scale"))
    return validate_architecture(contents, str(name))


def read_class_count(name: str | Path) -> int:
    """Return the `nc` of a model YAML file, or 1 if it has none."""
    class_count = _read_mapping(name).get("nc", 1)
    if type(class_count) is not int or not 1 <= class_count <= MAX_ARGUMENT:
        raise ReproError(f"{name}: nc must be an integer from 1 to {MAX_ARGUMENT}, not {class_count!r}.")
    return class_count


def validate_architecture(contents: Any, source: str) -> dict[str, Any]:
    """Return `contents` as `read_architecture` does, or raise a `ReproError` that starts with `source`."""
    with convert_errors(source):
        return Architecture.model_validate(contents).model_dump(mode="json", exclude_defaults=True)


def _read_mapping(name: str | Path) -> dict[str, Any]:
    path = find_model_yaml(name)
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ReproError(f"{path} is larger than the {MAX_FILE_BYTES:,} bytes that a model YAML file may have.")
    try:
        contents = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise ReproError(f"{path} is not valid YAML: {error}") from None
    if not (isinstance(contents, dict) and {"backbone", "head"} <= contents.keys()):
        raise ReproError(f"{path} is not a model YAML file: it needs the keys `backbone` and `head`.")
    return contents
