"""A whole study on the terminal and as files, and what one is estimated to take."""

from collections.abc import Mapping, Sequence
from typing import Any

from rdl_pemix.report.comparisons import comparison_files, failure_sections, illustrated
from rdl_pemix.report.graphs import curve_sections, curves_figure, with_curves
from rdl_pemix.report.paper_tables import paper_tables
from rdl_pemix.report.ranks import rank_files, rank_sections
from rdl_pemix.report.rendering import latex, markdown, print_sections
from rdl_pemix.report.report import Record
from rdl_pemix.report.scores import board_sections
from rdl_pemix.report.section import Section

_UNKNOWN = "unknown"
_BYTES = {"MB": 2**20, "GB": 2**30, "TB": 2**40}
_SECONDS = {"s": 1, "min": 60, "h": 3600, "days": 86_400}


class StudyResult(Record):
    """What `run_study` and `run_graph` return."""

    def _title(self) -> str:
        return self["title"]

    def _sections(self) -> list[Section]:
        curves = Section("Curves", plot=lambda: curves_figure(self, with_curves(self)))
        return [curves, *_sections(self, most_rates=5)]


class StudyPlan(Record):
    """What `run_study` returns with `plan`."""

    def _title(self) -> str:
        return self["title"]

    def _sections(self) -> list[Section]:
        return [_plan_section(self)]


def print_study(result: dict[str, Any]) -> None:
    """Print what `run_study` or `run_graph` returned."""
    print_sections(_sections(result, most_rates=5))


def print_plan(plan: Mapping[str, Any]) -> None:
    """Print what a study would download, and what it is estimated to take."""
    print_sections([_plan_section(plan)])


def study_files(result: dict[str, Any]) -> dict[str, str | bytes | None]:
    """Each report's and plot's content by file name, or None where there is nothing to write."""
    from rdl_pemix.report.figures import file_stems, picture_files

    sections = _sections(result, most_rates=100)
    curves = with_curves(result)
    rankings = result["rankings"]
    files = comparison_files(result["comparisons"], result["title"], rank_sections(rankings))
    files |= rank_files(rankings)
    files["results.md"] = markdown(result["title"], sections)
    files["results.tex"] = latex(sections, paper_tables(result))
    files |= picture_files("curves", curves_figure(result, curves))
    if len(curves) > 1:  # a paper places them one by one
        stems = file_stems(f"{curve['data']} {curve['mechanism']}" for curve in curves)
        for curve, stem in zip(curves, stems, strict=True):
            files |= picture_files(f"curves-{stem}", curves_figure(result, [curve]))
    return files


def _sections(result: dict[str, Any], most_rates: int) -> list[Section]:
    sections = [Section(*table) for table in curve_sections(result, most_rates)]
    for comparison in result["comparisons"]:
        sections += illustrated(comparison | {"failures": []})
    sections += rank_sections(result["rankings"])
    for board in result["boards"]:
        sections += board_sections(board)
    absent = Section("", notes=[f"Not run: {reason}" for reason in result["absent"].values()])
    return [*sections, absent, *failure_sections(result["failures"])]


def _plan_section(plan: Mapping[str, Any]) -> Section:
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
    notes = []
    if timed:
        total = _span([sum(ends) for ends in zip(*timed, strict=True)], _SECONDS)
        notes.append(f"Time for the {len(timed)} of {len(tasks)} that have an estimate: {total}.")
    download = sum(task["download_bytes"] or 0 for task in tasks)
    if download:
        notes.append(f"Known downloads: {_span([download], _BYTES)}, less what is in the cache.")
    headers = ["task", "download", "rows", "runs", "memory", "time"]
    return Section("Plan: nothing has run", headers, rows, [*notes, *plan["notes"]])


def _span(ends: Sequence[float | None] | None, units: Mapping[str, int]) -> str:
    """In two digits, since an estimate has no more.

    >>> _span([130, 4000], _SECONDS), _span([3 * 2**30], _BYTES), _span(None, _BYTES)
    ('2.2 to 67 min', '3 GB', 'unknown')
    """
    known = [end for end in ends or () if end is not None]
    if not known:
        return _UNKNOWN
    fitting = [name for name, size in units.items() if size <= max(known[0], known[-1] / 100)]
    unit = fitting[-1] if fitting else next(iter(units))
    rounded = [float(f"{end / units[unit]:.2g}") for end in known]
    numbers = dict.fromkeys(f"{number:,g}" for number in rounded)
    return f"{' to '.join(numbers)} {unit}"
