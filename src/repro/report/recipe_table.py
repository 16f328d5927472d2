"""The training settings of profiles and of table rows."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from repro.config.recipe import Recipe
from repro.papers import Table
from repro.report.budgets import Budgets
from repro.report.results import get_table, load_published
from repro.report.sheet import Sheet
from repro.runs.profile import load_profile


def build_settings_table(budgets: Budgets) -> Sheet:
    """Return DGF-YOLO's Table 1 beside the recipe of the `paper` profile and of each profile in `budgets`."""
    profiles = [load_profile("paper"), *(results.profile for results in budgets.results)]
    columns = {
        f"{profile.name} profile": _format_recipe(profile.get_setup("dgf").recipe)
        for profile in profiles
        if profile.has_setup("dgf")
    }
    return Sheet(
        pd.DataFrame({"Paper": load_published("dgf-table1")["value"], **columns}), prose=True, name="dgf-table1"
    )


def build_row_table(budgets: Budgets, table: str | Table) -> Sheet:
    """Return the model, options and recipe overrides of each row, with the recipe of each profile that has records."""
    table = get_table(table)
    rows = {
        label: {
            "Model": row.model,
            "Options": _format_settings(row.options) or "defaults",
            "Recipe": _format_settings(row.recipe) or "the profile's",
        }
        for label, row in table.rows.items()
    }
    notes = tuple(
        f"The {results.profile.name} profile's recipe, where it is not the default: "
        f"{_format_settings(results.profile.get_setup(table.setup).recipe.model_dump(exclude_defaults=True))}."
        for results in budgets.select(table)
        if results.profile.has_setup(table.setup)
    )
    return Sheet(pd.DataFrame.from_dict(rows, "index"), notes, prose=True, name=f"{table.name}-rows")


def _format_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def _format_recipe(recipe: Recipe) -> dict[str, str]:
    image_size = f"{recipe.imgsz}x{recipe.imgsz}"
    return {
        "Epochs": f"{recipe.epochs}" + (f", of {recipe.epoch_steps} steps" if recipe.epoch_steps else ""),
        "Input size": f"{recipe.crop}x{recipe.crop}, cropped from {image_size}" if recipe.crop else image_size,
        "Batch size": f"{recipe.batch}",
        "Initial learning rate": _format_exponent(recipe.lr0),
        "Final learning rate": _format_exponent(recipe.lr0 * recipe.lrf),
        "Optimizer": recipe.optimizer,
        "Weight decay": _format_exponent(recipe.weight_decay),
    }


def _format_exponent(value: float) -> str:
    mantissa, exponent = f"{value:e}".split("e")
    return f"{float(mantissa):g}e{int(exponent)}"
