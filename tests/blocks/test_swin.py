import pytest
import torch
from torchvision.models.swin_transformer import SwinTransformerBlock

from repro.blocks import ELANSW
from repro.blocks.swin import Swin


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("shape", [(16, 24), (12, 21), (3, 5), (8, 20), (20, 2)])
def test_outputs_and_gradients_are_those_of_torchvisions_block(shape, shifted):
    torch.manual_seed(0)
    block = Swin(64, shifted).double()
    torch.nn.init.normal_(block.attn.relative_position_bias_table)
    reference = SwinTransformerBlock(64, 2, [8, 8], [4, 4] if shifted else [0, 0]).double()
    reference.load_state_dict(block.state_dict())
    x = torch.randn(2, 64, *shape, dtype=torch.float64)
    actual, expected = block(x), reference(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.square().sum(), list(block.parameters())),
        torch.autograd.grad(expected.square().sum(), list(reference.parameters())),
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("shape", [(12, 21), (2, 2)])
def test_half_precision_follows_single_precision(shape, dtype):
    torch.manual_seed(0)
    block, x = ELANSW(16, 32).eval(), torch.randn(1, 16, *shape)
    expected = block(x)
    torch.testing.assert_close(block.to(dtype)(x.to(dtype)).float(), expected, atol=0.1, rtol=0.05)


@pytest.mark.parametrize(("channels", "heads"), [(8, 1), (128, 4), (104, 2), (1024, 32)])
def test_heads_are_near_32_wide_and_divide_the_channels(channels, heads):
    with torch.device("meta"):
        assert Swin(channels, shifted=False).attn.num_heads == heads


def test_elan_sw_shifts_only_its_second_block():
    assert [layer.attn.shift_size for layer in ELANSW(8, 16) if isinstance(layer, Swin)] == [[0, 0], [4, 4]]
