"""The parts of a study that are on single graphs: experiments, and GAMM's imputation benchmark."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from rdl_pemix.access import Access
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.homogeneous.catalogue import load_graph
from rdl_pemix.homogeneous.graphs import AbsentData, Graph, Labelled, Series
from rdl_pemix.homogeneous.imputation_benchmark import (
    IMPUTERS,
    Trial,
    adjusted_homophily,
    as_benchmark,
    check_fits,
)
from rdl_pemix.homogeneous.methods import METHODS, GraphSettings, make_settings, search_space
from rdl_pemix.homogeneous.problems import ClassificationProblem, ForecastProblem, make_problem
from rdl_pemix.homogeneous.training import run_method
from rdl_pemix.missingness.comissingness import observed_boundary, on_graph
from rdl_pemix.missingness.gamm import check_feasible
from rdl_pemix.missingness.mechanisms import check_mechanism
from rdl_pemix.report.progress import Progress
from rdl_pemix.study.definition import Experiment, Imputation, Study
from rdl_pemix.study.grid import area, mean_and_std, run_grid
from rdl_pemix.study.jobs import Job, recent
from rdl_pemix.study.runner import Runner

_TUNING_SEED = 2026
_CONTRASTS = (("n-mar", "a-mar"), ("n-mnar", "a-mnar"))
_LEVEL = 0.05
_FEWEST_REPEATS = 4  # with fewer, no outcome reaches that level


def check_graph_plans(study: Study) -> None:
    """Refuse a `study` whose graph parts are at fault, before any graph is loaded."""
    for plan in study.imputations:
        for imputer in plan.imputers:
            require_known(imputer, IMPUTERS, "imputer")
        for mechanism, rate in product(plan.mechanisms, plan.rates):
            check_mechanism(mechanism, rate)
    for experiment in study.experiments:
        if not (experiment.methods or experiment.diagnose):
            raise InputError(f"The experiment on {experiment.data} has no methods and no diagnose.")
        if "rates" in experiment.model_fields_set and not experiment.mechanism:
            raise InputError("Missing rates need a mechanism, such as rt.")
        for name, settings in experiment.methods.items():
            make_settings(name, experiment.settings | settings)
        if experiment.mechanism:
            for rate in experiment.rates:
                check_mechanism(experiment.mechanism, rate)


class GraphPlans:
    """A study's parts on graphs. Making one loads the graphs and refuses what could not run."""

    def __init__(
        self, study: Study, root: Path, download: bool, skip_absent: bool, progress: Progress
    ) -> None:
        graphs: dict[str, Graph] = {}
        self.absent: dict[str, str] = {}
        names = [e.data for e in study.experiments] + [p.data for p in study.imputations]
        for name in dict.fromkeys(names):
            try:
                graphs[name] = load_graph(name, root, download)
            except AbsentData as error:
                if not skip_absent:
                    raise
                self.absent[name] = str(error)
                progress.say(f"Skipping {name}, which is absent")
        paths = [Path(name).expanduser() for name in graphs]  # of a user's own graphs
        self._access = Access.of(file for path in paths for file in [path, *path.glob("*.csv")])
        self.ready = bool(graphs)
        self._experiments = [
            (e, _configured(graphs[e.data], e)) for e in study.experiments if e.data in graphs
        ]
        self._imputations = [
            _Imputations(p, graphs[p.data]) for p in study.imputations if p.data in graphs
        ]

    def run(self, runner: Runner) -> dict[str, Any]:
        """The results of the `experiments` and of the `imputations`."""
        runner.store.access |= self._access
        return {
            "experiments": [Curves(*pair, runner).run() for pair in self._experiments],
            "imputations": [benchmark.run(runner) for benchmark in self._imputations],
        }


