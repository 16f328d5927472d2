"""A parser for delimited text files with one row of numbers on each line, as programs and spreadsheets save them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from repro.data import limits
from repro.errors import ReproError

_SEPARATORS = ";\t|,"  # the comma is last, since with any other separator it is a decimal mark
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE | re.ASCII)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]([.,])\d{3}(?![\d.,eE])")
_HEADER_ALIASES = {
    "left": "left bboxleft x1 xmin",
    "top": "top bboxtop y1 ymin",
    "right": "right x2 xmax",
    "bottom": "bottom y2 ymax",
    "centre x": "cx xc xcenter xcentre centerx centrex",
    "centre y": "cy yc ycenter ycentre centery centrey",
    "width": "width bboxwidth w",
    "height": "height bboxheight h",
    "score": "score conf confidence",
    "class": "class cls classid category categoryid objectcategory label",
    "truncation": "truncation",
    "occlusion": "occlusion",
}
_COLUMN_BY_ALIAS = {header: column for column, headers in _HEADER_ALIASES.items() for header in headers.split()}


@dataclass(frozen=True, eq=False)
class Rows:
    """The parsed rows of a file, with their line numbers for error messages."""

    path: Path
    values: NDArray[np.float64]  # (N, columns)
    lines: Sequence[int]
    warnings: list[str]

    def reject(self, is_invalid: NDArray[np.bool_], cause: str, values: NDArray[np.float64] | None = None) -> None:
        """Raise `ReproError` for the first row in the mask `is_invalid`, with `cause` formatted with its value."""
        if is_invalid.any():
            row = int(is_invalid.argmax())
            cause = cause if values is None else cause.format(f"{values[row]:g}")
            raise ReproError(f"{self.path}, line {self.lines[row]}: {cause}")

    def add_warnings(self, mask: NDArray[np.bool_], message: str) -> None:
        """Record `message` for each row in the (N,) `mask`."""
        self.warnings.extend(f"{self.path}, line {self.lines[row]}: {message}" for row in mask.nonzero()[0].tolist())

    def parse_integers(self, column: int, first: int, last: int, name: str) -> NDArray[np.int64]:
        """Return a column as (N,) integers, which must be from `first` to `last`. Errors call it `name`."""
        values = self.values[:, column]
        unknown = (values < first) | (values > last) | (values % 1 != 0)
        self.reject(unknown, f"unknown {name} {{}}; expected {first} to {last}", values)
        return values.astype(np.int64)


def read_text(path: Path, max_bytes: int = limits.TEXT_BYTES) -> str:
    """Read a UTF-8 file of at most `max_bytes`, with or without a byte-order mark."""
    limits.require_within(path, path.stat().st_size, max_bytes, "bytes")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ReproError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def read_rows(
    path: Path,
    columns: Sequence[str],
    required: int | None = None,
    most_rows: int = limits.BOXES_PER_IMAGE,
    reduce_row: Callable[[list[float]], list[float]] | None = None,
) -> Rows:
    """Parse a file of numeric rows.

    Args:
        path: The file.
        columns: The column names, for checking a header and for error messages.
        required: The minimum number of columns; the others are 0 if absent. None requires all of them.
        most_rows: The limit on the number of rows.
        reduce_row: Converts a row that has more values than `columns`.

    Raises:
        ReproError: A row is malformed or a limit is exceeded. The message names the line.
    """
    field_counts = range(required or len(columns), len(columns) + 1)
    warnings: list[str] = []
    text = read_text(path, limits.TEXT_BYTES if reduce_row else most_rows * limits.ROW_BYTES)
    lines = _extract_data_lines(path, text, columns, field_counts, warnings)
    limits.require_within(path, len(lines), most_rows, "boxes")
    if reduce_row:
        lines = {number: _reduce_line(line, len(columns), reduce_row) for number, line in lines.items()}
    values = np.zeros((len(lines), len(columns)))
    if lines:
        parsed = _parse_lines(path, lines, columns, field_counts)
        values[:, : parsed.shape[1]] = parsed
    rows = Rows(path, values, list(lines), warnings)
    if not (np.abs(values) <= limits.COORDINATE).all():
        for name, column in zip(columns, values.T, strict=True):
            rows.reject(~np.isfinite(column), f"{name} is {{}}, which is not finite", column)
            rows.reject(abs(column) > limits.COORDINATE, f"{name} is {{}}; the limit is {limits.COORDINATE:,}", column)
    return rows


def read_first_row(path: Path) -> list[float]:
    """Return the first all-numeric line, from which a file's format can be detected, or an empty list."""
    for line in read_text(path, limits.DETECTIONS_PER_IMAGE * limits.ROW_BYTES).replace('"', "").split("\n"):
        fields = split_fields(line.strip().rstrip(_SEPARATORS + " "))
        if fields and all(map(_NUMBER.fullmatch, fields)):
            return [float(field.replace(",", ".")) for field in fields]
    return []


