"""Several methods over several seeds on one task."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from rdl_pemix.errors import InputError, require_known
from rdl_pemix.outputs import COMPARISON_MARKER, staged
from rdl_pemix.relational.injection import parse_injection
from rdl_pemix.relational.prepare import Prepared
from rdl_pemix.relational.settings import METHODS, make_settings
from rdl_pemix.relational.spec import Result
from rdl_pemix.relational.training import run
from rdl_pemix.report.progress import Progress

_FORMAT_VERSION = 1
_SCORES = ("val", "test_frozen", "test_rolling")


@dataclass(frozen=True)
class Comparison:
    runs: list[Result]

    def summary(self) -> pd.DataFrame:
        """One row a method: each score's mean, and its sample standard deviation over seeds."""
        runs = pd.DataFrame([run.model_dump() for run in self.runs])
        keys = ["injection", "method"] if runs.injection.notna().any() else ["method"]
        runs = runs.astype(dict.fromkeys(_SCORES, float)).fillna({"injection": "none"})
        by_method = runs.groupby(keys, sort=False)
        columns = {
            f"{score}_{statistic}": (score, statistic)
            for score in _SCORES
            for statistic in ("mean", "std")
        }
        return by_method.agg(
            seeds=("seed", "size"), **columns, train_epoch_s=("train_epoch_s", "median")
        )

    def to_dict(self) -> dict[str, Any]:
        summary = self.summary().reset_index().to_json(orient="records", double_precision=15)
        return {
            "format_version": _FORMAT_VERSION,
            "summary": json.loads(summary),
            "runs": [run.model_dump() for run in self.runs],
        }

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write a folder with comparison.json and summary.csv."""
        with staged(path, overwrite, COMPARISON_MARKER) as draft:
            (draft / COMPARISON_MARKER).write_text(json.dumps(self.to_dict(), indent=1))
            self.summary().to_csv(draft / "summary.csv")


def compare(
    dataset: str | Path,
    task: str | Path,
    *,
    methods: Sequence[str] = METHODS,
    seeds: int = 3,
    inject: Sequence[str] = (),
    preset: str = "default",
    epochs: int | None = None,
    device: str = "auto",
    text_model: str | None = None,
    column_types: Mapping[str, str] | None = None,
    progress: bool = False,
) -> Comparison:
    """Train each method with the seeds 0 to `seeds` - 1. Each run equals the one `train` gives.

    `inject` holds conditions like "rt:0.5", or "none" for the data as they are. Within a seed,
    every method gets the same mask.
    """
    texts = [inject] if isinstance(inject, str) else inject or ["none"]
    conditions = dict.fromkeys(None if t.strip() == "none" else parse_injection(t) for t in texts)
    methods = [methods] if isinstance(methods, str) else list(dict.fromkeys(methods))
    for method in methods:
        require_known(method, METHODS, "method")
    if seeds < 1 or not methods:
        raise InputError("A comparison needs at least one method and one seed.")
    settings = make_settings(preset, epochs=epochs, text_model=text_model)
    display = Progress(progress)
    with display.bar("Reading the database"):
        prepared = Prepared(dataset, task, settings, column_types, device)
    # Masks are cheap beside training, so an infeasible one is refused before any run.
    for condition in filter(None, conditions):
        prepared.masks(*condition, seed=0)
    runs, total = {}, len(conditions) * seeds * len(methods)
    with display.bar("All runs", total) as advance:
        for condition, seed in product(conditions, range(seeds)):
            task_data = (
                prepared.injected(condition[0], condition[1], seed) if condition else prepared
            )
            for method in methods:
                runs[condition, method, seed] = run(task_data, method, preset, seed, display).result
                advance(f"{len(runs)} of {total}")
    return Comparison([runs[key] for key in product(conditions, methods, range(seeds))])
