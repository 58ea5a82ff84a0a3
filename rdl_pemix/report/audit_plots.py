"""An audit's plots. Each is None if it has nothing to show."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rdl_pemix.report.figures import BLUE, GREY, ORANGE, new_figure, shortened

_MOST_ROWS = 25
_MOST_PANELS = 8
_MOST_LINES = 6


def columns(audit: dict[str, Any]) -> Figure | None:
    """The NULL share of the emptiest columns, overall and by split. None without NULLs."""
    incomplete = [
        (counts["null_share"], f"{name}.{column}", counts["by_split"])
        for name, table in audit["tables"].items()
        for column, counts in table["columns"].items()
        if counts["nulls"]
    ]
    shown = sorted(incomplete, key=lambda row: row[0])[-_MOST_ROWS:]
    if not shown:
        return None
    figure = new_figure(1 + 0.24 * len(shown))
    axes = figure.add_subplot(xlim=(-0.01, 1.01), ylim=(-0.7, len(shown) - 0.3))
    axes.barh(range(len(shown)), [row[0] for row in shown], color="#c9dcec", label="overall")
    for split, marker, colour in (
        ("train", "o", BLUE),
        ("val", "s", GREY),
        ("test", "D", ORANGE),
    ):
        shares = np.array([row[2].get(split) for row in shown], dtype=float)
        if not np.isnan(shares).all():
            axes.plot(shares, range(len(shown)), marker, color=colour, markersize=4, label=split)
    axes.set_yticks(range(len(shown)), [shortened(row[1]) for row in shown])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("NULL share" + _of(len(shown), len(incomplete), "emptiest columns"))
    figure.legend(loc="outside upper right", ncols=4, frameon=False)
    return figure


def timelines(audit: dict[str, Any]) -> Figure | None:
    """A panel for each dated table with NULLs, with their share over time. None without any."""
    dated = {name: table for name, table in audit["tables"].items() if table["timeline"]}
    names = sorted(dated, key=lambda name: -dated[name]["all_nulls"])[:_MOST_PANELS]
    if not names:
        return None
    figure = new_figure(0.2 + 2 * len(names))
    for axes, name in zip(figure.subplots(len(names), squeeze=False).flat, names, strict=True):
        periods = dated[name]["timeline"]
        # Matplotlib has no dates outside the years 1 to 9999, margins included.
        days = np.array([p["first"] for p in periods] + [periods[-1]["last"]], "datetime64[D]")
        days = days.clip(np.datetime64("1000-01-01"), np.datetime64("9000-01-01"))
        series = {c: [p["columns"][c] for p in periods] for c in periods[0]["columns"]}
        shown = sorted(series, key=lambda column: -np.ptp(series[column]))[:_MOST_LINES]
        lines = [
            axes.step(days, series[c] + series[c][-1:], where="post", alpha=0.8)[0] for c in shown
        ]
        for cut in (audit["val_timestamp"], audit["test_timestamp"]):
            axes.axvline(np.datetime64(cut), color=GREY, linestyle=":", linewidth=1)
        axes.set_ylim(-0.04, 1.04)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_title(
            shortened(name) + _of(len(shown), len(series), "most variable columns"), loc="left"
        )
        # The space is there because a leading _ would hide the label.
        labels = [f" {shortened(column, 26)}" for column in shown]
        axes.legend(lines, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


def clustering(audit: dict[str, Any]) -> Figure | None:
    """The highest co-missingness ratios, against their range under chance. None without any."""
    ranked = sorted(audit["clustering"], key=lambda row: (row["clustered"], row["ratio"]))
    shown = [row for row in ranked if row["ratio"] > 0][-_MOST_ROWS:]
    if not shown:
        return None
    figure = new_figure(1 + 0.24 * len(shown))
    axes = figure.add_subplot(xscale="log", ylim=(-0.7, len(shown) - 0.3))
    ratios = np.array([row["ratio"] for row in shown])
    places = np.arange(len(shown))
    floor = min(0.8, ratios.min() * 0.9)
    lows = [max(row["low"], floor) for row in shown]
    highs = [max(row["high"], floor) for row in shown]
    axes.hlines(places, lows, highs, color="#c4c8ce", linewidth=7, label="95% of shuffles")
    clustered = np.array([row["clustered"] for row in shown])
    for chosen, colour, label in (
        (clustered, ORANGE, "clustered"),
        (~clustered, BLUE, "not clustered"),
    ):
        if chosen.any():
            axes.plot(ratios[chosen], places[chosen], "o", color=colour, label=label)
    axes.axvline(1, color=GREY, linewidth=0.8)
    names = [f"{row['table']}.{row['column']} by {'+'.join(row['key'])}" for row in shown]
    axes.set_yticks(places, [shortened(name, 60) for name in names])
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
    axes.set_xlabel("Co-missingness ratio" + _of(len(shown), len(ranked), "highest"))
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return figure


def _of(shown: int, total: int, what: str) -> str:
    return f" (the {shown} {what} of {total})" if shown < total else ""