class Curves:
    """One experiment: each method's score at each missing rate, over some seeds."""

    def __init__(self, experiment: Experiment, data: Graph, runner: Runner) -> None:
        self.experiment = experiment
        self.data = data
        self.runner = runner
        self.rates = sorted(set(experiment.rates)) if experiment.mechanism else [0.0]
        self.seeds = experiment.seeds
        self.kind = ForecastProblem if isinstance(data, Series) else ClassificationProblem

    def run(self) -> dict[str, Any]:
        experiment = self.experiment
        title = f"{experiment.data}, {experiment.mechanism or 'native gaps'}"
        settings = {name: self._settings(name, title) for name in experiment.methods}
        runs = run_grid(
            self.runner,
            {"rate": self.rates, "seed": self.seeds, "method": settings},
            lambda rate, seed, method: self._job(method, settings[method], rate, seed),
            title,
        )
        counts = Counter(run["method"] for run in runs)
        whole = [name for name in settings if counts[name] == len(self.rates) * len(self.seeds)]
        self.runner.progress.say(f"{title}: {len(runs)} runs done")
        return {
            "data": experiment.data,
            "mechanism": experiment.mechanism,
            "metric": self.kind.metric,
            "rates": self.rates,
            "seeds": self.seeds,
            "diagnostics": [self._diagnose(rate) for rate in self.rates if experiment.diagnose],
            "methods": [self._summarise(n, settings[n], runs) for n in whole],
            "runs": runs,
        }

    def _job(self, name: str, settings: GraphSettings, rate: float, seed: int) -> Job:
        if METHODS[name].filling == "nothing":  # it reads no feature, so one run serves every rate
            rate = 0.0
        mechanism = self.experiment.mechanism if rate else None
        inputs = {
            "data": self.data.fingerprint,
            "mechanism": mechanism,
            "rate": float(rate),
            "seed": seed,
            "method": name,
            "settings": settings.model_dump(),
        }
        compute = partial(_compute, self.data, mechanism, rate, seed, name, settings)
        return Job(f"{self.experiment.data} {name} at {rate:g} seed {seed}", inputs, compute)

    def _settings(self, name: str, title: str) -> GraphSettings:
        """With `tune`, the candidate with the best validation area. What was given stays fixed."""
        given = self.experiment.settings | self.experiment.methods[name]
        if not self.experiment.tune:
            return make_settings(name, given)
        candidates = list(dict.fromkeys(make_settings(name, c | given) for c in search_space(name)))
        runs = run_grid(
            self.runner,
            {"rate": self.rates, "candidate": candidates},
            lambda rate, candidate: self._job(name, candidate, rate, _TUNING_SEED),
            f"{title}: tuning {name}",
        )
        val = {(run["rate"], run["candidate"]): run["val"] for run in runs}
        scores = [[val.get((rate, c), np.nan) for c in candidates] for rate in self.rates]
        areas = np.nan_to_num(self.kind.sign * area(self.rates, scores), nan=-np.inf)
        return candidates[int(areas.argmax())]

    def _summarise(
        self, name: str, settings: GraphSettings, runs: list[dict[str, Any]]
    ) -> dict[str, Any]:
        method_runs = [run for run in runs if run["method"] == name]
        summary: dict[str, Any] = {"method": name, "settings": settings.model_dump()}
        for score in ("val", "test", "test_auroc"):
            if method_runs[0].get(score) is not None:
                values = [run[score] for run in method_runs]
                grid = np.reshape(values, (len(self.rates), len(self.seeds)))
                whole = mean_and_std(area(self.rates, grid)) if len(self.rates) > 1 else None
                summary[score] = {"by_rate": [mean_and_std(row) for row in grid], "area": whole}
        return summary

    def _diagnose(self, rate: float) -> dict[str, Any]:
        """Of the first seed's mask, together with the data's own gaps."""
        native = np.isnan(self.data.values)
        mask = native
        if rate:
            problem = make_problem(self.data, self.experiment.mechanism, rate, self.seeds[0])
            mask = native | problem.injected
        mask = mask.reshape(self.data.nodes, -1)
        boundary = observed_boundary(mask, self.data.adjacency).sum()
        return {
            "rate": rate,
            "native_share": float(native.mean()),
            "missing_share": float(mask.mean()),
            "co_missingness": on_graph(mask, self.data.edge_index),
            "boundary_per_missing": float(boundary / mask.sum()) if mask.any() else None,
        }


