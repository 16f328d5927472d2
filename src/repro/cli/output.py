"""Options, argument parsing and output formatting that commands share."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from tabulate import tabulate

from repro.errors import ReproError

Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Data = Annotated[
    Path | None, typer.Option("--data", envvar="REPRO_DATA", help="A dataset, or the directory that holds datasets.")
]

TEXT_SETTINGS = {"name", "project", "save_dir", "data"}  # never converted, so that name=1.10 is not 1.1
CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,99})")
FLOAT = re.compile(r"[+-]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=e))(e[+-]?[0-9]+)?", re.IGNORECASE)


def require_data(data: Path | None) -> Path:
    """Return the value of `--data`, or raise if it is missing."""
    if data is None:
        raise ReproError("Name the dataset with --data or REPRO_DATA.")
    return data.expanduser()


def parse_assignments(arguments: Sequence[str] | None, **defaults: Any) -> dict[str, Any]:
    """Parse NAME=VALUE arguments over `defaults`. A value is a number, true, false, null, a [list] or else text."""
    settings = dict(defaults)
    for argument in arguments or ():
        name, separator, text = argument.partition("=")
        if not (name and separator):
            raise ReproError(f"{argument!r} should be NAME=VALUE.")
        settings[name] = text if name in TEXT_SETTINGS else _parse_value(text)
    return settings


def _parse_value(text: str) -> Any:
    if text.startswith("[") and text.endswith("]"):
        return [_parse_scalar(item.strip(" '\"")) for item in text[1:-1].split(",") if item.strip()]
    return _parse_scalar(text)


def _parse_scalar(text: str) -> Any:
    if INTEGER.fullmatch(text):
        return int(text)
    return float(text) if FLOAT.fullmatch(text) else CONSTANTS.get(text.lower(), text)


def format_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Format rows as a plain-text table whose header is their keys."""
    cells = [{key: _format_cell(value) for key, value in row.items()} for row in rows]
    return tabulate(cells, headers="keys", tablefmt="plain", disable_numparse=True)


def print_result(result: Mapping[str, Any], as_json: bool, text: str | None = None) -> None:
    """Print `result` as JSON, or else `text`, which defaults to `result` as a one-row table."""
    typer.echo(json.dumps(result, indent=2, allow_nan=False) if as_json else text or format_table([result]))


def _format_cell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(_format_cell, value))
    return f"{value:.{2 if abs(value) >= 1 else 4}f}" if isinstance(value, float) else str(value)
