"""Comparisons as CSV, Markdown, LaTeX, HTML, PDF and PNG."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from rdl_pemix.report.comparison_plots import comparison_figures
from rdl_pemix.report.comparisons import illustrated
from rdl_pemix.report.figures import file_stems, picture_files
from rdl_pemix.report.paper_tables import paper_tables
from rdl_pemix.report.rendering import as_html, latex, markdown
from rdl_pemix.report.table_files import csv_text

_RUN_COLUMNS = ["injection", "method", "seed", "val", "test_frozen", "test_rolling", "best_epoch"]


def comparison_files(
    comparisons: Sequence[dict[str, Any]], title: str
) -> dict[str, str | bytes | None]:
    """Each file's content, or None where there is nothing to write."""
    files: dict[str, str | bytes | None] = {}
    sections = []
    for one, stem in zip(comparisons, file_stems(c["task"] for c in comparisons), strict=True):
        figures = comparison_figures(one)
        sections += illustrated(one, figures)
        for name, figure in figures.items():
            files |= picture_files(f"{name}-{stem}", figure)
    files["results.md"] = markdown(title, sections)
    files["results.tex"] = latex(sections, paper_tables({"comparisons": comparisons}))
    files["report.html"] = as_html(title, sections, whole_page=True) if comparisons else None
    for part in ("summary", "differences", "areas", "recoveries", "runs"):
        rows = [
            {name: one[name] for name in ("dataset", "task", "metric")}
            | ({name: row[name] for name in _RUN_COLUMNS} if part == "runs" else row)
            for one in comparisons
            for row in one[part]
        ]
        files[f"{part}.csv"] = csv_text(pd.DataFrame(rows)) if rows else None
    return files
