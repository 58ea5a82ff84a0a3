"""An audit as titled tables, which the terminal and the HTML page both show, and their plots."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rdl_pemix.report.figures import BLUE, GREY, ORANGE, WIDTH, new_figure, shortened
from rdl_pemix.report.section import Section, deferred

_MOST_ROWS = 25
_MOST_TABLES = 40
_MOST_PANELS = 8
_MOST_LINES = 6


def audit_sections(audit: dict[str, Any]) -> list[Section]:
    """The headline, each table that has something to show, and the findings."""
    builders = (
        _tables,
        _columns,
        _timelines,
        _patterns,
        _rules,
        _keys,
        _disguises,
        _clustering,
        _labels,
    )
    sections = [build(audit) for build in builders]
    tables = [section for section in sections if section.rows]
    findings = [f"- {finding}" for finding in audit["findings"]]
    return [Section("", notes=[_headline(audit)]), *tables, Section("Findings", notes=findings)]


def correlation(row: dict[str, Any]) -> str:
    """The correlation in a `row` of an audit's task, and the class that it is with, if any."""
    return f"{row['correlation']:+.2f}" + (f" with {row['label']}" if row["label"] else "")


def _headline(audit: dict[str, Any]) -> str:
    line = f"{audit['nulls']:,} of {audit['cells']:,} cells are NULL ({audit['null_share']:.2%})"
    if not audit["up_to_test_cut"]:
        return f"{line}, keys included."
    return (
        f"{line}, keys included, in rows up to the test cut of {audit['test_timestamp']}. "
        f"In all rows it is {audit['null_share_all_rows']:.2%}."
    )


def _tables(audit: dict[str, Any]) -> Section:
    rows = [
        [
            name,
            f"{table['rows']:,}",
            str(len(table["columns"])),
            f"{table['nulls']:,}",
            _percent(table["null_share"]),
        ]
        for name, table in audit["tables"].items()
    ]
    headers = ["table", "rows", "columns", "NULL cells", "share"]
    return Section("Tables", headers, rows, plot=deferred("audit_plots", "schema", audit))


def _columns(audit: dict[str, Any]) -> Section:
    rows = [
        [
            f"{name}.{column}",
            f"{counts['nulls']:,}",
            _percent(counts["null_share"]),
            *(_percent(counts["by_split"].get(split)) for split in ("train", "val", "test")),
        ]
        for name, table in audit["tables"].items()
        for column, counts in table["columns"].items()
        if counts["nulls"] or any(counts["by_split"].values())
    ]
    headers = ["column", "NULLs", "share", "train", "val", "test"]
    cuts = f"Train ends at {audit['val_timestamp']} and val at {audit['test_timestamp']}."
    notes = [cuts] if audit["val_timestamp"] else []
    plot = deferred("audit_plots", "columns", audit)
    return Section("Columns with NULLs", headers, rows, notes, plot)


def _timelines(audit: dict[str, Any]) -> Section:
    rows = []
    for name, table in audit["tables"].items():
        if periods := table["timeline"]:
            peak = max(period["null_share"] for period in periods)
            bars = "".join("_▁▂▃▄▅▆▇█"[round(8 * p["null_share"] / peak)] for p in periods)
            span = f"{periods[0]['first']} to {periods[-1]['last']}"
            rows.append([name, f"{bars}\n{span}", _percent(peak)])
    note = "Each step holds about as many rows. In the plot, dotted lines mark the two cuts."
    plot = deferred("audit_plots", "timelines", audit)
    return Section("NULL share over time", ["table", "share", "peak"], rows, [note], plot)


def _patterns(audit: dict[str, Any]) -> Section:
    rows = [
        [name, _percent(p["rows"] / table["rows"]), ", ".join(p["null_columns"]) or "(complete)"]
        for name, table in audit["tables"].items()
        for p in table["patterns"]
    ]
    return Section("Commonest NULL patterns", ["table", "share of rows", "NULL together"], rows)


def _rules(audit: dict[str, Any]) -> Section:
    rows = [[_name(row), row["rule"], _percent(row["share"])] for row in audit["does_not_apply"]]
    headers = ["column", "rule", "share of its NULLs"]
    note = "Under each rule, the column is NULL in at least nine rows of ten."
    return Section("NULLs that mean 'does not apply'", headers, rows, [note])


def _keys(audit: dict[str, Any]) -> Section:
    rows = [
        [
            f"{key['table']}.{'+'.join(key['columns'])}",
            key["parent"],
            f"{key['nulls']:,}",
            f"{key['dangling']:,}",
        ]
        for key in audit["foreign_keys"]
        if key["nulls"] or key["dangling"]
    ]
    headers = ["key", "parent", "NULL", "dangling"]
    note = "A dangling key has a value, but no parent row has it."
    return Section("Foreign keys that link nothing", headers, rows, [note])


def _disguises(audit: dict[str, Any]) -> Section:
    rows = [[_name(row), f"'{row['value']}'", f"{row['rows']:,}"] for row in audit["disguised"]]
    note = "These are not in the counts above."
    return Section("Likely NULLs in disguise", ["column", "value", "rows"], rows, [note])


def _clustering(audit: dict[str, Any]) -> Section:
    rows = [
        [
            _name(row),
            "+".join(row["key"]),
            f"{row['ratio']:.2f}",
            f"{row['low']:.2f} to {row['high']:.2f}",
            "yes" if row["clustered"] else "no",
        ]
        for row in audit["clustering"]
    ]
    headers = ["column", "same", "ratio", "range", "clustered"]
    note = (
        "How often two rows with one parent are both NULL, against chance. The range holds 95% of "
        "shuffles."
    )
    plot = deferred("audit_plots", "clustering", audit)
    return Section("Clustering on the graph", headers, rows, [note], plot)


def _labels(audit: dict[str, Any]) -> Section:
    if not (task := audit["task"]):
        return Section("")
    rows = [
        [
            _name(row) + (f" by {row['via']}" if row["via"] else ""),
            correlation(row),
            f"{row['label_when_null']:.3g}",
            f"{row['label_when_present']:.3g}",
        ]
        for row in task["columns"]
    ]
    title = f"NULLs and the {task['train_rows']:,} training labels of {task['name']}"
    headers = ["column", "correlation", "mean label if NULL", "if present"]
    note = "For a child table, an entity counts by the NULL share of its earlier rows."
    return Section(title, headers, rows, [note])


def _name(row: dict[str, Any]) -> str:
    return f"{row['table']}.{row['column']}"


def _percent(share: float | None) -> str:
    if share is None:
        return "-"
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}"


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
            rows = tables[name]["rows"]
            share = tables[name]["null_share"]
            colour = mpl.colormaps["Oranges"](0.12 + 0.45 * share**0.5) if share else "white"
            loop = " ↺" if (name, name) in links else ""
            label = f"{shortened(name, 26)}{loop}\n{rows:,} rows, {_percent(share)} NULL"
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


def _of(shown: int, total: int, what: str) -> str:
    return f" (the {shown} {what} of {total})" if shown < total else ""
