"""The one grid of runs: every combination of some factors, and summaries over rates and seeds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from rdl_pemix.study.jobs import Job
from rdl_pemix.study.runner import Runner


def run_grid(
    runner: Runner,
    factors: Mapping[str, Iterable[Any]],
    job_of: Callable[..., Job],
    title: str,
    task: str | None = None,
) -> list[dict[str, Any]]:
    """A tidy record for each run that finished: its level of each factor, and its result.

    `job_of` takes the levels by name. The last factor varies fastest, so put first what runs can
    share, such as a mask. `title` and `task` are as in `Runner.results`.
    """
    cells = [dict(zip(factors, levels, strict=True)) for levels in product(*factors.values())]
    results = runner.results([job_of(**cell) for cell in cells], title, task)
    return [cell | result for cell, result in zip(cells, results, strict=True) if result]


def area(rates: Sequence[float], scores: Any) -> np.ndarray:
    """Trapezoidal, along the first axis, and not normalised. One rate gives its score."""
    return np.asarray(scores[0] if len(rates) == 1 else np.trapezoid(scores, rates, axis=0))


def mean_and_std(scores: Any, prefix: str = "") -> dict[str, float | None]:
    """Of some seeds' scores, under names that start with `prefix`. None where they are too few."""
    return {
        f"{prefix}mean": float(np.mean(scores)) if len(scores) else None,
        f"{prefix}std": float(np.std(scores, ddof=1)) if len(scores) > 1 else None,
    }
