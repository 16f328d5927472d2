"""The initial weights of a run: a setup's `pretrained` file, or the result of a previous run.

A run stores a file's SHA-256 digest, so that its key does not depend on the path.
"""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from repro.errors import ReproError
from repro.models.pretrained import list_pretrained_weights
from repro.models.registry import MODELS
from repro.runs.profile import Profile, Setup
from repro.runs.store import RecordStore

BACKBONE_NAMES = ("yolov5m", "yolov5l", "yolov5x")  # values of `smff-yolo`'s `backbone` that need their own file


def get_pretrained_digest(profile: Profile, setup: Setup, model: str, options: dict[str, Any]) -> str | None:
    """Return the digest of the file that `model` starts from under `setup`, or None for random initialization.

    `setup.pretrained` is one path for every model, or a path for each model name or name in `BACKBONE_NAMES`.
    """
    files = setup.pretrained
    if isinstance(files, Path):
        return _hash_file(_resolve_path(profile, files))
    if unknown_names := sorted(set(files) - {*MODELS, *BACKBONE_NAMES}):
        raise ReproError(f"{profile.file}: pretrained names {', '.join(unknown_names)}, which is no model or backbone.")
    file = files.get(options["backbone"] if options.get("backbone") in BACKBONE_NAMES else model)
    return _hash_file(_resolve_path(profile, file)) if file else None


def find_pretrained_file(profile: Profile, digest: str) -> Path:
    """Return the `pretrained` file of `profile` that has this `digest`."""
    for setup in profile.setups.values():
        for file in [setup.pretrained] if isinstance(setup.pretrained, Path) else setup.pretrained.values():
            path = _resolve_path(profile, file)
            if path.is_file() and _hash_file(path) == digest:
                return path
    raise ReproError(f"A pretrained file of {profile.file} has changed since the sweep was planned. Start it again.")


def find_run_weights(store: RecordStore, key: str) -> Path | None:
    """Return the checkpoint of the run `key`, from the work directory or else the package, or None."""
    from repro.models.checkpoint import read_metadata

    if (path := store.get_weights_path(key)).exists():
        return path
    return next((path for path in list_pretrained_weights().values() if read_metadata(path)["record"] == key), None)


def _resolve_path(profile: Profile, file: Path) -> Path:
    return profile.file.parent / file.expanduser()


def _hash_file(path: Path) -> str:
    if not path.is_file():
        raise ReproError(f"There is no pretrained file {path}. Weights are never downloaded.")
    status = path.stat()
    return _hash_file_version(path, status.st_size, status.st_mtime_ns)


@cache
def _hash_file_version(path: Path, size: int, modified_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
