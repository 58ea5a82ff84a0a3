"""Methods by seeds by injected conditions on one task."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from rdl_pemix.datasets.opening import DatasetLike, TaskLike, open_together
from rdl_pemix.errors import InputError, as_list, require_known
from rdl_pemix.missingness.feeds.outages import OF_ROWS
from rdl_pemix.missingness.injection import parse_injection, parse_outage
from rdl_pemix.missingness.mechanisms import MECHANISMS
from rdl_pemix.models.estimators.methods import OUTAGE_LINEUP, Entry, Methods, by_label, line_up
from rdl_pemix.models.spec import Result
from rdl_pemix.report.comparisons import comparison_files, illustrated
from rdl_pemix.report.progress import Progress
from rdl_pemix.report.report import Report
from rdl_pemix.report.section import Section
from rdl_pemix.settings import ENCODER_OF, changed_settings, given_settings
from rdl_pemix.storage import validated
from rdl_pemix.study import tuning
from rdl_pemix.study.analysis import analyse, usual_baseline
from rdl_pemix.study.definition import Grid
from rdl_pemix.study.grid import run_grid
from rdl_pemix.study.relational_runs import Goal, Injection, Run, TaskReference, jobs_for
from rdl_pemix.study.runner import Runner
from rdl_pemix.study.store import check_store

_FORMAT_VERSION = 1


class Comparison(Report):
    """What `compare` returns. Print it, show it in a notebook, or take it as tables or a page."""

    @property
    def runs(self) -> list[Result]:
        """Each run's scores and costs, in the form of `Model.result`."""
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

    def effects(self) -> pd.DataFrame:
        """In a grid, each encoder and backbone less the first, with simultaneous intervals."""
        return pd.DataFrame(self._content["effects"])

    def recoveries(self) -> pd.DataFrame:
        """For each outage and method, the share of the baseline's loss that it wins back."""
        return pd.DataFrame(self._content["recoveries"])

    def _title(self) -> str:
        return "Comparison"

    def _sections(self) -> list[Section]:
        return illustrated(self._content)


