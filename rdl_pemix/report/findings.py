"""A result that prints itself, shows itself in a notebook, and can be saved as a page."""

import copy
import io
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rdl_pemix.errors import printable
from rdl_pemix.outputs import staged
from rdl_pemix.report.pages import sections_html
from rdl_pemix.report.sections import Section, print_sections

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Plot = Callable[[], "Figure"]


class Findings(ABC):
    def __init__(self, content: dict[str, Any]) -> None:
        self._content = content

    def to_dict(self) -> dict[str, Any]:
        """All of it, as JSON values."""
        return copy.deepcopy(self._content)

    def save_html(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write one page, with its plots, that needs no other file and no network."""
        with staged(path, overwrite) as draft:
            draft.write_text(self._html(whole_page=True), encoding="utf-8")

    def __repr__(self) -> str:
        with redirect_stdout(io.StringIO()) as text:
            print_sections([Section(self._title()), *self._sections().values()])
        return text.getvalue().rstrip()

    def _repr_html_(self) -> str:
        return self._html(whole_page=False)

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
