"""Methods by seeds by injected conditions on one task."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from rdl_pemix.database.manifests import validated
from rdl_pemix.errors import require_known
from rdl_pemix.relational.devices import choose_device
from rdl_pemix.relational.injection import parse_injection
from rdl_pemix.relational.metrics import telling_groups
from rdl_pemix.relational.settings import METHODS, YARDSTICKS, given_settings, make_settings
from rdl_pemix.relational.spec import Result
from rdl_pemix.report.comparison_files import comparison_files, comparison_html
from rdl_pemix.report.progress import Progress
from rdl_pemix.study import tuning
from rdl_pemix.study.analysis import analyse
from rdl_pemix.study.definition import Grid
from rdl_pemix.study.relational_runs import Condition, Goal, Run, Source, jobs_for
from rdl_pemix.study.runner import Runner
from rdl_pemix.study.store import check_store

_FORMAT_VERSION = 1


class Comparison:
    """What `compare` returns. A notebook shows it as its HTML report."""

    def __init__(self, content: dict[str, Any]) -> None:
        self._content = content

    @property
    def runs(self) -> list[Result]:
        return [Result.model_validate(run) for run in self._content["runs"]]

    @property
    def failures(self) -> list[dict[str, str]]:
        """Each run that failed, with its error."""
        return list(self._content["failures"])

    def summary(self) -> pd.DataFrame:
        """Each score's mean, and its sample standard deviation over seeds."""
        return pd.DataFrame(self._content["summary"])

    def differences(self) -> pd.DataFrame:
        """Paired differences in the test score, with simultaneous intervals and a verdict."""
        return pd.DataFrame(self._content["differences"])

    def to_dict(self) -> dict[str, Any]:
        return dict(self._content)

    def _repr_html_(self) -> str:
        return comparison_html([self._content], "Comparison", whole_page=False)


def compare(
    dataset: str | Path,
    task: str | Path,
    *,
    methods: Sequence[str] | None = None,
    seeds: int = 3,
    inject: Sequence[str] = (),
    preset: str = "default",
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    tune: int = 0,
    device: str = "auto",
    text_model: str | None = None,
    column_types: Mapping[str, str] | None = None,
    out: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Comparison:
    """Train each method with the seeds 0 to `seeds` - 1. Each run equals the one `train` gives.

    `methods` defaults to the five, a constant, and LightGBM if it is installed. `inject` holds
    conditions like "rt:0.5", or "none" for the data as they are. With `out`, finished runs and the
    reports are kept there, and a second call resumes. Runs spread over `jobs` local processes, or
    over the Dask cluster at `scheduler`.
    """
    fields = {
        "dataset": str(dataset),
        "task": str(task),
        "methods": [methods] if isinstance(methods, str) else methods,
        "seeds": seeds,
        "inject": [inject] if isinstance(inject, str) else inject or ["none"],
        "preset": preset,
        "settings": given_settings(settings, epochs=epochs, text_model=text_model),
        "tune": tune,
        "column_types": column_types or {},
    }
    display = Progress(progress)
    check_store(out)
    plan = Plan(validated(Grid, fields, "Options"), dataset, device, remote=bool(scheduler))
    plan.open(display)
    with Runner(out, jobs_for(device, jobs, scheduler), scheduler, display) as runner:
        content = plan.run(runner)
        if out:
            runner.store.write("comparison.json", json.dumps(content, indent=1))
            for name, text in comparison_files([content], "Comparison").items():
                runner.store.write(name, text)
    return Comparison(content)


def check_grid(grid: Grid) -> tuple[list[str], list[Condition]]:
    methods = grid.methods or [*METHODS, "constant", *["lightgbm"] * bool(find_spec("lightgbm"))]
    for method in methods:
        require_known(method, [*METHODS, *YARDSTICKS], "method")
    tuning.check_tuning(grid.tune)
    make_settings(grid.preset, **grid.settings)
    conditions = (None if t.strip() == "none" else parse_injection(t) for t in grid.inject)
    return methods, list(dict.fromkeys(conditions))


class Plan:
    def __init__(self, grid: Grid, dataset: str | Path, device: str, remote: bool) -> None:
        self._grid, (self._methods, self._conditions) = grid, check_grid(grid)
        self._settings = make_settings(grid.preset, **grid.settings)
        # A cluster's workers may have a GPU where this machine has none.
        device = device if remote and device != "auto" else str(choose_device(device))
        self.source = Source.find(dataset, grid.task, grid.column_types, device)

    def open(self, progress: Progress) -> None:
        """Read the task once here, so that its faults and warnings come before any run."""
        with progress.bar("Reading the database"):
            prepared = replace(self.source, device="cpu").prepared(self._settings)
            for mechanism, rate in filter(None, self._conditions):
                prepared.check_injection(mechanism, rate)
        self._names = {
            "dataset": prepared.folder.manifest.name,
            "task": prepared.task.manifest.name,
        }
        self._metric = prepared.metric
        self._fixed = [*self._grid.settings, *tuning.unsearchable(prepared.task)]
        self._groups = telling_groups(prepared.metric, prepared.labels["test"])

    def run(self, runner: Runner, goal: Goal = "test") -> dict[str, Any]:
        grid, known = self._grid, len(runner.failures)
        cells = [
            Run(self.source, method, grid.preset, self._settings, 0, condition, goal)
            for condition, method in product(self._conditions, self._methods)
        ]
        cells = tuning.tune(cells, grid.tune, self._fixed, self._metric, runner)
        runs = [replace(cell, seed=seed) for cell in cells for seed in range(grid.seeds)]
        # Runs that share a mask follow one another, and share its preparation.
        queue = sorted(runs, key=lambda run: (self._conditions.index(run.condition), run.seed))
        found = runner.results([run.job() for run in queue], self._names["task"], announce=True)
        by_run = dict(zip(queue, found, strict=True))
        records = [record for run in runs if (record := by_run[run])]
        return {
            "format_version": _FORMAT_VERSION,
            **self._names,
            "metric": self._metric,
            "preset": grid.preset,
            "tune": grid.tune,
            **analyse(records, f"test_{grid.score or self._settings.protocol}", self._groups),
            "failures": runner.failures[known:],
        }
