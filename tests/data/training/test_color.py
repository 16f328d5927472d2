import pytest
import torch

from repro.config.recipe import InputSettings
from repro.data import open_split
from repro.data.training.batches import BatchDataset
from repro.data.training.color import apply_hsv_gains


@pytest.mark.parametrize("changes", [{}, {"hsv_h": 0.5, "crop": 128}])
def test_deferred_gains_give_ultralytics_colors_on_real_images(real_data, changes):
    batches = BatchDataset(open_split(real_data, "val"), InputSettings(imgsz=256, batch=3, **changes), seed=0)
    expected, deferred = batches[range(2)], batches.shard(0, 1, defer_hsv=True)[range(2)]
    assert torch.equal(deferred["bboxes"], expected["bboxes"])
    assert (deferred["img"].float() - expected["img"]).abs().mean() > 5
    error = (255 * apply_hsv_gains(deferred["img"], deferred["hsv_gains"]) - expected["img"]).abs()
    assert error.mean() < 0.6
    assert (error > 2).float().mean() < 0.005
