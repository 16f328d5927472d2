"""Sliced inference: detection in overlapping tiles and in the whole image, and the merging of their boxes.

Slicing Aided Hyper Inference and Fine-tuning for Small Object Detection (Akyon et al., 2022),
https://arxiv.org/abs/2202.06934. The merge differs from SAHI's: it knows which edges a tile's border has truncated.
The constants were chosen on frames stitched from VisDrone test-dev.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, product

import numpy as np
from numpy.typing import NDArray

from repro.data.training.views import OVERLAP, compute_tile_starts
from repro.errors import ReproError
from repro.scoring.overlaps import compute_intersection

MAX_TILE_COUNT = 20_000  # per image; a gigapixel needs 4,000 tiles of 640 px
BORDER_MARGIN = 2  # an edge within this many pixels of a border between tiles counts as truncated by it
MATCH_IOU = 0.5  # above it, boxes of one class from two windows are one object
NESTED_FRACTION = 0.5  # of the smaller box's area; above it, boxes of one class are nested
MIN_WHOLE_IMAGE_SIDE = 64  # in source pixels; tiles detect smaller objects more reliably than the whole image does
SCORE_DECAY = 0.3  # multiplies the score of a nested box, and of a small box from the whole image

Window = tuple[int, int, int, int]  # left, top, right and bottom, in source pixels


@dataclass(frozen=True)
class Tiling:
    """A grid of tiles."""

    size: Sequence[int]  # a tile's height and width, in source pixels
    overlap: float = OVERLAP  # the fraction of a tile's side that adjacent tiles share
    max_detections: int | None = None  # per image, after the merge

    def list_windows(self, height: int, width: int) -> list[Window]:
        """Return the whole image and then, unless it fits in one tile, its tiles."""
        tile_height, tile_width = self.size
        lefts = compute_tile_starts(width, tile_width, self.overlap)
        tops = compute_tile_starts(height, tile_height, self.overlap)
        if (tile_count := len(lefts) * len(tops)) > MAX_TILE_COUNT:
            raise ReproError(
                f"An image of {width} x {height} px has {tile_count:,} tiles, over the limit of {MAX_TILE_COUNT:,}. "
                "Use a larger tile or a smaller tile_overlap."
            )
        tiles = [(x, y, min(x + tile_width, width), min(y + tile_height, height)) for y, x in product(tops, lefts)]
        return tiles if tile_count == 1 else [(0, 0, width, height), *tiles]


def crop_window(image: NDArray, window: Window) -> NDArray:
    """Return a view of the (H, W, 3) `image` inside `window`."""
    left, top, right, bottom = window
    return image[top:bottom, left:right]


def merge_detections(
    detections: Sequence[NDArray], windows: Sequence[Window], confidence: float, agnostic: bool = False
) -> NDArray[np.float32]:
    """Merge the detections of an image's windows.

    The boxes that several windows give one object are fused, which also joins the parts of a split box. Of two nested
    boxes, the one with the lower score then has its score decayed, as in Soft-NMS.

    Args:
        detections: For each window, (n, 6) rows after NMS: xyxy box in the window's pixels, score and class.
        windows: The result of `Tiling.list_windows`.
        confidence: The score threshold.
        agnostic: Whether to merge boxes regardless of their class.

    Returns:
        (N, 6) rows in the image's pixels, by descending score.
    """
    rows = np.concatenate(detections, dtype=np.float64)
    if len(windows) == 1 or not len(rows):
        return rows.astype(np.float32)
    window_indices = np.repeat(np.arange(len(windows)), [len(each) for each in detections])
    bounds = np.array(windows, np.float64)[window_indices]
    rows[:, :4] += bounds[:, [0, 1, 0, 1]]
    rows[(window_indices == 0) & (_compute_sizes(rows).max(1) < MIN_WHOLE_IMAGE_SIDE), 4] *= SCORE_DECAY
    is_truncated = (np.abs(rows[:, :4] - bounds) < BORDER_MARGIN) & (bounds != windows[0])  # (N, 4), per edge
    order = np.lexsort((-rows[:, 4], is_truncated.any(1)))
    rows = _fuse_windows(rows[order], bounds[order], is_truncated[order], agnostic)
    rows = _decay_nested_boxes(_sort_by_score(rows), agnostic)
    return _sort_by_score(rows[rows[:, 4] > confidence]).astype(np.float32)


def _fuse_windows(rows: NDArray, bounds: NDArray, is_truncated: NDArray, agnostic: bool) -> NDArray:
    """Return one row per object. `rows` has the complete boxes first, each group by descending score."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    padded_boxes = np.where(is_truncated, bounds + BORDER_MARGIN * np.array([-1, -1, 1, 1]), rows[:, :4])
    first, second = _find_intersecting_pairs(padded_boxes, rows[:, 5] * (not agnostic))
    # Two boxes are compared only in the region that both windows contain, where a part equals its complete box.
    # If tiles abut without overlap, that region is a line, and the boxes are compared along it.
    shared_region = _intersect(bounds[first], bounds[second])
    is_ignored_axis = np.tile(_compute_sizes(shared_region) <= BORDER_MARGIN, 2)
    iou = _compute_iou(
        *(np.where(is_ignored_axis, [0, 0, 1, 1], _intersect(rows[each], shared_region)) for each in (first, second))
    )
    is_match = (iou > MATCH_IOU) & (bounds[first] != bounds[second]).any(1)
    first, second, is_part = first[is_match], second[is_match], is_truncated.any(1)

    is_complete = ~is_part[first]
    parents = _assign_parents(len(rows), first[is_complete], second[is_complete])
    # Parts that match no complete box join transitively, because an object may span several tiles.
    is_unmatched_part = is_part & (parents == np.arange(len(rows)))
    is_joined = is_unmatched_part[first] & is_unmatched_part[second]
    graph = coo_array((np.ones(is_joined.sum()), (first[is_joined], second[is_joined])), (len(rows), len(rows)))
    components = connected_components(graph, directed=False)[1][parents]
    _, kept, clusters = np.unique(components, return_index=True, return_inverse=True)

    # Each edge is a score-weighted mean, in which a truncated edge counts only if there is no other.
    weights = rows[:, 4:5] * np.where(is_truncated, 1e-12, 1)
    fused = rows[kept]
    np.maximum.at(fused[:, 4], clusters, rows[:, 4])
    for edge, edge_weights in enumerate(weights.T):
        fused[:, edge] = np.bincount(clusters, edge_weights * rows[:, edge]) / np.bincount(clusters, edge_weights)
    return fused


