"""A zip of results for VisDrone's evaluation server."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

from repro.data import Split
from repro.data.datasets.visdrone import CLASSES
from repro.data.splits import OFFICIAL_COUNTS
from repro.errors import ReproError
from repro.scoring.detections import Detections, validate_detections
from repro.scoring.result_files import format_visdrone_rows
from repro.utils.files import write_atomically


def validate_submission(path: Path, split: Split, allow_partial: bool = False) -> None:
    """Raise `ReproError` if `write_submission` would reject these arguments for any detections."""
    if path.suffix.lower() != ".zip" or path.is_dir():
        raise ReproError(f"the submission's path must name a .zip file, but it is {path}")
    if split.dataset != "visdrone" or split.classes != CLASSES:
        raise ReproError(f"a submission needs VisDrone with its {len(CLASSES)} classes, not {split.classes}")
    official_count = OFFICIAL_COUNTS["visdrone", split.name][0]
    if len(split.samples) != official_count and not allow_partial:
        raise ReproError(
            f"this copy of visdrone {split.name} has {len(split.samples):,} images, and a submission needs all "
            f"{official_count:,}. Run `repro data download visdrone`, or pass --allow-partial"
        )


def write_submission(
    path: str | Path, split: Split, detections: Mapping[str, Detections], allow_partial: bool = False
) -> Path:
    """Write a zip with `<image>.txt` at its root for every image, sorted by descending score, and return its path.

    Args:
        path: The zip file. Equal detections give identical bytes.
        split: The VisDrone split that was detected.
        detections: The detections of every image of `split`, by sample name.
        allow_partial: Whether to accept a `split` without the official number of images.
    """
    path = Path(path).expanduser()
    validate_submission(path, split, allow_partial)
    validated = validate_detections(split, detections)
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for sample, image_detections in zip(split.samples, validated, strict=True):
            member = zipfile.ZipInfo(f"{sample.name}.txt")  # with a constant timestamp
            member.external_attr = 0o644 << 16
            archive.writestr(member, format_visdrone_rows(image_detections), zipfile.ZIP_DEFLATED)
    return path
