"""Arrays that live on disk once they are large, so that the system can page them out."""

import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from rdl_pemix.errors import InputError
from rdl_pemix.outputs import cache_folder

_MAPPED_FROM_BYTES = 2**27
_SLICE_BYTES = 2**25
_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def is_large(size: int) -> bool:
    """Whether an array of `size` bytes lives on disk."""
    return size >= _MAPPED_FROM_BYTES


def new_array(shape: tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray:
    """An uninitialised array. A large one lives in a nameless file that vanishes with it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not is_large(size):
        return np.empty(shape, dtype)
    with _nameless_file() as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error, and not a crash
            os.posix_fallocate(file.fileno(), 0, size)
        return np.frombuffer(map_file(file), dtype).reshape(shape)


def joined(parts: Iterable[np.ndarray], dtype: npt.DTypeLike) -> np.ndarray:
    """Flat arrays of `dtype` in a row, without all of them in memory at once."""
    parts = iter(parts)
    held = [np.empty(0, dtype)]
    size = 0
    for part in parts:
        held.append(part)
        size += part.nbytes
        if is_large(size):
            with _nameless_file() as file:
                file.writelines(array.data for array in chain(held, parts))
                file.flush()
                return np.frombuffer(map_file(file), dtype)
    return np.concatenate(held)


def map_file(file: IO[bytes]) -> mmap.mmap:
    """Map the whole of an open `file` into memory, for writing too if the file allows it."""
    access = mmap.ACCESS_WRITE if file.writable() else mmap.ACCESS_READ
    mapping = mmap.mmap(file.fileno(), 0, access=access)
    _maps.add(mapping)
    return mapping


def in_slices(values: pa.Array | pa.Table, most: int = 2**22) -> Iterator[pa.Array | pa.Table]:
    """Consecutive parts of at `most` rows. If they are mapped, only one is in memory at a time."""
    step = min(most, len(values) * _SLICE_BYTES // max(values.get_total_buffer_size(), 1)) or 1
    for start in range(0, len(values), step):
        if start:
            _release_pages()
        yield values.slice(start, step)


def _release_pages() -> None:
    """Hand the pages of all mapped arrays back to the system. Their values stay."""
    for mapping in list(_maps):
        mapping.madvise(mmap.MADV_DONTNEED)


@contextmanager
def _nameless_file() -> Iterator[IO[bytes]]:
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            yield file
    except OSError as error:
        raise InputError(
            f"Cannot keep large arrays in {folder}: {error.strerror}. Set RDL_PEMIX_CACHE to a "
            "folder with room."
        ) from error
