"""A paper's table as data: its rows as runs, beside the published values."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from repro.models.registry import resolve_model
from repro.runs.data_sources import CLASS_COUNTS
from repro.runs.profile import Profile, load_profile
from repro.runs.run import Run
from repro.runs.weight_files import get_pretrained_digest

COCO_CLASS_COUNT = 80  # papers often quote a baseline's size for COCO's classes

PUBLISHED_TABLE_DIRECTORY = Path(__file__).with_name("published")


@dataclass(frozen=True)
class Row:
    """One table row. `options` must omit values that equal the model's defaults, so that equal runs share a key."""

    model: str
    options: dict[str, Any] = field(default_factory=dict)
    recipe: dict[str, Any] = field(default_factory=dict)  # overrides of the profile's recipe
    setup: str | None = None  # overrides the table's setup
    imgsz_scale: float = 1  # multiplies the recipe's `imgsz`
    long: bool = False  # multiplies the recipe's `epochs` by the profile's `longer`

    def __post_init__(self) -> None:
        # A model YAML file is read now, so that the run's key holds its layers and not its path.
        for name, value in zip(("model", "options"), resolve_model(self.model, self.options), strict=True):
            object.__setattr__(self, name, value)

    def but(self, **options: Any) -> Row:
        """Return a copy with these builder `options` added or replaced."""
        return replace(self, options=self.options | options)


@dataclass(frozen=True)
class Table:
    """`rows` has the labels of the published table's first column. Published rows that it omits are only quoted."""

    name: str
    title: str
    rows: dict[str, Row]
    baseline: str | None = None  # the row that gains are measured from
    setup: str = "dgf"
    task: str = "pedestrian"
    protocol: str = "ultralytics"  # the scoring protocol closest to the paper's
    previous: Table | None = None  # each row starts from the weights of that table's row with the same label and seed

    def list_stages(self) -> list[Table]:
        """Return the chain of `previous` tables in training order, ending with this one."""
        return [*self.previous.list_stages(), self] if self.previous else [self]

    def count_classes(self, dataset: str) -> int:
        """Return the number of classes that the table's task has in `dataset`."""
        return CLASS_COUNTS[dataset] if self.task == "all" else 1

    def get_setup_name(self, label: str) -> str:
        """Return the name of the profile setup that the row `label` uses."""
        return self.rows[label].setup or self.setup

    def build_run(self, label: str, profile: Profile, seed: int = 0) -> Run:
        """Return the run specification of the row `label` under `profile`."""
        row, setup = self.rows[label], profile.get_setup(self.get_setup_name(label))
        base_recipe = setup.get_recipe(row.model)
        epochs = base_recipe.epochs * (profile.longer if row.long else 1)
        scaled_fields = {"imgsz": max(round(base_recipe.imgsz * row.imgsz_scale / 32) * 32, 64), "epochs": epochs}
        recipe = base_recipe.model_validate(base_recipe.model_dump() | scaled_fields | row.recipe)
        options = setup.get_options(row.model) | row.options
        return Run(
            model=row.model,
            options=options,
            dataset=setup.dataset,
            task=self.task,
            recipe=recipe,
            seed=seed,
            pretrained=None if self.previous else get_pretrained_digest(profile, setup, row.model, options),
            previous=self.previous.build_run(label, profile, seed) if self.previous else None,
        )


NetworkSpec = tuple[str, int, dict[str, Any]]  # model name, class count, builder options


def get_full_width_network(table: Table, label: str) -> NetworkSpec:
    """Return a row's network at the paper's width, whatever width a profile trains it at."""
    row, dataset = table.rows[label], load_profile("paper").get_setup(table.get_setup_name(label)).dataset
    return row.model, table.count_classes(dataset), row.options
