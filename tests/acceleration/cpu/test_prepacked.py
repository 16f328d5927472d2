import pytest
import torch
from torch import nn

from repro.acceleration.cpu import prepacked

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.mark.parametrize("silu", [False, True])
@pytest.mark.parametrize("avx512", [False, True])
def test_prepacked_convolution_matches_pytorch_with_and_without_avx512(monkeypatch, avx512, silu):
    monkeypatch.setattr(prepacked, "AVX512", avx512)
    torch.manual_seed(0)
    conv, x = nn.Conv2d(32, 48, 3, padding=1), torch.randn(2, 32, 30, 37)
    layer = prepacked.PrepackedConv(conv, silu)
    assert layer.use_winograd != avx512
    with torch.inference_mode():
        torch.testing.assert_close(layer(x), nn.SiLU()(conv(x)) if silu else conv(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("shape", [(0, 6), (5, 6), (2, 7, 9, 6)])
def test_onednn_linear_matches_pytorch_on_any_memory_layout(shape, bias):
    torch.manual_seed(0)
    layer, x = prepacked.OneDNNLinear(6, 10, bias), torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))
    with torch.inference_mode():
        torch.testing.assert_close(layer(x), nn.functional.linear(x, layer.weight, layer.bias))
