"""A result that shows itself in a terminal or a notebook, and can be saved as a page."""

import copy
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from rdl_pemix.access import OPEN, Access
from rdl_pemix.outputs import check_page, staged
from rdl_pemix.report.rendering import as_html, as_text
from rdl_pemix.report.section import Section


class Shown(ABC):
    """Whatever has a title and sections."""

    def __str__(self) -> str:
        return as_text([Section(self._title()), *self._sections()])

    def _repr_html_(self) -> str:
        return as_html(self._title(), self._sections())

    @abstractmethod
    def _title(self) -> str: ...

    @abstractmethod
    def _sections(self) -> list[Section]: ...


class Report(Shown):
    """A result that prints itself, shows itself in a notebook, and can be saved as a page.

    A comparison, an audit's report, an evaluation, an explanation and an imputer's report are all
    of this kind.
    """

    def __init__(self, content: dict[str, Any], access: Access = OPEN) -> None:
        """`content` is JSON values, made from data to which only some may have `access`."""
        self._content = content
        self._access = access

    def __repr__(self) -> str:
        return str(self)

    def to_dict(self) -> dict[str, Any]:
        """All of it, as JSON values."""
        return copy.deepcopy(self._content)

    def save_html(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write one page, with its plots, that needs no other file and no network.

        Args:
            path: The file to write.
            overwrite: Replace an existing file.
        """
        check_page(path, overwrite)
        page = as_html(self._title(), self._sections(), whole_page=True)
        with staged(path, overwrite, access=self._access) as draft:
            draft.write_text(page, encoding="utf-8")


class Record(Shown, dict[str, Any]):
    """A result that is a dict."""
