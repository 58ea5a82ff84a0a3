"""Arrays that live on disk once they are large, so that the system can page them out."""

import math
import os
import tempfile

import numpy as np
import numpy.typing as npt

from rdl_pemix.errors import InputError
from rdl_pemix.outputs import cache_folder

_MAPPED_FROM_BYTES = 2**27


def new_array(shape: tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray:
    """Uninitialised. Its file has no name, and vanishes with the array or the process."""
    size, folder = math.prod(shape) * np.dtype(dtype).itemsize, cache_folder()
    if size < _MAPPED_FROM_BYTES:
        return np.empty(shape, dtype)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            if hasattr(os, "posix_fallocate"):  # a full disk is then an error, and not a crash
                os.posix_fallocate(file.fileno(), 0, size)
            return np.memmap(file, dtype, "w+", shape=shape)
    except OSError as error:
        raise InputError(
            f"Cannot keep {size / 2**30:.1f} GB of features in {folder}: {error.strerror}. Set "
            "RDL_PEMIX_CACHE to a folder with room."
        ) from error
