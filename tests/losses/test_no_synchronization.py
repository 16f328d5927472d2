"""The anchor-free loss as a GPU runs it. The meta device has no values, so any synchronization raises."""

import copy
from contextlib import nullcontext

import pytest
import torch
from torch.overrides import TorchFunctionMode

import repro
from repro.utils import devices


def batch(count=30):
    torch.manual_seed(1)
    boxes = torch.cat((torch.rand(count, 2) * 0.6 + 0.2, torch.rand(count, 2) * 0.3 + 0.01), 1)
    labels = torch.randint(3, (count, 1)).float()
    return {"img": torch.rand(2, 3, 96, 128), "batch_idx": torch.arange(count) % 2, "cls": labels, "bboxes": boxes}


class BlockingCopies(TorchFunctionMode):
    """Collects the calls that copy host values to the device and wait for them to arrive."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result, name = function(*args, **kwargs), getattr(function, "__name__", "")
        copies = name in ("tensor", "as_tensor", "new_tensor") or (name == "to" and args[0].is_cpu)
        indexes = name == "__getitem__" and any(
            isinstance(index, list) or (isinstance(index, torch.Tensor) and index.is_cpu)
            for index in (args[1] if isinstance(args[1], tuple) else [args[1]])
        )
        if (copies or indexes) and result.is_meta and not kwargs.get("non_blocking"):
            self.calls.append(name)
        return result


@pytest.mark.parametrize(
    ("name", "options"), [("dgf-yolo", {}), ("kestrel", {"box_loss": "wiou"}), ("yolo26n", {}), ("yolov8n", {})]
)
def test_a_step_has_no_host_device_synchronization(name, options, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it does not know the meta device
    network, inputs = repro.build(name, classes=3, **options).to("meta"), batch()
    inputs["img"] = inputs["img"].to("meta")
    with BlockingCopies() as seen:
        network(inputs)[0].backward()
        assert seen.calls == []
        inputs["img"].new_tensor([1])
        assert seen.calls == ["new_tensor"]
    assert next(network.parameters()).grad.is_meta


@pytest.mark.parametrize("count", [0, 3, 60])
@pytest.mark.parametrize(("name", "options"), [("dgf-yolo", {}), ("kestrel", {"box_loss": "wiou"})])
def test_padding_changes_no_loss_gradient_or_running_mean(name, options, count, monkeypatch):
    torch.manual_seed(0)
    exact = repro.build(name, classes=3, **options)
    exact.model[-1].initialize_small_boxes()
    exact.criterion.box.set_step_count(10)
    padded = copy.deepcopy(exact)
    loss, terms = exact(batch(count))
    monkeypatch.setattr(devices, "is_accelerator_tensor", lambda tensor: True)
    padded_loss, padded_terms = padded(batch(count))
    torch.testing.assert_close(padded_terms, terms)
    torch.testing.assert_close(padded.criterion.state_dict(), exact.criterion.state_dict())
    (loss + padded_loss).backward()
    for own, other in zip(exact.model[0].parameters(), padded.model[0].parameters(), strict=True):
        assert (own.grad - other.grad).norm() <= 1e-3 * own.grad.norm()
