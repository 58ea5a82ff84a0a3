"""Methods over many tasks: mean ranks, wins and critical differences, after Demšar (2006)."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from rdl_pemix.study.analysis import ERROR_RATE
from rdl_pemix.tasks.task_types import metric_named

_Summaries = dict[str, Mapping[str, Any]]  # by method

_DESIGN = "methods", "preset", "settings", "tune"
_SHUFFLES = 20_000


def rankings(comparisons: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """One for each condition under which several tasks ran the same methods in the same way.

    A task counts once, since its repeats would be no new evidence, and only with all the scores.
    """
    groups: dict[Any, dict[str, _Summaries]] = defaultdict(dict)
    for comparison in comparisons:
        metric = metric_named(comparison["metric"])
        score = comparison["score"]
        design = json.dumps([comparison[name] for name in _DESIGN], sort_keys=True)
        conditions: dict[str, _Summaries] = defaultdict(dict)
        for row in comparison["summary"]:
            if (mean := row[f"{score}_mean"]) is not None:
                conditions[row["injection"]][row["method"]] = row | {"error": metric.error(mean)}
        for condition, summaries in conditions.items():
            task = f"{comparison['dataset']}/{comparison['task']}"
            groups[condition, score, design].setdefault(task, summaries)
    ranked = []
    for (condition, score, _), tasks in groups.items():
        methods = {method for summaries in tasks.values() for method in summaries}
        whole = {task: summaries for task, summaries in tasks.items() if methods <= set(summaries)}
        if len(whole) > 1 and len(methods) > 1:
            left_out = [task for task in tasks if task not in whole]
            about = {
                "injection": condition,
                "score": score,
                "tasks": [*whole],
                "left_out": left_out,
            }
            ranked.append(about | _ranked(list(whole.values())))
    return ranked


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
    p_value = _friedman(ranks)
    return {
        "reference": methods[0],
        "methods": rows,
        "p_value": p_value,
        "differ": p_value <= ERROR_RATE,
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
    """The chance of mean ranks this far apart among equal methods. It is found by shuffling, since
    the usual chi-squared is far too sure of a few tasks."""
    rng = np.random.default_rng(0)
    sums = sum(rng.permuted(np.tile(task, (_SHUFFLES, 1)), axis=1) for task in ranks)
    as_far = np.square(sums).sum(1) >= np.square(ranks.sum(0)).sum()
    return float((as_far.sum() + 1) / (_SHUFFLES + 1))


def _critical_difference(tasks: int, methods: int) -> float:
    """Nemenyi's: the least gap in mean rank that is clear, among all pairs."""
    quantile = stats.studentized_range.isf(ERROR_RATE, methods, np.inf)
    return float(quantile * np.sqrt(methods * (methods + 1) / (12 * tasks)))
