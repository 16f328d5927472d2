import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ultralytics.nn.modules import Conv
from ultralytics.utils.nms import non_max_suppression
from ultralytics.utils.torch_utils import fuse_conv_and_bn

from repro.models.heads.nms import LazyPredictions
from repro.models.heads.sparse_box_branch import run_branch_at_cells


@pytest.mark.parametrize("spread", [30, 600])
def test_lazy_nms_matches_nms_on_all_candidates(spread):
    torch.manual_seed(0)
    decoded = torch.cat((torch.rand(2, 900) * spread, torch.rand(2, 900) * 5 + 30, torch.rand(2, 900)))
    (expected,) = non_max_suppression(decoded[None].clone(), 0.1, 0.5, multi_label=True, max_det=25, nc=2)
    torch.testing.assert_close(LazyPredictions.from_dense(decoded).apply_nms(0.1, 0.5, 25), expected)


@pytest.mark.parametrize("count", [0, 1, 6])
def test_a_few_candidates_are_all_kept(count):
    decoded = torch.stack((torch.arange(20) * 50.0, *torch.full((3, 20), 10.0), (torch.arange(20) < count) * 0.5))
    assert LazyPredictions.from_dense(decoded).apply_nms(0.1, 0.5, 25)[:, 4].tolist() == [0.5] * count


@given(st.integers(1, 12), st.integers(1, 12), st.randoms())
def test_the_box_branch_at_chosen_cells_is_the_dense_one(height, width, chance):
    torch.manual_seed(0)
    branch = torch.nn.Sequential(Conv(3, 5, 3), Conv(5, 5, 3), torch.nn.Conv2d(5, 8, 1)).eval()
    for layer in branch[:2]:
        layer.bn.bias.data.normal_()
        layer.conv, layer.forward = fuse_conv_and_bn(layer.conv, layer.bn), layer.forward_fuse
        del layer.bn
    level = torch.randn(3, height, width)
    cells = torch.tensor(chance.sample(range(height * width), max(height * width // 10, 1)))
    torch.testing.assert_close(run_branch_at_cells(branch, level, cells), branch(level[None])[0].flatten(1).T[cells])
