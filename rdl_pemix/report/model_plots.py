"""The plots of an evaluation and of an explanation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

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


def bars(named: Sequence[tuple[str, float]]) -> Figure:
    """One bar for each name, in orange if it is below 0."""
    figure = new_figure(0.6 + 0.24 * len(named))
    axes = figure.subplots()
    names, sizes = zip(*named, strict=True)
    axes.barh(range(len(named)), sizes, color=[ORANGE if size < 0 else BLUE for size in sizes])
    axes.set_yticks(range(len(named)), [shortened(name) for name in names])
    axes.set(xlabel="Change in the prediction", ylim=(len(named) - 0.4, -0.6))
    return figure
