"""The published form of a run's detections: VisDrone result files with rounded values, in a .tar.bz2."""

import io
import tarfile
from pathlib import Path

from repro.errors import convert_errors
from repro.utils.files import write_atomically

COORDINATE_DECIMALS = 1
SCORE_DIGITS = 4  # significant digits, because most scores are below 0.1


def write_detection_archive(source_directory: Path, archive_path: Path) -> None:
    """Archive the result files of `source_directory`, at about 10 bytes per detection.

    The archive has one directory, named like the archive, with a file per image. Rows keep their order. Equal
    detections give equal bytes, so publishing again changes no file.
    """
    directory_name = archive_path.name.removesuffix(".tar.bz2")
    with write_atomically(archive_path) as temporary_path, tarfile.open(temporary_path, "w:bz2") as archive:
        for path in sorted(source_directory.glob("*.txt")):
            with convert_errors(f"{path} is not a VisDrone result file"):
                content = "".join(map(_round_row, path.read_text("ascii").splitlines())).encode()
            member = tarfile.TarInfo(f"{directory_name}/{path.name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def _round_row(line: str) -> str:
    left, top, width, height, score, category = map(float, line.split(",")[:6])
    # Rounding the corners, not the sizes, bounds each edge's error by half a unit.
    left, top, right, bottom = (round(edge, COORDINATE_DECIMALS) for edge in (left, top, left + width, top + height))
    return f"{left:g},{top:g},{right - left:g},{bottom - top:g},{score:.{SCORE_DIGITS}g},{category:g},-1,-1\n"
