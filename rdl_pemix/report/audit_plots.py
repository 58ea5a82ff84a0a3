"""An audit's plots. Each is None if it has nothing to show."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rdl_pemix.report.audit_sections import percent
from rdl_pemix.report.figures import BLUE, GREY, ORANGE, WIDTH, new_figure, shortened

_MOST_ROWS, _MOST_TABLES, _MOST_PANELS, _MOST_LINES = 25, 40, 8, 6


def schema(audit: dict[str, Any]) -> Figure:
    """Parents to the left of their children, with an arrow for each foreign key."""
    tables = audit["tables"]
    names = sorted(tables, key=lambda name: -tables[name]["rows"])[:_MOST_TABLES]
    links = {(k["table"], k["parent"]) for k in audit["foreign_keys"]}
    arrows = sorted(link for link in links if set(link) <= set(names) and link[0] != link[1])
    levels = _levels(names, arrows)
    figure = new_figure(0.3 + 0.6 * max(map(len, levels)))
    figure.set_figwidth(max(WIDTH, 2.6 * len(levels)))
    axes = figure.add_subplot(xlim=(-0.4, len(levels) - 0.6), ylim=(1, 0))
    axes.axis("off")
    boxes: dict[str, Any] = {}

    def height_of_parents(name: str) -> float:
        placed = [boxes[parent] for child, parent in arrows if child == name and parent in boxes]
        return float(np.mean([box.get_position()[1] for box in placed] or [1]))

    for x, level in enumerate(levels):
        level.sort(key=height_of_parents)
        for i, name in enumerate(level):
            rows, share = tables[name]["rows"], tables[name]["null_share"]
            colour = mpl.colormaps["Oranges"](0.12 + 0.45 * share**0.5) if share else "white"
            loop = " ↺" * ((name, name) in links)
            label = f"{shortened(name, 26)}{loop}\n{rows:,} rows, {percent(share)} NULL"
            frame = {"boxstyle": "round,pad=0.4", "facecolor": colour, "edgecolor": GREY}
            y = (i + 0.5) / len(level)
            boxes[name] = axes.text(x, y, label, ha="center", va="center", bbox=frame, size=8.5)
    for child, parent in arrows:
        ends = {"xycoords": boxes[parent], "textcoords": boxes[child]}
        style = {"arrowstyle": "-|>", "color": GREY, "shrinkA": 4, "shrinkB": 4}
        axes.annotate("", (1, 0.5), (0, 0.5), **ends, arrowprops=style, zorder=1)
    if len(tables) > len(names):
        axes.set_title(f"The {len(names)} largest of {len(tables)} tables")
    return figure


def _levels(names: list[str], links: list[tuple[str, str]]) -> list[list[str]]:
    parents = {name: [p for child, p in links if child == name] for name in names}
    levels: list[list[str]] = []
    left = list(names)
    while left:  # in a cycle of keys no table is ready, and the first is taken anyway
        levels.append([n for n in left if not set(parents[n]) & set(left)] or left[:1])
        left = [name for name in left if name not in levels[-1]]
    for upper, lower in zip(levels[-2::-1], levels[:0:-1], strict=True):
        # A table without children in the next level moves on, so that arrows stay short.
        for name in list(upper):
            children = {child for child, parent in links if parent == name}
            if children and not children & set(lower):
                upper.remove(name)
                lower.append(name)
    return levels


def columns(audit: dict[str, Any]) -> Figure | None:
    found = [
        (counts["null_share"], f"{name}.{column}", counts["by_split"])
        for name, table in audit["tables"].items()
        for column, counts in table["columns"].items()
        if counts["nulls"]
    ]
    shown = sorted(found, key=lambda row: row[0])[-_MOST_ROWS:]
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
    axes.set_xlabel("NULL share" + _of(len(shown), len(found), "emptiest columns"))
    figure.legend(loc="outside upper right", ncols=4, frameon=False)
    return figure


def _of(shown: int, total: int, what: str) -> str:
    return f" (the {shown} {what} of {total})" if shown < total else ""


def timelines(audit: dict[str, Any]) -> Figure | None:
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
        labels = [
            f" {shortened(column, 26)}" for column in shown
        ]  # a leading _ would hide the label
        axes.legend(lines, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


def clustering(audit: dict[str, Any]) -> Figure | None:
    ranked = sorted(audit["clustering"], key=lambda row: (row["clustered"], row["ratio"]))
    shown = [row for row in ranked if row["ratio"] > 0][-_MOST_ROWS:]
    if not shown:
        return None
    figure = new_figure(1 + 0.24 * len(shown))
    axes = figure.add_subplot(xscale="log", ylim=(-0.7, len(shown) - 0.3))
    ratios, places = np.array([row["ratio"] for row in shown]), np.arange(len(shown))
    floor = min(0.8, ratios.min() * 0.9)
    lows, highs = ([max(row[end], floor) for row in shown] for end in ("low", "high"))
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
