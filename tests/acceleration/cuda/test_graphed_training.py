"""`GraphedForward` on a CPU, with an emulation of CUDA's graph capture."""

import copy

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import repro
from repro.acceleration.cuda import graphed_training
from repro.acceleration.cuda.graphed_training import GraphedForward, is_capturable
from repro.blocks.checkpointing import set_checkpointing

MODELS = [("dgf-yolo", {}), ("kestrel", {}), ("smff-yolo", {"width": 0.125}), ("yolox-nano", {})]


def list_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class EmulatedGraph(TorchDispatchMode):
    """Like a CUDA graph, it replays operators on the memory that they were captured with, and runs no other Python."""

    def __init__(self):
        super().__init__()
        self.calls, self.initial_values = [], {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator is not torch.ops.aten._local_scalar_dense.default, "a capture cannot read a tensor's value"
        for storage in (tensor.untyped_storage() for tensor in list_tensors(args)):
            if storage not in self.initial_values:
                self.initial_values[storage] = storage.clone()
        result = operator(*args, **kwargs or {})
        if not operator.is_view:
            self.calls.append((operator, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, result in self.calls:
            for target, value in zip(list_tensors(result), list_tensors(operator(*args, **kwargs)), strict=True):
                target.data.copy_(value)

    def pool(self):
        return None


def capture_emulated_graph(function, stream, pool=None):
    with EmulatedGraph() as graph:
        result = function()
    for storage, value in graph.initial_values.items():  # a CUDA capture executes nothing
        storage.copy_(value)
    return graph, result


@pytest.fixture(autouse=True)
def emulate_cuda(monkeypatch):
    monkeypatch.setattr(graphed_training, "capture_graph", capture_emulated_graph)
    monkeypatch.setattr(torch.cuda, "Stream", lambda: None)
    monkeypatch.setattr("repro.utils.devices.is_accelerator_tensor", lambda _: True)


def train_both(name, options, modify_network=lambda network, step: None):
    """Train equal networks eagerly and from graphs, for three windows of two passes. Returns the graphed forward."""
    torch.manual_seed(0)
    eager = repro.build(name, 2, **options).to(memory_format=torch.channels_last).train()
    graphed = copy.deepcopy(eager)
    graphed.accelerated_forward = GraphedForward(graphed)
    for network in (eager, graphed):
        torch.manual_seed(1)
        optimizer = torch.optim.SGD(network.parameters(), 1e-3, weight_decay=0.1)
        for step in range(6):
            modify_network(network, step)
            images = torch.rand(2, 64, 64, 3).permute(0, 3, 1, 2)
            labels = {"cls": torch.ones(2), "batch_idx": torch.arange(2), "bboxes": 0.3 + 0.2 * torch.rand(2, 4)}
            network(labels | {"img": images})[0].backward()
            if step % 2:
                optimizer.step()
                optimizer.zero_grad()
    torch.testing.assert_close(graphed.state_dict(), eager.state_dict(), atol=0, rtol=0)
    return graphed.accelerated_forward


@pytest.mark.parametrize(("name", "options"), MODELS)
def test_replayed_passes_give_the_weights_and_statistics_of_eager_ones(name, options):
    assert train_both(name, options).graphs


@pytest.mark.parametrize(
    "modify_layer",
    [
        lambda layer: layer.requires_grad_(True),
        lambda layer: layer.eval(),
        lambda layer: layer.register_forward_hook(lambda module, inputs, output: 2 * output),
    ],
)
def test_a_change_to_the_network_after_capture_takes_effect(modify_layer):
    def modify_network(network, step):
        if step == 0:
            network.model[0].requires_grad_(False)
        if step == 3:
            modify_layer(network.model[0])

    assert not train_both("kestrel", {}, modify_network).is_enabled


def test_user_blocks_and_checkpointed_blocks_are_not_captured():
    class UserBlock(nn.Identity):
        pass

    network = repro.build("smff-yolo", 2, width=0.125)
    assert is_capturable(network)
    assert not is_capturable(nn.Sequential(network, UserBlock()))
    set_checkpointing(network, True)
    assert not is_capturable(network)
