"""A table of image sizes, for analyzing labels without their images."""

import re
from pathlib import Path

from repro.data import images, limits
from repro.data.parsing.delimited_text import read_text, split_fields
from repro.errors import ReproError

_NAME_COLUMNS = ("stem", "name", "image", "file", "filename", "file_name")


def read_sizes(path: Path) -> dict[str, tuple[int, int]]:
    """Return each image's width and height by stem, from a CSV that has the columns `stem`, `width` and `height`."""
    lines = enumerate(read_text(path).replace('"', "").split("\n"), 1)
    rows = ((number, split_fields(line)) for number, line in lines)
    headers = ([field.lower() for field in fields] for _, fields in rows)
    header = next((fields for fields in headers if {"width", "height"} <= set(fields)), [])
    name_column = next((column for column in _NAME_COLUMNS if column in header), None)
    if name_column is None:
        raise ReproError(f"{path}: no line names the columns stem, width and height")
    sizes: dict[str, tuple[int, int]] = {}
    for number, fields in rows:
        if not any(fields):
            continue
        row, location = dict(zip(header, fields, strict=False)), f"{path}, line {number}"
        if any(fields[len(header) :]) or not row.get(name_column):
            raise ReproError(f"{location}: not a row of {', '.join(header)}")
        name = Path(row[name_column])
        stem = name.stem if name.suffix.lower() in images.SUFFIXES else name.name
        size = _parse_length(location, row, "width"), _parse_length(location, row, "height")
        if sizes.setdefault(stem, size) != size:
            raise ReproError(f"{location}: {stem} has another size on an earlier line")
    return sizes


def _parse_length(location: str, row: dict[str, str], column: str) -> int:
    text = row.get(column, "")
    # Three decimals are rejected, since 1.000 may mean 1000.
    match = re.fullmatch(r"\d+([.,]00?)?|\d[.,]\d+e\+?0?\d", text, re.IGNORECASE | re.ASCII)
    value = float(text.replace(",", ".")) if match else 0.0
    if not (0 < value <= limits.COORDINATE and value.is_integer()):
        raise ReproError(f"{location}: {column} is {text!r}, which is not a positive integer")
    return int(value)
