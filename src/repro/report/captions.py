"""The notes under a table, which state the source of its values."""

import os
import shlex
from collections.abc import Iterable, Sequence

from repro.data.splits import OFFICIAL_COUNTS
from repro.papers import Table
from repro.report.gains import SeedDeviation
from repro.report.sheet import format_label
from repro.runs.profile import BUILT_IN_PROFILE_DIRECTORY, Profile
from repro.runs.store import CHECKOUT_DIRECTORY, Record

DATASET_NAMES = {"visdrone": "VisDrone", "uavdt": "UAVDT"}


def describe_scoring(profile: Profile, records: Sequence[Record], split: str, protocol: str) -> str:
    """Return a sentence with the profile, data, split, protocol and detection limits of `records`, of one dataset."""
    record, dataset = records[0], records[0]["run"]["dataset"]
    confidences, caps = (
        " or ".join(f"{value:g}" for value in sorted({each["run"]["recipe"][name] for each in records}))
        for name in ("conf", "max_det")
    )
    source = "synthetic" if profile.generated else DATASET_NAMES.get(dataset, "custom")
    return (
        f"{'NOT EVIDENCE. ' if profile.generated else ''}"
        f"Ours: the {profile.name} profile, trained on {record['data']['images']['train']:,} {source} images and "
        f"scored on the {format_split(dataset, split)} split ({record['scores'][split]['images']:,} images), "
        f"{protocol} protocol, confidence threshold {confidences}, at most {caps} detections per image."
    )


def describe_sample(profile: Profile, record: Record) -> tuple[str, ...]:
    """Return a sentence if `record` was trained and scored on part of UAVDT."""
    if profile.generated or record["run"]["dataset"] != "uavdt":
        return ()
    frame_count = sum(record["data"]["images"].values())
    official_count = OFFICIAL_COUNTS["uavdt", "train"][0] + OFFICIAL_COUNTS["uavdt", "test"][0]
    if frame_count >= official_count:
        return ()
    return (
        f"The {profile.name} profile uses a {100 * frame_count / official_count:.1f} % sample of UAVDT "
        f"({frame_count:,} of {official_count:,} labelled frames), so its scores are not comparable with the paper's.",
    )


def describe_width(profile: Profile, table: Table, labels: Iterable[str]) -> tuple[str, ...]:
    """Return a sentence for each setup in which `profile` trains the rows `labels` at reduced width."""
    setups = {name: profile.get_setup(name) for name in map(table.get_setup_name, labels)}
    return tuple(
        f"The {profile.name} profile trains the networks of {_get_paper_name(name)}'s tables at {width:g} of their "
        f"width, on {setup.recipe.imgsz} px."
        for name, setup in setups.items()
        if (width := setup.options.get("width", 1)) != 1
    )


def describe_intervals(profile: Profile, table: Table, seed_deviation: SeedDeviation | None) -> str:
    """Return a sentence on which sources of variance the intervals of `table` cover."""
    has_mixed_setups = any(row.setup for row in table.rows.values())
    rows = "these rows" if has_mixed_setups else f"{_get_paper_name(table.setup)}'s rows on {format_task(table)}"
    if seed_deviation is None:
        return (
            f"Under {profile.name}, each of {rows} has one seed. Their intervals cover only the sampling of scenes, "
            "so they are too narrow."
        )
    points, degrees_of_freedom = seed_deviation
    return (
        f"Under {profile.name}, the intervals of {rows} cover scenes and seeds. The pooled seed standard deviation is "
        f"{points:.2f} points, on {degrees_of_freedom} degree{'s' * (degrees_of_freedom > 1)} of freedom."
    )


def describe_seed_counts(seed_counts: dict[str, int]) -> str:
    """Return a sentence on how many seeds each row of `seed_counts` has."""
    distinct = set(seed_counts.values())
    if len(distinct) == 1:
        return "One seed per row." if distinct == {1} else f"Means over {distinct.pop()} seeds."
    groups = {
        count: [label for label in seed_counts if seed_counts[label] == count] for count in sorted(distinct - {1})
    }
    parts = (f"{count} seeds in row{'s' * (len(rows) > 1)} {format_labels(rows)}" for count, rows in groups.items())
    return f"Means over {'; '.join(parts)}." + (" The rest have one." if 1 in distinct else "")


def describe_mixed_hardware(records_by_row: dict[str, list[Record]]) -> tuple[str, ...]:
    """Return a sentence if the rows were trained on different devices or at different precisions."""
    groups: dict[str, list[str]] = {}
    for label, records in records_by_row.items():
        for hardware in sorted({"{device} in {precision}".format(**record["hardware"]) for record in records}):
            groups.setdefault(hardware, []).append(label)
    if len(groups) < 2:
        return ()
    parts = "; ".join(f"{hardware} for {format_labels(labels)}" for hardware, labels in groups.items())
    return (f"Times are comparable only on the same hardware. Training ran on {parts}.",)


def format_command(profile: Profile, table: Table | None = None) -> str:
    """Return the make command that trains `table`, or by default the rows of `profile`, from the checkout's root."""
    name, path = profile.name, profile.file.absolute()
    if path.parent != BUILT_IN_PROFILE_DIRECTORY:
        name = shlex.quote(os.path.relpath(path, CHECKOUT_DIRECTORY))
    only = f" ONLY={table.name}" if table else ""
    return f"make tables PROFILE={name}{only}{'' if profile.generated else ' REPRO_DATA=datasets'}"


def format_labels(labels: Iterable[str]) -> str:
    return ", ".join(f'"{label}"' if "," in label else label for label in map(format_label, labels))


def format_split(dataset: str, split: str) -> str:
    return "test-dev" if (dataset, split) == ("visdrone", "test") else split


def format_task(table: Table) -> str:
    if table.task == "pedestrian":
        return "pedestrians"
    return "UAVDT" if table.setup == "smff-uavdt" else "ten classes"


def format_table_name(name: str) -> str:
    """Return "DGF Table 2" for "dgf-table2"."""
    paper, number = name.split("-table")
    return f"{paper.upper()} Table {number}"


def format_significant(value: float) -> str:
    """Return `value` to two significant digits, without an exponent."""
    return f"{float(f'{value:.2g}'):,.12f}".rstrip("0").removesuffix(".")


def _get_paper_name(setup: str) -> str:
    return f"{setup.partition('-')[0].upper()}-YOLO"
