"""A task's question, and its labels by split and by period."""

from collections.abc import Mapping
from typing import Any

from rdl_pemix.report.rendering import print_sections, say
from rdl_pemix.report.section import Section

_HEADERS = ("split", "from", "to", "labels", "entities", "balance")


def print_task(task: Mapping[str, Any]) -> None:
    """Print what `define_task` returned."""
    say(task_title(task), style="bold")
    print_sections(task_sections(task))
    say(f"Wrote {task['path']}")


def task_title(task: Mapping[str, Any]) -> str:
    return f"{task['name']}: {task['task_type'].replace('_', ' ')}"


def task_sections(task: Mapping[str, Any]) -> list[Section]:
    """The question, the splits and, where they tell more than the splits do, the periods."""
    notes = [task["description"]] if task["description"] else []
    if len(task["classes"]) == 2:
        notes.append(f"The positive class is {task['classes'][1]!r}.")
    splits = [_row(name, split) for name, split in task["splits"].items()]
    periods = [_row(period["split"], period) for period in task["periods"]]
    by_period = [Section("By period", _HEADERS, periods)] * (len(periods) > len(splits))
    return [Section("", notes=notes), Section("By split", _HEADERS, splits), *by_period]


def _row(split: str, labels: Mapping[str, Any]) -> list[str]:
    balance = ", ".join(
        f"{value:.1%} {name.removesuffix('_share')}" if "share" in name else f"{name} {value:.4g}"
        for name, value in labels["balance"].items()
    )
    dates = (labels["first"] or "-", labels["last"] or "-")
    return [split, *dates, f"{labels['rows']:,}", f"{labels['entities']:,}", balance]
