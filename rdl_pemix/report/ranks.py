"""The ranks of methods over many tasks, as tables and files."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from rdl_pemix.report.section import Section, deferred
from rdl_pemix.report.table_files import csv_text


def rank_sections(rankings: Sequence[Mapping[str, Any]]) -> Iterator[Section]:
    """A table and a critical-difference plot for each of a study's `rankings`."""
    for ranking in rankings:
        rows = [
            [
                row["method"],
                f"{row['mean_rank']:.2f}",
                f"{row['wins']:.3g}",
                "" if row["method"] == ranking["reference"] else _error_change(row),
                f"{row['cpu_s']:.1f}",
            ]
            for row in ranking["methods"]
        ]
        headers = ["method", "mean rank", "wins", f"error beside {ranking['reference']}", "CPU s"]
        title = f"Ranks over {len(ranking['tasks'])} tasks"
        if ranking["injection"] != "none":
            title += f", under {ranking['injection']}"
        plot = deferred("rank_plots", "critical_difference_figure", ranking)
        yield Section(title, headers, rows, list(_notes(ranking)), plot)


def rank_files(rankings: Sequence[Mapping[str, Any]]) -> dict[str, str | bytes | None]:
    """Each file's content, or None where there is nothing to write."""
    from rdl_pemix.report.figures import file_stems, picture_files
    from rdl_pemix.report.rank_plots import critical_difference_figure

    shared = "injection", "score", "reference", "critical_difference", "p_value"
    rows = [
        {name: ranking[name] for name in shared} | row
        for ranking in rankings
        for row in ranking["methods"]
    ]
    files: dict[str, str | bytes | None] = {
        "ranks.csv": csv_text(pd.DataFrame(rows)) if rows else None
    }
    stems = file_stems(ranking["injection"] for ranking in rankings)
    for ranking, stem in zip(rankings, stems, strict=True):
        files |= picture_files(f"ranks-{stem}", critical_difference_figure(ranking))
    return files


def _notes(ranking: Mapping[str, Any]) -> Iterator[str]:
    finding = "these tasks show no clear difference in rank"
    if ranking["differ"]:
        gap = ranking["critical_difference"]
        finding = f"mean ranks differ clearly from a gap of {gap:.2f} (Nemenyi, 95%)"
    yield f"Friedman's p is {ranking['p_value']:.2g}, so {finding}."
    yield (
        "Error and CPU are geometric means over the tasks, and each 95% interval holds by itself. "
        "The error of a score that should be high is 1 minus it. "
        "CPU is the median over seeds, since a first run also prepares what the others share."
    )
    yield f"Tasks: {', '.join(ranking['tasks'])}."
    if ranking["left_out"]:
        yield f"Left out for a missing score: {', '.join(ranking['left_out'])}."


def _error_change(row: Mapping[str, Any]) -> str:
    if row["error_ratio"] is None:
        return "-"
    change, low, high = (f"{row[name] - 1:+.1%}" for name in ("error_ratio", "low", "high"))
    return f"{change} ({low} to {high})"
