"""What a record says of the machine and the code that made it."""

import os
import platform
import shutil
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import torch
from ultralytics.utils.torch_utils import get_cpu_info

from repro.runs.store import CHECKOUT_DIRECTORY
from repro.utils.devices import get_compute_dtype


def describe_hardware(device: torch.device) -> dict[str, Any]:
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else get_cpu_info(),
        "threads": torch.get_num_threads(),
        "precision": str(get_compute_dtype(device)).removeprefix("torch."),
    }


def describe_provenance(device: torch.device) -> dict[str, Any]:
    packages = {name: version(name) for name in ("repro", "torch", "torchvision", "ultralytics", "numpy", "numba")}
    return {
        "hardware": describe_hardware(device),
        "versions": {"python": platform.python_version(), **packages},
        "commit": os.environ.get("REPRO_COMMIT") or _describe_commit(),
        "date": datetime.now(UTC).date().isoformat(),
    }


def _describe_commit() -> str | None:
    if not (CHECKOUT_DIRECTORY and shutil.which("git")):
        return None
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    return (
        subprocess.run(command, cwd=CHECKOUT_DIRECTORY, capture_output=True, text=True, check=False).stdout.strip()
        or None
    )
