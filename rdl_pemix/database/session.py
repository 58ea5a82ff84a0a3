"""Folders for data sets and tasks that a user holds in memory. They last as long as the process."""

import atexit
import hashlib
import json
import os
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from rdl_pemix.outputs import scratch_folder


def new_folder() -> Path:
    """An empty folder, which is removed when the process ends."""
    return Path(tempfile.mkdtemp(dir=_root()))


def is_temporary(path: Path) -> bool:
    """Whether `path` is inside such a folder."""
    return bool(_root.cache_info().currsize) and path.resolve().is_relative_to(_root())


def share_tasks(dataset: Path, tables: Iterable[str]) -> None:
    """Give a `dataset` the tasks of all others with these `tables`, so that a task which was
    defined on today's rows is found with tomorrow's."""
    names = hashlib.sha256(json.dumps(sorted(tables)).encode()).hexdigest()[:16]
    (shared := _root() / f"tasks-{names}").mkdir(exist_ok=True)
    (dataset / "tasks").symlink_to(shared)


@cache
def _root() -> Path:
    stack, owner = ExitStack(), os.getpid()
    atexit.register(lambda: stack.close() if os.getpid() == owner else None)  # not in a fork
    return stack.enter_context(scratch_folder()).resolve()