def _decay_nested_boxes(rows: NDArray, agnostic: bool) -> NDArray:
    """Decay the score of each box that contains, or lies in, an earlier one. `rows` is sorted by descending score."""
    first, second = _find_intersecting_pairs(rows[:, :4], rows[:, 5] * (not agnostic))
    smaller_area = np.minimum(_compute_areas(rows[first]), _compute_areas(rows[second]))
    is_nested = compute_intersection(rows[first], rows[second]) > NESTED_FRACTION * smaller_area
    parents = _assign_parents(len(rows), first[is_nested], second[is_nested])
    rows[parents != np.arange(len(rows)), 4] *= SCORE_DECAY
    return rows


def _find_intersecting_pairs(boxes: NDArray, groups: NDArray) -> tuple[NDArray, NDArray]:
    """Return the indices i < j of intersecting boxes with equal `groups`, without comparing all pairs."""
    from scipy.spatial import KDTree

    sides = _compute_sizes(boxes).max(1)
    points = np.column_stack(((boxes[:, :2] + boxes[:, 2:]) / 2, groups * (sides.max() + 1)))
    neighbors = KDTree(points).query_ball_point(points, sides, p=np.inf)  # the larger box of a pair finds the other
    larger = np.repeat(np.arange(len(boxes)), [len(each) for each in neighbors])
    smaller = np.fromiter(chain.from_iterable(neighbors), np.int64, len(larger))
    ranks = sides.argsort().argsort()
    is_ordered = ranks[larger] > ranks[smaller]
    larger, smaller = larger[is_ordered], smaller[is_ordered]
    intersects = compute_intersection(boxes[larger], boxes[smaller]) > 0
    return np.minimum(larger, smaller)[intersects], np.maximum(larger, smaller)[intersects]


def _assign_parents(count: int, first: NDArray, second: NDArray) -> NDArray:
    """Run greedy NMS over matched pairs `first < second`. Returns the index that suppresses each box, or its own."""
    parents, order = list(range(count)), first.argsort()
    for better, worse in zip(first[order].tolist(), second[order].tolist(), strict=True):
        if parents[better] == better and parents[worse] == worse:
            parents[worse] = better
    return np.array(parents)


def _sort_by_score(rows: NDArray) -> NDArray:
    return rows[np.argsort(-rows[:, 4], kind="stable")]


def _intersect(a: NDArray, b: NDArray) -> NDArray:
    return np.hstack((np.maximum(a[:, :2], b[:, :2]), np.minimum(a[:, 2:4], b[:, 2:4])))


def _compute_sizes(boxes: NDArray) -> NDArray:
    return (boxes[:, 2:4] - boxes[:, :2]).clip(0)


def _compute_areas(boxes: NDArray) -> NDArray:
    return _compute_sizes(boxes).prod(1)


def _compute_iou(a: NDArray, b: NDArray) -> NDArray:
    intersection = compute_intersection(a, b)
    return intersection / (_compute_areas(a) + _compute_areas(b) - intersection).clip(1e-9)
