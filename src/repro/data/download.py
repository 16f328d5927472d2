"""Downloading VisDrone. This is the only code in the package that uses the network."""

import hashlib
import logging
import shutil
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import gdown
from filelock import FileLock

from repro.data.archives import extract_archive
from repro.data.datasets import visdrone
from repro.data.discovery import find_visdrone_directory
from repro.data.opening import open_split
from repro.data.sample import SPLITS, MissingDataError, Split, normalize_split_name
from repro.data.splits import describe_count_mismatch
from repro.errors import ReproError

MIRROR = "https://github.com/ultralytics/assets/releases/download/v0.0.0"
# Reported by third parties. A mirror may have repacked an archive, so only the image and box counts are enforced.
_SHA256 = {
    "train": {"86a77eba93137bfc16e4993860de9245b0675c0dba0d3ab98fb458699e256f84"},
    "val": {"abeea063037e5d20398837deb11084e652402a34ddf4f207bdf541a6f2a35ef9"},
    "test": {
        "78b0c5078a14ee43d0b803a354e76016d7260d1704cfd1c2dc821858d839e261",
        "b28a94b06dfd9e36ce77ff8155fb82b9d2c030f198a76105933bd56c6ea6a68d",
    },
}
_RETRIES = 2
_TIMEOUT_S = 60

log = logging.getLogger(__name__)


def download_visdrone(root: Path, splits: Sequence[str] = SPLITS, mirror: str = MIRROR) -> dict[str, Split]:
    """Download, verify and extract VisDrone under `root/VisDrone`, resuming an interrupted download.

    Args:
        root: The directory of datasets. A split that is already complete there is not downloaded.
        splits: The names of the splits.
        mirror: The URL of a directory with the official zips.

    Returns:
        Each split by name.
    """
    splits = [normalize_split_name(split) for split in splits]
    destination = root if root.name.lower() == "visdrone" else root / "VisDrone"
    return {split: _open_complete_split(root, split) or _download_split(destination, split, mirror) for split in splits}


def _open_complete_split(root: Path, split: str) -> Split | None:
    with suppress(MissingDataError):
        existing = open_split(root, split, "visdrone")
        if not existing.converted and not describe_count_mismatch(existing):
            log.info("VisDrone %s is already in %s", split, root)
            return existing
    return None


def _download_split(destination: Path, split: str, mirror: str) -> Split:
    name, work_directory = visdrone.DIRECTORY_NAMES[split], destination / ".download"
    work_directory.mkdir(parents=True, exist_ok=True)
    archive, staging_directory = work_directory / f"{name}.zip", work_directory / name
    with FileLock(work_directory / f"{name}.lock"):
        if (destination / name).exists():
            if concurrent_result := _open_complete_split(destination, split):
                return concurrent_result
            raise ReproError(f"{destination / name} exists but is not the whole official split; move it away first")
        url = f"{mirror.rstrip('/')}/{archive.name}"
        try:
            _download_file(url, archive)
        except (gdown.DownloadError, OSError) as error:
            raise ReproError(f"could not download {url}: {error}. Run the command again to resume") from None
        try:
            shutil.rmtree(staging_directory, ignore_errors=True)
            _extract_and_verify(archive, staging_directory, split).rename(destination / name)
        except ReproError as error:
            archive.unlink()
            raise ReproError(f"{url} failed verification and was discarded: {error}") from None
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
        archive.unlink()
    return visdrone.read_directory(destination / name, split)


def _download_file(url: str, archive: Path) -> None:
    download = partial(gdown.download, url, str(archive), use_cookies=False, retries=_RETRIES, timeout=_TIMEOUT_S)
    try:
        download(resume=True)
    except gdown.DownloadError as error:
        if "byte range" not in str(error):
            raise
        log.warning("%s cannot be resumed, so it starts again", url)
        for part in archive.parent.glob(f"{archive.name}*.part"):
            part.unlink()
        download(resume=False)


def _extract_and_verify(archive: Path, staging_directory: Path, split: str) -> Path:
    """Extract `archive` into `staging_directory`, check the split's counts, and return its directory."""
    extract_archive(archive, staging_directory)
    directory = find_visdrone_directory(staging_directory, archive)
    contents = visdrone.read_directory(directory, split)
    if problem := describe_count_mismatch(contents) if contents.has_images else "it has no images":
        raise ReproError(problem)
    with archive.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if digest not in _SHA256[split]:
        log.warning("%s has an unknown SHA-256, %s, but the official numbers of images and boxes", archive.name, digest)
    return directory
