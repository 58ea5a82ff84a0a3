"""What an imputer did, as sections with their plots."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from rdl_pemix.errors import listed
from rdl_pemix.report.figures import BLUE, GREY, new_figure, shortened
from rdl_pemix.report.report import Report
from rdl_pemix.report.section import Section, deferred

_ACROSS = 3  # panels in a row
_MOST_DRAWN = 48


class ImputationReport(Report):
    """Print it, show it in a notebook, or take it as a dict or an HTML page."""

    def _title(self) -> str:
        return "Filled NULLs"

    def _sections(self) -> list[Section]:
        return _sections(self._content)


def _sections(record: dict[str, Any]) -> list[Section]:
    """The filled columns, the rules of what does not apply, and the columns that stay NULL."""
    columns = record["columns"]
    rows = []
    for column in columns:
        form = "{:.4g}" if column["kind"] == "numerical" else "{:.1%}"
        errors = ["-" if error is None else form.format(error) for error in _errors_of(column)]
        filled = f"{column['filled']:,}"
        scored = f"{column['scored_cells']:,}"
        rows.append([_title_of(column), filled, column["method"], *errors, scored])
    notes = [
        "Errors are the MAE, or the share of wrong categories, on hidden cells like those filled."
    ]
    notes += _doubts(columns)
    if columns and not record["past_only"]:
        notes.append("Later rows may have informed earlier ones. To forecast, use --past-only.")
    headers = ["column", "filled", "method", "error", "median or mode", "hidden cells"]
    rules = [
        f"{_title_of(row)} {row['rule']}: {row['rows']:,} cells stay NULL."
        for row in record["does_not_apply"]
    ]
    rules += [
        f"{_title_of(row)}: {row['rows']:,} cells stay NULL, {row['reason']}."
        for row in record.get("unknown", [])
    ]
    rules += [
        f"{table}: {rows:,} rows that are wholly empty stay so."
        for table, rows in record.get("empty_rows", {}).items()
    ]
    left = [f"Left NULL: {_title_of(row)}, {row['reason']}." for row in record["skipped"]]
    sections = _with_plots(Section("", headers, rows, notes), columns)
    if rules or left:
        sections.append(Section("Not filled", notes=rules + left))
    return sections


def _with_plots(filled: Section, columns: list[dict[str, Any]]) -> list[Section]:
    if not columns:
        return [Section("", notes=["No cell was filled."])]
    most = sorted(columns, key=lambda column: -column["filled"])[:_MOST_DRAWN]
    drawn = [column for column in columns if column in most]
    notes = [
        "Best estimates spread less than real values do. A shift means that the rows with NULLs "
        "differ from the others. The outer bins also hold what lies beyond them."
    ]
    if len(drawn) < len(columns):
        notes.append(f"The plots show the {len(drawn)} columns with the most fills.")
    values = deferred("filling_plots", "value_plot", drawn)
    return [
        filled._replace(plot=deferred("filling_plots", "error_plot", drawn)),
        Section("Filled against observed values", notes=notes, plot=values),
    ]


def _doubts(columns: list[dict[str, Any]]) -> list[str]:
    plain = []
    no_better = []
    wrong = []
    sparse = []
    for column in columns:
        error, baseline = _errors_of(column)
        if column["method"] in ("median", "mode"):
            plain.append(_title_of(column))
        elif error and baseline is not None and error >= baseline:
            no_better.append(_title_of(column))
        if column["kind"] == "categorical" and error and error > 0.5:
            wrong.append(_title_of(column))
        if column["filled"] > 9 * sum(column["distribution"]["observed"]):
            sparse.append(_title_of(column))
    doubts = {
        "Nothing beats the median or mode, so that is filled in": plain,
        "The chosen model then scored no better than the median or mode": no_better,
        "Most of the fills are likely wrong, so consider --skip": wrong,
        "Over nine values in ten are fills, so check that the column applies to all rows": sparse,
    }
    return [f"{doubt}: {listed(names)}." for doubt, names in doubts.items() if names]


def _title_of(row: dict[str, Any]) -> str:
    """The TABLE.COLUMN of a `row` in the record."""
    return f"{row['table']}.{row['column']}"


def _errors_of(column: dict[str, Any]) -> tuple[float | None, float | None]:
    """A column's MAE or share of wrong categories, and that of the median or mode."""
    measure = "mae" if column["kind"] == "numerical" else "error"
    return column[measure], column[f"baseline_{measure}"]


def error_plot(columns: list[dict[str, Any]]) -> Figure | None:
    """Each column's error as a share of the baseline's."""
    errors = [(_title_of(column), *_errors_of(column)) for column in columns]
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
    axes.set_title(shortened(_title_of(column), 34), fontsize=9, loc="right")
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
