"""Progress bars on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.progress import Progress as RichProgress

from rdl_pemix.errors import printable


class Progress:
    """Bars on a terminal, and one line for each finished piece of work anywhere."""

    def __init__(self, visible: bool) -> None:
        self._console = Console(
            stderr=True, quiet=not visible, markup=False, highlight=False, emoji=False
        )

    @contextmanager
    def bar(self, title: str, total: int | None = None) -> Iterator[Callable[[str], None]]:
        """Yields a function that takes one step and sets the text beside the bar."""
        with RichProgress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=self._console.quiet or not self._console.is_terminal,
        ) as bars:
            task = bars.add_task(printable(title), total=total, status="")
            yield lambda status: bars.update(task, advance=1, status=printable(status))

    def say(self, line: str) -> None:
        self._console.print(printable(line), soft_wrap=True)
