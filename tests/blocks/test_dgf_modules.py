"""Each module against its equations, computed in NumPy from the module's weights."""

import numpy as np
import pytest
import torch

from repro.blocks import CA, CBAM, DGA, DSA, EMA, FSP


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def to_numpy(tensor):
    return tensor.detach().numpy()


def convolve(x, layer, dilation=1):
    """(C, H, W) through a same-size convolution, one tap at a time."""
    weight = to_numpy(layer.weight)
    rows, columns = weight.shape[2:]
    padded = np.pad(x, ((0, 0), (rows // 2 * dilation,) * 2, (columns // 2 * dilation,) * 2))
    y = np.zeros((len(weight), *x.shape[1:]))
    for i, j in np.ndindex(rows, columns):
        window = padded[:, i * dilation :, j * dilation :][:, : x.shape[1], : x.shape[2]]
        depthwise = weight.shape[1] == 1 and len(x) > 1
        y += weight[:, 0, i, j, None, None] * window if depthwise else np.tensordot(weight[:, :, i, j], window, 1)
    return y if layer.bias is None else y + to_numpy(layer.bias)[:, None, None]


def normalize(x, bn):
    gain = to_numpy(bn.weight) / np.sqrt(to_numpy(bn.running_var) + bn.eps)
    return (x - to_numpy(bn.running_mean)[:, None, None]) * gain[:, None, None] + to_numpy(bn.bias)[:, None, None]


def apply_conv_block(x, block, dilation=1):
    z = normalize(convolve(x, block.conv, dilation), block.bn)
    return z * sigmoid(z)


def apply_mlp(z, layers):
    def linear(v, layer):
        return to_numpy(layer.weight) @ v + (0 if layer.bias is None else to_numpy(layer.bias))

    return linear(np.maximum(linear(z, layers[0]), 0), layers[2])


def apply_cbam(x, module):
    f_c = x * sigmoid(apply_mlp(x.mean((1, 2)), module.mlp) + apply_mlp(x.max((1, 2)), module.mlp))[:, None, None]
    return f_c * sigmoid(convolve(np.stack((f_c.mean(0), f_c.max(0))), module.spatial.cv1))


def run_random_module(module_type, *arguments, **options):
    """A module with random weights and statistics, one input, and its output for that input in a batch of two."""
    torch.manual_seed(0)
    module = module_type(*arguments, **options).double().eval()
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.rand_like(tensor) + 0.5 if "running_var" in name else torch.randn_like(tensor) * 0.3)
    x = torch.randn(2, arguments[0], 6, 7, dtype=torch.float64)
    y = module(x)
    return module, to_numpy(x[1]), [to_numpy(part[1]) for part in y] if isinstance(y, tuple) else to_numpy(y[1])


def test_dsa_follows_equations_4_to_10():
    module, x, y = run_random_module(DSA, 8, 16)
    assert [tuple(branch.conv.kernel_size) for branch in module.branches] == [(3, 3), (1, 3), (3, 1)]
    x_r = apply_conv_block(x, module.reduce)
    alpha = softmax(apply_mlp(x_r.mean((1, 2)), module.mlp))
    assert alpha.std() > 0.01
    f_cat = np.concatenate(
        [weight * apply_conv_block(x_r, branch) for weight, branch in zip(alpha, module.branches, strict=True)]
    )
    np.testing.assert_allclose(y, apply_conv_block(f_cat, module.merge) + x)


def test_dsa_without_weights_concatenates_its_branches_unweighted():
    module, x, y = run_random_module(DSA, 8, 4, ["horizontal", "vertical"], adaptive=False)
    f_cat = np.concatenate([apply_conv_block(apply_conv_block(x, module.reduce), branch) for branch in module.branches])
    np.testing.assert_allclose(y, apply_conv_block(f_cat, module.merge) + x)


def test_cbam_pools_by_both_average_and_maximum():
    module, x, y = run_random_module(CBAM, 64)
    assert module.mlp[0].out_features == 4
    np.testing.assert_allclose(y, apply_cbam(x, module))


def test_dga_follows_equations_11_to_13():
    module, x, (y, logits) = run_random_module(DGA, 32, 6)
    x_a = apply_conv_block(x, module.align)
    m_d = sigmoid(convolve(apply_conv_block(x_a, module.guide[0]), module.guide[1]))
    np.testing.assert_allclose(sigmoid(logits), m_d)
    np.testing.assert_allclose(y, apply_cbam(x_a, module.cbam) * (1 + m_d))


def test_fsp_follows_equations_19_to_23():
    module, x, y = run_random_module(FSP, 8, 4)
    local, context = module.branches
    assert local[0].conv.weight.shape == (4, 1, 3, 3)
    x_f = apply_conv_block(x, module.reduce)
    f_cat = np.concatenate(
        (
            apply_conv_block(apply_conv_block(x_f, local[0]), local[1]),
            apply_conv_block(apply_conv_block(x_f, context[0], 2), context[1], 2),
        )
    )
    np.testing.assert_allclose(y, apply_conv_block(f_cat, module.merge) + x)


def test_coordinate_attention_weights_rows_and_columns():
    module, x, y = run_random_module(CA, 16)

    def compute_weights(means, layer):
        z = normalize(convolve(means, module.mix.conv), module.mix.bn)
        return sigmoid(convolve(z * np.clip(z + 3, 0, 6) / 6, layer))

    rows, columns = (
        compute_weights(x.mean(2, keepdims=True), module.rows),
        compute_weights(x.mean(1, keepdims=True), module.columns),
    )
    np.testing.assert_allclose(y, x * rows * columns)


@pytest.mark.parametrize("group", [0, 2])
def test_multi_scale_attention_crosses_its_branches_within_a_group(group):
    module, x, y = run_random_module(EMA, 12, 3)
    x, y = x[4 * group : 4 * group + 4], y[4 * group : 4 * group + 4]
    gated = x * np.multiply(*(sigmoid(convolve(x.mean(axis, keepdims=True), module.mix)) for axis in (1, 2)))
    standardized = (gated - gated.mean((1, 2), keepdims=True)) / np.sqrt(gated.var((1, 2), keepdims=True) + 1e-5)
    pointwise = standardized * to_numpy(module.norm.weight)[:, None, None] + to_numpy(module.norm.bias)[:, None, None]
    local = convolve(x, module.local)
    weight = np.tensordot(softmax(pointwise.mean((1, 2))), local, 1) + np.tensordot(
        softmax(local.mean((1, 2))), pointwise, 1
    )
    np.testing.assert_allclose(y, x * sigmoid(weight))
