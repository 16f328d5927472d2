import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from repro.bench.assign import AssignmentProblem
from repro.losses.assigners.task_aligned import assign_task_aligned
from repro.losses.targets import Targets


@given(st.integers(0, 10_000), st.integers(1, 25), st.sampled_from([6, 20, 60]), st.sampled_from([1, 3]))
def test_assignments_are_ultralytics(seed, count, largest, classes):
    torch.manual_seed(seed)
    problem = AssignmentProblem(torch.rand(2, count, 2) * largest + 1, 64, classes)
    # A candidate of no overlap ties with every cell outside the box, and Ultralytics picks among them arbitrarily.
    problem.upstream_assigner.select_topk_candidates = lambda metrics, topk_mask: (
        (metrics >= metrics.topk(10).values[..., -1:]) & (metrics > 0)
    ).to(torch.int8)
    _, _, scores, positive, upstream_gt_index = problem.assign_upstream()
    gt_index, cell, score, _ = problem.assign_sparse()
    image = gt_index // count
    assert len(cell) == positive.sum()
    assert positive[image, cell].all()
    assert (upstream_gt_index[image, cell] == gt_index % count).all()
    torch.testing.assert_close(score, scores[image, cell, problem.labels.flatten()[gt_index]], atol=1e-7, rtol=1e-4)


def test_scores_are_those_of_the_upstream_assigner_on_scattered_boxes():
    torch.manual_seed(0)
    problem = AssignmentProblem(torch.rand(2, 40, 2) * 20 + 2, 320, 4)
    gt_index, cell, score, _ = problem.assign_sparse()
    expected = problem.assign_upstream()[2]
    actual = torch.zeros_like(expected)
    actual[gt_index // 40, cell, problem.labels.flatten()[gt_index]] = score
    assert score.sum() > 20
    torch.testing.assert_close(actual, expected)


def assign_boxes(boxes, enlarge, image_size=32):
    """Assign with every cell predicting `boxes[0]`. Returns the assignment and the candidate count."""
    candidate_counts = []

    def predict(image, cell, label):
        candidate_counts.append(len(cell))
        return torch.full((len(cell),), 0.5), boxes[:1].expand(len(cell), 4)

    strides, zeros = torch.tensor([4, 8]), torch.zeros(len(boxes), dtype=torch.long)
    shape = (image_size // strides)[:, None].expand(2, 2)
    return assign_task_aligned(Targets(zeros, zeros, boxes), predict, strides, shape, enlarge), sum(candidate_counts)


@pytest.mark.parametrize(("enlarge", "cells"), [(0, []), (8, [9, 10, 17, 18])])
def test_enlargement_is_one_setting_in_pixels(enlarge, cells):
    between_centres = torch.tensor([[7.0, 7.0, 9.0, 9.0]])
    assert assign_boxes(between_centres, enlarge)[0].cell.tolist() == cells


def test_only_cells_inside_boxes_are_candidates():
    corners = torch.cartesian_prod(torch.arange(30.0), torch.arange(30.0)) * 48
    _, candidate_count = assign_boxes(torch.cat((corners, corners + 8), 1), 0, image_size=1536)
    assert candidate_count == 900 * (4 + 1)


def test_no_boxes_give_no_assignments():
    assert assign_boxes(torch.zeros(0, 4), 8)[0].cell.tolist() == []