class _Imputations:
    """One imputation benchmark. Making one refuses what could not run, before time is spent."""

    def __init__(self, plan: Imputation, data: Graph) -> None:
        self.plan = plan
        self.data = as_benchmark(data)
        assert isinstance(data, Labelled)
        self.homophily = adjusted_homophily(data)
        for imputer in plan.imputers:
            check_fits(imputer, self.data, plan.data)
        for mechanism in plan.mechanisms:
            check_feasible(mechanism, plan.rates, data.values.shape[1])

    def run(self, runner: Runner) -> dict[str, Any]:
        plan = self.plan
        title = f"{self.plan.data}, imputation"
        fixed = plan.model_dump(include={"strength", "hops", "steps"})
        fixed["data"] = self.data.fingerprint

        def job_of(**cell: Any) -> Job:
            words = "{0} {imputer} {mechanism}:{rate:g} seed {seed}".format(plan.data, **cell)
            return Job(words, fixed | cell, partial(_score, self.data, plan, **cell))

        factors: dict[str, Iterable[Any]] = {
            "mechanism": plan.mechanisms,
            "rate": plan.rates,
            "seed": range(plan.repeats),
            "imputer": plan.imputers,
        }
        runs = run_grid(runner, factors, job_of, title)
        runner.progress.say(f"{title}: {len(runs)} runs done")
        return {
            "data": plan.data,
            "nodes": self.data.nodes,
            "adjusted_homophily": self.homophily,
            "repeats": plan.repeats,
            "tests": contrasts(runs),
            "runs": runs,
        }


def contrasts(runs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each neighbour mechanism against its attribute twin: two-sided Mann-Whitney, uncorrected."""
    tests = []
    cells = pd.DataFrame(runs).groupby(["imputer", "rate"], sort=False) if runs else []
    for ((imputer, rate), cell), pair, metric in product(cells, _CONTRASTS, ("mae", "rmse")):
        by_neighbours, by_attributes = (cell[metric][cell.mechanism == name] for name in pair)
        if min(len(by_neighbours), len(by_attributes)) >= _FEWEST_REPEATS:
            statistic, p_value = mannwhitneyu(by_neighbours, by_attributes)
            higher = statistic > len(by_neighbours) * len(by_attributes) / 2
            tests.append(
                {
                    "imputer": imputer,
                    "rate": float(rate),
                    "metric": metric,
                    "mechanisms": list(pair),
                    "p_value": float(p_value),
                    "verdict": ("harder" if higher else "easier") if p_value < _LEVEL else "same",
                }
            )
    return tests


def _compute(
    data: Graph, mechanism: str | None, rate: float, seed: int, name: str, settings: GraphSettings
) -> dict[str, Any]:
    key = data.fingerprint, mechanism, rate, seed
    problem = recent("problem", key, lambda: make_problem(data, mechanism, rate, seed))
    return run_method(problem, name, settings, seed)


def _score(
    data: Labelled, plan: Imputation, mechanism: str, rate: float, seed: int, imputer: str
) -> dict[str, Any]:
    key = data.fingerprint, mechanism, rate, seed, plan.strength, plan.hops
    make = partial(Trial, data, mechanism, rate, seed, strength=plan.strength, hops=plan.hops)
    return recent("trial", key, make).score(imputer, plan.steps)


def _configured(data: Graph, experiment: Experiment) -> Graph:
    options = experiment.model_dump(include={"window", "horizon", "standardise"}, exclude_none=True)
    if inapplicable := [name for name in options if not hasattr(data, name)]:
        kind = "a series" if hasattr(data, "window") else "a classification"
        raise InputError(f"{experiment.data} is {kind}, so {inapplicable[0]} does not apply to it.")
    check_feasible(experiment.mechanism or "", experiment.rates, data.values[0].size)
    return replace(data, **options)
