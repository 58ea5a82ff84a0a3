"""A comparison's robustness curves and intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rdl_pemix.report.scores import shown_scores
from rdl_pemix.tasks.task_types import metric_named

_STYLES: dict[str, dict[str, Any]] = {
    "rdl-stock": {"color": "#999999", "marker": "x"},
    "rdl": {"color": "#0072b2", "marker": "o"},
    "rdl-mim": {"color": "#009e73", "marker": "s"},
    "rdl-gmm": {"color": "#e69f00", "marker": "^"},
    "rdl-pemix": {"color": "#d55e00", "marker": "D"},
    "rdl-carry": {"color": "#999999", "marker": "s"},
    "rdl-outages": {"color": "#009e73", "marker": "^"},
    "context-pemix": {"color": "#d55e00", "marker": "*"},
    "constant": {"color": "black", "linestyle": ":"},
    "lightgbm": {"color": "#cc79a7", "linestyle": "--"},
}
_OTHERS = ("#56b4e9", "#882255", "#332288", "#999933", "#44aa99", "#661100")
_MARKERS = "vPXph<>"
_VERDICTS = {"better": "#009e73", "worse": "#d55e00"}


def comparison_figures(comparison: Mapping[str, Any]) -> dict[str, Figure | None]:
    """Each plot under the start of its files' names, or None where it has nothing to show."""
    return {
        "robustness": _robustness_curves(comparison),
        "intervals": _intervals(comparison, "differences"),
        "effects": _intervals(comparison, "effects"),
        "outages": _outages(comparison),
    }


def _robustness_curves(comparison: Mapping[str, Any]) -> Figure | None:
    """One panel for each mechanism, with one standard deviation over seeds shaded."""
    areas = comparison["areas"]
    score = comparison["score"]
    mechanisms = list(dict.fromkeys(row["mechanism"] for row in areas))
    if not mechanisms:
        return None
    summary = {(row["injection"], row["method"]): row for row in comparison["summary"]}
    lines = -(-len(mechanisms) // 3)
    figure = Figure(figsize=(9, 4.4 * lines), layout="constrained")
    grid = figure.subplots(lines, min(len(mechanisms), 3), sharey=True, squeeze=False)
    for axes in grid.flat[len(mechanisms) :]:
        axes.set_visible(False)
    for axes, mechanism in zip(grid.flat, mechanisms, strict=False):
        for row in (row for row in areas if row["mechanism"] == mechanism):
            method = row["method"]
            rates = row["rates"]
            points = [
                summary.get((f"{mechanism}:{rate:g}", method)) or summary["none", method]
                for rate in rates
            ]
            mean = np.array([point[f"{score}_mean"] or 0 for point in points])
            std = np.array([point[f"{score}_std"] or 0 for point in points])
            style = _style(method, comparison)
            axes.plot(
                rates, mean, label=f"{_plain(method)} {row['area_mean']:.3f}", markersize=4, **style
            )
            axes.fill_between(rates, mean - std, mean + std, color=style["color"], alpha=0.08, lw=0)
        axes.set(title=mechanism, xlabel="Cells removed (shaded: ± sd)", xticks=rates)
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.spines[["top", "right"]].set_visible(False)
        place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2), "ncols": 2}
        axes.legend(title="Area", frameon=False, fontsize=8, title_fontsize=8, **place)
    name = shown_scores(comparison["runs"]).get(score, "test")
    grid[0, 0].set_ylabel(f"{metric_named(comparison['metric']).heading}\n({name})")
    return figure


def _outages(comparison: Mapping[str, Any]) -> Figure | None:
    """Each method's score under each outage, beside the baseline's without one."""
    recoveries = comparison["recoveries"]
    if not recoveries:
        return None
    score = comparison["score"]
    baseline = recoveries[0]["baseline"]
    summary = {
        (row["injection"], row["method"]): row[f"{score}_mean"] for row in comparison["summary"]
    }
    shares = {(row["injection"], row["method"]): row["won_back"] for row in recoveries}
    outages = list(dict.fromkeys(row["injection"] for row in recoveries))
    methods = [baseline, *dict.fromkeys(row["method"] for row in recoveries)]
    clean = summary["none", baseline]
    lines = -(-len(outages) // 3)
    figure = Figure(figsize=(9, lines * (1.1 + 0.38 * len(methods))), layout="constrained")
    grid = figure.subplots(lines, min(len(outages), 3), sharex=True, sharey=True, squeeze=False)
    for axes in grid.flat[len(outages) :]:
        axes.set_visible(False)
    for axes, outage in zip(grid.flat, outages, strict=False):
        for place, method in enumerate(methods):
            value = summary.get((outage, method))
            if value is None:
                continue
            colour = _style(method, comparison)["color"]
            bar = axes.barh(place, value - clean, 0.62, clean, color=colour)
            share = shares.get((outage, method))
            label = f"{value:.3f}" if share is None else f"{value:.3f} ({share:.0%})"
            axes.bar_label(bar, [label], padding=3, fontsize=8)
        axes.axvline(clean, color="black", linewidth=0.8)
        axes.set_yticks(range(len(methods)), list(map(_plain, methods)))
        axes.set(title=outage.removeprefix("outage "), ylim=(len(methods) - 0.4, -0.6))
        axes.margins(x=0.6)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(
        f"{metric_named(comparison['metric']).heading}. The line is {_plain(baseline)} without an "
        "outage; in brackets is the share of its loss won back.",
        fontsize=9,
    )
    return figure


def _intervals(comparison: Mapping[str, Any], part: str) -> Figure | None:
    """A constant is left out: its gap would flatten the others."""
    rows = [
        row for row in comparison[part] if row["low"] is not None and row["method"] != "constant"
    ]
    if not rows:
        return None
    figure = Figure(figsize=(9, 0.9 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    labels = []
    for place, row in enumerate(rows):
        colour = _VERDICTS.get(row["verdict"], "#777777")
        axes.plot([row["low"], row["high"]], [place, place], color=colour)
        axes.plot(row["difference"], place, "o", color=colour, markersize=4)
        condition = "" if row["injection"] == "none" else f"{row['injection']}:  "
        under = f", under {row['under']}" if "under" in row else ""
        labels.append(_plain(f"{condition}{row['method']} minus {row['baseline']}{under}"))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), labels, fontsize=8)
    name = metric_named(comparison["metric"]).heading
    axes.set(
        ylim=(len(rows) - 0.3, -0.7), xlabel=f"Difference in {name} (grey: no clear difference)"
    )
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _plain(label: str) -> str:
    """Matplotlib reads dollars as maths, and drops from a legend what starts with an underscore."""
    escaped = label.replace("$", r"\$")
    return f" {escaped}" if label.startswith("_") else escaped


def _style(method: str, comparison: Mapping[str, Any]) -> dict[str, Any]:
    """A named method looks the same in every plot."""
    if method in _STYLES:
        return _STYLES[method]
    methods = dict.fromkeys(row["method"] for row in comparison["summary"])
    others = [name for name in methods if name not in _STYLES]
    place = others.index(method)
    return {"color": _OTHERS[place % len(_OTHERS)], "marker": _MARKERS[place % len(_MARKERS)]}
