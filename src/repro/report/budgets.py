"""The results of every training budget that has records."""

from collections.abc import Iterable
from pathlib import Path

from repro.papers import Table
from repro.report.compute_costs import compute_training_flops
from repro.report.results import Results, get_table
from repro.runs.profile import list_built_in_profiles, load_profile
from repro.runs.store import RecordStore


def _is_comparable(results: Results, table: str | Table) -> bool:
    """Return whether `results` has records of at least two rows of `table`."""
    return len(results.records(table)) > 1


class Budgets:
    """One `Results` per profile. Rows are compared only within a profile.

    Args:
        profile: A profile's name or TOML file. The default is every built-in profile that trains on real data.
        seeds, data, split, protocol: See `Results`.
    """

    def __init__(
        self,
        profile: str | Path | None = None,
        seeds: int = 5,
        data: str | Path | None = None,
        split: str | None = None,
        protocol: str | None = None,
    ) -> None:
        self.data = Path(data) if data else None
        if profile:
            self.results = [Results(profile, seeds, data, split, protocol)]
            return
        names = [name for name in list_built_in_profiles() if not load_profile(name).generated]
        # Hashing `data` is slow, and can only identify runs that were trained locally.
        self.results = [
            Results(name, seeds, data if (RecordStore(name).directory / "records").exists() else None, split, protocol)
            for name in sorted(names, key=lambda name: name != "laptop")
        ]

    def select(self, table: str | Table) -> list[Results]:
        """Return the profiles that have records of `table`, by descending training compute.

        A profile with a single row has nothing to compare, so it goes last. If no profile has a record, the first is
        returned, whose notes give the command that trains the table.
        """
        table = get_table(table)
        recorded = [results for results in self.results if results.records(table)]

        def get_priority(results: Results) -> tuple[bool, float]:
            return _is_comparable(results, table), max(map(compute_training_flops, results.records(table).values()))

        return sorted(recorded, key=get_priority, reverse=True) or self.results[:1]

    def select_comparable(self, table: str | Table) -> list[Results]:
        """Return the profiles of `select` that have records of at least two rows or, if none has, the first."""
        selected = self.select(table)
        return [results for results in selected if _is_comparable(results, table)] or selected[:1]

    def describe_narrower_networks(self, table: str | Table) -> tuple[str, ...]:
        """Return a note, for a cost table that counts full-width networks, per profile that scored narrower ones."""
        notes = []
        for results in self.select(table):
            runs = [records[0]["run"] for records in results.records(table).values()]
            notes += [
                f"These costs are not those of the networks that were scored: the {results.profile.name} profile "
                f"trains them at {width:g} of this width."
                for width in sorted({run["options"].get("width", 1) for run in runs} - {1})
            ]
        return tuple(notes)

    def select_complete(self, table: str | Table, labels: Iterable[str]) -> list[Results]:
        """Return the profiles that have records of all the rows `labels`, by descending training compute."""
        labels = list(labels)
        complete = [results for results in self.results if set(labels) <= set(results.records(table))]
        return sorted(complete, key=lambda results: -compute_training_flops(results.records(table)[labels[0]]))
