"""A whole study, on the terminal and as files."""

from typing import Any

from rdl_pemix.report.comparisons import comparison_sections, failure_sections
from rdl_pemix.report.curves import curve_sections, curves_png
from rdl_pemix.report.scores import board_sections
from rdl_pemix.report.sections import Section, latex, markdown, print_sections


def print_study(result: dict[str, Any]) -> None:
    print_sections(_sections(result, most_rates=5))


def study_files(result: dict[str, Any]) -> dict[str, str | bytes | None]:
    from rdl_pemix.report.comparison_files import comparison_files

    sections = _sections(result, most_rates=100)
    return {
        **comparison_files(result["comparisons"], result["title"]),
        "results.md": markdown(result["title"], sections),
        "results.tex": latex(sections),
        "curves.png": curves_png(result),
    }


def _sections(result: dict[str, Any], most_rates: int) -> list[Section]:
    return [
        *(Section(*table) for table in curve_sections(result, most_rates)),
        *(section for one in result["comparisons"] for section in comparison_sections(one)),
        *(section for board in result["boards"] for section in board_sections(board)),
        Section("", notes=[f"Not run: {reason}" for reason in result["absent"].values()]),
        *failure_sections(result["failures"]),
    ]
