"""What every report has in common."""

import copy
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from rdl_pemix.access import OPEN, Access
from rdl_pemix.outputs import check_page, staged


class Report(ABC):
    """A result that prints itself, shows itself in a notebook, and can be saved as a page."""

    def __init__(self, content: dict[str, Any], access: Access = OPEN) -> None:
        self._access = access
        self._content = content

    def to_dict(self) -> dict[str, Any]:
        """All of it, as JSON values."""
        return copy.deepcopy(self._content)

    def save_html(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write one page, with its plots, that needs no other file and no network."""
        check_page(path, overwrite)
        with staged(path, overwrite, access=self._access) as draft:
            draft.write_text(self._html(whole_page=True), encoding="utf-8")

    def _repr_html_(self) -> str:
        return self._html(whole_page=False)

    @abstractmethod
    def _html(self, whole_page: bool) -> str: ...
