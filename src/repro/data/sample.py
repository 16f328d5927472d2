"""The in-memory form of every dataset. Boxes are xyxy, in pixels of the image after EXIF rotation."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from repro.errors import ReproError

SPLITS = ("train", "val", "test")


class MissingDataError(ReproError):
    """A dataset, or one split of it, is absent."""


def normalize_split_name(name: str) -> str:
    """Return one of `SPLITS`; VisDrone's "test-dev" is "test". Raises `ReproError` for any other name."""
    name = "test" if name == "test-dev" else name
    if name not in SPLITS:
        raise ReproError(f"unknown split {name!r}; choose from {', '.join(SPLITS)}")
    return name


@dataclass(frozen=True, eq=False)
class Sample:
    """One labelled image."""

    name: str  # unique within its split
    path: Path
    scene: str  # images of one scene or video are not independent
    width: int
    height: int
    boxes: NDArray[np.float64]  # (N, 4)
    labels: NDArray[np.int64]  # (N,), indices into the split's classes
    occlusion: NDArray[np.int8]  # (N,), 0 none, 1 partial, 2 heavy
    ignored: NDArray[np.float64]  # (M, 4), regions that were left unlabelled
    crowds: NDArray[np.int64] | None = None  # (M,), the class of each region that is a COCO crowd, else -1
    use_pixel_cache: bool = True  # whether training may store the decoded image on disk
    areas: NDArray[np.float64] | None = None  # (N,), a COCO file's `area` of each object, or 0 where it gives none

    def select_boxes(self, mask: NDArray[np.bool_]) -> Sample:
        """Return a copy with only the objects for which `mask`, (N,), is true."""
        areas = None if self.areas is None else self.areas[mask]
        return replace(
            self, boxes=self.boxes[mask], labels=self.labels[mask], occlusion=self.occlusion[mask], areas=areas
        )

    def get_size(self) -> tuple[int, int]:
        """Return the width and height. Raises `MissingDataError` for a sample that was read without them."""
        if not (self.width and self.height):
            raise MissingDataError(
                f"the size of {self.name} is needed, but there is no such image and no table of sizes"
            )
        return self.width, self.height


@dataclass(frozen=True, eq=False)
class Split:
    """The images of one part of a dataset, sorted by name."""

    dataset: str  # "visdrone", "uavdt" or "custom"
    name: str  # "train", "val" or "test"
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    converted: bool = False  # VisDrone in another format, which has lost the ignored regions
    has_images: bool = True  # false for a split read from labels alone
    warnings: tuple[str, ...] = ()  # warnings, each with its file and line
    image_ids: Mapping[str, str] = field(default_factory=dict)  # a COCO file's image ids, to sample names
    category_ids: tuple[int | None, ...] = ()  # a COCO file's id for each class; None if only another split has it

    @property
    def box_count(self) -> int:
        return sum(len(sample.labels) for sample in self.samples)
