"""What `import` and `task` did, as sections."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from rdl_pemix.errors import listed
from rdl_pemix.report.rendering import print_sections, say
from rdl_pemix.report.schema_picture import time_label
from rdl_pemix.report.section import Section

DECISIONS_TITLE = "Worth checking"

_HEADERS = ("split", "from", "to", "labels", "entities", "balance")


def print_import(record: dict[str, Any]) -> None:
    """Print what `import_database` returned."""
    print_sections(import_sections(record))


def import_sections(record: dict[str, Any]) -> list[Section]:
    """The tables with their keys and times, what was changed, skipped and split, and last the
    decisions worth checking."""
    rows = []
    for name, table in record["tables"].items():
        about = f"key: {'+'.join(table['primary_key']) or 'none'}; time: {time_label(table)}"
        links = [f"{'+'.join(key['columns'])} -> {key['parent']}" for key in table["foreign_keys"]]
        rows.append([name, f"{table['rows']:,}", "\n".join([about, *links])])
    sections = [Section("Keys and times", ["table", "rows", "keys and time"], rows)]

    grouped = defaultdict(list)
    for change in record["changes"]:
        if change["column"] or not change["what"].endswith("left out"):  # those are listed below
            grouped[change["what"]].append(change)
    rows = []
    for what, changes in grouped.items():
        places = [".".join(filter(None, (c["table"], c["column"]))) for c in changes]
        where = ", ".join(places) if len(places) <= 4 else f"{len(places)} places"
        rows.append([f"{sum(change['count'] for change in changes):,}", what, where])
    if rows:
        headers = ["count", "change", "where (each is in import.json)"]
        sections.append(Section("Changes", headers, rows))

    notes = []
    decisions = decision_lines(record)
    described = (f"{entry['name']} ({entry['what']})" for entry in record.get("skipped", ()))
    skipped = [entry for entry in described if not any(entry in line for line in decisions)]
    if skipped:
        notes.append(f"Skipped: {listed(skipped)}.")
    if any(table["time"] or table["time_from"] for table in record["tables"].values()):
        val = record["val_timestamp"]
        test = record["test_timestamp"]
        notes.append(f"Validation from {val}, test from {test}.")
    sections.append(Section("", notes=notes))
    if decisions:
        sections.append(Section(DECISIONS_TITLE, notes=decisions))
    return sections


def decision_lines(record: Mapping[str, Any]) -> list[str]:
    """The decisions in the `record` of an import, as a numbered list."""
    return [f"{n}. {decision}" for n, decision in enumerate(record.get("decisions", ()), 1)]


def print_task(task: Mapping[str, Any]) -> None:
    """Print what `define_task` returned."""
    say(task_title(task), style="bold")
    print_sections(task_sections(task))
    say(f"Wrote {task['path']}")


def task_title(task: Mapping[str, Any]) -> str:
    """The task's name and type."""
    return f"{task['name']}: {task['task_type'].replace('_', ' ')}"


def task_sections(task: Mapping[str, Any]) -> list[Section]:
    """The question, the splits and, where they tell more than the splits do, the periods."""
    notes = [task["description"]] if task["description"] else []
    if len(task["classes"]) == 2:
        notes.append(f"The positive class is {task['classes'][1]!r}.")
    splits = [_row(name, split) for name, split in task["splits"].items()]
    periods = [_row(period["split"], period) for period in task["periods"]]
    sections = [Section("", notes=notes), Section("By split", _HEADERS, splits)]
    if len(periods) > len(splits):
        sections.append(Section("By period", _HEADERS, periods))
    return sections


def _row(split: str, labels: Mapping[str, Any]) -> list[str]:
    balance = ", ".join(
        f"{value:.1%} {name.removesuffix('_share')}" if "share" in name else f"{name} {value:.4g}"
        for name, value in labels["balance"].items()
    )
    dates = (labels["first"] or "-", labels["last"] or "-")
    return [split, *dates, f"{labels['rows']:,}", f"{labels['entities']:,}", balance]
