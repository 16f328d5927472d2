import pytest
import torch
from torch import nn
from torch.nn import functional
from ultralytics.nn.modules import SPP

from repro.blocks.aaspp import AASPP
from repro.blocks.spp import ASPP, SPPCSPC, SPPF, SPPFCSPC


@pytest.mark.parametrize(
    ("block", "millions"), [(SPP, 2.6), (SPPF, 2.6), (ASPP, 10.2), (SPPCSPC, 28.3), (SPPFCSPC, 28.3), (AASPP, 18.4)]
)
def test_parameters_are_those_of_table_4(block, millions):
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in block(1024, 1024).parameters())
    assert count / 1e6 == pytest.approx(millions, abs=0.1)


@pytest.mark.parametrize(("parallel", "chained"), [(SPP, SPPF), (SPPCSPC, SPPFCSPC)])
def test_chained_pools_equal_parallel_ones(parallel, chained):
    torch.manual_seed(0)
    reference, block, x = parallel(8, 16), chained(8, 16), torch.randn(2, 8, 15, 17)
    block.load_state_dict(reference.state_dict())
    torch.testing.assert_close(block(x), reference(x))


def test_aaspp_follows_equations_1_to_5():
    torch.manual_seed(0)
    block, p = AASPP(16, 24, rates=(2, 5)), torch.randn(2, 16, 9, 11)
    y = []
    for scale, eca in block.branches:
        p_i = scale(block.reduce(p))
        s_i = functional.conv1d(p_i.mean((2, 3))[:, None], eca.mix.weight, padding="same").sigmoid()
        y.append(s_i.view(2, 8, 1, 1) * p_i)
    merged = block.shortcut(p) + block.merge(torch.cat(y, 1))
    pooled = torch.stack([merged.mean(1), merged.amax(1)], 1)
    attended = functional.conv2d(pooled, block.attend.cv1.weight, padding=3).sigmoid() * merged
    torch.testing.assert_close(block(p), block.expand(attended))


def test_aaspp_has_a_plain_branch_and_one_for_each_rate():
    convs = [m for m in AASPP(16, 16, rates=(3, 6, 9, 12)).branches.modules() if isinstance(m, nn.Conv2d)]
    assert [(conv.kernel_size[0], conv.dilation[0]) for conv in convs] == [(1, 1), (3, 3), (3, 6), (3, 9), (3, 12)]
