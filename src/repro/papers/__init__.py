"""Each paper as data: its tables as lists of runs, and its published values."""

from repro.errors import ReproError
from repro.papers import beyond, dgf, smff
from repro.papers.table import Row, Table

__all__ = ["TABLES", "Row", "Table", "select_tables"]

TABLES = {table.name: table for table in (*dgf.TABLES, *smff.TABLES, *beyond.TABLES)}


def select_tables(only: str | None = None) -> list[Table]:
    """Return the tables that `only` lists by name ("dgf-table2") or by paper ("smff"). None selects all."""
    selected: dict[str, Table] = {}
    for name in only.lower().replace(",", " ").split() if only else TABLES:
        matches = {key: table for key, table in TABLES.items() if name in (key, key.partition("-")[0])}
        if not matches:
            raise ReproError(f"There is no table {name!r}. Give dgf, smff, beyond or one of: {', '.join(TABLES)}.")
        selected |= matches
    return list(selected.values())
