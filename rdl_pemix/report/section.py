"""What every report is made of."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# It is called only for a page, since Matplotlib is slow to import. Text is SVG.
Plot = Callable[[], "Figure | str | None"]


class Section(NamedTuple):
    """A table under a title, with notes below it and a plot above. Any of those may be absent."""

    title: str
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    plot: Plot | None = None


def deferred(module: str, function: str, *arguments: Any) -> Plot:
    """A plot by a `function` of a `module` in this folder, which is imported when it is drawn."""
    return lambda: getattr(import_module(f"{__package__}.{module}"), function)(*arguments)
