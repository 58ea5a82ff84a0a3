"""What `import` did, as terminal tables."""

from collections import defaultdict
from typing import Any

from rdl_pemix.errors import listed
from rdl_pemix.report.rendering import print_sections
from rdl_pemix.report.section import Section


def print_import(record: dict[str, Any]) -> None:
    print_sections(import_sections(record))


def import_sections(record: dict[str, Any]) -> list[Section]:
    """The tables with their keys and times, then what was changed, skipped and split."""
    rows = []
    for name, table in record["tables"].items():
        time = table["time"] or (table["time_from"] and f"from {table['time_from']}")
        about = f"key: {'+'.join(table['primary_key']) or 'none'}; time: {time or 'none'}"
        links = [f"{'+'.join(key['columns'])} -> {key['parent']}" for key in table["foreign_keys"]]
        rows.append([name, f"{table['rows']:,}", "\n".join([about, *links])])
    tables = Section("Keys and times", ["table", "rows", "keys and time"], rows)

    grouped = defaultdict(list)
    for change in record["changes"]:
        if change["column"] or not change["what"].endswith("left out"):  # those are listed below
            grouped[change["what"]].append(change)
    rows = []
    for what, changes in grouped.items():
        places = [".".join(filter(None, (c["table"], c["column"]))) for c in changes]
        where = ", ".join(places) if len(places) <= 4 else f"{len(places)} places"
        rows.append([f"{sum(change['count'] for change in changes):,}", what, where])
    changed = [Section("Changes", ["count", "change", "where (each is in import.json)"], rows)]
    notes = []
    if skipped := [f"{entry['name']} ({entry['what']})" for entry in record.get("skipped", ())]:
        notes.append(f"Skipped: {listed(skipped)}.")
    if any(table["time"] or table["time_from"] for table in record["tables"].values()):
        val, test = record["val_timestamp"], record["test_timestamp"]
        notes.append(f"Validation from {val}, test from {test}.")
    return [tables, *changed * bool(rows), Section("", notes=notes)]
