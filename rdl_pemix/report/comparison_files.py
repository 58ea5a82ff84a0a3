"""Comparisons as CSV, Markdown, LaTeX, HTML, PDF and PNG."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from rdl_pemix.report.comparison_plots import comparison_figures
from rdl_pemix.report.comparisons import comparison_sections, failure_sections
from rdl_pemix.report.figures import file_stems, picture, picture_files
from rdl_pemix.report.pages import sections_html
from rdl_pemix.report.paper_tables import paper_tables
from rdl_pemix.report.sections import Section, latex, markdown
from rdl_pemix.report.table_files import csv_text

_PLOT_OF_COLUMN = {"area": "robustness", "gap": "intervals", "won back": "outages"}
_RUN_COLUMNS = ["injection", "method", "seed", "val", "test_frozen", "test_rolling", "best_epoch"]


def comparison_files(
    comparisons: Sequence[dict[str, Any]], title: str
) -> dict[str, str | bytes | None]:
    """Each file's content, or None where there is nothing to write."""
    files: dict[str, str | bytes | None] = {}
    shown = []
    for one, stem in zip(comparisons, file_stems(c["task"] for c in comparisons), strict=True):
        figures = comparison_figures(one)
        shown += illustrated(one, figures)
        for name, figure in figures.items():
            files |= picture_files(f"{name}-{stem}", figure)
    sections = [section for section, _ in shown]
    files["results.md"] = markdown(title, sections)
    files["results.tex"] = latex(sections, paper_tables({"comparisons": comparisons}))
    files["report.html"] = sections_html(title, shown, whole_page=True) if comparisons else None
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
    shown = [part for one in comparisons for part in illustrated(one, comparison_figures(one))]
    return sections_html(title, shown, whole_page)


def illustrated(
    comparison: dict[str, Any], figures: Mapping[str, Figure | None]
) -> list[tuple[Section, bytes | None]]:
    """Each of a comparison's tables, with the one of its `figures` that shows it, as SVG."""
    shown = []
    for section in [*comparison_sections(comparison), *failure_sections(comparison["failures"])]:
        plots = (figures[_PLOT_OF_COLUMN[h]] for h in section.headers if h in _PLOT_OF_COLUMN)
        figure = next(plots, None)
        shown.append((section, None if figure is None else picture(figure, "svg")))
    return shown
