"""Each broken feed over time."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, PercentFormatter

from rdl_pemix.report.figures import BLUE, GREY, ORANGE, STYLE, new_figure, picture, shortened

_MOST_PANELS = 24
_Json = Mapping[str, Any]


def feeds(findings: Sequence[_Json], traces: Sequence[_Json | None]) -> Figure | None:
    """A panel for each of the `findings` that has a trace."""
    shown = [pair for pair in zip(findings, traces, strict=True) if pair[1] and pair[1]["times"]]
    shown = shown[:_MOST_PANELS]
    if not shown:
        return None
    figure = new_figure(0.2 + 1.7 * len(shown))
    panels = figure.subplots(len(shown), squeeze=False)[:, 0]
    for axes, (finding, trace) in zip(panels, shown, strict=True):
        _draw_feed(axes, finding, trace or {})
    return figure


def demo_picture(shown: _Json) -> bytes:
    """For each break of the demo, its feed beside the error with and without the remedy, as PNG."""
    with matplotlib.rc_context(STYLE):
        figure = new_figure(1.6 * len(shown["cases"]))
        panels = figure.subplots(len(shown["cases"]), 2, width_ratios=[3, 2])
        top = min(max(case["errors"]["none"] for case in shown["cases"]), 2 * shown["whole"])
        for (feed, bars), case in zip(panels, shown["cases"], strict=True):
            check = case["check"]
            if check["findings"]:
                _draw_feed(feed, check["findings"][0], check["traces"][0])
            errors = [shown["whole"], *case["errors"].values()]
            names = ["whole data", "unmended", f"remedy: {check['remedy']}"]
            drawn = bars.barh(names, np.minimum(errors, top), color=[GREY, ORANGE, BLUE])
            bars.bar_label(drawn, [f"{error:,.1f}" for error in errors], padding=3)
            bars.set(xlim=(0, 1.2 * top), ylim=(2.6, -0.6), xticks=[])
            bars.set_title(f"MAE when {case['break']}", loc="left", fontsize=9)
        return picture(figure, "png", dpi=110)


def _draw_feed(axes: Axes, finding: _Json, trace: _Json) -> None:
    """The `trace` as a line, with the time of the `finding` shaded."""
    times = np.array(trace["times"], "datetime64[s]")
    axes.plot(times, trace["values"], color=BLUE)
    start = np.datetime64(finding["since"] or times[0])
    end = np.datetime64(finding["until"] or times[-1])
    axes.axvspan(*axes.convert_xunits(np.array([start, end])), color=ORANGE, alpha=0.15, lw=0)
    name = ".".join(filter(None, (finding["table"], finding["column"])))
    axes.set_title(f"{shortened(name)}: {trace['measure']}", loc="left", fontsize=9)
    if finding["kind"] == "unit":
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(LogFormatter())
    else:
        axes.set_ylim(bottom=0)
    if trace["measure"].startswith("share"):
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    locator = AutoDateLocator(minticks=3, maxticks=8)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
