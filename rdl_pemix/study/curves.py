"""One experiment on one graph: methods by rates by seeds, with the area under each curve."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np

from rdl_pemix.homogeneous.data.graphs import Graph, Series
from rdl_pemix.homogeneous.methods import METHODS, Settings, make_settings, search_space
from rdl_pemix.homogeneous.problems import Classification, Forecast, make_problem
from rdl_pemix.homogeneous.training import run_method
from rdl_pemix.structure.comissingness import observed_boundary, on_graph
from rdl_pemix.study.definition import Experiment
from rdl_pemix.study.jobs import Job, recent
from rdl_pemix.study.runner import Runner

_TUNING_SEED = 2026


def area(rates: list[float], scores: np.ndarray) -> np.ndarray:
    """Trapezoidal, along the first axis, and not normalised. One rate gives its score."""
    return np.asarray(scores[0] if len(rates) == 1 else np.trapezoid(scores, rates, axis=0))


class Curves:
    def __init__(self, experiment: Experiment, data: Graph, runner: Runner) -> None:
        self.experiment, self.data, self.runner = experiment, data, runner
        self.rates = sorted(set(experiment.rates)) if experiment.mechanism else [0.0]
        self.seeds = experiment.seeds
        self.kind = Forecast if isinstance(data, Series) else Classification

    def run(self) -> dict[str, Any]:
        experiment = self.experiment
        title = f"{experiment.data}, {experiment.mechanism or 'native gaps'}"
        settings = {name: self._settings(name, title) for name in experiment.methods}
        grid = list(product(self.rates, self.seeds, settings))
        jobs = [self._job(name, settings[name], rate, seed) for rate, seed, name in grid]
        found = list(zip(grid, self.runner.results(jobs, title), strict=True))
        runs = [
            {"method": m, "rate": r, "seed": s, **result} for (r, s, m), result in found if result
        ]
        broken = {name for (_, _, name), result in found if not result}
        self.runner.progress.say(f"{title}: {len(runs)} runs done")
        return {
            "data": experiment.data,
            "mechanism": experiment.mechanism,
            "metric": self.kind.metric,
            "rates": self.rates,
            "seeds": self.seeds,
            "diagnostics": [self._diagnose(rate) for rate in self.rates if experiment.diagnose],
            "methods": [self._summarise(n, settings[n], runs) for n in settings if n not in broken],
            "runs": runs,
        }

    def _job(self, name: str, settings: Settings, rate: float, seed: int) -> Job:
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

    def _settings(self, name: str, title: str) -> Settings:
        """With `tune`, the candidate with the best validation area. What was given stays fixed."""
        given = self.experiment.settings | self.experiment.methods[name]
        if not self.experiment.tune:
            return make_settings(name, given)
        candidates = list(dict.fromkeys(make_settings(name, c | given) for c in search_space(name)))
        jobs = [self._job(name, c, rate, _TUNING_SEED) for rate in self.rates for c in candidates]
        found = self.runner.results(jobs, f"{title}: tuning {name}")
        scores = np.reshape([r["val"] if r else np.nan for r in found], (len(self.rates), -1))
        areas = np.nan_to_num(self.kind.sign * area(self.rates, scores), nan=-np.inf)
        return candidates[int(areas.argmax())]

    def _summarise(
        self, name: str, settings: Settings, runs: list[dict[str, Any]]
    ) -> dict[str, Any]:
        own = [run for run in runs if run["method"] == name]
        summary: dict[str, Any] = {"method": name, "settings": settings.model_dump()}
        for score in ("val", "test", "test_auroc"):
            if own[0].get(score) is not None:
                grid = np.reshape([run[score] for run in own], (len(self.rates), len(self.seeds)))
                whole = _spread(area(self.rates, grid)) if len(self.rates) > 1 else None
                summary[score] = {"by_rate": [_spread(row) for row in grid], "area": whole}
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


def _compute(
    data: Graph, mechanism: str | None, rate: float, seed: int, name: str, settings: Settings
) -> dict[str, Any]:
    key = data.fingerprint, mechanism, rate, seed
    problem = recent("problem", key, lambda: make_problem(data, mechanism, rate, seed))
    return run_method(problem, name, settings, seed)


def _spread(scores: np.ndarray) -> dict[str, float | None]:
    return {
        "mean": float(scores.mean()),
        "std": float(scores.std(ddof=1)) if len(scores) > 1 else None,
    }
