"""Measurements that belong to no profile. They let the book build without a dataset."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from repro.data import for_task, open_split, read_labels, require_complete
from repro.papers import TABLES, Table, select_tables
from repro.papers.shipped_weights import ALL_SOURCES, WeightSource
from repro.papers.table import COCO_CLASS_COUNT, NetworkSpec, get_full_width_network
from repro.runs import cost_estimate
from repro.runs.data_sources import CLASS_COUNTS
from repro.runs.model_sizes import format_size_key, measure_model_size
from repro.runs.profile import Profile, list_built_in_profiles, load_profile
from repro.runs.store import RecordStore
from repro.scoring import count_levels
from repro.scoring.degradation_levels import RULES


def record_sizes() -> None:
    """Record the size of every network of the built-in profiles, and of the baselines with COCO's classes."""
    networks = _list_networks(TABLES.values(), list_built_in_profiles())
    baselines = _list_networks(select_tables("dgf-table9,smff-table6"))
    networks += [(model, COCO_CLASS_COUNT, options) for model, _, options in baselines]
    RecordStore("facts").put("sizes", {format_size_key(*network): measure_model_size(*network) for network in networks})


def record_memory() -> None:
    """Record the estimated training memory of every run of the built-in GPU profiles."""
    estimates = {}
    for profile in map(load_profile, list_built_in_profiles()):
        for table, label in _list_rows(TABLES.values(), profile) if profile.requires_gpu else ():
            run = table.build_run(label, profile)
            data = {"classes": CLASS_COUNTS[run.dataset]}
            key = cost_estimate.format_memory_key(run, data, half_precision=True)
            if key not in estimates:
                estimates[key] = cost_estimate.trace_memory(run, data, half_precision=True)
    RecordStore("facts").put("memory", estimates)


def record_fps(data: Path) -> None:
    """Record the frame rate of the networks in DGF-YOLO's Tables 2, 9 and 10, Kestrel's and the shipped weights."""
    from repro.bench.fps import measure_fps

    networks = [(*network, 640) for network in _list_networks(select_tables("dgf-table2,dgf-table9,dgf-table10"))]
    laptop = load_profile("laptop")
    kestrel_tables = [table for table in TABLES.values() if table.name.startswith("beyond-kestrel")]
    rows = [WeightSource("laptop", table, label) for table, label in _list_rows(kestrel_tables, laptop)]
    for profile_name, table, label in (*rows, *ALL_SOURCES.values()):
        run = table.build_run(label, load_profile(profile_name))
        networks.append((run.model, table.count_classes(run.dataset), run.options, run.recipe.imgsz))
    RecordStore("facts").put("fps", measure_fps(networks, open_split(data, "val", "visdrone")))


def record_throughput() -> None:
    """Record this machine's training throughput, from which the book estimates the time of unfinished runs."""
    from repro.runs.provenance import describe_provenance
    from repro.utils.devices import select_device

    RecordStore("facts").put(
        "pace", describe_provenance(select_device()) | {"pace": cost_estimate.measure_throughput()._asdict()}
    )


def record_levels(data: Path, sizes_csv: Path | None) -> None:
    """Record the box count of each degradation level in VisDrone train.

    Args:
        data: The dataset directory or, with `sizes_csv`, the split's annotation directory.
        sizes_csv: Image sizes, for use without the images.
    """
    split = read_labels(data, sizes_csv) if sizes_csv else open_split(data, "train", "visdrone")
    split = for_task(split, "pedestrian")
    require_complete(replace(split, dataset="visdrone", name="train"))
    RecordStore("facts").put(
        "levels", {"images": len(split.samples)} | {rule: count_levels(split, rule) for rule in RULES}
    )


def _list_rows(tables: Iterable[Table], profile: Profile) -> list[tuple[Table, str]]:
    return [
        (table, label) for table in tables for label in table.rows if profile.has_setup(table.get_setup_name(label))
    ]


def _list_networks(tables: Iterable[Table], profile_names: Iterable[str] = ("paper",)) -> list[NetworkSpec]:
    networks = {}
    for profile in map(load_profile, profile_names):
        for table, label in _list_rows(tables, profile):
            network = (*get_full_width_network(table, label)[:2], table.build_run(label, profile).options)
            networks[format_size_key(*network)] = network
    return list(networks.values())
