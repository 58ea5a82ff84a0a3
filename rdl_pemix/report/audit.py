"""An audit as titled tables, which the terminal and the HTML page both show."""

from typing import Any

from rdl_pemix.report.schema_picture import DrawnTable, draw_tables
from rdl_pemix.report.section import Section, deferred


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
    return Section("Tables", headers, rows, plot=lambda: _schema_picture(audit))


def _schema_picture(audit: dict[str, Any]) -> str:
    tables = {}
    for name, table in audit["tables"].items():
        facts = [f"{_percent(table['null_share'])} NULL"]
        keys = [key for key in audit["foreign_keys"] if key["table"] == name]
        shade = "orange" if table["nulls"] else "grey"
        tables[name] = DrawnTable(table["rows"], facts, keys, shade)
    return draw_tables(tables, {"orange": "has NULLs", "grey": "has none"})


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
