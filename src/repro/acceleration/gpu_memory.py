"""Measure or estimate the memory of a training step, and enable activation checkpointing to fit it."""

import copy
import weakref
from typing import Any, NamedTuple

import psutil
import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from repro.blocks.checkpointing import CheckpointableBlock, set_checkpointing
from repro.models.detector import Detector

GIB = 2**30
PAPER_GPU_BYTES = 24 * GIB  # SMFF-YOLO's GPUs

# Allowances for what fake CPU tensors do not show: the operators that only CUDA's autocast runs in float32, the loss,
# cuDNN's workspaces, fragmentation and the CUDA context.
OVERHEAD_FACTOR, OVERHEAD_BYTES = 1.25, GIB
STATE_COPY_COUNT = 6  # weights, accumulated gradients, two optimizer moments, the EMA and the best epoch
MIN_CHECKPOINTED_PIXELS = 2**18  # smaller batches need too little memory to be worth an estimate


class MemoryPlan(NamedTuple):
    """The estimated device memory of a run, and whether it uses activation checkpointing."""

    required_bytes: int
    checkpointing: bool


def measure_forward_pass(network: Detector, images: Tensor) -> tuple[Any, int]:
    """Return the outputs of `network` on a GPU, and the bytes that they and the saved activations occupy."""
    allocated = torch.cuda.memory_allocated(images.device)
    outputs = network.predict(images)
    return outputs, torch.cuda.memory_allocated(images.device) - allocated


def estimate_peak_bytes(
    network: Detector,
    batch_size: int,
    input_size: int,
    dtype: torch.dtype = torch.bfloat16,
    checkpointing: bool = False,
) -> int:
    """Return a lower bound on the tensor memory of one training step, without allocating or computing anything.

    Args:
        network: A detector on any device, "meta" included, without CPU kernels. It is not modified.
        batch_size: Images per forward pass on one device.
        input_size: The height and width of each image.
        dtype: The autocast type, or float32 for none.
        checkpointing: Whether to assume activation checkpointing.

    Returns:
        The peak bytes of activations and their gradients, plus `STATE_COPY_COUNT` copies of the parameters. Label
        assignment is excluded, because its shapes depend on the data.
    """
    parameter_bytes = sum(parameter.nbytes for parameter in network.parameters())
    fake_mode = FakeTensorMode(allow_non_fake_inputs=True)
    fake_network = _copy_with_fake_tensors(network, fake_mode).train()
    set_checkpointing(fake_network, checkpointing)
    predict = getattr(fake_network, "predict_dense", fake_network.predict)  # a `PyramidDetector` has that method
    with fake_mode, torch.enable_grad(), _PeakMemoryTracker() as tracker:
        images = torch.empty(batch_size, 3, input_size, input_size, memory_format=torch.channels_last)
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            outputs = predict(images)
        leaves = tree_leaves(outputs)
        torch.stack([leaf.float().sum() for leaf in leaves if isinstance(leaf, Tensor)]).sum().backward()
    return tracker.peak_bytes + STATE_COPY_COUNT * parameter_bytes


def plan_memory(
    network: Detector,
    batch_size: int,
    input_size: int,
    dtype: torch.dtype = torch.bfloat16,
    capacity_bytes: int = PAPER_GPU_BYTES,
) -> MemoryPlan:
    """Estimate a run's memory, overheads included, with checkpointing only if it otherwise exceeds `capacity_bytes`.

    The other arguments are those of `estimate_peak_bytes`. The result can still exceed `capacity_bytes`.
    """

    def estimate_plan(checkpointing: bool) -> MemoryPlan:
        peak_bytes = estimate_peak_bytes(network, batch_size, input_size, dtype, checkpointing)
        return MemoryPlan(round(OVERHEAD_FACTOR * peak_bytes) + OVERHEAD_BYTES, checkpointing)

    plan = estimate_plan(checkpointing=False)
    if plan.required_bytes > capacity_bytes and _supports_checkpointing(network):
        return estimate_plan(checkpointing=True)
    return plan


def configure_checkpointing(
    network: Detector, batch_size: int, input_size: int, dtype: torch.dtype, device: torch.device
) -> None:
    """Enable activation checkpointing in `network` if a step would exceed the free memory of `device` without it.

    The other arguments are those of `estimate_peak_bytes`.
    """
    if _supports_checkpointing(network) and batch_size * input_size**2 >= MIN_CHECKPOINTED_PIXELS:
        plan = plan_memory(network, batch_size, input_size, dtype, _get_free_bytes(device))
        set_checkpointing(network, plan.checkpointing)


def _get_free_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def _supports_checkpointing(network: nn.Module) -> bool:
    return any(isinstance(module, CheckpointableBlock) for module in network.modules())


def _copy_with_fake_tensors(network: Detector, fake_mode: FakeTensorMode) -> Detector:
    """Deep-copy `network` with fake CPU tensors in place of its parameters and buffers."""
    with fake_mode:
        memo: dict[int, Any] = {id(b): torch.empty(b.shape, dtype=b.dtype) for b in network.buffers()}
        memo |= {id(p): nn.Parameter(torch.empty(p.shape), p.requires_grad) for p in network.parameters()}
    return copy.deepcopy(network, memo)


class _PeakMemoryTracker(TorchDispatchMode):
    """Record the peak total size of the live storages that operators have allocated."""

    def __init__(self) -> None:
        super().__init__()
        self.live_bytes = self.peak_bytes = 0
        self._storage_ids: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func.is_view:
            return result
        for storage in (leaf.untyped_storage() for leaf in tree_leaves(result) if isinstance(leaf, Tensor)):
            if id(storage) not in self._storage_ids:
                self._storage_ids.add(id(storage))
                self.live_bytes += storage.nbytes()
                weakref.finalize(storage, self._release_storage, id(storage), storage.nbytes())
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        return result

    def _release_storage(self, storage_id: int, byte_count: int) -> None:
        self._storage_ids.remove(storage_id)
        self.live_bytes -= byte_count
