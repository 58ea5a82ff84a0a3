"""Terminal tables. Names from a user's database are printed as they are, never as markup."""

from collections.abc import Iterable
from typing import IO

from rich import box
from rich.console import Console
from rich.table import Table


def console(file: IO[str] | None = None) -> Console:
    return Console(file=file, markup=False, highlight=False, emoji=False)


def say(text: str, style: str | None = None) -> None:
    console().print(text, style=style, soft_wrap=True)


def print_table(
    headers: Iterable[str], rows: Iterable[Iterable[str]], file: IO[str] | None = None
) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*row)
    console(file).print(table)
