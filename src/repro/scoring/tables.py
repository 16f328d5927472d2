"""A result of `repro score` as tables of text, for the terminal and for the HTML report."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from repro.scoring.protocols import PROTOCOLS

_LISTED_CONFUSIONS = 10

Table = list[dict[str, str]]


def describe_conditions(result: Mapping[str, Any]) -> str:
    """Return one line that says what was scored, and how."""
    task = f", task {result['task']}" if "task" in result else ""
    return (
        f"{result['dataset']} {result['split']}{task}, {result['protocol']} protocol: {result['images']:,} images in "
        f"{result['scenes']:,} scenes, {result['boxes']:,} boxes, up to {result['effective_cap']:,} detections an image"
    )


def build_tables(result: Mapping[str, Any]) -> dict[str, Table]:
    """Return a table for each section that `result` has, by the section's name."""
    tables = {
        "scores": _build_score_table(result),
        "per_class": _build_table("class", result["per_class"]),
        "sizes": build_size_table(result["sizes"]),
    }
    if "errors" in result:
        errors, metric = result["errors"], PROTOCOLS[result["protocol"]].first_metric
        tables["errors"] = build_error_table(errors, metric, result["confusion"]["confidence"])
        costs = {name: {key: each["per_class"][name] for key, each in errors.items()} for name in result["per_class"]}
        tables["class_errors"] = _build_table("cost by class", costs)
        tables["confusions"] = _build_confusion_table(result["confusion"])
    for rule, levels in result.get("levels", {}).items():
        nonempty_levels = {level: group for level, group in levels.items() if group["boxes"]}
        tables[f"levels_{rule}"] = _build_table(f"level ({rule} rule)", nonempty_levels)
    if "occlusion" in result:
        tables["occlusion"] = _build_table("subset", {"most occluded": result["occlusion"]})
    return {name: table for name, table in tables.items() if table}


def build_size_table(sizes: Mapping[str, Mapping[str, Any]]) -> Table:
    return _build_table("size (coco protocol)", sizes)


def build_error_table(errors: Mapping[str, Mapping[str, Any]], metric: str, confidence: float) -> Table:
    """Tabulate `Analysis.errors`, whose costs are in `metric` and whose confident counts are above `confidence`."""
    headers = {"ap_cost": f"{metric} cost", "count": "count", "confident_count": f"score > {confidence:g}"}
    return _build_table(
        "error", {name: {header: error[key] for key, header in headers.items()} for name, error in errors.items()}
    )


def _build_score_table(result: Mapping[str, Any]) -> Table:
    rows = []
    for key in (key for key, value in result.items() if isinstance(value, float)):
        row = {"score": key, "value": f"{result[key]:.{3 if key == 'confidence' else 2}f}"}
        if result["intervals"]:
            row["95 % interval"] = _format_interval(result["intervals"].get(key))
        if "baseline" in result:
            row["baseline"] = f"{result['baseline'][key]:.{3 if key == 'confidence' else 2}f}"
            row["gain"] = f"{result['gain'][key]:+.2f}" if key in result["gain"] else ""
            row["paired 95 % interval"] = _format_interval(result["gain_intervals"].get(key))
        rows.append(row)
    return rows


def _build_confusion_table(confusion: Mapping[str, Any]) -> Table:
    """List the `_LISTED_CONFUSIONS` largest counts between two different classes."""
    classes, matrix = confusion["classes"], np.array(confusion["matrix"])
    counts = matrix[:-1, :-1] * ~np.eye(len(classes), dtype=bool)
    cells = sorted(zip(*counts.nonzero(), strict=True), key=lambda cell: -counts[cell])[:_LISTED_CONFUSIONS]
    return [
        {
            "true class": classes[true],
            "predicted as": classes[predicted],
            "count": f"{counts[predicted, true]:,}",
            "% of the class": f"{100 * counts[predicted, true] / matrix[:, true].sum():.1f}",
        }
        for predicted, true in cells
    ]


def _build_table(index_header: str, rows: Mapping[str, Mapping[str, Any]]) -> Table:
    return [
        {index_header: name} | {key: _format_number(value) for key, value in row.items()} for name, row in rows.items()
    ]


def _format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else f"{value:,}"


def _format_interval(interval: tuple[float, float] | None) -> str:
    return "{:.2f} to {:.2f}".format(*interval) if interval else ""
