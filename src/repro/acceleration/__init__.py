"""The entry point to the CPU kernels and the CUDA paths. They change rounding only, so no run key names them."""

from repro.acceleration.cpu.allocator import keep_freed_memory
from repro.acceleration.cpu.thread_pool import map_in_threads
from repro.acceleration.cuda.cuda_graphs import GraphedFunction
from repro.acceleration.cuda.graphed_inference import GraphedNetwork
from repro.acceleration.gpu_memory import plan_memory
from repro.acceleration.module_replacement import accelerate_modules, optimize_for_inference, replace_modules
from repro.acceleration.training_accelerator import TrainingAccelerator

__all__ = [
    "GraphedFunction",
    "GraphedNetwork",
    "TrainingAccelerator",
    "accelerate_modules",
    "keep_freed_memory",
    "map_in_threads",
    "optimize_for_inference",
    "plan_memory",
    "replace_modules",
]
