"""Results that are computed once: in memory, or between commands in a bounded folder."""

import hashlib
import io
import time
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from rdl_pemix.access import OWNER_ONLY
from rdl_pemix.errors import InputError
from rdl_pemix.mapped import in_slices, map_file, new_array
from rdl_pemix.memory import gigabytes_in
from rdl_pemix.outputs import cache_folder, staged

Content = Callable[[], Iterable[str | np.ndarray | pa.Array | pa.Table]]
_Value = TypeVar("_Value")

_USUAL_BYTES = 10 * 2**30
_MOST_ENTRIES = 1000
_WORTH_SECONDS = 0.1
_LIBRARIES = ("duckdb", "numpy", "pyarrow", "scikit-learn", "scipy")


class Memo:
    """Values that are computed on first use. A key must hold all that decides its value."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._values

    def get(self, key: Hashable, compute: Callable[[], _Value]) -> _Value:
        """The value under `key`, which `compute` gives the first time."""
        if key not in self._values:
            self._values[key] = compute()
        return self._values[key]


def cached(what: str, content: Content, compute: Callable[[], pa.Table]) -> pa.Table:
    """What `compute` gives, or gave when all of the `content` that decides it was the same.

    A cache that is damaged or cannot be written costs time, and not the run.
    """
    room = gigabytes_in("RDL_PEMIX_CACHE_GB")
    if room is None:
        room = _USUAL_BYTES
    if not room:
        return compute()
    file = cache_folder() / "prepared" / f"{what}-{digest([_IMPORTED_CODE, *content()])}.arrow"
    with suppress(OSError, ValueError, pa.ArrowException), file.open("rb") as stored:
        table = pa.ipc.open_file(pa.py_buffer(map_file(stored))).read_all()
        table.validate(full=True)
        noted = table.schema.metadata
        table = table.replace_schema_metadata()
        if noted == _checksum(table):
            with suppress(OSError):
                file.touch()
            return table
    started = time.perf_counter()
    table = compute()
    if time.perf_counter() - started >= _WORTH_SECONDS and table.nbytes <= room:
        with suppress(InputError, OSError):
            if _code() == _IMPORTED_CODE:  # or an upgrade came while this process ran
                _make_room(file.parent, room - table.nbytes)
                _write(file, table.replace_schema_metadata(_checksum(table)))
    return table


def cached_array(
    what: str, content: Content, shape: tuple[int, ...], compute: Callable[[], np.ndarray]
) -> np.ndarray:
    """As `cached`, for an array of numbers."""
    made: list[np.ndarray] = []

    def as_table() -> pa.Table:
        made.append(compute())
        return pa.table({"values": made[0].ravel()})

    table = cached(what, content, as_table)
    if not made:  # a copy, since torch takes no array that is read-only
        stored = table["values"].to_numpy().reshape(shape)
        made.append(new_array(shape, stored.dtype))
        made[0][:] = stored
    return made[0]


def digest(content: Iterable[str | np.ndarray | pa.Array | pa.Table]) -> str:
    """Equal only for equal values, of equal types and shapes."""
    sink = _Hashing()
    for part in content:
        if isinstance(part, str):
            sink.write(repr(part).encode())
        elif isinstance(part, np.ndarray):
            sink.write(f"{part.dtype} {part.shape}".encode())
            sink.write(np.ascontiguousarray(part).ravel())
        else:
            table = part if isinstance(part, pa.Table) else pa.table({"values": part})
            with pa.ipc.new_stream(sink, table.schema) as writer:
                for rows in in_slices(table):
                    writer.write_table(rows)
    return sink.state.hexdigest()


class _Hashing(io.RawIOBase):
    def __init__(self) -> None:
        self.state = hashlib.sha256()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.state.update(data)
        return len(data)


def _code() -> str:
    """So that no result outlives the code that made it."""
    sources = (file.read_text("utf-8") for file in sorted(Path(__file__).parent.rglob("*.py")))
    return digest([*sources, *map(version, _LIBRARIES)])


_IMPORTED_CODE = _code()


def _checksum(table: pa.Table) -> dict[bytes, bytes]:
    return {b"sha256": digest([table]).encode()}


def _write(file: Path, table: pa.Table) -> None:
    with (
        staged(file, overwrite=True, access=OWNER_ONLY) as draft,
        pa.ipc.new_file(str(draft), table.schema) as writer,
    ):
        writer.write_table(table)


def _make_room(folder: Path, size: int) -> None:
    """Remove the entries that were used longest ago, until the rest take at most `size` bytes."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    entries = [(file.stat(), file) for file in folder.glob("*-" + "[0-9a-f]" * 64 + ".arrow")]
    entries.sort(key=lambda entry: -entry[0].st_mtime_ns)
    for count, (status, file) in enumerate(entries, 1):
        size -= status.st_size
        if size < 0 or count >= _MOST_ENTRIES:
            file.unlink(missing_ok=True)
