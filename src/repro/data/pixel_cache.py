"""A size-bounded disk cache of decoded images, memory-mapped so that loader processes and runs share one copy."""

import hashlib
import math
import mmap
import os
import shutil
import struct
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from repro.errors import ReproError
from repro.utils import environment

LIMIT_VARIABLE = "REPRO_PIXEL_CACHE_GB"
DEFAULT_LIMIT_GB = 10
MIN_FREE_BYTES = 10 * 2**30  # nothing is written to a disk with less free space
# Plain LRU rewrites an entry on every miss if the dataset exceeds the limit, so recently used entries are not evicted.
MIN_IDLE_SECONDS = 600
REFRESH_SECONDS = 60  # the resolution of an entry's last-use time, and the delay after a scan that freed too little
_HEADER = struct.Struct("<3q2i32x")  # the source's `Version`, height and width, padded to a cache line
_USAGE = struct.Struct("<qd")  # total bytes, and the earliest time of the next directory scan

Version = tuple[int, int, int]  # the source file's size, mtime and ctime


def get_directory() -> Path:
    return environment.get_cache_directory() / "pixels"


def get_limit_bytes() -> int:
    """Return the cache's size limit, from `REPRO_PIXEL_CACHE_GB`."""
    text = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return round(float(text) * 1e9)
    raise ReproError(f"{LIMIT_VARIABLE} is {text!r}; expected a number of gigabytes, 0 or more")


def read_entry(key: str, version: Version) -> NDArray[np.uint8] | None:
    """Return the read-only (H, W, 3) image stored under `key`, or None if it is absent, stale or truncated."""
    try:
        with _get_entry_path(key).open("rb", buffering=0) as file:
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if time.time() - os.fstat(file.fileno()).st_mtime > REFRESH_SECONDS:
                with suppress(OSError):  # a read-only cache is still usable
                    os.utime(file.name)
        *stored_version, height, width = _HEADER.unpack_from(buffer)
        image = np.frombuffer(buffer, np.uint8, offset=_HEADER.size).reshape(height, width, 3)
    except OSError, ValueError, struct.error:
        return None
    return image if tuple(stored_version) == version else None


def write_entry(key: str, version: Version, image: NDArray[np.uint8]) -> None:
    """Store an (H, W, 3) image, replacing any other version. Does nothing if the cache is full or not writable."""
    path, size = _get_entry_path(key), _HEADER.size + image.nbytes
    temporary_path = path.with_suffix(f".{os.urandom(4).hex()}.part")
    with suppress(OSError):
        try:
            with _lock_directory():
                if not _reserve_space(path, size):
                    return
                with temporary_path.open("wb") as file:
                    file.truncate(size)  # so that another process's directory scan counts the reservation
            with temporary_path.open("r+b") as file:
                file.write(_HEADER.pack(*version, *image.shape[:2]))
                file.write(np.ascontiguousarray(image).data)
                file.flush()
                os.fsync(file.fileno())
            with _lock_directory():
                temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def list_entries() -> list[tuple[float, int, Path]]:
    """Return each entry's last-use time, size in bytes and path, least recently used first."""
    entries = []
    for path in get_directory().glob("*"):
        if path.name not in (".lock", ".usage"):
            with suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
    return sorted(entries)


def clear_entries() -> None:
    """Delete every entry. Running jobs keep their mapped images and decode the others again."""
    with _lock_directory():
        for *_, path in list_entries():
            path.unlink(missing_ok=True)
        (get_directory() / ".usage").unlink(missing_ok=True)


def _get_entry_path(key: str) -> Path:
    return get_directory() / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]


def _lock_directory() -> FileLock:
    get_directory().mkdir(parents=True, exist_ok=True)
    return FileLock(get_directory() / ".lock", poll_interval=0.001)


def _reserve_space(path: Path, size: int) -> bool:
    """Delete the entry at `path`, and add `size` bytes to the recorded usage if they fit. Requires the lock."""
    limit, usage_path = get_limit_bytes(), path.with_name(".usage")
    try:
        used, next_scan_time = _USAGE.unpack(usage_path.read_bytes())
    except FileNotFoundError, struct.error:
        used, next_scan_time = sum(entry_size for _, entry_size, _ in list_entries()), 0.0
    with suppress(FileNotFoundError):
        used -= path.stat().st_size
        path.unlink()
    free_bytes = shutil.disk_usage(path.parent).free - MIN_FREE_BYTES
    capacity = min(limit, used + free_bytes)
    if used > limit or (used + size > capacity and time.time() >= next_scan_time):
        used = _evict_entries(limit, target=int(0.9 * capacity) - size)
        next_scan_time = 0.0 if used + size <= capacity else time.time() + REFRESH_SECONDS
    fits = used + size <= capacity
    with usage_path.open("r+b" if usage_path.exists() else "wb") as file:  # truncation would force a flush on ext4
        file.write(_USAGE.pack(used + size if fits else used, next_scan_time))
    return fits


def _evict_entries(limit: int, target: int) -> int:
    """Evict in LRU order: any entry down to `limit` bytes, then idle ones down to `target`. Returns the bytes left."""
    entries = list_entries()
    used = sum(size for _, size, _ in entries)
    for last_use_time, size, path in entries:
        if used > limit or (used > target and time.time() - last_use_time > MIN_IDLE_SECONDS):
            path.unlink(missing_ok=True)
            used -= size
    return used
