"""What a training input is drawn from: whole images and, for sliced training, tiles of them."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from repro.data.sample import Sample, Split

MIN_VISIBLE = 0.1  # a box cut down to this fraction of its area is dropped, as in Ultralytics
OVERLAP = 0.2


@dataclass(frozen=True, eq=False)
class View:
    """A window on a sample, with the boxes that show in it, in the window's own pixels."""

    sample: Sample
    left: int
    top: int
    width: int
    height: int
    boxes: NDArray[np.float64]
    labels: NDArray[np.int64]

    @property
    def long_side(self) -> int:
        return max(self.width, self.height)


def clip_boxes(boxes: NDArray[np.float64], width: int, height: int) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The boxes cut to a frame, and a mask of those of which enough is left."""
    inside = boxes.clip(0, [width, height, width, height])
    before, after = ((b[:, 2:] - b[:, :2]).prod(1) for b in (boxes, inside))
    return inside, after > MIN_VISIBLE * before


def compute_tile_starts(length: int, side: int, overlap: float = OVERLAP) -> list[int]:
    """Where tiles begin along one axis, the last one ending at the edge."""
    step = side - round(side * overlap)
    last_start = max(length - side, 0)
    return [min(index * step, last_start) for index in range(math.ceil(last_start / step) + 1)]


def build_views(split: Split, tile: int | None = None) -> list[View]:
    result = []
    for sample in split.samples:
        result.append(_build_view(sample, 0, 0, sample.width, sample.height))
        if tile and max(sample.width, sample.height) > tile:
            corners = product(compute_tile_starts(sample.width, tile), compute_tile_starts(sample.height, tile))
            result += [_build_view(sample, *at, min(tile, sample.width), min(tile, sample.height)) for at in corners]
    return result


def _build_view(sample: Sample, left: int, top: int, width: int, height: int) -> View:
    boxes, kept = clip_boxes(sample.boxes - [left, top, left, top], width, height)
    return View(sample, left, top, width, height, boxes[kept], sample.labels[kept])
