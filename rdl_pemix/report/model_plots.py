"""The plots of an evaluation, an explanation and a history."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from rdl_pemix.report.figures import BLUE, GREY, ORANGE, new_figure, shortened
from rdl_pemix.report.scores import baseline_name
from rdl_pemix.tasks.task_types import metric_named

_Rows = Sequence[Mapping[str, Any]]
_RULES = {
    "constant": (GREY, "s"),
    "last_window": (ORANGE, "^"),
    "year_before": ("#009e73", "v"),
    "recent_windows": ("#d55e00", "D"),
    "repeats": ("#d55e00", "D"),
    "recency": ("#cc79a7", "<"),
    "unseen_popular": ("#cc79a7", "<"),
    "yours": ("black", "x"),
    "frequency": ("#56b4e9", ">"),
}


def scores(groups: _Rows, metric: str) -> Figure:
    """The model's score in each group, with its interval, beside the baselines'."""
    figure = new_figure(1 + 0.3 * len(groups))
    places = np.arange(len(groups))
    axes = figure.subplots()
    value, low, high = (
        np.array([g[key] for g in groups], float) for key in ("score", "low", "high")
    )
    axes.hlines(places, low, high, color=BLUE)
    axes.plot(value, places, "o", color=BLUE, label="model", zorder=3)
    for rule in groups[0]["baselines"]:
        values = np.array([group["baselines"][rule] for group in groups], float)
        colour, marker = _RULES[rule]
        axes.plot(values, places, marker, color=colour, markersize=5, label=baseline_name(rule))
    axes.set_yticks(places, [group["group"] for group in groups])
    axes.set(xlabel=metric_named(metric).heading, ylim=(len(groups) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def calibration(bins: _Rows) -> Figure:
    """Mean label against mean prediction."""
    figure = new_figure(3.2)
    axes = figure.subplots()
    predicted = [row["predicted"] for row in bins]
    observed = [row["observed"] for row in bins]
    ends = [min(predicted + observed), max(predicted + observed)]
    axes.plot(ends, ends, ":", color=GREY, label="calibrated")
    axes.plot(predicted, observed, "o-", color=BLUE, label="model")
    axes.set(xlabel="Mean prediction", ylabel="Mean label")
    axes.legend(frameon=False)
    return figure


def lift(rows: _Rows) -> Figure:
    """The share of the labels' total against the share of the rows, from the highest prediction."""
    figure = new_figure(3.2)
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color=GREY, label="chance")
    top = [0, *(row["top"] for row in rows)]
    captured = [0, *(row["captured"] for row in rows)]
    axes.plot(top, captured, "o-", color=BLUE, label="model")
    axes.set(xlabel="Rows, from the highest prediction", ylabel="Share of the labels' total")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    return figure


def history(runs: _Rows, metric: str) -> Figure:
    """The scores, the mean prediction and the findings of each run, over time."""
    figure = new_figure(5)
    of_scores, means, findings = figure.subplots(3, sharex=True, height_ratios=[3, 2, 1])
    times = np.array([run["time"] for run in runs], "datetime64[s]")

    def values(name: str) -> np.ndarray:
        return np.array([run[name] for run in runs], float)

    of_scores.plot(times, values("expected_score"), "o:", color=GREY, label="expected")
    of_scores.plot(times, values("shipped_score"), "o-", color=BLUE, label="shipped")
    of_scores.set_ylabel(metric_named(metric).title)
    of_scores.legend(frameon=False)
    means.plot(times, values("mean_prediction"), "o-", color=BLUE)
    means.set_ylabel("Mean prediction")
    counts = values("findings")
    findings.vlines(times, 0, counts, color=ORANGE, linewidth=6)
    for time, count, run in zip(times, counts, runs, strict=True):
        words = "refused" if run["outcome"] == "refused" else shortened(run["broken"] or "", 24)
        findings.annotate(words, (time, count), (0, 2), textcoords="offset points", ha="center")
    findings.set(ylabel="Findings", ylim=(0, 1.8 * max(counts.max(), 1)))
    findings.yaxis.set_major_locator(MaxNLocator(2, integer=True))
    margin = np.timedelta64(7, "D")
    findings.set_xlim(times.min() - margin, times.max() + margin)
    locator = AutoDateLocator()
    findings.xaxis.set_major_locator(locator)
    findings.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return figure


def bars(named: Sequence[tuple[str, float]]) -> Figure:
    """One bar for each name, in orange if it is below 0."""
    figure = new_figure(0.6 + 0.24 * len(named))
    axes = figure.subplots()
    names, sizes = zip(*named, strict=True)
    axes.barh(range(len(named)), sizes, color=[ORANGE if size < 0 else BLUE for size in sizes])
    axes.set_yticks(range(len(named)), [shortened(name) for name in names])
    axes.set(xlabel="Change in the prediction", ylim=(len(named) - 0.4, -0.6))
    return figure
