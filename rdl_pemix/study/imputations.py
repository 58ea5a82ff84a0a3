"""Imputers by mechanisms by rates by repeats on one graph, and GAMM's tests between mechanisms."""

from functools import partial
from itertools import product
from typing import Any

import pandas as pd
from scipy.stats import mannwhitneyu

from rdl_pemix.homogeneous.data.graphs import Graph, Labelled
from rdl_pemix.homogeneous.imputation_benchmark import (
    Trial,
    adjusted_homophily,
    as_benchmark,
    check_fits,
)
from rdl_pemix.mechanisms import gamm
from rdl_pemix.study.definition import Imputation
from rdl_pemix.study.jobs import Job, recent
from rdl_pemix.study.runner import Runner

_CONTRASTS = (("n-mar", "a-mar"), ("n-mnar", "a-mnar"))
_LEVEL = 0.05
_FEWEST_REPEATS = 4  # with fewer, no outcome reaches that level


class Imputations:
    """Making one refuses whatever could not run, before any time is spent."""

    def __init__(self, plan: Imputation, data: Graph) -> None:
        self.plan, self.data = plan, as_benchmark(data)
        assert isinstance(data, Labelled)
        self.homophily = adjusted_homophily(data)
        for imputer in plan.imputers:
            check_fits(imputer, self.data, plan.data)
        for mechanism in plan.mechanisms:
            gamm.check_feasible(mechanism, plan.rates, data.values.shape[1])

    def run(self, runner: Runner) -> dict[str, Any]:
        plan, title = self.plan, f"{self.plan.data}, imputation"
        fixed = plan.model_dump(include={"strength", "hops", "steps"})
        fixed["data"] = self.data.fingerprint
        grid = product(plan.mechanisms, plan.rates, range(plan.repeats), plan.imputers)
        cells: list[dict[str, Any]] = [
            dict(zip(("mechanism", "rate", "seed", "imputer"), c, strict=True)) for c in grid
        ]
        jobs = [
            Job(
                "{0} {imputer} {mechanism}:{rate:g} seed {seed}".format(plan.data, **cell),
                fixed | cell,
                partial(_score, self.data, plan, **cell),
            )
            for cell in cells
        ]
        found = zip(cells, runner.results(jobs, title), strict=True)
        runs = [cell | result for cell, result in found if result]
        runner.progress.say(f"{title}: {len(runs)} runs done")
        return {
            "data": plan.data,
            "nodes": self.data.nodes,
            "adjusted_homophily": self.homophily,
            "repeats": plan.repeats,
            "tests": contrasts(runs),
            "runs": runs,
        }


def _score(
    data: Labelled, plan: Imputation, mechanism: str, rate: float, seed: int, imputer: str
) -> dict[str, Any]:
    key = data.fingerprint, mechanism, rate, seed, plan.strength, plan.hops
    make = partial(Trial, data, mechanism, rate, seed, strength=plan.strength, hops=plan.hops)
    return recent("trial", key, make).score(imputer, plan.steps)


def contrasts(runs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each neighbour mechanism against its attribute twin: two-sided Mann-Whitney, uncorrected."""
    tests = []
    cells = pd.DataFrame(runs).groupby(["imputer", "rate"], sort=False) if runs else []
    for ((imputer, rate), cell), pair, metric in product(cells, _CONTRASTS, ("mae", "rmse")):
        ours, theirs = (cell[metric][cell.mechanism == name] for name in pair)
        if min(len(ours), len(theirs)) >= _FEWEST_REPEATS:
            statistic, p_value = mannwhitneyu(ours, theirs)
            higher = statistic > len(ours) * len(theirs) / 2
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
