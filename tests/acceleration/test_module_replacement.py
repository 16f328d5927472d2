import copy

import pytest
import torch
from ultralytics.nn.modules import A2C2f

import repro
from repro.acceleration.module_replacement import FusedAreaAttention, KernelConv, accelerate_modules
from repro.engine.inference import copy_for_inference


@pytest.mark.parametrize("area", [1, 4])
def test_accelerated_modules_give_the_upstream_outputs_and_gradients(area):
    torch.manual_seed(0)
    upstream = A2C2f(32, 128, area=area)
    fast = copy.deepcopy(upstream).to(memory_format=torch.channels_last)
    accelerate_modules(fast, kernels=True)
    assert {FusedAreaAttention, KernelConv} <= {type(module) for module in fast.modules()}
    x, weights = torch.randn(2, 32, 6, 10), torch.randn(2, 128, 6, 10)
    results = []
    for module in (fast, upstream):
        y = module(x)
        results.append((y, *torch.autograd.grad(y, module.cv1.conv.weight, weights), module.eval()(x)))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)
    assert list(fast.state_dict()) == list(upstream.state_dict())


@pytest.mark.parametrize(
    ("name", "options"),
    [("dgf-yolo", {}), ("kestrel", {}), ("yolov8n", {}), ("smff-yolo", {"width": 0.25}), ("yolox-nano", {})],
)
def test_an_optimized_network_matches_the_unoptimized_boxes(name, options):
    torch.manual_seed(0)
    network, images = repro.build(name, 3, **options), torch.rand(2, 3, 96, 160)
    with torch.no_grad():
        for norm in (module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)):
            norm.momentum = 1.0  # one pass then gives statistics that keep the signal alive
        network.predict(images)
        expected = network.eval().predict(images)[0]
        for predictions, dense in zip(copy_for_inference(network).predict_lazily(images), expected, strict=True):
            confidence = float(dense[4:].amax(0).quantile(0.95))
            output = predictions.decode_above_threshold(confidence)
            chosen = output[4:].amax(0) > confidence
            assert chosen.sum() > 10
            torch.testing.assert_close(output[4:], dense[4:], atol=1e-4, rtol=1e-2)
            torch.testing.assert_close(output[:4, chosen], dense[:4, chosen], atol=0.05, rtol=1e-3)
