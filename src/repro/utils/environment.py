"""CPU and thread counts, the cache directory, and the variables that Ultralytics reads at import."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def get_cpu_count() -> int:
    """Return the number of CPUs in this process's affinity mask, which Slurm or `taskset` may restrict."""
    return os.process_cpu_count() or 1


def get_thread_count() -> int:
    """Return `OMP_NUM_THREADS` if it is set, and otherwise the CPU count."""
    return int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or get_cpu_count())


def get_cache_directory() -> Path:
    """Return the directory of rebuildable files, such as decoded images: `REPRO_CACHE` or the user's cache."""
    return Path(os.environ.get("REPRO_CACHE") or user_cache_path("repro"))


def is_fast_cuda_enabled(is_checked: bool = True) -> bool:
    """Return whether a fast CUDA path is on: as `REPRO_FAST_CUDA` says with 0 or 1, else if a GPU has checked it."""
    return {"0": False, "1": True}.get(os.environ.get("REPRO_FAST_CUDA", ""), is_checked)


def configure_environment() -> None:
    """Set unset variables so that dependencies stay offline and quiet, use every CPU and keep separate settings."""
    defaults = {
        "YOLO_OFFLINE": "1",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_VERBOSE": "false",
        "YOLO_CONFIG_DIR": str(get_cache_directory()),
        "OMP_NUM_THREADS": str(get_cpu_count()),
        "OPENVINO_TELEMETRY_OPTOUT": "1",
        "ORT_DISABLE_TELEMETRY": "1",
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
