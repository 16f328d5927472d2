"""Publishing: the only code that changes committed records, detections, weights and notebook outputs."""

import logging
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from repro.errors import ReproError
from repro.models.pretrained import LICENSE_TERMS, WEIGHTS_DIRECTORY
from repro.papers import TABLES, Table
from repro.papers.shipped_weights import ALL_SOURCES, WEIGHT_SOURCES, plan_stage
from repro.report.book import execute_notebooks, get_repository_root, list_notebooks
from repro.report.detection_archive import write_detection_archive
from repro.runs.profile import Profile, list_built_in_profiles, load_profile
from repro.runs.store import Record, RecordStore, get_results_directory, get_work_directory, read_record, write_record

log = logging.getLogger(__name__)


def list_publishable_profiles() -> list[Profile]:
    """Return the built-in profiles that train on real data."""
    return [profile for profile in map(load_profile, list_built_in_profiles()) if not profile.generated]


def publish_records(profile: Profile) -> int:
    """Copy to the results directory the records of the tables' rows and the chains' stages.

    Every seed and data version is copied, with its data description. If the profile sets `publish_detections`, so are
    the val detections of the rows.

    Returns:
        The number of run records that were new or changed.
    """
    if profile.generated:
        raise ReproError(f"The {profile.name} profile trains on synthetic scenes, so its records are never published.")
    get_repository_root()
    store = RecordStore(profile.name)
    new_records = {key: record for key, record in store.read_new_records().items() if "run" in record}
    stages = (stage for source in ALL_SOURCES.values() for stage in source.table.list_stages())
    row_records = _select_records(profile, TABLES.values(), new_records)
    records = row_records | _select_records(profile, stages, new_records)
    if unmatched_keys := sorted(new_records.keys() - records.keys()):
        log.warning("Not published, because no %s row has these keys: %s", profile.name, ", ".join(unmatched_keys))
    # Without a published version yet, the one with the most records becomes the first.
    record_counts = Counter(record["data"]["fingerprint"] for record in records.values())
    changed_count = 0
    for key, record in sorted(records.items(), key=lambda item: -record_counts[item[1]["data"]["fingerprint"]]):
        store.publish_data_version(record["run"]["dataset"], record["data"])
        is_changed = _copy_record(store, key, record)
        changed_count += is_changed
        if profile.publish_detections and key in row_records and "val" in record["scores"]:
            _publish_detections(store, key, record, is_changed)
    return changed_count


def publish_facts() -> int:
    """Copy the measurements that belong to no profile. Returns the number that were new or changed."""
    get_repository_root()
    store = RecordStore("facts")
    return sum(_copy_record(store, key, record) for key, record in store.read_new_records().items())


def publish_weights() -> list[str]:
    """Copy into the package, in half precision, the pretrained models that the work directory has. Returns names."""
    from repro.models.checkpoint import read_tensors, write_tensors

    get_repository_root()
    names = []
    for name, source in WEIGHT_SOURCES.items():
        (job,) = plan_stage(source).jobs
        if job.weights_path.exists() and job.done:
            tensors, metadata = read_tensors(job.weights_path)
            tensors = {key: tensor.half() if tensor.is_floating_point() else tensor for key, tensor in tensors.items()}
            write_tensors(
                WEIGHTS_DIRECTORY / f"{name}.safetensors",
                tensors,
                metadata | {"record": job.key, "terms": LICENSE_TERMS},
            )
            names.append(name)
    return names


def refresh_notebooks() -> None:
    """Store in each notebook the outputs that the published records give, which nbval then checks."""
    import nbformat

    with _use_empty_work_directory() as directory:
        execute_notebooks(load_profile("laptop"), directory)
        for path in list_notebooks():
            notebook = nbformat.read(path, 4)
            executed = nbformat.read(directory / path.relative_to(get_repository_root()), 4)
            pairs = [pair for pair in zip(notebook.cells, executed.cells, strict=True) if pair[0].cell_type == "code"]
            for execution_count, (cell, executed_cell) in enumerate(pairs, 1):
                cell.execution_count = execution_count
                cell.outputs = executed_cell.outputs
                for output in cell.outputs:
                    if "execution_count" in output:
                        output.execution_count = execution_count
            nbformat.write(notebook, path)


def refresh_readme() -> None:
    """Regenerate the README's tables and figure from the published records."""
    from repro.report.readme import update_readme

    with _use_empty_work_directory():
        update_readme(get_repository_root())


@contextmanager
def _use_empty_work_directory() -> Iterator[Path]:
    """Point `REPRO_WORK` at a temporary directory, so that only published records are read."""
    work_directory = str(get_work_directory())
    with tempfile.TemporaryDirectory() as directory:
        os.environ["REPRO_WORK"] = directory
        try:
            yield Path(directory)
        finally:
            os.environ["REPRO_WORK"] = work_directory


def _select_records(profile: Profile, tables: Iterable[Table], records: dict[str, Record]) -> dict[str, Record]:
    """Return those of `records` whose key a row of `tables` has today, at any seed and on any data version."""
    variants = {(record["run"]["seed"], record["data"]["fingerprint"]) for record in records.values()}
    keys = {
        table.build_run(label, profile, seed).compute_key(fingerprint)
        for table in tables
        for label in table.rows
        if profile.has_setup(table.get_setup_name(label))
        for seed, fingerprint in variants
    }
    return {key: record for key, record in records.items() if key in keys}


def _copy_record(store: RecordStore, key: str, record: Record) -> bool:
    is_changed = record != read_record(store.get_published_path(key))
    if is_changed:
        write_record(store.get_published_path(key), record)
    return is_changed


def _publish_detections(store: RecordStore, key: str, record: Record, is_record_changed: bool) -> None:
    source_directory = store.get_run_directory(key) / "detections" / "val"
    archive_path = get_results_directory() / "detections" / store.name / f"{key}.tar.bz2"
    file_count, image_count = len(list(source_directory.glob("*.txt"))), record["data"]["images"]["val"]
    if file_count == image_count:
        write_detection_archive(source_directory, archive_path)
    elif is_record_changed or not archive_path.exists():
        log.warning("Detections not published: %s has %d of %d files.", source_directory, file_count, image_count)
