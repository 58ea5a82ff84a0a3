"""Tuning of memory management, for processes that are ours. It cannot be undone."""

import ctypes
import gc
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory() -> None:
    """Otherwise each batch hands its tensors back to the system, and the next faults them in.

    Python's collector also runs less often: importing torch makes a million lasting objects.
    """
    gc.set_threshold(100_000)
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)  # the most that every version accepts
        mallopt(_TRIM_THRESHOLD, 1 << 30)
