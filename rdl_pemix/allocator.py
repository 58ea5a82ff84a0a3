"""Tuning of glibc's allocator, for processes that are ours. It cannot be undone."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory() -> None:
    """Otherwise each batch hands its tensors back to the system, and the next faults them in."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)  # the most that every version accepts
        mallopt(_TRIM_THRESHOLD, 1 << 30)
