"""The scores of one profile, table by table."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from repro.errors import ReproError
from repro.papers import TABLES, Table
from repro.papers.plan import Plan
from repro.papers.table import PUBLISHED_TABLE_DIRECTORY
from repro.report import captions
from repro.report.compute_costs import estimate_core_hours
from repro.report.gains import (
    GAIN_COLUMNS,
    UNDERTRAINED_AP50,
    Gain,
    SeedDeviation,
    compute_gain_interval,
    format_interval,
    pool_seed_deviation,
)
from repro.report.sheet import DASH, Sheet, format_label, join_with_published
from repro.runs.job import Job
from repro.runs.profile import load_profile
from repro.runs.store import Record
from repro.scoring import PROTOCOLS

METRICS = ("precision", "recall", "f1", "ap50", "ap75", "ap")


def load_published(name: str) -> pd.DataFrame:
    """Return a paper's table or figure, such as "dgf-table2", as printed. A user's own table gives an empty frame."""
    path = PUBLISHED_TABLE_DIRECTORY / f"{name.replace('-', '_')}.csv"
    if not path.exists():
        return pd.DataFrame()
    frame = pd.read_csv(path, converters={0: str})
    return frame.set_index(frame.columns[0]).rename(columns={"map50": "ap50", "map50_95": "ap"})


def get_table(table: str | Table) -> Table:
    """Return the table with the name `table`, or `table` itself if it is not a name."""
    if isinstance(table, str) and table not in TABLES:
        raise ReproError(f"There is no table {table!r}. The tables are: {', '.join(TABLES)}.")
    return TABLES[table] if isinstance(table, str) else table


class Results:
    """The run records of one profile. Each score is in percent, and is the mean over the seeds that have a record.

    Methods take a `table` as a name, such as "dgf-table2", or as a `Table`.

    Args:
        profile: A built-in profile's name, or a TOML file.
        seeds: The maximum number of seeds per row.
        data: The dataset directory. Without it, runs are found by the recorded fingerprint.
        split: "val" or "test". The default is the last split that the profile scores.
        protocol: A scoring protocol. See `get_protocol` for the default.

    Records that lack the requested `split` or `protocol` are omitted.
    """

    def __init__(
        self,
        profile: str | Path = "laptop",
        seeds: int = 5,
        data: str | Path | None = None,
        split: str | None = None,
        protocol: str | None = None,
    ) -> None:
        if protocol not in (None, *PROTOCOLS):
            raise ReproError(f"Unknown protocol {protocol!r}. Choose from {', '.join(PROTOCOLS)}.")
        if split not in (None, "val", "test", "test-dev"):
            raise ReproError(f"Unknown split {split!r}. Choose from val, test.")
        self.plan = Plan((), load_profile(profile), Path(data) if data else None, seeds)
        self.profile = self.plan.profile
        self._split, self._protocol = split and split.removesuffix("-dev"), protocol
        self._jobs: dict[tuple[str, ...], list[Job]] = {}
        self._records: dict[str, Record | None] = {}

    def records(self, table: str | Table) -> dict[str, list[Record]]:
        """Return the records, one per seed, of each row that has any."""
        table = get_table(table)
        return {label: records for label in table.rows if (records := self._load_row(table, label))}

    def frame(self, table: str | Table, split: str | None = None, protocol: str | None = None) -> pd.DataFrame:
        """Return our scores, with a row for each row of `table` that has a record and a column for each metric."""
        protocol = protocol or self.get_protocol(table)

        def select_metrics(scores: Record) -> Record:
            if protocol not in scores["protocols"]:
                raise ReproError(
                    f"A {self.profile.name} record of {get_table(table).name} has no scores under protocol "
                    f"{protocol!r}. It has: {', '.join(scores['protocols'])}."
                )
            return scores["protocols"][protocol]

        return self.average_scores(table, select_metrics, METRICS, split)

    def table(self, table: str | Table, split: str | None = None) -> Sheet:
        """Return the published accuracy beside ours."""
        table = get_table(table)
        paper = load_published(table.name)
        metrics = [name for name in METRICS if name in paper] or ["precision", "recall", "ap50", "ap"]
        return self.build_sheet(table, join_with_published(paper, self.frame(table, split)[metrics]), split)

    def gain(self, table: str | Table, row: str, over: str, metric: str = "ap50") -> Gain | None:
        """Return the gain in `metric` of `row` over the row `over`, or None unless both have a record."""
        table = get_table(table)
        records = self.records(table)
        if row not in records or over not in records:
            return None
        split, protocol, means = self.get_split(table), self.get_protocol(table), self.frame(table)
        row_replicates, reference_replicates = (
            [record["scores"][split]["bootstrap"][protocol][metric] for record in records[label]]
            for label in (row, over)
        )
        seed_deviation = self.pool_seed_deviation(table, metric)
        low, high = compute_gain_interval(row_replicates, reference_replicates, seed_deviation)
        return Gain(
            means[metric][row] - means[metric][over], low, high, seed_deviation, means["ap50"][[row, over]].min()
        )

    def gains(self, table: str | Table, metric: str = "ap50", pairs: Sequence[tuple[str, str]] = ()) -> Sheet:
        """Return the published gain and ours for each (row, reference) of `pairs`, or each row over the baseline."""
        table = get_table(table)
        paper, rows = load_published(table.name), {}
        for label, over in pairs or [(label, str(table.baseline)) for label in table.rows if label != table.baseline]:
            gain, is_published = self.gain(table, label, over, metric), {label, over} <= set(paper.index)
            published_gain = paper[metric][label] - paper[metric][over] if is_published else np.nan
            rows[f"{label} over {over}" if pairs else label] = (published_gain, *(gain[:3] if gain else [np.nan] * 3))
        values = pd.DataFrame.from_dict(rows, "index", float, list(GAIN_COLUMNS))
        intervals = [DASH if np.isnan(low) else format_interval(low, high) for _, _, low, high in rows.values()]
        text = values.map(lambda value: DASH if np.isnan(value) else f"{value:+z.1f}")
        frame = pd.DataFrame({"Paper's gain": text["Paper"], "Our gain": text["Ours"], "95 % interval": intervals})
        unit = f"{metric.upper()} points" + ("." if pairs else f' over the row "{format_label(table.baseline)}".')
        return Sheet(
            frame.iloc[:, int(paper.empty) :],
            (unit, *self.describe_gains(table, metric)),
            prose=bool(pairs),
            title=self.format_title(table),
            name=f"{table.name}-{self.profile.name}-gains",
            export_frame=values.iloc[:, int(paper.empty) :],
            signed=GAIN_COLUMNS,
        )

    def average_scores(
        self, table: str | Table, select: Callable[[Record], Any], columns: Sequence[str], split: str | None = None
    ) -> pd.DataFrame:
        """Return each row's mean over seeds of `columns`, in the dict that `select` takes from a split's scores."""
        means = {label: seeds.mean(0) for label, seeds in self._select_scores(table, select, columns, split).items()}
        return pd.DataFrame(list(means.values()), list(means), list(columns), dtype=float)

    def compute_seed_intervals(
        self, table: str | Table, row: str, over: str, select: Callable[[Record], Any], columns: Sequence[str]
    ) -> pd.DataFrame:
        """Return the 95 % interval, as Low and High, of the gain of `row` over `over` in each of `columns`.

        This is for scores without bootstrap replicates, so the interval covers only seed variance, pooled over the
        rows of `table`. It is NaN if no row has two seeds. `select` is as in `average_scores`.
        """
        scores = self._select_scores(table, select, columns)
        intervals = pd.DataFrame(np.nan, list(columns), ["Low", "High"])
        for index, name in enumerate(columns):
            deviation = pool_seed_deviation(seeds[:, index].tolist() for seeds in scores.values())
            if deviation and row in scores and over in scores:
                row_scores, reference_scores = (scores[label][:, [index]].tolist() for label in (row, over))
                intervals.loc[name] = compute_gain_interval(row_scores, reference_scores, deviation)
        return intervals

    def get_split(self, table: str | Table, split: str | None = None) -> str:
        """Return `split`, checked against the profile, or the default split of `table`."""
        scored = self.profile.datasets[self.get_dataset(table)].scored
        if split not in (None, *scored):
            raise ReproError(f"The {self.profile.name} profile scores {' and '.join(scored)}, not {split}.")
        return split or self._split or scored[-1]

    def get_dataset(self, table: str | Table) -> str:
        return self.profile.get_setup(get_table(table).setup).dataset

    def get_protocol(self, table: str | Table) -> str:
        """Return the protocol that `table` is shown under.

        Unless one was requested, that is `yolov12` for a table with DGF-YOLO's setup if all its records have it,
        because DGF-YOLO was built in that framework. Otherwise it is `Table.protocol`.
        """
        table = get_table(table)
        if self._protocol or (table.setup, table.protocol) != ("dgf", "ultralytics"):
            return self._protocol or table.protocol
        records = (record for row in self.records(table).values() for record in row)
        return "yolov12" if all(self._has_scores(record, table, "yolov12") for record in records) else table.protocol

    def get_jobs(self, table: Table, label: str) -> list[Job]:
        """Return one job per seed of a row, or none if the profile lacks the row's setup."""
        setup = table.get_setup_name(label)
        key = table.name, setup, table.task, repr(table.rows[label])
        if key not in self._jobs:
            self._jobs[key] = self.plan.find_recorded_jobs(table, label) if self.profile.has_setup(setup) else []
        return self._jobs[key]

    def build_sheet(
        self, table: str | Table, frame: pd.DataFrame, split: str | None = None, notes: Sequence[str] = ()
    ) -> Sheet:
        """Return `frame` with notes on the source of our scores and the missing rows of `table`, then `notes`."""
        table = get_table(table)
        records, all_notes = self.records(table), list(self.describe_source(table, split))
        if records:
            all_notes[0] += " " + captions.describe_seed_counts({label: len(row) for label, row in records.items()})
        if records and (missing := [label for label in table.rows if label not in records]):
            all_notes.append(self.describe_missing(table, missing))
        if undertrained := list(self.frame(table, split).query(f"ap50 < {UNDERTRAINED_AP50}").index):
            all_notes.append(
                f"Undertrained, below {UNDERTRAINED_AP50:.0f} AP50: {captions.format_labels(undertrained)}."
            )
        if quoted := [label for label in load_published(table.name).index if label not in table.rows]:
            all_notes.append(f"Quoted from the paper and never trained here: {', '.join(quoted)}.")
        title, name = self.format_title(table, split), f"{table.name}-{self.profile.name}"
        return Sheet(frame, (*all_notes, *notes), title=title, name=name)

    def build_gain_sheet(
        self, table: str | Table, gains: pd.DataFrame, notes: Sequence[str] = (), suffix: str = "gains"
    ) -> Sheet:
        """Return the rows of `gains` that have a value under Ours.

        Args:
            table: The table that the gains come from.
            gains: A row per comparison, with any of the columns Paper, Ours, Low and High, and then verdicts.
            notes: The default gives the unit as AP50 points, the source of the scores and what the intervals cover.
            suffix: The end of the downloads' file names.
        """
        table, recorded = get_table(table), gains.dropna(subset="Ours")
        if recorded.empty:
            notes = ("No comparison has records of both rows.",)
        notes = notes or ("Gains in AP50 points. Low and High bound our 95 % interval.", *self.describe_gains(table))
        title, name = self.format_title(table), f"{table.name}-{self.profile.name}-{suffix}"
        return Sheet(recorded, tuple(notes), "Effect" in gains, title, name, signed=GAIN_COLUMNS)

    def format_title(self, table: str | Table, split: str | None = None) -> str:
        """Return the profile, split and protocol of `table` as a caption."""
        if not self.records(table):
            return f"{self.profile.name} profile"
        split = captions.format_split(self.get_dataset(table), self.get_split(table, split))
        return f"{self.profile.name} profile, {split}, {self.get_protocol(table)} protocol"

    def describe_gains(self, table: str | Table, metric: str = "ap50") -> tuple[str, ...]:
        """Return notes on the source of the gains of `table`, and on what their intervals cover."""
        table = get_table(table)
        notes = self.describe_source(table)
        if len(self.records(table)) < 2:
            return notes
        return *notes, captions.describe_intervals(self.profile, table, self.pool_seed_deviation(table, metric))

    def describe_source(self, table: str | Table, split: str | None = None) -> tuple[str, ...]:
        """Return notes on the data, protocol and network width behind the scores of `table`."""
        table = get_table(table)
        if not (records := self.records(table)):
            return (self.describe_missing(table),)
        first_seeds, split = [row[0] for row in records.values()], self.get_split(table, split)
        return (
            captions.describe_scoring(self.profile, first_seeds, split, self.get_protocol(table)),
            *captions.describe_sample(self.profile, first_seeds[0]),
            *captions.describe_width(self.profile, table, records),
        )

    def describe_val_scores(self, table: str | Table) -> tuple[str, ...]:
        """Return a note with each row's val AP50, if `table` is shown on the test split and val was scored too."""
        records = [record for row in self.records(table).values() for record in row]
        if not records or self.get_split(table) == "val" or any("val" not in record["scores"] for record in records):
            return ()
        scores = (f"{format_label(label)}: {ap50:.1f}" for label, ap50 in self.frame(table, "val")["ap50"].items())
        return (f"Our AP50 on the val split is {'; '.join(scores)}.",)

    def describe_missing(self, table: str | Table, labels: Sequence[str] = ()) -> str:
        """Return a note that the rows `labels`, or all rows, have no record, with the command that trains them."""
        table = get_table(table)
        first_seeds = {job.key: job for label in table.rows for job in self.get_jobs(table, label)[:1]}
        pending = [job for job in first_seeds.values() if not job.done]
        status = f"Not run: {captions.format_labels(labels)}." if labels else "Not run."
        if setups := sorted(
            setup for setup in set(map(table.get_setup_name, table.rows)) if not self.profile.has_setup(setup)
        ):
            return f"{status} The {self.profile.name} profile has no setup {', '.join(setups)}."
        if first_seeds and not pending:
            return (
                f"The {self.profile.name} records of {captions.format_labels(labels) or table.name} lack these scores."
            )
        hours = estimate_core_hours(self.plan, pending)
        estimate = f" (about {hours} CPU core-hours)" if hours else ""
        if TABLES.get(table.name) != table:  # a user's own table, which `make tables` does not know
            return f"{status} To run{estimate}, call Plan([table], profile, data).run()."
        return f"{status} To run{estimate}: {captions.format_command(self.profile, table)}"

    def pool_seed_deviation(self, table: str | Table, metric: str = "ap50") -> SeedDeviation | None:
        """Return the standard deviation of `metric` between seeds, or None if no row has two seeds.

        It is pooled over the rows of all tables that share a setup with `table`: those of its task if any has two.
        """
        table = get_table(table)
        setups = {table.setup, *map(table.get_setup_name, table.rows)}
        split, protocol = self.get_split(table), self.get_protocol(table)
        scores_by_run = {
            (other.task, records[0]["key"]): [
                record["scores"][split]["protocols"][protocol][metric]
                for record in records
                if self._has_scores(record, table, protocol)
            ]
            for other in (table, *TABLES.values())
            for label in other.rows
            if other.get_setup_name(label) in setups and (records := self._load_row(other, label))
        }
        same_task = (scores for (task, _), scores in scores_by_run.items() if task == table.task)
        return pool_seed_deviation(same_task) or pool_seed_deviation(scores_by_run.values())

    def _select_scores(
        self, table: str | Table, select: Callable[[Record], Any], columns: Sequence[str], split: str | None = None
    ) -> dict[str, np.ndarray]:
        """Return a (seeds, columns) array for each recorded row."""
        rows = {}
        for label, records in self.records(table).items():
            seeds = [select(record["scores"][self.get_split(table, split)]) for record in records]
            rows[label] = np.array([[values.get(name) for name in columns] for values in seeds], float)
        return rows

    def _load_row(self, table: Table, label: str) -> list[Record]:
        records = []
        for job in self.get_jobs(table, label):
            record = self._records[job.key] = self._records.get(job.key) or job.record
            if record and self._has_scores(record, table, self._protocol or table.protocol):
                records.append(record)
        return records

    def _has_scores(self, record: Record, table: Table, protocol: str) -> bool:
        scores = record["scores"].get(self.get_split(table))
        return scores is not None and protocol in scores["protocols"]
