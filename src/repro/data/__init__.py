"""VisDrone, UAVDT, YOLO and COCO sets, and generated scenes, all read into one in-memory form."""

from repro.data.datasets.synthetic import generate_scenes
from repro.data.images import read_image
from repro.data.opening import open_split, read_labels
from repro.data.sample import MissingDataError, Sample, Split
from repro.data.splits import fingerprint, for_task, require_complete, select

__all__ = [
    "MissingDataError",
    "Sample",
    "Split",
    "fingerprint",
    "for_task",
    "generate_scenes",
    "open_split",
    "read_image",
    "read_labels",
    "require_complete",
    "select",
]
