"""The parameter count and FLOPs of a named network. Counting builds the network, so recorded sizes are preferred."""

import json
import math
from typing import TYPE_CHECKING, Any

from repro.models.registry import build, get_model_spec
from repro.runs.store import Record, RecordStore

if TYPE_CHECKING:
    from repro.models.detector import Detector


def compute_frame_height(width: int) -> int:
    """Return the height of a 16:9 frame that is letterboxed to `width`."""
    return math.ceil(width * 9 / 16 / 32) * 32


def compute_frame_flops_ratio(width: int) -> float:
    """Return the FLOPs of a 16:9 frame letterboxed to `width`, relative to those of a 640 x 640 input."""
    return width * compute_frame_height(width) / 640**2


def format_size_key(model: str, class_count: int, options: dict[str, Any]) -> str:
    """Return a network's key in the `sizes` fact."""
    settings = (f"{name}={json.dumps(value, separators=(',', ':'))}" for name, value in sorted(options.items()))
    return " ".join((model, f"classes={class_count}", *settings)).replace('"', "")


def format_speed_key(model: str, class_count: int, options: dict[str, Any], input_size: int) -> str:
    """Return a network's key in the `fps` fact."""
    return format_size_key(model, class_count, options | {"imgsz": input_size})


def get_model_size(model: str, class_count: int, options: dict[str, Any]) -> Record:
    """Return a network's size from the `sizes` fact, or measure it if it is not there."""
    recorded = (RecordStore("facts").get("sizes") or {}).get(format_size_key(model, class_count, options))
    return recorded or measure_model_size(model, class_count, options)


def measure_model_size(model: str, class_count: int, options: dict[str, Any]) -> Record:
    """Build a network and return its `params`, its `gflops` at 640 x 640 and its parameter `tensors` count."""
    from repro.models.complexity import measure_complexity

    network = build_for_tracing(model, class_count, options)
    with next(network.parameters()).device:
        params, gflops = measure_complexity(network)
    return {"params": params, "gflops": round(gflops, 4), "tensors": len(list(network.parameters()))}


def build_for_tracing(model: str, class_count: int, options: dict[str, Any]) -> Detector:
    """Build a network whose weights are not needed. The largest ones are built on the meta device."""
    import torch

    with torch.device("meta" if get_model_spec(model).family == "anchored" and "width" not in options else "cpu"):
        return build(model, class_count, **options)
