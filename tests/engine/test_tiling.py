"""Tile geometry, and the merge of an ideal detector's boxes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro.engine.tiling import Tiling, _find_intersecting_pairs, merge_detections
from repro.errors import ReproError

WINDOWS = Tiling((640, 640)).list_windows(640, 1152)  # the whole image, then tiles from x = 0 and from x = 512


def detect_visible_parts(boxes, window):
    """Return the part of each box inside `window`, in the window's pixels, with score 0.9 and class 0."""
    left, top, right, bottom = window
    parts = (np.array(boxes, float) - [left, top] * 2).clip(0, [right - left, bottom - top] * 2)
    parts = parts[(parts[:, 2:] > parts[:, :2]).all(1)]
    return np.hstack((parts, np.tile([0.9, 0], (len(parts), 1))))


def merge(whole=(), left=(), right=(), confidence=0.25, agnostic=False):
    """Merge rows that are given in the image's pixels."""
    detections = [np.reshape(rows, (-1, 6)) for rows in (whole, left, right)]
    detections[2] = detections[2] - [512, 0, 512, 0, 0, 0]
    return merge_detections(detections, WINDOWS, confidence, agnostic)


@given(st.integers(1, 1500), st.integers(1, 1500), st.integers(200, 700), st.floats(0, 0.7))
def test_tiles_cover_the_image_with_at_least_the_requested_overlap(height, width, side, overlap):
    whole, *tiles = Tiling((side, side), overlap).list_windows(height, width)
    assert whole == (0, 0, width, height)
    assert bool(tiles) == (max(height, width) > side)
    for axis, length in enumerate((width, height)) if tiles else ():
        starts, ends = np.unique(np.array(tiles)[:, [axis, axis + 2]], axis=0).T
        assert (starts[0], ends[-1]) == (0, length)
        assert (ends - starts == min(side, length)).all()
        assert (ends[:-1] - starts[1:] >= round(side * overlap)).all()


def test_too_many_tiles_are_rejected():
    with pytest.raises(ReproError, match="tile_overlap"):
        Tiling((32, 32), 0.9).list_windows(4000, 4000)


@given(
    st.tuples(st.integers(0, 299), st.integers(0, 299), st.integers(2, 300), st.integers(2, 300)),
    st.sampled_from([0, 0.2, 0.5]),
    st.booleans(),
)
def test_an_object_of_any_size_and_position_gets_exactly_its_box(geometry, overlap, is_detected_in_whole_image):
    left, top, width, height = (5 * value for value in geometry)
    box = [left, top, min(left + width, 1500), min(top + height, 1500)]
    windows = Tiling((400, 400), overlap).list_windows(1500, 1500)
    detections = [detect_visible_parts([box], window) for window in windows]
    detections[0] = detections[0][: int(is_detected_in_whole_image)]
    np.testing.assert_allclose(merge_detections(detections, windows, 0.25), [[*box, 0.9, 0]], atol=1e-3)


@pytest.mark.parametrize("corner", [510, 512, 513, 636, 638])
def test_a_tiny_object_that_touches_a_border_gets_one_box(corner):
    box, windows = [corner, corner, corner + 4, corner + 4], Tiling((640, 640)).list_windows(1152, 1152)
    merged = merge_detections([detect_visible_parts([box], window) for window in windows], windows, 0.001)
    np.testing.assert_allclose(merged, [[*box, 0.9, 0]], rtol=1e-6)


def test_adjacent_objects_across_a_border_stay_separate():
    boxes = [[left, top, left + 30, top + 20] for left in range(400, 800, 30) for top in (100, 120)]
    merged = merge_detections([detect_visible_parts(boxes, window) for window in WINDOWS], WINDOWS, 0.25)
    assert sorted(merged[:, :4].round().tolist()) == boxes


def test_two_views_of_an_object_give_the_weighted_mean_box_and_the_best_score():
    merged = merge(left=[[540, 100, 580, 140, 0.9, 0]], right=[[544, 100, 584, 140, 0.3, 0]])
    np.testing.assert_allclose(merged, [[541, 100, 581, 140, 0.9, 0]], rtol=1e-6)


def test_a_weak_complete_box_keeps_the_score_of_its_confident_part():
    merged = merge(whole=[[450, 100, 700, 200, 0.02, 0]], left=[[450, 100, 640, 200, 0.9, 0]], confidence=0.01)
    np.testing.assert_allclose(merged, [[450, 100, 700, 200, 0.9, 0]], rtol=1e-6)


def test_boxes_nested_in_a_car_are_removed_at_the_default_confidence_and_ranked_last_below_it():
    car, halves = [100, 100, 300, 200, 0.8, 0], [[100, 100, 190, 200, 0.6, 0], [210, 100, 300, 200, 0.5, 0]]
    np.testing.assert_allclose(merge(whole=[car], left=halves), [car], rtol=1e-6)
    assert merge(whole=[car], left=halves, confidence=0.001)[:, 4] == pytest.approx([0.8, 0.18, 0.15])


def test_a_nested_box_of_another_class_is_merged_only_if_agnostic():
    rows = [[100, 100, 300, 200, 0.8, 0], [150, 110, 170, 150, 0.6, 1]]
    assert [len(merge(left=rows, agnostic=agnostic)) for agnostic in (False, True)] == [2, 1]


def test_only_a_large_box_from_the_whole_image_keeps_its_score():
    rows = [[0, 0, 100, 100, 0.8, 0], [200, 200, 220, 220, 0.8, 0]]
    assert merge(whole=rows, confidence=0)[:, 4] == pytest.approx([0.8, 0.24])


def test_no_detections_give_an_empty_result():
    assert merge().shape == (0, 6)


@pytest.mark.parametrize("seed", range(5))
def test_the_spatial_index_finds_the_same_pairs_as_a_dense_comparison(seed):
    generator = np.random.default_rng(seed)
    corners, groups = generator.integers(300, size=(200, 2)), generator.integers(3, size=200)
    boxes = np.hstack((corners, corners + generator.choice([0, 5, 20, 200], (200, 2)))).astype(float)
    sizes = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
    expected = np.argwhere(np.triu((sizes > 0).all(2) & (groups[:, None] == groups), 1))
    assert sorted(np.column_stack(_find_intersecting_pairs(boxes, groups)).tolist()) == expected.tolist()
