"""The critical-difference plot of Demšar (2006)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rdl_pemix.report.figures import BLUE, GREY, new_figure, shortened

_BAR_GAP = 0.45  # in rows of names


def critical_difference_figure(ranking: Mapping[str, Any]) -> Figure:
    """Methods along their mean ranks, with a bar across each group that does not differ clearly."""
    rows = ranking["methods"]
    ranks = np.array([row["mean_rank"] for row in rows])
    critical = ranking["critical_difference"]
    groups = level_groups(ranks, critical if ranking["differ"] else np.inf)
    bars = f"A bar joins methods within the critical difference of {critical:.2f}."
    if not ranking["differ"]:
        bars = f"The bar joins all: none differ clearly (Friedman's p {ranking['p_value']:.2g})."
    on_left = (len(rows) + 1) // 2
    first_name = _BAR_GAP * len(groups) + 1
    figure = new_figure(1.3 + 0.26 * (first_name + on_left))
    axes = figure.subplots()
    for place, row in enumerate(rows):
        is_left = place < on_left
        depth = first_name + (place if is_left else len(rows) - 1 - place)
        edge = 1 if is_left else len(rows)
        axes.plot([ranks[place], ranks[place], edge], [0, depth, depth], color=GREY, linewidth=0.9)
        axes.annotate(
            f"{shortened(row['method'], 28)}  ({ranks[place]:.2f}; {row['cpu_s']:.1f} s)",
            (edge, depth),
            (-5 if is_left else 5, 0),
            textcoords="offset points",
            ha="right" if is_left else "left",
            va="center",
            parse_math=False,
        )
    for number, (first, last) in enumerate(groups, 1):
        axes.plot(ranks[[first, last]], [_BAR_GAP * number] * 2, color=BLUE, linewidth=3.5)
    axes.plot(ranks, 0 * ranks, "o", color="black", markersize=4, clip_on=False, zorder=3)
    margin = 0.02 * len(rows)
    axes.set(xlim=(1 - margin, len(rows) + margin), ylim=(first_name + on_left - 0.5, 0), yticks=[])
    axes.set_xticks(range(1, len(rows) + 1))
    axes.xaxis.tick_top()
    axes.spines[["left", "right", "bottom"]].set_visible(False)
    axes.spines["top"].set(visible=True, bounds=(1, len(rows)))
    condition = "" if ranking["injection"] == "none" else f", under {ranking['injection']}"
    axes.set_title(f"Mean rank over {len(ranking['tasks'])} tasks{condition}; 1 is best")
    figure.supxlabel(f"{bars} In brackets: mean rank; CPU a run.", fontsize=9)
    return figure


def level_groups(ranks: np.ndarray, critical: float) -> list[tuple[int, int]]:
    """The first and last place of each longest run of sorted `ranks` within `critical`.

    >>> level_groups(np.array([1.0, 1.5, 2.4, 4.0]), 1.0)
    [(0, 1), (1, 2)]
    """
    lasts = np.searchsorted(ranks, ranks + critical) - 1
    return [
        (first, int(last))
        for first, last in enumerate(lasts)
        if last > first and (not first or last > lasts[first - 1])
    ]
