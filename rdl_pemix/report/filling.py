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
        rows.append([title_of(column), f"{column['filled']:,}", column["method"], *errors])
    notes = ["Errors are the MAE, or the share of wrong categories, on cells that were hidden."]
    if plain := [title_of(c) for c in columns if c["method"] in ("median", "mode")]:
        notes.append(f"Nothing beats the median or mode, so that is filled in: {listed(plain)}.")
    if columns and not record["past_only"]:
        notes.append("Later rows informed earlier ones. To forecast, fill with --past-only.")
    headers = ["column", "filled", "method", "error", "median or mode"]
    rules = [
        f"{title_of(r)} {r['rule']}: {r['rows']:,} cells stay NULL."
        for r in record["does_not_apply"]
    ]
    left = [f"Left NULL: {title_of(row)}, {row['reason']}." for row in record["skipped"]]
    sections = [Section("Filled", headers, rows, notes if rows else ["No cell was filled."])]
    return sections + [Section("Not filled", notes=rules + left)] * bool(rules or left)


def filling_text(record: dict[str, Any]) -> str:
    """The whole `record`, as a terminal shows it."""
    text = io.StringIO()
    for section in filling_sections(record):
        if section.rows:
            print_table(section.headers, section.rows, text)
        text.writelines(f"{printable(note)}\n" for note in section.notes)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
