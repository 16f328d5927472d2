import pytest
import torch

import repro
from repro.api.fine_tuning import LEARNING_RATE, adapt_recipe, remap_class_rows
from repro.config.recipe import Recipe
from repro.models.checkpoint import transfer_weights


@pytest.mark.parametrize("name", ["kestrel", "yolov8n", "yolov5n", "yolox-nano"])
@pytest.mark.parametrize("classes", [["Car", "person"], ["car", "boat", "person"]])
def test_each_shared_class_keeps_its_scores(name, classes):
    source, target = repro.build(name, 3).eval(), repro.build(name, len(classes)).eval()
    with torch.no_grad():
        for parameter in source.model[-1].parameters():
            parameter += torch.randn_like(parameter) / 10
        transfer_weights(target, remap_class_rows(target, source.state_dict(), ["person", "bus", "car"], classes))
        (expected,), (actual,) = (network.predict_lazily(torch.ones(1, 3, 64, 64)) for network in (source, target))
    torch.testing.assert_close(actual.scores[[0, -1]], expected.scores[[2, 0]], atol=0, rtol=1e-4)
    torch.testing.assert_close(actual.boxes(torch.arange(9)), expected.boxes(torch.arange(9)))
    assert not torch.allclose(actual.scores[1], expected.scores[1], atol=0)


def test_renamed_classes_keep_their_positions():
    tensors = repro.build("kestrel", 2).state_dict()
    torch.testing.assert_close(remap_class_rows(repro.build("kestrel", 2), tensors, ["a", "b"], ["c", "d"]), tensors)


@pytest.mark.parametrize(
    ("settings", "image_count", "device_count", "expected"),
    [
        ({"epochs": 5}, 30, 1, {"batch": 2, "nbs": 2, "optimizer": "AdamW", "warmup_epochs": 0.5}),
        ({"epochs": 5}, 30, 3, {"batch": 6, "nbs": 6}),
        ({"time": 1 / 6, "imgsz": 1280}, 200, 1, {"batch": 3, "nbs": 3, "epochs": 8}),
        ({"time": 24}, 200, 1, {"batch": 16, "nbs": 64}),
        ({}, 6471, 1, {"batch": 16, "nbs": 64, "warmup_epochs": 3}),
        ({"epochs": 5, "batch": 8}, 30, 1, {"batch": 8, "nbs": 8}),
        ({"lr0": 0.02, "nbs": 32}, 30, 1, {"optimizer": "SGD", "lr0": 0.02, "nbs": 32}),
        ({"optimizer": "Adam"}, 30, 1, {"optimizer": "Adam", "lr0": LEARNING_RATE}),
    ],
)
def test_defaults_fit_the_run_and_explicit_settings_are_kept(settings, image_count, device_count, expected):
    recipe = adapt_recipe(Recipe(**settings), settings, image_count, device_count)
    assert recipe.model_dump(include=set(expected)) == expected
