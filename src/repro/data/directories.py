"""Case-insensitive directory listing that skips hidden files and macOS metadata."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from repro.errors import ReproError


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def list_directory(directory: Path) -> list[Path]:
    """Return the entries of `directory` that are not hidden, sorted by name."""
    names = sorted(os.listdir(directory))  # noqa: PTH208 (sorting strings is much faster than sorting paths)
    return [directory / name for name in names if not is_hidden(name)]


def find_subdirectory(directory: Path, name: str) -> Path | None:
    """Return the subdirectory called `name`, in any letter case, or None."""
    matches = (path for path in list_directory(directory) if path.name.lower() == name.lower())
    return next(filter(Path.is_dir, matches), None)


def list_files_by_stem(directory: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """Return the files in `directory` with one of the lowercase `suffixes`, by stem. Stems must be unique."""
    paths: dict[str, Path] = {}
    for path in list_directory(directory):
        if path.suffix.lower() in suffixes and paths.setdefault(path.stem, path) != path:
            raise ReproError(f"{path} and {paths[path.stem].name} differ only in their extension; remove one")
    return paths


def find_files_recursively(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files under `directory` with one of the lowercase `suffixes`, following symbolic links."""
    paths = []
    for path in list_directory(directory):
        if path.suffix.lower() in suffixes:
            paths.append(path)
        elif path.is_dir() and not directory.resolve().is_relative_to(path.resolve()):  # skip links to an ancestor
            paths += find_files_recursively(path, suffixes)
    return paths


def format_truncated_list(names: Iterable[object]) -> str:
    """Format the first three of `names` in sorted order, and a count of the others."""
    ordered = sorted(map(str, names))
    return ", ".join(ordered[:3]) + (f" and {len(ordered) - 3:,} more" if len(ordered) > 3 else "")
