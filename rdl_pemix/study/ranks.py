"""Methods over many tasks: mean ranks, wins and critical differences, after Demšar (2006)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from rdl_pemix.study.analysis import ERROR_RATE
from rdl_pemix.tasks.task_types import metric_named

_Summaries = dict[str, Mapping[str, Any]]  # by method


def rankings(comparisons: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """One for each condition under which several tasks have scores of the same methods.

    A task counts once in a ranking, since its repeats would be no new evidence.
    """
    groups: dict[Any, dict[str, _Summaries]] = defaultdict(dict)
    for comparison in comparisons:
        metric = metric_named(comparison["metric"])
        score = comparison["score"]
        conditions: dict[str, _Summaries] = defaultdict(dict)
        for row in comparison["summary"]:
            if (mean := row[f"{score}_mean"]) is not None:
                conditions[row["injection"]][row["method"]] = row | {"error": metric.error(mean)}
        for condition, summaries in conditions.items():
            group = groups[condition, score, frozenset(summaries)]
            group.setdefault(f"{comparison['dataset']}/{comparison['task']}", summaries)
    return [
        {"injection": condition, "score": score, "tasks": list(tasks)} | _ranked([*tasks.values()])
        for (condition, score, methods), tasks in groups.items()
        if len(tasks) > 1 and len(methods) > 1
    ]


def _ranked(tasks: list[_Summaries]) -> dict[str, Any]:
    methods = list(tasks[0])
    errors = np.array([[task[method]["error"] for method in methods] for task in tasks])
    seconds = np.array([[task[method]["cpu_s"] for method in methods] for task in tasks])
    ranks = stats.rankdata(errors, axis=1)
    is_best = errors == errors.min(1, keepdims=True)
    wins = (is_best / is_best.sum(1, keepdims=True)).sum(0)
    rows = [
        {
            "method": methods[j],
            "mean_rank": float(ranks[:, j].mean()),
            "wins": float(wins[j]),
            "cpu_s": float(stats.gmean(seconds[:, j])),
            **_error_ratio(errors[:, j], errors[:, 0]),
        }
        for j in np.argsort(ranks.mean(0), kind="stable")
    ]
    return {
        "reference": methods[0],
        "methods": rows,
        "p_value": _friedman(ranks),
        "critical_difference": _critical_difference(*ranks.shape),
    }


def _error_ratio(errors: np.ndarray, reference: np.ndarray) -> dict[str, float | None]:
    """The geometric mean over tasks, with its t interval. A perfect score allows none."""
    if not (errors.all() and reference.all()):
        return dict.fromkeys(("error_ratio", "low", "high"))
    logs = np.log(errors / reference)
    margin = stats.t.isf(ERROR_RATE / 2, len(logs) - 1) * stats.sem(logs)
    ratio, low, high = np.exp(logs.mean() + np.array([0, -margin, margin])).tolist()
    return {"error_ratio": ratio, "low": low, "high": high}


def _friedman(ranks: np.ndarray) -> float:
    """The chance of mean ranks this far apart among equal methods. SciPy's refuses two methods."""
    centred = ranks - ranks.mean()
    freedom = ranks.shape[1] - 1
    statistic = freedom * (centred.sum(0) ** 2).sum() / ((centred**2).sum() or 1)
    return float(stats.chi2.sf(statistic, freedom))


def _critical_difference(tasks: int, methods: int) -> float:
    """Nemenyi's: the least gap in mean rank that is clear, among all pairs."""
    quantile = stats.studentized_range.isf(ERROR_RATE, methods, np.inf)
    return float(quantile * np.sqrt(methods * (methods + 1) / (12 * tasks)))
