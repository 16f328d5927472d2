"""Configures glibc's allocator for training steps, which free and reallocate gigabytes."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_MAX = -1, -2, -4  # from malloc.h
THREAD_HEAP_BYTES = (
    2**26
)  # the size of a non-main arena's heap, which is unmapped when empty unless M_TOP_PAD covers it


def keep_freed_memory() -> None:
    """Stop glibc from returning freed memory to the system, which causes page faults on every large allocation."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
        libc.mallopt(M_TOP_PAD, THREAD_HEAP_BYTES)
