"""The plots of an imputer's report."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from rdl_pemix.report.figures import BLUE, GREY, new_figure, shortened
from rdl_pemix.report.filling import errors_of, title_of

_ACROSS = 3  # panels in a row


def error_plot(columns: list[dict[str, Any]]) -> Figure | None:
    """Each column's error as a share of the baseline's."""
    errors = [(title_of(column), *errors_of(column)) for column in columns]
    shares = [
        (name, error / baseline)
        for name, error, baseline in errors
        if error is not None and baseline
    ]
    if not shares:
        return None
    axes = new_figure(0.8 + 0.24 * len(shares)).subplots()
    names, values = zip(*shares, strict=True)
    bars = axes.barh(range(len(names)), values, color=BLUE)
    axes.bar_label(bars, [f"{value:.0%}" for value in values], padding=3)
    axes.axvline(1, color=GREY, linestyle="--", zorder=0)
    axes.set_yticks(range(len(names)), list(map(shortened, names)))
    axes.set(xlim=(0, 1.1 * max(1, *values)), ylim=(len(names) - 0.4, -0.6))
    axes.set_xlabel("error on hidden cells, as a share of the median's or mode's")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return axes.get_figure(root=True)


def value_plot(columns: list[dict[str, Any]]) -> Figure | None:
    """A panel for each column, with the shares of its observed and of its filled values."""
    if not columns:
        return None
    rows = -(-len(columns) // _ACROSS)
    figure = new_figure(0.4 + 1.7 * rows)
    for place, column in enumerate(columns, 1):
        _compare(figure.add_subplot(rows, _ACROSS, place), column)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside upper left",
        ncols=2,
        frameon=False,
    )
    return figure


def _compare(axes: Axes, column: dict[str, Any]) -> None:
    distribution = column["distribution"]
    observed = np.array(distribution["observed"]) / max(sum(distribution["observed"]), 1)
    filled = np.array(distribution["filled"]) / max(sum(distribution["filled"]), 1)
    # A long title then runs over its own labels, and not off the page.
    axes.set_title(shortened(title_of(column), 34), fontsize=9, loc="right")
    if "edges" in distribution:
        axes.stairs(
            observed, distribution["edges"], fill=True, color=GREY, alpha=0.5, label="observed"
        )
        axes.stairs(filled, distribution["edges"], color=BLUE, linewidth=1.5, label="filled")
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
        return
    labels = [shortened(label, 14) for label in distribution["labels"]]
    if observed[-1] or filled[-1]:
        labels.append("others")
    places = np.arange(len(labels))
    axes.barh(places - 0.2, observed[places], 0.4, color=GREY, alpha=0.5, label="observed")
    axes.barh(places + 0.2, filled[places], 0.4, color=BLUE, label="filled")
    axes.set_yticks(places, labels)
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
