import copy

import numpy as np
import torch
from ultralytics.utils.loss import v8DetectionLoss

import repro
from repro.api.settings import get_default_recipe
from repro.bench.upstream import to_upstream_model
from repro.config.recipe import Recipe
from repro.models.complexity import measure_complexity
from repro.models.detector import TrainingContext


def test_a_frame_at_1280_costs_under_half_of_dgf_yolos_at_640():
    network, baseline = (
        measure_complexity(repro.build("kestrel", 10), (736, 1280)),
        measure_complexity(repro.build("dgf-yolo", 10), (384, 640)),
    )
    assert network.gflops < baseline.gflops / 2
    assert network.params < baseline.params / 2


def test_the_sparse_head_and_its_settings_give_ultralytics_dense_loss():
    torch.manual_seed(0)
    network = repro.build("kestrel", 3)
    network.prepare(
        TrainingContext(Recipe(imgsz=128, enlarge=16, small_boxes=True, iou_power=2, cls=1.5), np.ones((1, 2)), 1)
    )
    baseline = to_upstream_model(copy.deepcopy(network))
    baseline.args.cls = 1.5
    baseline.criterion = v8DetectionLoss(baseline)
    baseline.criterion.assigner.beta = 2
    boxes = torch.cat((torch.rand(6, 2) * 0.6 + 0.2, torch.rand(6, 2) * 0.3 + 0.04), 1)
    batch = {"img": torch.rand(2, 3, 96, 128), "batch_idx": torch.arange(6) // 4, "bboxes": boxes}
    batch["cls"] = torch.randint(3, (6, 1)).float()
    (loss, terms), (expected, expected_terms) = network(batch), baseline(batch)
    torch.testing.assert_close(list(terms.values()), list(expected_terms.values()))
    loss.backward()
    expected.sum().backward()
    for parameter, baseline_parameter in zip(
        network.model[-1].cv2.parameters(), baseline.model[-1].cv2.parameters(), strict=True
    ):
        torch.testing.assert_close(parameter.grad, baseline_parameter.grad, atol=1e-5, rtol=1e-3)


def test_it_trains_and_predicts_at_its_own_size_with_or_without_a_profile():
    assert repro.load("kestrel").overrides["imgsz"] == 1280
    assert {get_default_recipe("kestrel", profile)[0].imgsz for profile in (None, "laptop", "paper")} == {1280}
    assert get_default_recipe("dgf-yolo", "laptop")[0].imgsz == 640
