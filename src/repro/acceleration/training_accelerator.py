"""Selects and applies the fast paths of a training run, on any device."""

import os
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch.utils._triton import has_triton

from repro.acceleration.cuda.fused_accumulation import CompiledForward, compute_max_group_count
from repro.acceleration.cuda.ghost_norm import GhostNormalization
from repro.acceleration.cuda.graphed_training import GraphedForward, is_capturable
from repro.acceleration.gpu_memory import configure_checkpointing
from repro.acceleration.module_replacement import accelerate_modules
from repro.config.recipe import Recipe
from repro.data.training.color import apply_hsv_gains
from repro.errors import ReproError
from repro.losses.anchor_free_loss import AnchorFreeLoss
from repro.models.detector import Detector
from repro.utils.devices import get_compute_dtype
from repro.utils.environment import is_fast_cuda_enabled

MIN_COMPILED_IMAGES = 200_000  # about as many as an H100 trains DGF-YOLO on in the time that it takes to compile
DEFAULT_COMPILE_MODE = "reduce-overhead"  # replays the forward and backward passes as CUDA graphs


def can_compile_kernels() -> bool:
    """Return whether Triton has a supported GPU, and the C compiler and Python headers that its launchers need."""
    has_compiler = any(shutil.which(name) for name in ([os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]))
    return has_compiler and Path(sysconfig.get_path("include"), "Python.h").exists() and has_triton()


class TrainingAccelerator:
    """Rewrite `network` in place for the fastest training on its device, and prepare its batches.

    Args:
        network: In training mode, on its device.
        recipe: Gives the batch shape and the accumulation window.
        step_count: The micro-batches in the run.
        world_size: The number of ranks. Several ranks neither fuse nor compile, as they synchronize each BatchNorm.
        compile: A mode of `torch.compile`, or whether to compile. None compiles a long GPU run, if
            `is_fast_cuda_enabled` allows it. A GPU has checked only the anchor-free models.
        fused_groups: The most micro-batches in one pass. None fits it to a GPU's free memory in a compiled run or if
            `REPRO_FAST_CUDA=1`, and is otherwise 1: no GPU has timed fused passes without compilation.
    """

    def __init__(
        self,
        network: Detector,
        recipe: Recipe,
        step_count: int,
        world_size: int,
        compile: bool | str | None,
        fused_groups: int | None,
    ) -> None:
        self.network, self.group_size = network, recipe.batch // world_size
        parameter = next(network.parameters())
        self.device, self.dtype = parameter.device, parameter.dtype
        supported = network.has_static_graph and world_size == 1
        if compile and not supported:
            raise ReproError(f"compile={compile} needs a YOLO model on one device. Use compile=False.")
        has_fast_paths = supported and parameter.is_cuda
        if compile is None and has_fast_paths and step_count * recipe.batch >= MIN_COMPILED_IMAGES:
            compile = is_fast_cuda_enabled(isinstance(network.criterion, AnchorFreeLoss)) and can_compile_kernels()
        self.compile_mode = DEFAULT_COMPILE_MODE if compile is True else compile or None
        compute_dtype = get_compute_dtype(self.device, recipe.amp)
        configure_checkpointing(network, self.group_size, recipe.input_size, compute_dtype, self.device)
        plain_batch_norm = world_size == 1 and not self.compile_mode and (fused_groups or 1) == 1
        accelerate_modules(network, kernels=parameter.is_cpu and plain_batch_norm)

        self.max_groups = fused_groups or 1
        if has_fast_paths and fused_groups is None and (self.compile_mode or is_fast_cuda_enabled(is_checked=False)):
            images = parameter.new_zeros(recipe.batch, recipe.input_size, recipe.input_size, 3).permute(0, 3, 1, 2)
            window = min(recipe.accumulation_steps, step_count)
            self.max_groups = compute_max_group_count(network, images, window, compute_dtype)
        self.normalization = None
        if self.max_groups > 1 or self.compile_mode:
            self.normalization = GhostNormalization(network, recipe.batch, self.max_groups)
        self.applies_hsv = bool(self.compile_mode) and any((recipe.hsv_h, recipe.hsv_s, recipe.hsv_v))
        self.forward: CompiledForward | GraphedForward | None = None
        if self.compile_mode:
            self.forward = CompiledForward(network, self.max_groups * recipe.batch, self.compile_mode)
            self.apply_hsv_gains = torch.compile(apply_hsv_gains, fullgraph=True)
        elif has_fast_paths and self.max_groups == 1 and is_fast_cuda_enabled(is_checked=False):
            self.forward = GraphedForward(network) if is_capturable(network) and not recipe.multi_scale else None

    def describe(self) -> dict[str, Any]:
        """Return what a record stores of how its steps were executed."""
        is_graphed = isinstance(self.forward, GraphedForward) and self.forward.is_enabled
        return {"compile": self.compile_mode, "fused_groups": self.max_groups, "uncompiled_graphs": is_graphed}

    def prepare_batch(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Move a batch's images to the device and scale them to [0, 1]. The labels stay on the host."""
        images, group_count = batch["img"].to(self.device, non_blocking=True), len(batch["img"]) // self.group_size
        if self.normalization:
            self.normalization.set_group_count(group_count)
        if self.applies_hsv:
            images = self.apply_hsv_gains(images, batch["hsv_gains"].to(self.device, non_blocking=True))
        else:
            images = images / 255
        return batch | {"img": images.to(self.dtype), "group_count": group_count}

    def retain_gradients(self) -> None:
        """Call between the passes of a window: a CUDA graph's next replay overwrites the gradients it returned."""
        if self.compile_mode:
            for parameter in self.network.parameters():
                parameter.grad = None if parameter.grad is None else parameter.grad.clone()

    @contextmanager
    def accelerate_pass(self) -> Iterator[None]:
        """Route a pass through the compiled or graphed layers. Outside one, the network can be copied and pickled.

        Within a compiled pass, cuDNN times its algorithms, and products may use TF32.
        """
        self.network.accelerated_forward = self.forward
        previous = torch.backends.cudnn.benchmark, torch.backends.cuda.matmul.allow_tf32
        if self.compile_mode:
            torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
        try:
            # Every network shares one `predict`, so each one that a process trains counts as a recompilation of it.
            with torch._dynamo.config.patch(recompile_limit=256) if self.compile_mode else nullcontext():
                yield
        finally:
            self.network.accelerated_forward = None
            torch.backends.cudnn.benchmark, torch.backends.cuda.matmul.allow_tf32 = previous
