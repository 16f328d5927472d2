"""Input size limits. For comparison, VisDrone's images have at most 2000 x 1500 px and 902 boxes."""

from pathlib import Path

from repro.errors import ReproError

IMAGE_PIXELS = 80_000_000
BOXES_PER_IMAGE = 20_000
BOXES_PER_VIDEO = 2_000_000
REGIONS_PER_IMAGE = 1_000
DETECTIONS_PER_IMAGE = 100_000
NEARBY_PAIRS = 500_000_000  # of a detection and a ground-truth box, in a whole split
OVERLAPPING_PAIRS = 20_000_000
CLASSES = 100_000
COORDINATE = 1_000_000
ROW_BYTES = 250  # with the limit on its rows, this bounds a file's size, so that it can be rejected before it is read
TEXT_BYTES = 256 * 2**20
JSON_BYTES = 2 * 2**30
UNPACKED_BYTES = 64 * 2**30
ARCHIVE_MEMBERS = 1_000_000


def require_within(source: Path | str, count: int, limit: int, unit: str) -> None:
    """Raise `ReproError`, naming `source`, if `count` exceeds `limit`."""
    if count > limit:
        raise ReproError(f"{source}: {count:,} {unit}, and the limit is {limit:,}")
