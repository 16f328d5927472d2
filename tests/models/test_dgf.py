import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from ultralytics.nn.tasks import DetectionModel

import repro
from repro.errors import ReproError
from repro.models.complexity import measure_complexity
from repro.papers import select_tables

VARIANTS = {str(row): row for table in select_tables("dgf") for row in table.rows.values() if row.model == "dgf-yolo"}


@pytest.mark.parametrize(
    ("name", "params", "gflops", "tolerance"), [("dgf-yolo", 2.81e6, 18.8, 0.02), ("yolo12n-p2", 2.702e6, 12.3, 0.01)]
)
def test_sizes_are_the_published_ones(name, params, gflops, tolerance):
    assert measure_complexity(repro.build(name)) == pytest.approx((params, gflops), rel=tolerance)


def test_our_counter_agrees_with_pytorchs_on_convolution_and_linear_layers():
    network = repro.build("dgf-yolo").eval()
    counted = measure_complexity(network, (64, 96)).gflops
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network.fuse(verbose=False)(torch.zeros(1, 3, 64, 96))
    by_operation = counter.get_flop_counts()["Global"]
    assert counted * 1e9 == pytest.approx(sum(n for op, n in by_operation.items() if op != torch.ops.aten.bmm))


@pytest.mark.parametrize("name", ["yolo12n", "yolov8n", "yolo11n"])
def test_upstream_networks_match_ultralytics(name):
    network, upstream = repro.build(name, classes=3).eval(), DetectionModel(f"{name}.yaml", nc=3, verbose=False).eval()
    network.load_state_dict(upstream.state_dict())
    images = torch.rand(1, 3, 64, 96)
    torch.testing.assert_close(network(images)[0], upstream(images)[0])


@pytest.mark.parametrize("row", VARIANTS.values(), ids=lambda row: str(row.options))
def test_every_variant_gives_every_weight_a_gradient(row):
    network = repro.build(row.model, classes=2, **row.options)
    boxes = {"batch_idx": torch.zeros(1), "cls": torch.ones(1, 1), "bboxes": torch.tensor([[0.5, 0.5, 0.1, 0.3]])}
    network({"img": torch.rand(2, 3, 64, 64), **boxes})[0].backward()
    assert [name for name, p in network.named_parameters() if p.requires_grad and p.grad is None] == []


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dgf", {}, "no model named 'dgf'"),
        ("dgf-yolo", {"lamda": 1}, "no option lamda"),
        ("dgf-yolo", {"attention": "se"}, "attention takes dga"),
        ("dgf-yolo", {"dsa": ["diagonal"]}, "dsa takes local"),
        ("dgf-yolo", {"tau": 1}, "tau must be above 1"),
        ("dgf-yolo", {"classes": 0}, "at least one class"),
    ],
)
def test_bad_options_are_named(name, options, message):
    with pytest.raises(ReproError, match=message):
        repro.build(name, **options)
