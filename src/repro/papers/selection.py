"""Resolve `--only` and a profile's `rows` to table rows, in training order."""

import re
from typing import NamedTuple

from repro.errors import ReproError, convert_errors
from repro.papers import TABLES, Table, select_tables
from repro.runs.profile import Profile


class ScheduledRow(NamedTuple):
    """A table row, to be trained with seeds 0 to `seed_count - 1`."""

    table: Table
    label: str
    seed_count: int = 1


def schedule_rows(profile: Profile, only: str | None = None, seed_count: int | None = None) -> list[ScheduledRow]:
    """Return the rows of a sweep in training order.

    Args:
        profile: Its `rows` are the default selection. Without `rows`, the default is every table.
        only: Selects rows instead, in the order given, whether or not the profile lists them. See `select_rows`.
        seed_count: Seeds for every row. By default a row has the profile's count for the same run, or 1.
    """
    with convert_errors(f"{profile.file}: rows"):
        listed = [row._replace(seed_count=entry.seeds) for entry in profile.rows for row in select_rows(entry.name)]
    rows = listed
    if only or not listed:
        listed_runs = [(row.table.build_run(row.label, profile), row.seed_count) for row in listed]
        rows = []
        for table, label, _ in select_rows(only):
            run = table.build_run(label, profile)
            counts = (count for listed_run, count in listed_runs if listed_run == run)
            rows.append(ScheduledRow(table, label, max(counts, default=1)))
    return [row._replace(seed_count=seed_count or row.seed_count) for row in rows]


def select_rows(selector: str | None) -> list[ScheduledRow]:
    """Parse comma-separated rows ("dgf-table2:A"), tables ("dgf-table2") and papers ("dgf"). None selects all."""
    names = "|".join(map(re.escape, {*TABLES, *(name.partition("-")[0] for name in TABLES)}))
    # Labels contain commas and spaces, so an item ends only where a table or paper name follows.
    separator = rf"[,\s]+(?=(?:{names})(?:[:,\s]|$))"
    rows = []
    for item in re.split(separator, (selector or "").strip(", "), flags=re.IGNORECASE):
        name, colon, label = item.partition(":")
        for table in select_tables(name):
            labels = [_find_label(table, label)] if colon else table.rows
            rows += [ScheduledRow(table, label) for label in labels]
    return rows


def _find_label(table: Table, query: str) -> str:
    for label in table.rows:
        if _normalize_label(label) == _normalize_label(query):
            return label
    raise ReproError(f"{table.name} has no row {query!r}. Its rows are: {', '.join(map(repr, table.rows)) or 'none'}.")


def _normalize_label(label: str) -> str:
    return re.sub(r"\s|\((baseline|ours)\)", "", label.lower())
