"""Profiles: the data, training budget and default rows of a sweep, read from TOML."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveInt, StringConstraints, field_validator

from repro.config.recipe import Recipe
from repro.errors import ReproError, convert_errors
from repro.models.registry import get_model_spec

BUILT_IN_PROFILE_DIRECTORY = Path(__file__).with_name("profiles")
DatasetName = Annotated[str, StringConstraints(to_lower=True)]  # accepts "VisDrone"


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class DatasetConfig(_FrozenModel):
    """How a profile uses one dataset."""

    scored: tuple[Literal["val", "test"], ...]  # tables show the last of these
    # Files with one image name per line, relative to the profile. None selects the whole split.
    train_images: Path | None = None
    val_images: Path | None = None
    test_images: Path | None = None
    complete: bool = False  # reject anything but the whole official dataset
    optional: bool = False  # if the dataset is missing, skip its runs instead of failing


class Setup(_FrozenModel):
    """The dataset, model options and recipe that a group of rows shares."""

    dataset: DatasetName
    options: dict[str, Any] = {}  # builder options for every model, such as a reduced width
    model_options: dict[str, dict[str, Any]] = {}  # builder options by model; they override `options`
    recipe: Recipe
    pretrained: dict[str, Path] | Path = {}  # initial weights, by model or for all, relative to the profile
    equal_time: dict[str, PositiveInt] = {}  # `epoch_steps` by model, chosen to equalize training time

    @field_validator("model_options")
    @classmethod
    def _check_model_names(cls, model_options: dict[str, Any]) -> dict[str, Any]:
        for model in model_options:
            get_model_spec(model)
        return model_options

    def get_options(self, model: str) -> dict[str, Any]:
        """Return the builder options of `model` in this setup."""
        return self.options | self.model_options.get(model, {})

    def get_recipe(self, model: str) -> Recipe:
        """Return the recipe with the `equal_time` epoch length of `model`, and an unchanged warm-up step count."""
        if not (epoch_steps := self.equal_time.get(model)):
            return self.recipe
        warmup_epochs = round(self.recipe.warmup_epochs * (self.recipe.epoch_steps or epoch_steps) / epoch_steps, 4)
        return self.recipe.model_copy(update={"epoch_steps": epoch_steps, "warmup_epochs": warmup_epochs})


class RowEntry(_FrozenModel):
    """One entry of a profile's `rows`."""

    name: str  # a row ("dgf-table2:A"), a table or a paper, as in `--only`
    seeds: PositiveInt = 1


class Profile(_FrozenModel):
    """The contents of a profile's TOML `file`, whose stem is `name`."""

    name: str
    file: Path
    summary: str
    generated: bool = False  # trains on synthetic scenes, so its records are never published
    longer: PositiveInt = 1  # the epoch multiplier of rows with `long=True`
    requires_gpu: bool = False  # training fails without a usable GPU, and Slurm jobs request one per rank
    jobs_per_gpu: PositiveInt = 1  # concurrent local runs on each GPU, unless `--jobs` is given
    publish_detections: bool = False  # `repro publish` also writes each run's val detections
    rows: tuple[RowEntry, ...] = ()  # what a sweep trains by default, in priority order; empty means every table
    datasets: dict[DatasetName, DatasetConfig]
    setups: dict[str, Setup]

    @field_validator("setups", mode="before")
    @classmethod
    def _resolve_inheritance(cls, setups: Any) -> Any:
        """Merge, in rising precedence: the `like` setup, the `defaults` model's recipe, and a setup's own fields."""
        if not (isinstance(setups, dict) and all(isinstance(fields, dict) for fields in setups.values())):
            return setups  # pydantic reports the type error
        resolved: dict[str, Any] = {}
        for name, fields in setups.items():
            if "like" in fields and fields["like"] not in resolved:
                raise ValueError(f"{name} has like = {fields['like']!r}, which must be defined before it")
            base = resolved.get(fields.pop("like", None), {})
            model_recipe = get_model_spec(str(fields.pop("defaults"))).recipe if "defaults" in fields else {}
            recipe = fields.get("recipe", {})
            if not isinstance(recipe, dict):
                raise ValueError(f"{name}.recipe must be a table of settings, not {recipe!r}")
            resolved[name] = base | fields | {"recipe": base.get("recipe", {}) | model_recipe | recipe}
        return resolved

    def has_setup(self, name: str) -> bool:
        """Return whether the profile defines the setup `name` and that setup's dataset."""
        return name in self.setups and self.setups[name].dataset in self.datasets

    def get_setup(self, name: str) -> Setup:
        """Return the setup `name`. Raises `ReproError` if it or its dataset is not defined."""
        if name not in self.setups:
            raise ReproError(f"{self.file} has no [setups.{name}], which these runs need.")
        if self.setups[name].dataset not in self.datasets:
            raise ReproError(f"{self.file} has no [datasets.{self.setups[name].dataset}], which {name} needs.")
        return self.setups[name]

    def read_image_names(self, dataset: str, split_name: str) -> set[str] | None:
        """Read the `<split_name>_images` list of `dataset`. Returns None if the profile uses the whole split."""
        list_path = getattr(self.datasets[dataset], f"{split_name}_images")
        if list_path is None:
            return None
        lines = (self.file.parent / list_path).read_text("utf-8-sig").splitlines()
        return {line.strip() for line in lines} - {""}


def list_built_in_profiles() -> list[str]:
    """Return the names of the built-in profiles, sorted."""
    return sorted(path.stem for path in BUILT_IN_PROFILE_DIRECTORY.glob("*.toml"))


def load_profile(name: str | Path) -> Profile:
    """Load a built-in profile by name, or a TOML file by path."""
    built_in = {stem: BUILT_IN_PROFILE_DIRECTORY / f"{stem}.toml" for stem in list_built_in_profiles()}
    path = built_in.get(str(name), Path(name).resolve())
    if not path.is_file():
        raise ReproError(f"There is no profile {str(name)!r}. Give {', '.join(built_in)} or a TOML file.")
    if built_in.get(path.stem, path).resolve() != path.resolve() or path.stem == "facts":
        raise ReproError(f"Rename {path}: its records would share a directory with the built-in {path.stem} records.")
    with convert_errors(str(path)):
        return Profile.model_validate(tomllib.loads(path.read_text("utf-8-sig")) | {"name": path.stem, "file": path})
