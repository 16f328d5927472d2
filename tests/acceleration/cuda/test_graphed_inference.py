import pytest
import torch

import repro
from repro.acceleration.cuda.graphed_inference import GraphedNetwork
from repro.engine.inference import copy_for_inference, stack_images


@pytest.mark.parametrize(("name", "options"), [("kestrel", {}), ("yolo26n", {}), ("yolov7", {"width": 0.125})])
def test_decoded_predictions_are_those_of_the_plain_network(name, options):
    torch.manual_seed(0)
    network, pixels = repro.build(name, 3, **options).eval(), torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    with torch.no_grad():
        expected = network(stack_images(list(pixels.numpy())))[0]
    actual = GraphedNetwork(copy_for_inference(network), torch.float32)(pixels)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)
