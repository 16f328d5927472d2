"""Numba decorators for the CPU kernels, and zero-copy conversion of tensors to kernel arguments."""

from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# "contract" allows fused multiply-adds and nothing else, so NaN propagates and the summation order is fixed.
_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
inline = numba.njit(inline="always", **_OPTIONS)
serial = numba.njit(**_OPTIONS)
parallel = numba.njit(parallel=True, **_OPTIONS)


def sync_thread_count() -> None:
    """Set Numba's thread count to PyTorch's, for the calling thread."""
    thread_count = torch.get_num_threads()
    numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(thread_count)  # both may share one OpenMP pool, which Numba resizes on start-up


def to_nhwc(x: Tensor) -> Tensor:
    """Permute (B, C, H, W) to contiguous (B, H, W, C). A channels-last tensor is not copied."""
    return x.permute(0, 2, 3, 1).contiguous()


def as_array(x: Tensor) -> NDArray:
    """View a CPU tensor as an array. NumPy has no bfloat16, so that dtype is viewed as uint16 bit patterns."""
    return (x.detach().view(torch.uint16) if x.dtype == torch.bfloat16 else x.detach()).numpy()


@serial
def load_float32(row: NDArray, index: int) -> Any:
    """Return `row[index]` as float32. A uint16 `row` holds bfloat16 bit patterns."""
    value = row[index]
    if isinstance(value, np.uint16):
        return np.uint32(np.uint32(value) << np.uint32(16)).view(np.float32)
    return value


@serial
def store_float32(row: NDArray, index: int, value: Any) -> None:
    """Set `row[index] = value`. A uint16 `row` stores bfloat16, rounded to nearest even as in PyTorch."""
    if isinstance(row[index], np.uint16):
        bits = np.float32(value).view(np.uint32)
        row[index] = np.uint32(bits + np.uint32(0x7FFF) + ((bits >> np.uint32(16)) & np.uint32(1))) >> np.uint32(16)
    else:
        row[index] = value
