"""Atomic file writes, and output paths that never overwrite earlier output."""

import itertools
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

WEIGHTS_FILENAME = "weights.safetensors"  # the checkpoint in a run directory


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` if the block exits without an exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def delete_temporary_files(path: Path) -> None:
    """Delete the temporary files that killed processes left for `path`. Only its single writer may call this."""
    for temporary_path in path.parent.glob(f".{path.name}.*.part"):
        temporary_path.unlink()


def generate_numbered_paths(path: Path, suffix: str = "") -> Iterator[Path]:
    """Yield `path`, `path-2`, `path-3` and so on, each followed by `suffix`."""
    yield Path(f"{path}{suffix}")
    for number in itertools.count(2):
        yield Path(f"{path}-{number}{suffix}")


def create_unique_path(path: Path, suffix: str = "", *, directory: bool) -> Path:
    """Create the first of `generate_numbered_paths` that does not exist, as an empty file or directory.

    Creation is atomic, so concurrent processes get different paths.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    candidates = generate_numbered_paths(path, suffix)
    while True:
        candidate = next(candidates)
        with suppress(FileExistsError):
            candidate.mkdir() if directory else candidate.touch(exist_ok=False)
            return candidate