def compare(
    dataset: DatasetLike,
    task: TaskLike,
    *,
    methods: Methods | None = None,
    encoders: Sequence[str] = (),
    backbones: Sequence[str] = (),
    baseline: str | None = None,
    seeds: int = 3,
    inject: Sequence[str] = (),
    outage: Sequence[str] = (),
    preset: str = "default",
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    tune: int = 0,
    device: str = "auto",
    text_model: str | None = None,
    column_types: Mapping[str, str] | None = None,
    keep: Sequence[str] = (),
    out: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Comparison:
    """Train several methods over several seeds, and say which differences are clear.

    Each run equals the one that `train` gives. A run that fails is listed, and the others go on.

    Args:
        dataset: The data set, as in `train`.
        task: The task, as in `train`.
        methods: A list of methods as `train` takes them, or a dict of them by label. By default the
            five networks, a constant, LightGBM and the blend; with `outage`, "rdl" and the three
            against it.
        encoders: Names or "package.module:Class", as `RDL` takes them. Each runs under each of the
            `backbones`, with a label like "pemix+relgnn". `methods` then only adds rivals.
        backbones: Likewise. The effects of both are measured from the first of each.
        baseline: The label that each method is compared with. By default "rdl", or else the first.
        seeds: How many runs each method gets, with the seeds 0 to `seeds` - 1.
        inject: Conditions like "rt:0.5" that remove cells before training, or "none" for the data
            as they are.
        outage: Instead, such conditions, that begin only after training, or a share of
            "columns", "keys", "zeros", "sentinel", "codes", "unit", "rows", "parents", "duplicates"
            or "stopped", as in "rows:0.5". The baseline is also refitted without the lost columns.
        preset: As in `train`.
        epochs: As in `train`.
        settings: As in `train`, for all methods. A method's own settings beat these.
        tune: How many trials search the settings, for each method and condition.
        device: As in `train`.
        text_model: As in `train`.
        column_types: As in `train`.
        keep: As in `train`.
        out: A folder that keeps finished runs and the reports. A second call resumes from it.
        jobs: How many local processes share the runs. By default as cores and memory allow, or one
            on a GPU.
        scheduler: The address of a Dask cluster to run on instead. It needs the `dask` extra.
        progress: Show progress on standard error.

    Returns:
        A `Comparison`.

    Example:
        >>> import rdl_pemix
        >>> shop = rdl_pemix.write_demo("shop", customers=100, overwrite=True)
        >>> methods = ["constant", "lightgbm"]
        >>> found = rdl_pemix.compare(shop, "customer-spend", methods=methods, seeds=2, jobs=1)
        >>> found.summary()["method"].tolist(), len(found.runs)
        (['constant', 'lightgbm'], 4)
    """
    dataset, task = open_together(dataset, task)
    several = isinstance(methods, Mapping | Iterable) and not isinstance(methods, str)
    fields = {
        "dataset": dataset.manifest.name,
        "task": task.manifest.name,
        "methods": methods if several or methods is None else [methods],
        "encoders": as_list(encoders),
        "backbones": as_list(backbones),
        "baseline": baseline,
        "seeds": seeds,
        "inject": as_list(inject) or ["none"],
        "outage": as_list(outage),
        "preset": preset,
        "settings": given_settings(settings, epochs=epochs, text_model=text_model),
        "tune": tune,
        "column_types": column_types or {},
        "keep": as_list(keep),
    }
    display = Progress(progress)
    check_store(out)
    plan = Plan(validated(Grid, fields, "Options"), dataset, task, device, remote=bool(scheduler))
    plan.open(display)
    with Runner(
        out, jobs_for(plan.devices.values(), jobs, scheduler), scheduler, display
    ) as runner:
        content = plan.run(runner)
        if out:
            files = comparison_files([content], "Comparison")
            runner.store.write_reports("comparison.json", content, files)
    return Comparison(content, runner.store.access)


def check_grid(grid: Grid) -> tuple[dict[str, Entry], list[Injection]]:
    """Refuse a grid that cannot run. Returns its methods by label, and its conditions."""
    for part in grid.settings.keys() & {"encoder", "backbone"}:
        raise InputError(f"Give the {part} as --{part}s, or for one method as LABEL.{part}.")
    crossed = grid.factors.methods()
    methods: Methods | None
    if grid.methods is None:
        methods = crossed or (OUTAGE_LINEUP if grid.outage else None)
    else:
        methods = crossed | by_label(grid.methods)
    entries = line_up(methods, grid.preset, grid.settings)
    if grid.backbones and not grid.encoders:
        _refuse_encoders_beside_grid(entries)
    if grid.baseline is not None:
        require_known(grid.baseline, entries, "method", "The baseline")
    tuning.check_tuning(grid.tune)
    if list(map(parse_outage, grid.outage)) and grid.inject != ["none"]:
        raise InputError("Give --inject or --outage, not both. An outage follows clean training.")
    for label, entry in entries.items() if grid.outage else ():
        if entry.settings.refit and "refit" in entry.fixed:
            raise InputError("--outage begins at the validation cut, so it cannot go with --refit.")
        entries[label] = entry._replace(settings=entry.settings.model_copy(update={"refit": False}))
    conditions = (None if t.strip() == "none" else parse_injection(t) for t in grid.inject)
    return entries, list(dict.fromkeys(conditions))


def _refuse_encoders_beside_grid(entries: dict[str, Entry]) -> None:
    """Beside backbones alone, a method named for its encoder could be a rival or a factor."""
    for label, entry in entries.items():
        encoder = ENCODER_OF.get(entry.method.name, "mean")
        if encoder != "mean" and "backbone" not in entry.method.options:
            raise InputError(
                f"{label} would run on sage, and not on --backbones. To cross them, give "
                f"--encoders mean,{encoder} instead. To keep it as a rival, add --encoders mean."
            )


class Plan:
    """One grid on one task. With `remote`, its runs go to a cluster."""

    def __init__(
        self, grid: Grid, dataset: DatasetLike, task: TaskLike, device: str, remote: bool
    ) -> None:
        self._grid = grid
        (self._entries, self._conditions) = check_grid(grid)
        self._outages = tuple(dict.fromkeys(map(parse_outage, grid.outage)))
        self._baseline = grid.baseline or usual_baseline(list(self._entries))
        # A cluster's workers may have a GPU where this machine has none.
        self.devices = {
            label: device if remote and device != "auto" else entry.method.device_for(device)
            for label, entry in self._entries.items()
        }
        self.problem = TaskReference.of(dataset, task, grid.column_types, grid.keep)

    def open(self, progress: Progress) -> None:
        """Read the task once here, so that its faults and warnings come before any run."""
        with progress.bar("Reading the database"):
            splits = self.problem.splits()
            task = splits.task
            for mechanism, rate in filter(None, self._conditions):
                splits.check_injection(mechanism, rate)
            for mechanism, rate in self._outages:
                if mechanism not in ("keys", *OF_ROWS):
                    splits.check_injection(mechanism if mechanism in MECHANISMS else "u-mcar", rate)
            for entry in self._entries.values():
                splits.schema(entry.settings, task.val_time)
        self._access = task.access
        self._names = {"dataset": task.dataset.manifest.name, "task": task.manifest.name}
        self._metric = splits.metric
        self._unsearchable = tuning.unsearchable(task)
        self._groups = splits.metric.effective_sample_size(splits.labels["test"])

    def run(self, runner: Runner, goal: Goal = "test") -> dict[str, Any]:
        """The content of a `Comparison`."""
        runner.store.access |= self._access
        grid = self._grid
        known = len(runner.failures)
        cells = list(product(self._conditions, self._entries))
        planned = [
            (self._run(label, condition, goal), [*self._entries[label].fixed, *self._unsearchable])
            for condition, label in cells
        ]
        tuned = dict(zip(cells, tuning.tune(planned, grid.tune, self._metric, runner), strict=True))
        task = self._names["task"]
        runs = run_grid(
            runner,
            {"condition": self._conditions, "seed": range(grid.seeds), "label": self._entries},
            lambda condition, seed, label: replace(tuned[condition, label], seed=seed).job(),
            task,
            task,
        )
        runs.sort(key=lambda run: cells.index((run["condition"], run["label"])))
        asked = [tuned[run.pop("condition"), run.pop("label")] for run in runs]
        records = list(map(_as_asked, runs, asked))
        for place in range(len(self._outages)):
            records += map(_as_asked, (run["outages"][place] for run in runs), asked)
        for run, plan in zip(runs, asked, strict=True):
            rival = replace(plan, label=f"{plan.label} refit")
            records += (_as_asked(record, rival) for record in run.get("refits", ()))
        protocols = {entry.settings.protocol for entry in self._entries.values()}
        score = f"test_{grid.score or max(protocols)}"  # rolling, if any was trained for that
        return {
            "format_version": _FORMAT_VERSION,
            **self._names,
            "metric": self._metric.name,
            "methods": sorted(self._entries),
            "preset": grid.preset,
            "settings": grid.model_dump(mode="json", include={"settings"})["settings"],
            "tune": grid.tune,
            **analyse(records, score, self._groups, grid.baseline, [*grid.factors.contrasts()]),
            "failures": runner.failures[known:],
        }

    def _run(self, label: str, condition: Injection, goal: Goal) -> Run:
        method, settings, _ = self._entries[label]
        shared = self.problem, method, self._grid.preset, settings, 0, condition, goal
        refits = bool(self._outages) and label == self._baseline
        return Run(*shared, self.devices[label], label, self._outages, refits)


def _as_asked(record: dict[str, Any], run: Run) -> dict[str, Any]:
    """A stored run may have been made under another label."""
    settings = (
        changed_settings(run.settings, run.preset, run.method.defaults) | run.method.plain_options
    )
    own = {name: value for name, value in record.items() if name not in ("outages", "refits")}
    return own | {"method": run.label, "settings": settings}
