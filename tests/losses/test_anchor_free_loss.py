import copy

import pytest
import torch

import repro
from repro.bench.upstream import to_upstream_model
from repro.losses import Targets, degradation_loss


def batch(count=6, classes=1):
    torch.manual_seed(1)
    boxes = torch.cat((torch.rand(count, 2) * 0.6 + 0.2, torch.rand(count, 2) * 0.3 + 0.04), 1)
    labels = torch.randint(classes, (count, 1)).float()
    return {"img": torch.rand(2, 3, 96, 128), "batch_idx": torch.arange(count) // 4, "cls": labels, "bboxes": boxes}


@pytest.mark.parametrize(("name", "count"), [("yolo12n-p2", 6), ("yolov8n", 6), ("yolo26n-p2", 6), ("yolo12n", 0)])
def test_loss_and_gradients_are_ultralytics(name, count):
    torch.manual_seed(0)
    network = repro.build(name, classes=3)
    network.model[-1].initialize_small_boxes()
    network.criterion.enlarge = float(network.stride[1])
    baseline = to_upstream_model(copy.deepcopy(network))
    (loss, terms), (expected, expected_terms) = network(batch(count, 3)), baseline(batch(count, 3))
    torch.testing.assert_close(list(terms.values()), list(expected_terms.values()))
    loss.backward()
    expected.sum().backward()
    for parameter, baseline_parameter in zip(
        network.model[0].parameters(), baseline.model[0].parameters(), strict=True
    ):
        assert (parameter.grad - baseline_parameter.grad).norm() <= 1e-3 * baseline_parameter.grad.norm()


def test_degradation_loss_is_logged_and_added_by_equation_18():
    network, inputs = repro.build("dgf-yolo", lambda_deg=0.15, tau=3), batch()
    loss, terms = network(inputs)
    l_deg = degradation_loss(network(inputs["img"]).guidance, Targets.from_batch(inputs), 4, 3)
    torch.testing.assert_close(terms["deg"], 0.15 * l_deg)
    torch.testing.assert_close(loss, 2 * (terms["box"] + terms["cls"] + terms["dfl"] + 0.15 * l_deg))


def test_weight_zero_removes_the_degradation_loss():
    assert list(repro.build("dgf-yolo", lambda_deg=0)(batch())[1]) == ["box", "cls", "dfl"]


def test_losses_are_float32_under_bfloat16():
    with torch.autocast("cpu", torch.bfloat16):
        loss, terms = repro.build("dgf-yolo")(batch())
    assert {term.dtype for term in terms.values()} == {torch.float32}
    assert loss.isfinite()


def test_wise_iou_serves_the_anchor_free_models():
    network = repro.build("yolo12n", box_loss="wiou")
    before = copy.deepcopy(network.criterion.state_dict())
    network(batch())[0].backward()
    assert any(not torch.equal(before[name], value) for name, value in network.criterion.state_dict().items())
