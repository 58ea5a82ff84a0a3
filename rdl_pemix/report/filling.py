"""What an imputer did, as sections."""

from typing import Any

from rdl_pemix.errors import listed
from rdl_pemix.report.report import Report
from rdl_pemix.report.section import Section, deferred

_MOST_DRAWN = 48


class ImputationReport(Report):
    """Each filled column's method and error, and the NULLs that are left.

    Print it, show it in a notebook, or take it as a dict or an HTML page.
    """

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
        errors = ["-" if error is None else form.format(error) for error in errors_of(column)]
        filled = f"{column['filled']:,}"
        scored = f"{column['scored_cells']:,}"
        rows.append([title_of(column), filled, column["method"], *errors, scored])
    notes = [
        "Errors are the MAE, or the share of wrong categories, on hidden cells like those filled."
    ]
    notes += _doubts(columns)
    if columns and not record["past_only"]:
        notes.append("Later rows may have informed earlier ones. To forecast, use --past-only.")
    headers = ["column", "filled", "method", "error", "median or mode", "hidden cells"]
    rules = [
        f"{title_of(row)} {row['rule']}: {row['rows']:,} cells stay NULL."
        for row in record["does_not_apply"]
    ]
    rules += [
        f"{title_of(row)}: {row['rows']:,} cells stay NULL, {row['reason']}."
        for row in record.get("unknown", [])
    ]
    rules += [
        f"{table}: {rows:,} rows that are wholly empty stay so."
        for table, rows in record.get("empty_rows", {}).items()
    ]
    left = [f"Left NULL: {title_of(row)}, {row['reason']}." for row in record["skipped"]]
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
        error, baseline = errors_of(column)
        if column["method"] in ("median", "mode"):
            plain.append(title_of(column))
        elif error and baseline is not None and error >= baseline:
            no_better.append(title_of(column))
        if column["kind"] == "categorical" and error and error > 0.5:
            wrong.append(title_of(column))
        if column["filled"] > 9 * sum(column["distribution"]["observed"]):
            sparse.append(title_of(column))
    doubts = {
        "Nothing beats the median or mode, so that is filled in": plain,
        "The chosen model then scored no better than the median or mode": no_better,
        "Most of the fills are likely wrong, so consider --skip": wrong,
        "Over nine values in ten are fills, so check that the column applies to all rows": sparse,
    }
    return [f"{doubt}: {listed(names)}." for doubt, names in doubts.items() if names]


def title_of(row: dict[str, Any]) -> str:
    """The TABLE.COLUMN of a `row` in the record."""
    return f"{row['table']}.{row['column']}"


def errors_of(column: dict[str, Any]) -> tuple[float | None, float | None]:
    """A column's MAE or share of wrong categories, and that of the median or mode."""
    measure = "mae" if column["kind"] == "numerical" else "error"
    return column[measure], column[f"baseline_{measure}"]
