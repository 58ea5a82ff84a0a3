"""CPU loops that do in one pass over memory what torch does in several."""

from typing import Any

import numba
import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

_OPTIONS: dict[str, Any] = {"cache": True, "fastmath": {"reassoc", "contract", "nsz", "arcp"}}


def applies_to(x: Tensor) -> bool:
    """Whether these kernels can read `x`."""
    return x.is_cpu and x.dtype == torch.float32


def launch(kernel: Any, *arguments: Any) -> None:
    """Run a kernel on tensors' own memory, with as many threads as torch has."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    kernel(*(a.detach().contiguous().numpy() if isinstance(a, Tensor) else a for a in arguments))
    if torch.get_num_threads() != threads:  # Numba's first launch resets OpenMP's count
        torch.set_num_threads(threads)


@njit(parallel=True, **_OPTIONS)
def norm_relu_drop(
    x: np.ndarray,
    affine: np.ndarray,
    epsilon: float,
    draws: np.ndarray,
    threshold: int,
    skip: np.ndarray,
    out: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """`affine` holds a shift of `x`, then the norm's weight and bias. A value is dropped where its
    random byte is below `threshold`. Last, `skip` is added if it has rows."""
    rows, width = x.shape
    shift = affine[0]
    weight = affine[1]
    bias = affine[2]
    scale = np.float32(256 / (256 - threshold))
    for i in prange(rows):
        row = x[i]
        result = out[i]
        row_draws = draws[np.int64(i) if threshold else 0]
        mean = np.float32(0)
        square = np.float32(0)
        for j in range(width):
            mean += row[j] + shift[j]
        mean /= np.float32(width)
        for j in range(width):
            square += (row[j] + shift[j] - mean) * (row[j] + shift[j] - mean)
        gain = np.float32(1 / np.sqrt(square / width + epsilon))
        statistics[i, 0] = mean
        statistics[i, 1] = gain
        for j in range(width):
            value = ((row[j] + shift[j] - mean) * gain * weight[j] + bias[j]) * scale
            result[j] = (
                np.float32(0) if (value <= 0) | (row_draws[j] < np.uint8(threshold)) else value
            )
        if len(skip):
            added = skip[i]
            for j in range(width):
                result[j] += added[j]


@njit(parallel=True, **_OPTIONS)
def norm_relu_drop_gradients(
    gradient: np.ndarray,
    x: np.ndarray,
    affine: np.ndarray,
    draws: np.ndarray,
    threshold: int,
    statistics: np.ndarray,
    by_x: np.ndarray,
    by_affine: np.ndarray,
) -> None:
    """`by_affine` is [parts, 3, width] of zeros."""
    rows, width = x.shape
    shift = affine[0]
    weight = affine[1]
    bias = affine[2]
    scale = np.float32(256 / (256 - threshold))
    parts = len(by_affine)
    for part in prange(parts):
        by_shift = by_affine[part, 0]
        by_weight = by_affine[part, 1]
        by_bias = by_affine[part, 2]
        for i in range(rows * part // parts, rows * (part + 1) // parts):
            row = x[i]
            row_gradient = gradient[i]
            row_draws = draws[i if threshold else 0]
            result = by_x[i]
            mean = statistics[i, 0]
            gain = statistics[i, 1]
            total = np.float32(0)
            along = np.float32(0)
            for j in range(width):
                score = (row[j] + shift[j] - mean) * gain
                kept = (score * weight[j] + bias[j] > 0) & (row_draws[j] >= np.uint8(threshold))
                passed = row_gradient[j] * (scale if kept else np.float32(0))
                by_weight[j] += passed * score
                by_bias[j] += passed
                result[j] = passed * weight[j]
                total += passed * weight[j]
                along += passed * weight[j] * score
            total = total / np.float32(width)
            along = along * gain / np.float32(width)
            for j in range(width):
                result[j] = gain * (result[j] - total - (row[j] + shift[j] - mean) * along)
                by_shift[j] += result[j]


@njit(parallel=True, **_OPTIONS)
def scatter_groups(
    gradient: np.ndarray, index: np.ndarray, counts: np.ndarray, threads: int, out: np.ndarray
) -> None:
    """Adds row i to `out` at the next `counts[i]` entries of `index`. A thread owns whole rows of
    `out`, so every sum keeps its order."""
    for thread in prange(threads):
        end = 0
        for i in range(len(counts)):
            row = gradient[i]
            start = end
            end = end + counts[i]
            for entry in range(start, end):
                if threads == 1 or (index[entry] >> 3) % threads == thread:
                    target = out[index[entry]]
                    for j in range(len(row)):
                        target[j] += row[j]
