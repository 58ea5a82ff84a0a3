"""How much memory is free, refusing work that would need more, and tuning the allocator."""

import atexit
import ctypes
import gc
import math
import os
import platform
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from rdl_pemix.errors import InputError

_GIGABYTE = 2**30
_CAP = "RDL_PEMIX_MEMORY_GB"
_PROCESS = Path("/proc/self")
# For each version's file system: the file of the limit, and memory.stat's line for what is held.
_CGROUP_FILES = {
    "cgroup": ("memory.limit_in_bytes", "total_rss"),
    "cgroup2": ("memory.max", "anon"),
}

# From malloc.h.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3


def gigabytes_in(variable: str) -> int | None:
    """The bytes that an environment variable gives in gigabytes, or None if it is not set."""
    text = os.environ.get(variable)
    if not text:
        return None
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * _GIGABYTE)
    raise InputError(f"{variable} is {text!r}. Set it to a number of gigabytes, such as 16.")


def free_memory() -> int:
    """The bytes that this process can still take, within its cgroups' limits or the user's own."""
    info = psutil.Process().memory_info()
    held = info.rss - getattr(info, "shared", 0)  # mapped files can be paged out
    allowed = gigabytes_in(_CAP)
    if allowed is not None:
        return max(allowed - held, 0)
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    for group, system in _cgroups():
        limit_file, held_line = _CGROUP_FILES[system]
        if limit := re.fullmatch(r"(\d+)\s*", _read(group / limit_file)):
            # The group's other processes, such as a study's workers, share the limit.
            line = re.search(rf"^{held_line} (\d+)$", _read(group / "memory.stat"), re.M)
            held_by_group = int(line[1]) if line else 0
            free = min(free, int(limit[1]) - max(held, held_by_group))
    return max(free, 0)


def require_memory(work: str, needs: Mapping[str, int], remedy: str) -> None:
    """Refuse `work` whose `needs`, in bytes by what they are for, add up to more than is free."""
    total = sum(needs.values())
    free = free_memory()
    if total <= free:
        return
    name = max(needs, key=needs.__getitem__)
    cap = "is free" if gigabytes_in(_CAP) is None else f"is left under {_CAP}"
    raise InputError(
        f"{work} needs about {_shown(total)} of memory, and {_shown(free)} {cap}. The largest "
        f"part, {_shown(needs[name])}, is for {name}. {remedy} To try anyway, set {_CAP} to more."
    )


def keep_freed_memory() -> None:
    """Have the allocator keep freed memory, or each batch would fault its tensors in again.

    Python's collector also runs less often, and not at exit: torch makes a million lasting objects.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)  # the most that every version accepts
        mallopt(_TRIM_THRESHOLD, 1 << 30)


def _cgroups() -> Iterator[tuple[Path, str]]:
    """The folder of this process's memory cgroup and of each above it, with its file system.

    A container, SLURM or systemd may set its limit on any of them.
    """
    paths = {}
    for line in _read(_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _read(_PROCESS / "mountinfo").splitlines():
        mount, _, source = line.partition(" - ")
        root, mount_point = mount.split()[3:5]
        system, *_, options = source.split()
        if system in paths and (system == "cgroup2" or "memory" in options.split(",")):
            # A container may have only its own part of the tree mounted.
            cgroup = paths[system]
            inside = cgroup.relative_to(root) if cgroup.is_relative_to(root) else Path()
            yield from ((mount_point / group, system) for group in (inside, *inside.parents))


def _read(file: Path) -> str:
    """The text of a kernel's `file`, or none where this system lacks it."""
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""


def _shown(size: int) -> str:
    return f"{size / _GIGABYTE:.1f} GB" if size >= _GIGABYTE else f"{size / 2**20:.1f} MB"
