"""An audit as titled tables, which the terminal and the HTML page both show."""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

from rdl_pemix.report.terminal import print_paragraph, print_table


class Section(NamedTuple):
    key: str
    title: str
    note: str
    headers: list[str]
    rows: list[list[str]]


def percent(share: float | None) -> str:
    if share is None:
        return "-"
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}"


def correlation(row: dict[str, Any]) -> str:
    """The correlation in a `row` of an audit's task, and the class that it is with, if any."""
    return f"{row['correlation']:+.2f}" + (f" with {row['label']}" if row["label"] else "")


def headline(audit: dict[str, Any]) -> str:
    line = f"{audit['nulls']:,} of {audit['cells']:,} cells are NULL ({audit['null_share']:.2%})"
    if not audit["up_to_test_cut"]:
        return f"{line}, keys included."
    return (
        f"{line}, keys included, in rows up to the test cut of {audit['test_timestamp']}. "
        f"In all rows it is {audit['null_share_all_rows']:.2%}."
    )


def sections(audit: dict[str, Any]) -> list[Section]:
    return [section for section in _all_sections(audit) if section.rows]


def _all_sections(audit: dict[str, Any]) -> Iterator[Section]:
    tables = audit["tables"]
    yield Section(
        "tables",
        "Tables",
        "",
        ["table", "rows", "columns", "NULL cells", "share"],
        [
            [
                n,
                f"{t['rows']:,}",
                str(len(t["columns"])),
                f"{t['nulls']:,}",
                percent(t["null_share"]),
            ]
            for n, t in tables.items()
        ],
    )
    cuts = f"Train ends at {audit['val_timestamp']} and val at {audit['test_timestamp']}."
    yield Section(
        "columns",
        "Columns with NULLs",
        cuts if audit["val_timestamp"] else "",
        ["column", "NULLs", "share", "train", "val", "test"],
        [
            [
                f"{name}.{column}",
                f"{counts['nulls']:,}",
                percent(counts["null_share"]),
                *(percent(counts["by_split"].get(split)) for split in ("train", "val", "test")),
            ]
            for name, table in tables.items()
            for column, counts in table["columns"].items()
            if counts["nulls"] or any(counts["by_split"].values())
        ],
    )
    yield Section(
        "patterns",
        "Commonest NULL patterns",
        "",
        ["table", "share of rows", "NULL together"],
        [
            [name, percent(p["rows"] / table["rows"]), ", ".join(p["null_columns"]) or "(complete)"]
            for name, table in tables.items()
            for p in table["patterns"]
        ],
    )
    yield Section(
        "rules",
        "NULLs that mean 'does not apply'",
        "Under each rule, the column is NULL in at least nine rows of ten.",
        ["column", "rule", "share of its NULLs"],
        [[_name(row), row["rule"], percent(row["share"])] for row in audit["does_not_apply"]],
    )
    yield Section(
        "keys",
        "Foreign keys that link nothing",
        "A dangling key has a value, but no parent row has it.",
        ["key", "parent", "NULL", "dangling"],
        [
            [
                f"{k['table']}.{'+'.join(k['columns'])}",
                k["parent"],
                f"{k['nulls']:,}",
                f"{k['dangling']:,}",
            ]
            for k in audit["foreign_keys"]
            if k["nulls"] or k["dangling"]
        ],
    )
    yield Section(
        "disguised",
        "Likely NULLs in disguise",
        "These are not in the counts above.",
        ["column", "value", "rows"],
        [[_name(row), f"'{row['value']}'", f"{row['rows']:,}"] for row in audit["disguised"]],
    )
    yield Section(
        "clustering",
        "Clustering on the graph",
        "How often two rows with one parent are both NULL, against chance. "
        "The range holds 95% of shuffles.",
        ["column", "same", "ratio", "range", "clustered"],
        [
            [
                _name(row),
                "+".join(row["key"]),
                f"{row['ratio']:.2f}",
                f"{row['low']:.2f} to {row['high']:.2f}",
                "yes" if row["clustered"] else "no",
            ]
            for row in audit["clustering"]
        ],
    )
    if task := audit["task"]:
        yield Section(
            "labels",
            f"NULLs and the {task['train_rows']:,} training labels of {task['name']}",
            "For a child table, an entity counts by the NULL share of its earlier rows.",
            ["column", "correlation", "mean label if NULL", "if present"],
            [
                [
                    _name(row) + (f" by {row['via']}" if row["via"] else ""),
                    correlation(row),
                    f"{row['label_when_null']:.3g}",
                    f"{row['label_when_present']:.3g}",
                ]
                for row in task["columns"]
            ],
        )


def _name(row: dict[str, Any]) -> str:
    return f"{row['table']}.{row['column']}"


def audit_text(audit: dict[str, Any]) -> str:
    """The whole of an `audit`, as a terminal shows it."""
    text = io.StringIO()
    print_paragraph(f"{audit['name']}: {headline(audit)}\n", text)
    for section in [*sections(audit), *_timelines(audit)]:
        print_paragraph(f"{section.title}. {section.note}".strip(), text)
        print_table(section.headers, section.rows, text)
    print_paragraph("Findings", text)
    for finding in audit["findings"]:
        print_paragraph(f"- {finding}", text)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _timelines(audit: dict[str, Any]) -> Iterator[Section]:
    """The terminal's stand-in for a plot."""
    rows = []
    for name, table in audit["tables"].items():
        if periods := table["timeline"]:
            peak = max(period["null_share"] for period in periods)
            bars = "".join("_▁▂▃▄▅▆▇█"[round(8 * p["null_share"] / peak)] for p in periods)
            span = f"{periods[0]['first']} to {periods[-1]['last']}"
            rows.append([name, f"{bars}\n{span}", percent(peak)])
    if rows:
        note = "Each bar holds about as many rows."
        yield Section("time", "NULL share over time", note, ["table", "share", "peak"], rows)
