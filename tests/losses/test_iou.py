import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import complete_box_iou_loss
from ultralytics.utils.metrics import bbox_iou

from repro.errors import ReproError
from repro.losses.iou import (
    WiseIoU,
    build_box_loss,
    compute_distance_attention,
    compute_focusing_coefficient,
    compute_paired_ciou,
    compute_paired_iou,
)

# They overlap by 3 x 2 in a union of 18; their centres are (1, 1) apart in an enclosing box of 5 x 4.
PREDICTED, TARGET = torch.tensor([[0.0, 0, 4, 3]]), torch.tensor([[1.0, 1, 5, 4]])
corner_boxes = st.tuples(*[st.integers(-50, 50)] * 2, *[st.integers(1, 50)] * 2).map(
    lambda box: torch.tensor([[box[0], box[1], box[0] + box[2], box[1] + box[3]]], dtype=torch.float32)
)


def test_equations_16_to_21_on_a_worked_pair():
    loss = WiseIoU().eval()
    loss.mean.fill_(1 / 3)  # so that beta is 2
    assert loss(PREDICTED, TARGET).item() == pytest.approx(2 / (3 / 1.9) * (2 / 3) * math.exp(2 / 41), rel=1e-5)


def test_the_focus_is_one_at_delta_and_peaks_for_ordinary_boxes():
    beta = torch.linspace(0, 6, 6001)
    assert compute_focusing_coefficient(torch.tensor(3.0)) == pytest.approx(1)
    assert (
        beta[compute_focusing_coefficient(beta).argmax()].item(),
        compute_focusing_coefficient(beta).max().item(),
    ) == pytest.approx((1.558, 1.310), abs=2e-3)


def test_no_gradient_passes_through_the_enclosing_box_or_the_focus():
    predicted = PREDICTED.clone().requires_grad_()
    WiseIoU().eval()(predicted, TARGET).backward()
    # The left edge changes only the union, by -3, and the centres' offset, by 1/2.
    attention = math.exp(2 / 41)
    expected = (2 / 3) / (3 * 1.9 ** (2 / 3 - 3)) * (-6 * 3 / 18**2 * attention + 2 / 3 * attention * -1 / 41)
    assert predicted.grad[0, 0].item() == pytest.approx(expected, rel=1e-4)


@given(corner_boxes, corner_boxes)
def test_the_distance_attention_lies_between_one_and_e(a, b):
    assert 1 <= compute_distance_attention(a, b).item() < math.e
    assert compute_distance_attention(a, b) == pytest.approx(compute_distance_attention(b, a).item())


@given(corner_boxes, corner_boxes)
def test_ciou_is_torchvisions(a, b):
    torch.testing.assert_close(build_box_loss("ciou")(a, b), complete_box_iou_loss(a, b), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(("function", "is_complete"), [(compute_paired_iou, False), (compute_paired_ciou, True)])
@given(corner_boxes, corner_boxes)
def test_values_and_gradients_are_ultralytics_and_float64_is_kept(function, is_complete, a, b):
    a = a.clone().requires_grad_()
    actual, expected = function(a, b), bbox_iou(a, b, xywh=False, CIoU=is_complete)[:, 0]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, a), torch.autograd.grad(expected, a))
    assert function(a.double(), b).dtype == torch.float64


@pytest.mark.parametrize(("steps", "momentum"), [(323_600, 1e-5), (10**7, 1e-5), (3236, 1e-3), (1, 1)])
def test_the_running_mean_momentum_depends_on_the_step_count(steps, momentum):
    loss = WiseIoU().double()
    loss.set_step_count(steps)
    loss(PREDICTED, TARGET)
    assert 1 - loss.mean.item() == pytest.approx(momentum / 3, rel=1e-5)


def test_the_mean_is_resumed():
    first, resumed = WiseIoU(), WiseIoU()
    first.set_step_count(10)
    first(PREDICTED, TARGET)
    resumed.load_state_dict(first.state_dict())
    assert resumed(PREDICTED, TARGET) == first(PREDICTED, TARGET)
    assert resumed.mean == first.mean < 1


def test_the_mean_is_not_moved_by_validation_an_empty_batch_or_an_overflow():
    loss = WiseIoU()
    loss.set_step_count(10)
    loss.eval()(PREDICTED, TARGET)
    assert loss.train()(PREDICTED[:0], TARGET[:0]).shape == (0,)
    loss(PREDICTED * math.nan, TARGET)
    assert loss.mean == 1


def test_an_unknown_loss_is_rejected():
    with pytest.raises(ReproError, match="ciou, wiou"):
        build_box_loss("giou")
