"""A whole study, on the terminal and as files."""

from typing import Any

from rdl_pemix.report.comparisons import comparison_sections, failure_sections
from rdl_pemix.report.curves import curve_sections, curves_figure, with_curves
from rdl_pemix.report.pages import Record, sections_html
from rdl_pemix.report.paper_tables import paper_tables
from rdl_pemix.report.scores import board_sections
from rdl_pemix.report.sections import Section, latex, markdown, print_sections


class StudyResult(Record):
    """What `run_study` and `run_graph` return."""

    def _repr_html_(self) -> str:
        from rdl_pemix.report.comparison_files import illustrated
        from rdl_pemix.report.comparison_plots import comparison_figures
        from rdl_pemix.report.figures import picture

        curves = curves_figure(self, with_curves(self))
        shown: list[tuple[Section, bytes | None]] = []
        shown += [(Section("Curves"), picture(curves, "svg"))] if curves else []
        for one in self["comparisons"]:
            shown += illustrated(one | {"failures": []}, comparison_figures(one))
        shown += [(part, None) for part in _sections(self | {"comparisons": []}, most_rates=5)]
        return sections_html(self["title"], shown)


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
        *(section for one in result["comparisons"] for section in comparison_sections(one)),
        *(section for board in result["boards"] for section in board_sections(board)),
        Section("", notes=[f"Not run: {reason}" for reason in result["absent"].values()]),
        *failure_sections(result["failures"]),
    ]
