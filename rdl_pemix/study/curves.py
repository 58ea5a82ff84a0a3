"""One experiment on one graph: methods by rates by seeds, with the area under each curve."""

from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from rdl_pemix.homogeneous.data.graphs import Graph, Series
from rdl_pemix.homogeneous.methods import METHODS, Settings, make_settings, search_space
from rdl_pemix.homogeneous.problems import Classification, Forecast, Problem, make_problem
from rdl_pemix.homogeneous.training import run_method
from rdl_pemix.report.progress import Progress
from rdl_pemix.structure.comissingness import observed_boundary, on_graph
from rdl_pemix.study.definition import Experiment
from rdl_pemix.study.store import Store

_TUNING_SEED = 2026


def area(rates: list[float], scores: np.ndarray) -> np.ndarray:
    """Trapezoidal, along the first axis, and not normalised. One rate gives its score."""
    return np.asarray(scores[0] if len(rates) == 1 else np.trapezoid(scores, rates, axis=0))


class Curves:
    def __init__(
        self, experiment: Experiment, data: Graph, store: Store, progress: Progress
    ) -> None:
        self.experiment, self.data, self.store, self.progress = experiment, data, store, progress
        self.rates = sorted(set(experiment.rates)) if experiment.mechanism else [0.0]
        self.seeds = experiment.seeds
        self.kind = Forecast if isinstance(data, Series) else Classification
        self._problem = lru_cache(1)(self._make_problem)

    def run(self) -> dict[str, Any]:
        experiment = self.experiment
        title = f"{experiment.data}, {experiment.mechanism or 'native gaps'}"
        settings = {name: self._settings(name, title) for name in experiment.methods}
        grid = list(product(self.rates, self.seeds, settings))
        runs = []
        with self.progress.bar(title, len(grid)) as advance:
            for rate, seed, name in grid:
                result = self._result(name, settings[name], rate, seed)
                runs.append({"method": name, "rate": rate, "seed": seed, **result})
                advance(f"{name} at {rate:g}")
        self.progress.say(f"{title}: {len(runs)} runs done")
        return {
            "data": experiment.data,
            "mechanism": experiment.mechanism,
            "metric": self.kind.metric,
            "rates": self.rates,
            "seeds": self.seeds,
            "diagnostics": [self._diagnose(rate) for rate in self.rates if experiment.diagnose],
            "methods": [self._summarise(name, settings[name], runs) for name in settings],
            "runs": runs,
        }

    def _make_problem(self, rate: float, seed: int) -> Problem:
        return make_problem(self.data, self.experiment.mechanism if rate else None, rate, seed)

    def _result(self, name: str, settings: Settings, rate: float, seed: int) -> dict[str, Any]:
        if METHODS[name].filling == "nothing":  # it reads no feature, so one run serves every rate
            rate = 0.0
        inputs = {
            "data": self.data.fingerprint,
            "mechanism": self.experiment.mechanism if rate else None,
            "rate": float(rate),
            "seed": seed,
            "method": name,
            "settings": settings.model_dump(),
        }
        return self.store.result(
            inputs, lambda: run_method(self._problem(rate, seed), name, settings, seed)
        )

    def _settings(self, name: str, title: str) -> Settings:
        """With `tune`, the candidate with the best validation area. What was given stays fixed."""
        given = self.experiment.settings | self.experiment.methods[name]
        if not self.experiment.tune:
            return make_settings(name, given)
        candidates = list(dict.fromkeys(make_settings(name, c | given) for c in search_space(name)))
        scores = np.empty((len(self.rates), len(candidates)))
        with self.progress.bar(f"{title}: tuning {name}", scores.size) as advance:
            for i, j in np.ndindex(scores.shape):
                scores[i, j] = self._result(name, candidates[j], self.rates[i], _TUNING_SEED)["val"]
                advance("")
        return candidates[int(np.argmax(self.kind.sign * area(self.rates, scores)))]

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
        mask = native | self._problem(rate, self.seeds[0]).injected if rate else native
        mask = mask.reshape(self.data.nodes, -1)
        boundary = observed_boundary(mask, self.data.adjacency).sum()
        return {
            "rate": rate,
            "native_share": float(native.mean()),
            "missing_share": float(mask.mean()),
            "co_missingness": on_graph(mask, self.data.edge_index),
            "boundary_per_missing": float(boundary / mask.sum()) if mask.any() else None,
        }


def _spread(scores: np.ndarray) -> dict[str, float | None]:
    return {
        "mean": float(scores.mean()),
        "std": float(scores.std(ddof=1)) if len(scores) > 1 else None,
    }
