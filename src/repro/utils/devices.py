"""Device selection, mixed precision, and tensor operations that avoid host-device synchronization."""

import torch
from torch import Tensor

from repro.errors import ReproError


def select_device(name: str | int | None = None) -> torch.device:
    """Return the named device, or by default the first GPU if there is one. A number names a CUDA GPU."""
    name = str(name if name not in (None, "") else "cuda:0" if torch.cuda.is_available() else "cpu")
    if name == "cpu":
        return torch.device(name)
    if name.startswith("mps"):
        raise ReproError("device=mps is unsupported: nothing here has been tested on Apple's GPUs. Use device=cpu.")
    index = "0" if name == "cuda" else name.removeprefix("cuda:")
    if not index.isdigit() or int(index) >= torch.cuda.device_count():
        raise ReproError(f"There is no device {name!r}: use cpu, or one of the {torch.cuda.device_count()} GPUs.")
    return torch.device("cuda", int(index))


def get_compute_dtype(device: torch.device, amp: bool | str = True) -> torch.dtype:
    """Return the dtype that the `amp` setting selects on `device`.

    Emulated bfloat16 is many times slower than float32, so True selects it only where the hardware has it. As in
    Ultralytics, "fp16" applies only to a GPU.
    """
    if amp == "fp16" and device.type == "cuda":
        return torch.float16
    if amp is not True:
        return torch.bfloat16 if amp == "bf16" else torch.float32
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def create_autocast(device: torch.device, dtype: torch.dtype | None = None) -> torch.autocast:
    dtype = dtype or get_compute_dtype(device)
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


def is_accelerator_tensor(tensor: Tensor) -> bool:
    """Whether reading `tensor` would synchronize the host with its device."""
    return not tensor.is_cpu


def to_device_async(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a host tensor asynchronously. A plain `to` or `torch.tensor(device=...)` would synchronize."""
    return (tensor.pin_memory() if tensor.is_cpu and device.type == "cuda" else tensor).to(device, non_blocking=True)


def copy_to_host(*tensors: Tensor) -> list[Tensor]:
    """Copy tensors from one GPU, with one synchronization for all of them."""
    copies = [tensor.detach().to("cpu", non_blocking=True) for tensor in tensors]
    torch.cuda.current_stream(tensors[0].device).synchronize()
    return copies


def find_true_indices(mask: Tensor, max_count: int) -> Tensor:
    """The indices of a flat mask's true entries, of which there are at most `max_count`.

    On a GPU their number is not read, and indices of false entries pad the result to `max_count`.
    """
    return (
        mask.byte().argsort(descending=True, stable=True)[:max_count]
        if is_accelerator_tensor(mask)
        else mask.nonzero()[:, 0]
    )


def upcast(tensor: Tensor) -> Tensor:
    """Convert half precision to float32, and leave float64 as it is."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
