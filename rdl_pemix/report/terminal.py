"""Terminal tables. Names from a user's database are printed as they are, never as markup."""

from collections.abc import Iterable
from typing import IO

from rich import box
from rich.console import Console
from rich.table import Table

from rdl_pemix.errors import printable


def _console(file: IO[str] | None) -> Console:
    # In Jupyter, Rich would display the text itself and write nothing to the file.
    return Console(file=file, markup=False, highlight=False, emoji=False, force_jupyter=False)


def say(text: str, style: str | None = None) -> None:
    """Print `text` on standard output in a Rich `style`, with control characters spelt out."""
    _console(None).print(printable(text), style=style, soft_wrap=True)


def print_paragraph(text: str, file: IO[str]) -> None:
    """Write `text` to `file`, wrapped to the terminal's width."""
    _console(file).print(printable(text))


def print_table(
    headers: Iterable[str], rows: Iterable[Iterable[str]], file: IO[str] | None = None
) -> None:
    """Write a table to `file` or standard output, with control characters spelt out."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for header in headers:
        table.add_column(printable(header), overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    _console(file).print(table)
