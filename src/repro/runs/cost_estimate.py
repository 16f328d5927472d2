"""Estimate a run's time from its step count and FLOPs, and its memory from fake tensors."""

import heapq
import math
import os
import platform
from collections.abc import Iterable
from functools import partial
from importlib.metadata import version
from typing import NamedTuple

from repro.runs.model_sizes import build_for_tracing, compute_frame_flops_ratio, format_size_key, get_model_size
from repro.runs.run import Run, compute_digest
from repro.runs.store import Record, RecordStore, read_record, write_record
from repro.utils import environment
from repro.utils.timing import time_interleaved

TILES_PER_IMAGE = 10  # in sliced training: about the mean over VisDrone's image sizes, with 640 px tiles
PROBE_MODEL = "yolo12n-p2"
FORWARD_PASSES_PER_STEP = 3  # a backward pass has the FLOPs of two forward passes

# A conservative linear model of a run's memory, sized for the largest networks on a CPU.
_BASE_BYTES = 2 * 2**30
_BYTES_PER_BATCH_PIXEL = 4000
_BYTES_PER_PARAMETER = 24  # six float32 copies
_MIN_TRACED_PIXELS = 2**18  # below this, activations are under 1 GiB and the linear model is used


class Throughput(NamedTuple):
    """The training throughput of one GPU or CPU core."""

    step_s: float  # the fixed overhead of a `PROBE_MODEL` step; it scales with a network's parameter tensor count
    gflop_s: float  # seconds per GFLOP


def estimate_seconds(run: Run, data: Record, throughput: Throughput) -> float:
    """Estimate the time to train and score `run` on data with the `images` and `classes` counts of `data`."""
    recipe, image_counts = run.recipe, data["images"]
    size = get_model_size(run.model, _get_class_count(run, data), run.options)
    step_overhead = throughput.step_s * size["tensors"] / get_model_size(PROBE_MODEL, 1, {})["tensors"]
    batch_count = math.ceil(image_counts["train"] * (1 + TILES_PER_IMAGE * recipe.sliced) / recipe.batch)
    step_count = recipe.epochs * (recipe.epoch_steps or batch_count)
    scored_images = sum(image_counts.values()) - image_counts["train"]
    if recipe.select == "best":
        scored_images += recipe.epochs * image_counts.get("val", 0)
    training_passes = FORWARD_PASSES_PER_STEP * step_count * _count_batch_pixels(run) / 640**2
    scoring_passes = scored_images * compute_frame_flops_ratio(recipe.imgsz)
    return step_count * step_overhead + (training_passes + scoring_passes) * size["gflops"] * throughput.gflop_s


def estimate_wall_seconds(durations: Iterable[float], worker_count: int) -> float:
    """Return when the last job ends, if each of `durations` starts in order on the first idle worker."""
    end_times = [0.0] * worker_count
    for duration in durations:
        heapq.heapreplace(end_times, end_times[0] + duration)
    return max(end_times)


def get_local_throughput() -> tuple[Throughput, str]:
    """Return the throughput and name of this machine's first GPU, or of one core. It is measured once and cached."""
    machine_key = compute_digest([platform.node(), platform.machine(), os.environ.get("CUDA_VISIBLE_DEVICES")])
    path = environment.get_cache_directory() / f"throughput-{machine_key}.json"
    record = read_record(path)
    if record is None:
        from repro.runs.provenance import describe_provenance
        from repro.utils.devices import select_device

        device = select_device()
        name = describe_provenance(device)["hardware"]["device"]
        record = {"pace": measure_throughput()._asdict(), "device": name if device.type == "cuda" else f"{name} core"}
        write_record(path, record)
    return Throughput(**record["pace"]), record["device"]


