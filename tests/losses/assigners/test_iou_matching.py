import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses.fake_tensor import FakeTensorMode
from torchvision.models.detection._utils import Matcher
from torchvision.ops import box_iou

from repro.acceleration.gpu_memory import GIB, _PeakMemoryTracker
from repro.losses.assigners import iou_matching
from repro.losses.assigners.iou_matching import ChunkedMatcher, MatchingInputs

# Small integer coordinates produce many ties, and IoUs exactly at a threshold.
box_lists = st.lists(st.tuples(*[st.integers(0, 4)] * 2, *[st.integers(1, 4)] * 2), min_size=1, max_size=12)


@given(box_lists, box_lists, st.integers(1, 40), st.sampled_from([(0.7, 0.3), (0.5, 0.4), (0.5, 0.25)]))
def test_chunked_matches_equal_torchvisions(gt_rows, anchor_rows, chunk_elements, thresholds):
    gt_boxes, anchors = (
        torch.tensor(rows).view(-1, 2, 2).cumsum(1).flatten(1).float() for rows in (gt_rows, anchor_rows)
    )
    expected = Matcher(*thresholds, allow_low_quality_matches=True)(box_iou(gt_boxes, anchors))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(iou_matching, "MAX_CHUNK_ELEMENTS", chunk_elements)
        assert torch.equal(ChunkedMatcher(*thresholds)(MatchingInputs(gt_boxes, anchors)), expected)


def test_every_anchor_is_negative_in_an_empty_image():
    matches = ChunkedMatcher(0.5, 0.4)(MatchingInputs(torch.zeros(0, 4), torch.tensor([[0.0, 0, 8, 8]] * 3)))
    assert matches.tolist() == [Matcher.BELOW_LOW_THRESHOLD] * 3


def test_the_most_crowded_mosaic_at_1536_needs_under_1_gib():
    anchor_count = sum(3 * (1536 // stride) ** 2 for stride in (4, 8, 16, 32, 64))
    with FakeTensorMode(), _PeakMemoryTracker() as tracker:
        ChunkedMatcher(0.7, 0.3)(MatchingInputs(torch.empty(936, 4), torch.empty(anchor_count, 4)))
    assert 0 < tracker.peak_bytes < GIB
