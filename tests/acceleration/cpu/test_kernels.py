"""Each kernel against PyTorch in float64."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from repro.acceleration.cpu.batch_norm import batch_norm_silu
from repro.acceleration.cpu.convolution import convolve
from repro.acceleration.cpu.winograd import convolve_winograd

shapes = st.tuples(st.integers(1, 3), st.sampled_from([1, 3, 16, 40, 300]), st.integers(2, 13), st.integers(2, 13))


def assert_matches_reference(kernel, reference, layer, x, tolerance=1e-4):
    """Compare the output, gradients and buffers of `kernel(x, layer)` with those of `reference` in float64."""
    results = []
    for function, module, leaf_x in ((kernel, layer, x), (reference, copy.deepcopy(layer).double(), x.double())):
        y = function(leaf_x.requires_grad_(), module)
        weights = torch.randn(y.shape, generator=torch.Generator().manual_seed(0)).to(y.dtype)
        gradients = torch.autograd.grad(y, (leaf_x, *module.parameters()), weights)
        results.append([y, *gradients, *(buffer for buffer in module.buffers() if buffer.is_floating_point())])
    for actual, expected in zip(*results, strict=True):
        assert actual.shape == expected.shape
        assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


@given(shapes, st.booleans(), st.booleans())
def test_batch_norm_with_silu(shape, silu, channels_last):
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(shape[1], eps=1e-3, momentum=0.03)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    x = torch.randn(shape) * 3 + 20
    x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
    assert_matches_reference(
        lambda x, m: batch_norm_silu(x, m, silu), lambda x, m: nn.functional.silu(m(x)) if silu else m(x), norm, x
    )


@given(shapes)
def test_batch_norm_in_bfloat16_is_that_of_float32_rounded(shape):
    torch.manual_seed(0)
    x, dy, results = (torch.randn(shape) * 3 + 2).bfloat16(), torch.randn(shape).bfloat16(), []
    for dtype in (torch.bfloat16, torch.float32):
        norm, leaf_x = nn.BatchNorm2d(shape[1]), x.to(dtype).requires_grad_()
        y = batch_norm_silu(leaf_x, norm, True)
        results.append((y, norm.running_var, *torch.autograd.grad(y, (leaf_x, norm.weight, norm.bias), dy.to(dtype))))
    (y, variance, *gradients), (exact_y, exact_variance, *exact_gradients) = results
    assert torch.equal(y, exact_y.bfloat16())
    assert torch.equal(variance, exact_variance)
    for actual, expected in zip(gradients, exact_gradients, strict=True):
        # A parameter's gradient is a sum that can cancel to nearly 0, while each term keeps its rounding error.
        term_rounding = 2**-8 * dy.float().norm() if expected.ndim == 1 else 0
        assert (actual - expected).norm() <= max(0.02 * expected.norm(), term_rounding)


def test_batch_norm_handles_saturation_and_propagates_nan():
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(2)
    nn.init.constant_(norm.weight, 500)
    assert_matches_reference(
        lambda x, m: batch_norm_silu(x, m, True), lambda x, m: nn.functional.silu(m(x)), norm, torch.randn(2, 2, 30, 30)
    )
    with_nan = torch.tensor([1, torch.nan, 2, 3]).view(1, 2, 1, 2)
    for x in (with_nan, with_nan.bfloat16()):
        assert batch_norm_silu(x, norm, True)[0, 0].isnan().all()


@given(shapes, st.sampled_from([1, 5, 32]))
def test_winograd(shape, out_channels):
    torch.manual_seed(0)
    conv = nn.Conv2d(shape[1], out_channels, 3, padding=1, bias=False)
    assert_matches_reference(lambda x, m: convolve_winograd(x, m.weight), lambda x, m: m(x), conv, torch.randn(shape))


@pytest.mark.parametrize(
    "geometry",
    [(1, 1, 0), (3, 1, 1), (3, 2, 1), (3, 1, 2, 2), (3, 1, 1, 1, 32), (1, 2, 0), ((1, 3), 1, (0, 1))],
    ids=str,
)
@pytest.mark.parametrize(("bias", "width"), [(False, 61), (False, 62), (True, 61)])
def test_every_convolution_geometry(geometry, bias, width):
    torch.manual_seed(0)
    conv = nn.Conv2d(32, 64, *geometry, bias=bias).to(memory_format=torch.channels_last)
    assert_matches_reference(
        convolve, lambda x, m: m(x), conv, torch.randn(2, 32, 70, width).contiguous(memory_format=torch.channels_last)
    )


@pytest.mark.parametrize("geometry", [(1, 1, 0), (3, 1, 1), (7, 1, 3, 1, 32)], ids=str)
def test_convolution_under_autocast_is_in_bfloat16(geometry):
    torch.manual_seed(0)
    conv, x = nn.Conv2d(32, 32, *geometry, bias=False), torch.randn(2, 32, 16, 16)
    mixed = torch.autocast("cpu", torch.bfloat16)(convolve)
    assert mixed(x, conv).dtype == torch.bfloat16
    assert_matches_reference(mixed, lambda x, m: m(x), conv, x, tolerance=0.02)
