"""How much memory is free, and refusing work that would need more."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from rdl_pemix.errors import InputError

_GIGABYTE = 2**30
_CAP = "RDL_PEMIX_MEMORY_GB"
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def gigabytes_in(variable: str) -> int | None:
    """The bytes that an environment variable gives in gigabytes, or None if it is not set."""
    if not (text := os.environ.get(variable)):
        return None
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * _GIGABYTE)
    raise InputError(f"{variable} is {text!r}. Set it to a number of gigabytes, such as 16.")


def free_memory() -> int:
    """The bytes that this process can still take, within a container's limit or the user's own."""
    info = psutil.Process().memory_info()
    held = info.rss - getattr(info, "shared", 0)  # mapped files can be paged out
    if (allowed := gigabytes_in(_CAP)) is not None:
        return max(allowed - held, 0)
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            free = min(free, int(Path(file).read_text()) - held)
    return max(free, 0)


def require_memory(work: str, needs: Mapping[str, int], remedy: str) -> None:
    """Refuse `work` whose `needs`, in bytes by what they are for, add up to more than is free."""
    if (total := sum(needs.values())) <= (free := free_memory()):
        return
    name = max(needs, key=needs.__getitem__)
    cap = "is free" if gigabytes_in(_CAP) is None else f"is left under {_CAP}"
    raise InputError(
        f"{work} needs about {_shown(total)} of memory, and {_shown(free)} {cap}. The largest "
        f"part, {_shown(needs[name])}, is for {name}. {remedy} To try anyway, set {_CAP} to more."
    )


def _shown(size: int) -> str:
    return f"{size / _GIGABYTE:.1f} GB" if size >= _GIGABYTE else f"{size / 2**20:.1f} MB"
