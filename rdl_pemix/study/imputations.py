"""Imputers by mechanisms by rates by repeats on one graph, and GAMM's tests between mechanisms."""

from functools import lru_cache, partial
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
from rdl_pemix.report.progress import Progress
from rdl_pemix.study.definition import Imputation
from rdl_pemix.study.store import Store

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

    def run(self, store: Store, progress: Progress) -> dict[str, Any]:
        plan = self.plan
        trial = lru_cache(1)(partial(Trial, self.data, strength=plan.strength, hops=plan.hops))
        fixed = plan.model_dump(include={"strength", "hops", "steps"}) | {
            "data": self.data.fingerprint
        }

        def score(run: dict[str, Any]) -> dict[str, float]:
            return trial(run["mechanism"], run["rate"], run["seed"]).score(
                run["imputer"], plan.steps
            )

        grid = list(product(plan.mechanisms, plan.rates, range(plan.repeats), plan.imputers))
        runs = [
            dict(zip(("mechanism", "rate", "seed", "imputer"), cell, strict=True)) for cell in grid
        ]
        with progress.bar(f"{plan.data}, imputation", len(runs)) as advance:
            for run in runs:
                run |= store.result(fixed | run, partial(score, run))
                advance(f"{run['mechanism']} at {run['rate']:g}")
        progress.say(f"{plan.data}, imputation: {len(runs)} runs done")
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
