"""Comparisons as CSV, Markdown, LaTeX and HTML."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from rdl_pemix.report.comparison_plots import intervals, outage_plot, robustness_curves
from rdl_pemix.report.comparisons import comparison_sections, failure_sections
from rdl_pemix.report.pages import sections_html
from rdl_pemix.report.sections import Section, latex, markdown
from rdl_pemix.report.table_files import csv_text

_RUN_COLUMNS = ["injection", "method", "seed", "val", "test_frozen", "test_rolling", "best_epoch"]


def comparison_files(
    comparisons: Sequence[dict[str, Any]], title: str
) -> dict[str, str | bytes | None]:
    """Each file's content, or None where there is nothing to write."""
    sections = [section for one in comparisons for section in _sections(one)]
    files: dict[str, str | bytes | None] = {
        "results.md": markdown(title, sections),
        "results.tex": latex(sections),
        "report.html": comparison_html(comparisons, title) if comparisons else None,
    }
    for one in (one for one in comparisons if one["recoveries"]):
        name = re.sub(r"\W+", "-", one["task"])
        files[f"outages-{name}.png"] = outage_plot(one, "png")
    for part in ("summary", "differences", "areas", "recoveries", "runs"):
        rows = [
            {name: one[name] for name in ("dataset", "task", "metric")}
            | ({name: row[name] for name in _RUN_COLUMNS} if part == "runs" else row)
            for one in comparisons
            for row in one[part]
        ]
        files[f"{part}.csv"] = csv_text(pd.DataFrame(rows)) if rows else None
    return files


def comparison_html(
    comparisons: Sequence[dict[str, Any]], title: str, whole_page: bool = True
) -> str:
    shown = []
    for one in comparisons:
        pictures = {
            "area": robustness_curves(one),
            "gap": intervals(one),
            "won back": outage_plot(one),
        }
        for section in _sections(one):
            svg = next((pictures[name] for name in section.headers if name in pictures), None)
            shown.append((section, svg))
    return sections_html(title, shown, whole_page)


def _sections(comparison: dict[str, Any]) -> list[Section]:
    return [*comparison_sections(comparison), *failure_sections(comparison["failures"])]
