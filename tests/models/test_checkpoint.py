import json

import pytest
import torch
from safetensors import safe_open

import repro
from repro.errors import ReproError
from repro.models.checkpoint import load_network, read_tensors, save_network, transfer_weights, write_tensors


@pytest.fixture
def saved(tmp_path):
    network = repro.build("dgf-yolo", classes=2, attention="eca")
    network.names = {0: "=cmd()", 1: "café"}
    save_network(network, tmp_path / "w.safetensors", task="all")
    return network, tmp_path / "w.safetensors"


def test_a_checkpoint_is_tensors_and_json(saved):
    network, path = saved
    with safe_open(path, "pt") as file:
        assert json.loads(file.metadata()["repro"])["options"] == {"attention": "eca"}
    loaded, notes = load_network(path)
    assert (loaded.names, notes["task"]) == (network.names, "all")
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"classes": 3}, r"cv3\.0\.2\.weight is \(2, 64, 1, 1\) where the network has \(3, 64, 1, 1\)"),
        ({"options": {"attention": "cbam"}}, r"model\.19\.mlp\.0\.weight is missing"),
        ({"format": 2}, "Upgrade repro"),
    ],
)
def test_a_mismatch_is_named(saved, change, message):
    tensors, notes = read_tensors(saved[1])
    write_tensors(saved[1], tensors, notes | change)
    with pytest.raises(ReproError, match=message):
        load_network(saved[1])


def test_the_error_names_a_truncated_file(saved):
    saved[1].write_bytes(saved[1].read_bytes()[:-10])
    with pytest.raises(ReproError, match="not a whole checkpoint"):
        load_network(saved[1])


def test_transfer_leaves_out_only_the_class_outputs(saved):
    other = repro.build("dgf-yolo", classes=5, attention="eca")
    left = set(other.state_dict()) - set(transfer_weights(other, saved[0].state_dict()))
    assert {name.split(".", 2)[2] for name in left} == {f"cv3.{i}.2.{p}" for i in range(4) for p in ("weight", "bias")}
    assert torch.equal(other.model[0].conv.weight, saved[0].model[0].conv.weight)