def measure_throughput() -> Throughput:
    """Time training steps of `PROBE_MODEL` at two input sizes, on the first GPU or on one core."""
    import torch

    from repro.acceleration import accelerate_modules
    from repro.models.registry import build
    from repro.utils.devices import create_autocast, select_device

    device, thread_count = select_device(), torch.get_num_threads()
    network = build(PROBE_MODEL).to(device, memory_format=torch.channels_last)
    accelerate_modules(network, kernels=device.type == "cpu")
    batch_size, small_size, large_size = 2, 64, 320 if device.type == "cpu" else 1280

    def run_step(input_size: int) -> None:
        batch = {
            "batch_idx": torch.arange(batch_size, device=device),
            "cls": torch.zeros(batch_size, 1, device=device),
            "bboxes": torch.full((batch_size, 4), 0.3, device=device),
            "img": torch.rand(batch_size, input_size, input_size, 3, device=device).permute(0, 3, 1, 2),
        }
        with create_autocast(device):
            loss = network(batch)[0]
        loss.backward()
        loss.item()  # synchronizes with the GPU

    torch.set_num_threads(1)
    try:
        durations = time_interleaved([partial(run_step, small_size), partial(run_step, large_size)], repeats=3)
    finally:
        torch.set_num_threads(thread_count)
    small_seconds, large_seconds = map(min, durations)
    extra_passes = FORWARD_PASSES_PER_STEP * batch_size * (large_size**2 - small_size**2) / 640**2
    extra_gflops = extra_passes * get_model_size(PROBE_MODEL, 1, {})["gflops"]
    return Throughput(small_seconds, max(large_seconds - small_seconds, 0.1 * large_seconds) / extra_gflops)


def estimate_cpu_worker_bytes(run: Run) -> int:
    """Return a quick, conservative estimate of a CPU worker's memory, from the batch size and input size alone."""
    return _BASE_BYTES + _BYTES_PER_BATCH_PIXEL * _count_batch_pixels(run)


def estimate_memory(run: Run, data: Record, half_precision: bool) -> Record:
    """Estimate the peak training memory of `run` on one device.

    Tracing a network takes seconds, so the result comes from the `memory` fact or the cache where possible.

    Returns:
        `required_bytes`, and whether that assumes the activation `checkpointing` that a 24 GiB device would need.
    """
    if _count_batch_pixels(run) < _MIN_TRACED_PIXELS:
        parameter_bytes = (
            _BYTES_PER_PARAMETER * get_model_size(run.model, _get_class_count(run, data), run.options)["params"]
        )
        return {"required_bytes": estimate_cpu_worker_bytes(run) + parameter_bytes, "checkpointing": False}
    key = format_memory_key(run, data, half_precision)
    if recorded := (RecordStore("facts").get("memory") or {}).get(key):
        return recorded
    path = environment.get_cache_directory() / f"memory-{compute_digest([key, run.revision, version('repro')])}.json"
    if not (record := read_record(path)):
        record = {"estimate": trace_memory(run, data, half_precision)}
        write_record(path, record)
    return record["estimate"]


def format_memory_key(run: Run, data: Record, half_precision: bool) -> str:
    """Return the key of `run` in the `memory` fact."""
    inputs = {"batch": run.recipe.batch, "imgsz": run.recipe.crop or run.recipe.imgsz, "half": half_precision}
    return format_size_key(run.model, _get_class_count(run, data), run.options | inputs)


def trace_memory(run: Run, data: Record, half_precision: bool) -> Record:
    """Trace one training step with fake tensors. Returns the fields that `estimate_memory` does."""
    import torch

    from repro.acceleration import plan_memory

    network = build_for_tracing(run.model, _get_class_count(run, data), run.options)
    dtype = torch.bfloat16 if half_precision else torch.float32
    return plan_memory(network, run.recipe.batch, run.recipe.crop or run.recipe.imgsz, dtype)._asdict()


def _get_class_count(run: Run, data: Record) -> int:
    return data["classes"] if run.task == "all" else 1


def _count_batch_pixels(run: Run) -> int:
    return run.recipe.batch * (run.recipe.crop or run.recipe.imgsz) ** 2
