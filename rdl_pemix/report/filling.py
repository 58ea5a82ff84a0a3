"""What an imputer did, as titled tables for the terminal and the HTML page."""

import io
from typing import Any

from rdl_pemix.errors import listed, printable
from rdl_pemix.report.sections import Section
from rdl_pemix.report.terminal import print_table


def title_of(row: dict[str, Any]) -> str:
    """The TABLE.COLUMN of a `row` in the record."""
    return f"{row['table']}.{row['column']}"


def errors_of(column: dict[str, Any]) -> tuple[float | None, float | None]:
    """A column's MAE or share of wrong categories, and that of the median or mode."""
    measure = "mae" if column["kind"] == "numerical" else "error"
    return column[measure], column[f"baseline_{measure}"]


def filling_sections(record: dict[str, Any]) -> list[Section]:
    """The filled columns, the rules of what does not apply, and the columns that stay NULL."""
    columns, rows = record["columns"], []
    for column in columns:
        form = "{:.4g}" if column["kind"] == "numerical" else "{:.1%}"
        errors = ["-" if error is None else form.format(error) for error in errors_of(column)]
        filled, scored = (f"{column[count]:,}" for count in ("filled", "scored_cells"))
        rows.append([title_of(column), filled, column["method"], *errors, scored])
    notes = [
        "Errors are the MAE, or the share of wrong categories, on hidden cells like those filled."
    ]
    notes += _doubts(columns)
    if columns and not record["past_only"]:
        notes.append("Later rows may have informed earlier ones. To forecast, use --past-only.")
    headers = ["column", "filled", "method", "error", "median or mode", "hidden cells"]
    rules = [
        f"{title_of(r)} {r['rule']}: {r['rows']:,} cells stay NULL."
        for r in record["does_not_apply"]
    ]
    rules += [
        f"{title_of(r)}: {r['rows']:,} cells stay NULL, {r['reason']}."
        for r in record.get("unknown", [])
    ]
    rules += [
        f"{table}: {rows:,} rows that are wholly empty stay so."
        for table, rows in record.get("empty_rows", {}).items()
    ]
    left = [f"Left NULL: {title_of(row)}, {row['reason']}." for row in record["skipped"]]
    sections = [Section("Filled", headers, rows, notes if rows else ["No cell was filled."])]
    return sections + [Section("Not filled", notes=rules + left)] * bool(rules or left)


def _doubts(columns: list[dict[str, Any]]) -> list[str]:
    plain, no_better, wrong, sparse = [], [], [], []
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
    found = {
        "Nothing beats the median or mode, so that is filled in": plain,
        "The chosen model then scored no better than the median or mode": no_better,
        "Most of the fills are likely wrong, so consider --skip": wrong,
        "Over nine values in ten are fills, so check that the column applies to all rows": sparse,
    }
    return [f"{doubt}: {listed(names)}." for doubt, names in found.items() if names]


def filling_text(record: dict[str, Any]) -> str:
    """The whole `record`, as a terminal shows it."""
    text = io.StringIO()
    for section in filling_sections(record):
        if section.rows:
            print_table(section.headers, section.rows, text)
        text.writelines(f"{printable(note)}\n" for note in section.notes)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
