import math

import pytest
import torch
from torch import nn

from repro.models.heads.anchor_head import AnchorHead
from repro.models.heads.decoupled_head import DecoupledHead

THREE_QUARTERS = math.log(3)  # as a logit


def test_an_anchor_decodes_to_a_known_box_and_score():
    head = AnchorHead([1, 1], [8, 16], classes=2).eval()
    head.branches = nn.ModuleList([nn.Identity(), nn.Identity()])
    head.anchors[1, 2] = torch.tensor([10.0, 20.0])
    fine, coarse = torch.zeros(1, 21, 4, 6), torch.zeros(1, 21, 2, 3)
    coarse[0, 14:, 1, 2] = torch.tensor([1, 0, 1, -1, 0, 1, -1]) * THREE_QUARTERS  # third anchor, row 1, column 2
    decoded, _ = head([fine, coarse])
    assert decoded.shape == (1, 6, 3 * (24 + 6))
    x, y = (2 + 1.5 - 0.5) * 16, (1 + 1 - 0.5) * 16
    assert decoded[0, :, -1].tolist() == pytest.approx([x, y, 10 * 1.5**2, 20 * 0.5**2, 0.5 * 0.75, 0.5 * 0.25])


def test_a_yolox_cell_decodes_to_a_known_box_and_score():
    head = DecoupledHead([8], [8], classes=1).eval()
    head.branches = nn.ModuleList([nn.Identity()])
    logits = torch.zeros(1, 6, 2, 3)
    logits[0, :, 1, 0] = torch.tensor([0.25, -0.5, math.log(2), 0, THREE_QUARTERS, 0])
    assert head([logits])[0][0, :, 3].tolist() == pytest.approx([2, 4, 16, 8, 0.375])


def test_training_reads_the_boxes_that_evaluation_returns():
    torch.manual_seed(0)
    decoded, predictions = AnchorHead([4], [8], classes=3).eval()([torch.randn(2, 4, 3, 5)])
    boxes, logits = predictions.gather(torch.tensor([1]), torch.tensor([17]))
    x, y, w, h = decoded[1, :4, 17].tolist()
    assert boxes[0].tolist() == pytest.approx([x - w / 2, y - h / 2, x + w / 2, y + h / 2], abs=1e-4)
    torch.testing.assert_close(logits[0, 0].sigmoid() * logits[0, 1:].sigmoid(), decoded[1, 4:, 17])


@pytest.mark.parametrize(
    ("image", "crop", "odds"), [(640, 640, 8 / 80**2), (1536, 1536, 8 / 192**2), (640, 160, 2 / 20**2)]
)
def test_objectness_starts_at_the_prior_probability(image, crop, odds):
    head = AnchorHead([4], [8], classes=10)
    head.initialize_biases(image, crop)
    assert head.branches[0].bias.view(3, 15)[:, 4].exp().tolist() == pytest.approx([odds] * 3)
