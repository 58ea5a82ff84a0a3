"""A report made of sections, some of which have a plot."""

import io
import warnings
from abc import abstractmethod
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from rdl_pemix.errors import printable
from rdl_pemix.report.pages import sections_html
from rdl_pemix.report.sections import Section, print_sections
from rdl_pemix.report.shown import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Plot = Callable[[], "Figure"]


class Findings(Report):
    def __repr__(self) -> str:
        with redirect_stdout(io.StringIO()) as text:
            print_sections([Section(self._title()), *self._sections().values()])
        return text.getvalue().rstrip()

    def _html(self, whole_page: bool) -> str:
        import matplotlib as mpl  # which takes a while

        from rdl_pemix.report.drawing import STYLE

        plots, sections, pictures = self._plots(), self._sections(), {}
        with mpl.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text
            for key in plots.keys() & sections.keys():
                plots[key]().savefig(svg := io.StringIO(), format="svg", metadata={"Date": None})
                pictures[key] = printable(svg.getvalue()).encode()
        shown = [(section, pictures.get(key)) for key, section in sections.items()]
        return sections_html(self._title(), shown, whole_page)

    @abstractmethod
    def _title(self) -> str: ...

    @abstractmethod
    def _sections(self) -> dict[str, Section]: ...

    @abstractmethod
    def _plots(self) -> dict[str, Plot]:
        """Under the keys of their sections."""