def _extract_data_lines(
    path: Path, text: str, columns: Sequence[str], field_counts: range, warnings: list[str]
) -> dict[int, str]:
    """Return the data lines by line number, without quotes and trailing separators."""
    lines: dict[int, str] = {}
    header: list[str] = []
    seen: dict[str, int] = {}
    for number, raw in enumerate(text.replace('"', "").split("\n"), 1):
        raw = raw.strip()
        line = raw.rstrip(_SEPARATORS + " ")
        if not line:
            continue
        if (line[0] == "#" and not _SPREADSHEET_ERROR.match(line)) or (not lines and _is_header(line)):
            header = split_fields(line.lstrip("# "))
            _check_header(f"{path}, line {number}", header, columns, field_counts)
            warnings.append(f"{path}, line {number}: a header or comment, skipped")
            continue
        if len(line) < len(raw):
            warnings.append(f"{path}, line {number}: a trailing separator")
        if seen.setdefault(line, number) != number:
            warnings.append(f"{path}, line {number}: repeats line {seen[line]}")
        lines[number] = line
    if header and not lines and not any(map(_get_column_name, header)) and not text.lstrip().startswith("#"):
        raise ReproError(f"{path}, line 1: text, where rows of {', '.join(columns)} belong")
    return lines


def _reduce_line(line: str, column_count: int, reduce_row: Callable[[list[float]], list[float]]) -> str:
    fields = split_fields(line)
    if len(fields) <= column_count or not all(map(_NUMBER.fullmatch, fields)):
        return line
    values = reduce_row([float(field.replace(",", ".")) for field in fields])
    return (_detect_separator(line) or " ").join(f"{value:.17g}" for value in values)


def _detect_separator(line: str) -> str | None:
    return next((separator for separator in _SEPARATORS if separator in line), None)


def split_fields(line: str) -> list[str]:
    """Split a line at its separator, or at whitespace if it has none."""
    return [field.strip() for field in line.split(_detect_separator(line))]


def _is_header(line: str) -> bool:
    """Return whether a line is a title or column names, and not a data row with a few invalid fields."""
    fields = split_fields(line)
    numbers = [bool(_NUMBER.fullmatch(field)) for field in fields]
    words = [any(map(str.isalpha, field)) for field in fields]
    return not numbers[0] and words[0] and (sum(numbers) <= 1 or "," not in line) and sum(numbers) < 4


def _get_column_name(header: str) -> str | None:
    return _COLUMN_BY_ALIAS.get(re.sub(r"[\W_]", "", header.lower()))


def _check_header(location: str, header: list[str], columns: Sequence[str], field_counts: range) -> None:
    if len(header) in field_counts:
        for name, column in zip(header, columns, strict=False):
            if _get_column_name(name) not in (None, column):
                raise ReproError(f"{location}: {name!r} is where {column} belongs; the order is {', '.join(columns)}")


def _reject_thousands_separators(path: Path, lines: dict[int, str]) -> None:
    """A spreadsheet may write 1406 as 1.406 or 1,406. Accept it as a decimal only if other numbers use that mark."""
    others = _THOUSANDS.sub("", "\n".join(lines.values()))
    ambiguous_marks = {mark for mark in ".," if mark not in others}
    for number, line in lines.items():
        for match in _THOUSANDS.finditer(line):
            if match[1] in ambiguous_marks:
                raise ReproError(f"{path}, line {number}: {match[0]} may have a thousands separator; save without them")


def _parse_lines(path: Path, lines: dict[int, str], columns: Sequence[str], field_counts: range) -> NDArray[np.float64]:
    first = next(iter(lines.values()))
    separator = _detect_separator(first)
    if separator not in (",", None):
        _reject_thousands_separators(path, lines)
    texts = list(lines.values()) if separator == "," else [line.replace(",", ".") for line in lines.values()]
    try:
        values = np.loadtxt(texts, delimiter=separator, comments=None, ndmin=2)
        if values.shape[1] in field_counts:
            return values
    except ValueError:
        pass  # numpy's message counts rows, not lines, and names no column
    width = len(first.split(separator))
    for number, text in zip(lines, texts, strict=True):
        fields = text.split(separator)
        if len(fields) != width or width not in field_counts:
            expected = ", ".join(columns[:width] if width in field_counts else columns)
            raise ReproError(f"{path}, line {number}: {len(fields)} fields, where a row is {expected}")
        for name, field in zip(columns, fields, strict=False):
            if not _NUMBER.fullmatch(field.strip()):
                raise ReproError(f"{path}, line {number}: {name} is {field.strip()[:40]!r}, which is not a number")
    raise ReproError(f"{path}: not rows of {', '.join(columns)}")
