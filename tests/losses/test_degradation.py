import math

import pytest
import torch

from repro.losses import Targets, build_supervision_map, degradation_loss
from repro.losses.degradation import compute_degradation_weight


def targets(*rows):
    table = torch.tensor(rows, dtype=torch.float32).view(-1, 5)
    return Targets(table[:, 0].long(), torch.zeros(len(table), dtype=torch.long), table[:, 1:])


@pytest.mark.parametrize(
    ("width", "height", "tau", "rho"),
    [(3, 40, 2, 1), (4, 40, 2, 1), (5, 40, 2, 0.75), (40, 7, 2, 0.25), (8, 8, 2, 0), (8, 9, 3, 0.5), (5, 9, 1.5, 0.5)],
)
def test_weight_follows_equations_14_and_15(width, height, tau, rho):
    assert compute_degradation_weight(
        torch.tensor([[1.0, 2.0, 1 + width, 2 + height]]), 4, tau
    ).item() == pytest.approx(rho)


def test_map_takes_the_largest_weight_of_the_boxes_that_touch_a_cell():
    boxes = targets([0, 2, 0, 8, 8], [0, 5, 5, 6, 11], [1, 12, 8, 12, 8], [1, 0, 0, 8, 8], [1, -3, 9, 2, 30])
    assert build_supervision_map(boxes, torch.Size((2, 1, 3, 4)), 4)[:, 0].tolist() == [
        [[0.5, 0.5, 0, 0], [0.5, 1, 0, 0], [0, 1, 0, 0]],
        [[0, 0, 0, 0], [0, 0, 0, 0], [0.75, 0, 0, 1]],
    ]


def test_loss_is_mean_cross_entropy_plus_dice_of_each_image():
    m_d = torch.tensor([[0.8, 0.1], [0.5, 0.25]]).view(2, 1, 1, 2)
    bce = -(math.log(0.8) + math.log(0.9) + math.log(0.5) + math.log(0.75)) / 4
    dice = (1 - (2 * 0.8 + 1) / (0.9 + 1 + 1) + 1 - 1 / (0.75 + 1)) / 2
    assert degradation_loss(m_d.logit(), targets([0, 0, 0, 4, 4]), 4).item() == pytest.approx(bce + dice)


def test_loss_is_float32_and_finite_with_no_boxes():
    loss = degradation_loss(torch.zeros(1, 1, 2, 2, dtype=torch.bfloat16), targets(), 4)
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(math.log(2) + 2 / 3)
