"""JSON records: new ones in the work directory, published ones in `results/`."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repro.errors import ReproError, convert_errors
from repro.utils.files import WEIGHTS_FILENAME, write_atomically

FORMAT_VERSION = 1
PACKAGE_DIRECTORY = Path(__file__).parents[1]
CHECKOUT_DIRECTORY = PACKAGE_DIRECTORY.parents[1] if (PACKAGE_DIRECTORY.parents[1] / "_toc.yml").exists() else None
BUNDLED_RESULTS_DIRECTORY = (CHECKOUT_DIRECTORY or PACKAGE_DIRECTORY) / "results"

Record = dict[str, Any]


def get_work_directory() -> Path:
    """Return `REPRO_WORK`, or `work/` in the checkout, or else in the current directory."""
    return Path(os.environ.get("REPRO_WORK") or (CHECKOUT_DIRECTORY or Path()) / "work").absolute()


def get_results_directory() -> Path:
    """Return `REPRO_RESULTS`, or the checkout's `results/`, or else the wheel's copy."""
    return Path(os.environ.get("REPRO_RESULTS") or BUNDLED_RESULTS_DIRECTORY).absolute()


@dataclass(frozen=True)
class RecordStore:
    """The records of the profile `name`. The name "facts" holds measurements that belong to no profile."""

    name: str

    @property
    def directory(self) -> Path:
        """The profile's work directory."""
        return get_work_directory() / self.name

    def get_work_path(self, key: str) -> Path:
        """Return the path of the record `key` in the work directory."""
        return self.directory / "records" / f"{key}.json"

    def get_published_path(self, key: str) -> Path:
        """Return the path of the record `key` in the results directory."""
        return get_results_directory() / self.name / f"{key}.json"

    def get_run_directory(self, key: str) -> Path:
        """Return the directory of the weights, detections and snapshot of the run `key`."""
        return self.directory / "runs" / key

    def get_weights_path(self, key: str) -> Path:
        """Return the path of the final checkpoint of the run `key`."""
        return self.get_run_directory(key) / WEIGHTS_FILENAME

    def get(self, key: str) -> Record | None:
        """Read the record `key`, preferring the work directory. Returns None if there is none."""
        return read_record(self.get_work_path(key)) or read_record(self.get_published_path(key))

    def put(self, key: str, record: Record) -> None:
        """Write the record `key` to the work directory."""
        write_record(self.get_work_path(key), record)

    def read_new_records(self) -> dict[str, Record]:
        """Read every record in the work directory, by key."""
        return {path.stem: record for path in _glob(self.get_work_path("[!.]*")) if (record := read_record(path))}

    def list_data_versions(self, dataset: str) -> list[Record]:
        """Return the description of each known version of `dataset`.

        The version of the latest sweep is first, the first published version is second, and any others follow.
        """
        key, pattern = f"data-{dataset}", f"data-{dataset}-*"
        paths = [
            self.get_work_path(key),
            self.get_published_path(key),
            *_glob(self.get_work_path(pattern)),
            *_glob(self.get_published_path(pattern)),
        ]
        return list({version["fingerprint"]: version for version in map(read_record, paths) if version}.values())

    def put_data_version(self, dataset: str, description: Record) -> None:
        """Store `description` as the latest version of `dataset`, and keep the version that it replaces."""
        key = f"data-{dataset}"
        for version in filter(None, (read_record(self.get_work_path(key)), description)):
            self.put(f"{key}-{version['fingerprint']}", version)
        self.put(key, description)

    def publish_data_version(self, dataset: str, description: Record) -> None:
        """Add a version of `dataset` to the results directory. A published version is never replaced."""
        key = f"data-{dataset}"
        first_version = read_record(self.get_published_path(key))
        if first_version is None:
            write_record(self.get_published_path(key), description)
        elif first_version["fingerprint"] != description["fingerprint"]:
            write_record(self.get_published_path(f"{key}-{description['fingerprint']}"), description)


def read_record(path: Path) -> Record | None:
    """Read a record. Returns None if `path` does not exist, and raises `ReproError` if it is not a valid record."""
    if not path.exists():
        return None
    with convert_errors(f"{path} is damaged; delete it, or copy it again"):
        record = json.loads(path.read_bytes())
    if not isinstance(record, dict) or record.get("format") not in range(1, FORMAT_VERSION + 1):
        raise ReproError(f"{path} is not a record in a format up to {FORMAT_VERSION}. If it is newer, upgrade repro.")
    return record


def write_record(path: Path, record: Record) -> None:
    """Write a record atomically, with one line per top-level field so that diffs stay readable."""
    fields = {"format": FORMAT_VERSION} | record
    lines = [f"{json.dumps(name)}: {json.dumps(value, allow_nan=False)}" for name, value in fields.items()]
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def _glob(pattern: Path) -> list[Path]:
    return sorted(pattern.parent.glob(pattern.name))
