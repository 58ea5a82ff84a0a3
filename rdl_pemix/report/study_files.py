"""A whole study, on the terminal and as files."""

from typing import Any

from rdl_pemix.report.comparisons import failure_sections, illustrated
from rdl_pemix.report.curves import curve_sections, curves_figure, with_curves
from rdl_pemix.report.paper_tables import paper_tables
from rdl_pemix.report.rendering import latex, markdown, print_sections
from rdl_pemix.report.report import Record
from rdl_pemix.report.scores import board_sections
from rdl_pemix.report.section import Section


class StudyResult(Record):
    """What `run_study` and `run_graph` return."""

    def _title(self) -> str:
        return self["title"]

    def _sections(self) -> list[Section]:
        curves = Section("Curves", plot=lambda: curves_figure(self, with_curves(self)))
        return [curves, *_sections(self, most_rates=5)]


def print_study(result: dict[str, Any]) -> None:
    print_sections(_sections(result, most_rates=5))


def study_files(result: dict[str, Any]) -> dict[str, str | bytes | None]:
    """Each report's and plot's content by file name, or None where there is nothing to write."""
    from rdl_pemix.report.comparison_files import comparison_files  # Matplotlib is slow to import
    from rdl_pemix.report.figures import file_stems, picture_files

    sections, curves = _sections(result, most_rates=100), with_curves(result)
    files = comparison_files(result["comparisons"], result["title"])
    files["results.md"] = markdown(result["title"], sections)
    files["results.tex"] = latex(sections, paper_tables(result))
    files |= picture_files("curves", curves_figure(result, curves))
    if len(curves) > 1:  # a paper places them one by one
        stems = file_stems(f"{curve['data']} {curve['mechanism']}" for curve in curves)
        for curve, stem in zip(curves, stems, strict=True):
            files |= picture_files(f"curves-{stem}", curves_figure(result, [curve]))
    return files


def _sections(result: dict[str, Any], most_rates: int) -> list[Section]:
    return [
        *(Section(*table) for table in curve_sections(result, most_rates)),
        *(
            section
            for one in result["comparisons"]
            for section in illustrated(one | {"failures": []})
        ),
        *(section for board in result["boards"] for section in board_sections(board)),
        Section("", notes=[f"Not run: {reason}" for reason in result["absent"].values()]),
        *failure_sections(result["failures"]),
    ]
