"""What a study would download, and what it is estimated to take."""

from collections.abc import Mapping, Sequence
from typing import Any

from rdl_pemix.report.rendering import print_sections
from rdl_pemix.report.report import Record
from rdl_pemix.report.section import Section

_UNKNOWN = "unknown"
_BYTES = {"MB": 2**20, "GB": 2**30, "TB": 2**40}
_SECONDS = {"s": 1, "min": 60, "h": 3600, "days": 86_400}


class StudyPlan(Record):
    """What `run_study` returns with `plan`."""

    def _title(self) -> str:
        return self["title"]

    def _sections(self) -> list[Section]:
        return [_section(self)]


def print_plan(plan: Mapping[str, Any]) -> None:
    print_sections([_section(plan)])


def _section(plan: Mapping[str, Any]) -> Section:
    tasks = plan["tasks"]
    rows = [
        [
            task["task"],
            "here" if task["is_here"] else _span([task["download_bytes"]], _BYTES),
            _UNKNOWN if task["rows"] is None else f"{task['rows']:,}",
            f"{task['runs']:,}",
            _span(task["memory_bytes"], _BYTES),
            _span(task["seconds"], _SECONDS),
        ]
        for task in tasks
    ]
    timed = [task["seconds"] for task in tasks if task["seconds"]]
    total = _span([sum(ends) for ends in zip(*timed, strict=True)], _SECONDS)
    notes = [f"Time for the {len(timed)} of {len(tasks)} that have an estimate: {total}."]
    if download := sum(task["download_bytes"] or 0 for task in tasks):
        notes.append(f"Known downloads: {_span([download], _BYTES)}, less what is in the cache.")
    headers = ["task", "download", "rows", "runs", "memory", "time"]
    return Section("Plan: nothing has run", headers, rows, [*notes[not timed :], *plan["notes"]])


def _span(ends: Sequence[float | None] | None, units: Mapping[str, int]) -> str:
    """In two digits, since an estimate has no more.

    >>> _span([130, 4000], _SECONDS), _span([3 * 2**30], _BYTES), _span(None, _BYTES)
    ('2.2 to 67 min', '3 GB', 'unknown')
    """
    if not (known := [end for end in ends or () if end is not None]):
        return _UNKNOWN
    fitting = [name for name, size in units.items() if size <= max(known[0], known[-1] / 100)]
    unit = fitting[-1] if fitting else next(iter(units))
    numbers = dict.fromkeys(f"{float(f'{end / units[unit]:.2g}'):,g}" for end in known)
    return f"{' to '.join(numbers)} {unit}"
