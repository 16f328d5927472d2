"""Each protocol's rule for ignored regions."""

import numpy as np
from numpy.typing import NDArray

from repro.data import Sample
from repro.data.parsing.box_formats import compute_box_sizes
from repro.scoring.overlaps import Boxes, compute_area, compute_intersection


def is_half_masked(sample: Sample, boxes: NDArray[np.floating]) -> NDArray[np.bool_]:
    """VisDrone's rule: whether the union of the ignored regions covers half a box or more, on the toolkit's pixels."""
    if not len(sample.ignored):
        return np.zeros(len(boxes), bool)
    # The toolkit counts from 1 and includes both ends, so a region starts one pixel before its corner.
    corner, extent = _round_to_pixels(sample.ignored)
    regions = np.hstack([corner - 1, corner + extent]).clip(max=np.tile(sample.get_size(), 2))
    # The regions' edges cut the image into a few cells, each masked or not, instead of millions of pixels.
    xs, ys = np.unique(regions[:, 0::2]), np.unique(regions[:, 1::2])
    masked = np.zeros((len(xs) - 1, len(ys) - 1))
    for (left, right), (top, bottom) in zip(
        xs.searchsorted(regions[:, 0::2]), ys.searchsorted(regions[:, 1::2]), strict=True
    ):
        masked[left:right, top:bottom] = 1
    corner, extent = _round_to_pixels(boxes)
    overlap_widths = np.diff(
        xs.clip(corner[:, :1], corner[:, :1] + extent[:, :1])
    )  # (N, cells), pixels shared with each
    overlap_heights = np.diff(ys.clip(corner[:, 1:], corner[:, 1:] + extent[:, 1:]))
    return 2 * (overlap_widths @ masked * overlap_heights).sum(axis=1) >= extent[:, 0] * extent[:, 1]


def is_strictly_inside(sample: Sample, boxes: NDArray[np.floating]) -> NDArray[np.bool_]:
    """UAVDT's rule: whether a box lies within one ignore box without touching its edges."""
    box, region = boxes[:, None], sample.ignored[None]
    inside = (box[..., :2] > region[..., :2]) & (box[..., 2:] < region[..., 2:])  # (N, M, 2)
    return (inside[..., 0] & inside[..., 1]).sum(axis=1) > 0


def compute_crowd_fractions(samples: tuple[Sample, ...], predicted: Boxes) -> NDArray[np.float64]:
    """COCO's rule: the largest fraction of each detection that one crowd region of its class covers, (D,)."""
    crowd_fraction = np.zeros(len(predicted))
    starts = predicted.images.searchsorted(np.arange(len(samples) + 1))
    for sample, start, stop in zip(samples, starts, starts[1:], strict=False):
        if sample.crowds is not None and len(sample.crowds):
            boxes, is_same_class = predicted.corners[start:stop], predicted.labels[start:stop, None] == sample.crowds
            covered = (compute_intersection(boxes[:, None], sample.ignored[None]) * is_same_class).max(axis=1)
            crowd_fraction[start:stop] = covered / compute_area(boxes).clip(1e-300)
    return crowd_fraction


def _round_to_pixels(boxes: NDArray[np.floating]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return corners and sizes, at least 1 and with halves rounded up as in MATLAB."""
    corner, extent = boxes[:, :2], compute_box_sizes(np.asarray(boxes, np.float64))
    return np.floor(corner + 0.5, dtype=np.float64).clip(1), np.floor(extent + 0.5).clip(1)
