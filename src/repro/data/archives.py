"""Atomic extraction of zip and tar archives, confined to the destination directory."""

import hashlib
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from filelock import FileLock
from tqdm import tqdm

from repro.data import limits
from repro.data.directories import is_hidden
from repro.errors import ReproError
from repro.utils import environment

_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_ZIP_DIRECTORY_BYTES = 16 * 2**20


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", *_TAR_SUFFIXES))


def get_cache_directory() -> Path:
    return environment.get_cache_directory() / "archives"


def extract_archive(archive: Path, destination: Path) -> None:
    """Extract `archive` into the new directory `destination`, which appears only once extraction has succeeded."""
    staging_directory = destination.with_name(f".{destination.name}.part")
    shutil.rmtree(staging_directory, ignore_errors=True)
    is_tar = archive.name.lower().endswith(_TAR_SUFFIXES)
    try:
        staging_directory.mkdir(parents=True)
        (_extract_tar if is_tar else _extract_zip)(archive, staging_directory)
        staging_directory.rename(destination)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError) as error:
        raise ReproError(f"{archive}: truncated or not a readable {'tar' if is_tar else 'zip'} ({error})") from None
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def extract_to_cache(archive: Path) -> Path:
    """Return a cache directory with the archive's files. It is content-addressed, so it is never stale."""
    with archive.open("rb") as file:
        if archive.suffix.lower() == ".zip":  # its central directory, at the end, has every member's checksum
            file.seek(max(archive.stat().st_size - _ZIP_DIRECTORY_BYTES, 0))
        destination = get_cache_directory() / hashlib.file_digest(file, "sha256").hexdigest()[:16]
    destination.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(destination.with_suffix(".lock")):
        if not destination.exists():
            extract_archive(archive, destination)
    return destination


def _extract_zip(archive: Path, destination: Path) -> None:
    with zipfile.ZipFile(archive) as opened:
        members = opened.infolist()
        _check_members(archive, [member.filename for member in members], sum(member.file_size for member in members))
        for member in tqdm(members, desc=f"Unpacking {archive.name}", unit="file", delay=1, disable=None):
            member.filename = member.filename.replace("\\", "/")  # some Windows tools write backslashes
            if not any(map(is_hidden, Path(member.filename).parts)):
                opened.extract(member, destination)


def _extract_tar(archive: Path, destination: Path) -> None:
    with tarfile.open(archive) as opened:
        _check_members(archive, opened.getnames(), sum(member.size for member in opened))
        opened.extractall(destination, filter="data")


def _check_members(archive: Path, names: Sequence[str], total_bytes: int) -> None:
    limits.require_within(archive, len(names), limits.ARCHIVE_MEMBERS, "files")
    limits.require_within(archive, total_bytes, limits.UNPACKED_BYTES, "bytes unpacked")
    for name in names:
        path = PureWindowsPath(name)  # parses both separators
        if path.anchor or ".." in path.parts:
            raise ReproError(f"{archive}: {name} would be unpacked outside its directory")
