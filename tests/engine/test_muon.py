import pytest
import torch
from torch import nn

from repro.engine.muon import Muon, orthogonalize


def test_orthogonalize_keeps_singular_vectors_and_maps_singular_values_near_one():
    torch.manual_seed(0)
    matrix = torch.randn(48, 20)
    u, _, vh = torch.linalg.svd(matrix, full_matrices=False)
    core = u.T @ orthogonalize(matrix[None])[0] @ vh.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-4, rtol=0)
    assert ((core.diag() - 1).abs() < 0.35).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_steps_are_pytorchs_muon_for_matrices_and_adamw_for_the_rest(dtype, monkeypatch):
    monkeypatch.setattr("repro.engine.muon.get_compute_dtype", lambda device: dtype)
    torch.manual_seed(0)
    layer, reference = nn.Linear(32, 24), nn.Linear(32, 24)
    reference.load_state_dict(layer.state_dict())
    start, hyperparameters = layer.weight.detach().clone(), {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon(layer.parameters(), betas=(0.9, 0.999), **hyperparameters),
        torch.optim.Muon([reference.weight], momentum=0.9, adjust_lr_fn="match_rms_adamw", **hyperparameters),
        torch.optim.AdamW([reference.bias], **hyperparameters),
    ]
    for _ in range(3):
        for parameter, reference_parameter in zip(layer.parameters(), reference.parameters(), strict=True):
            parameter.grad = torch.randn_like(parameter)
            reference_parameter.grad = parameter.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(layer.bias, reference.bias)
    # torch.optim.Muon orthogonalizes in bfloat16.
    assert (layer.weight - reference.weight).norm() < 0.03 * (reference.weight - start).norm()
