"""What the commands that use a saved model share."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import rdl_pemix
from rdl_pemix.access import Access
from rdl_pemix.cli import options
from rdl_pemix.errors import InputError, listed
from rdl_pemix.report.rendering import say
from rdl_pemix.report.table_files import write_table_file

if TYPE_CHECKING:
    import pandas as pd

SavedModel = Annotated[Path, typer.Argument(help="A folder that train --out wrote.")]
MovedTask = Annotated[str | None, typer.Option(help="The model's task, if it has moved.")]
OwnMethod = Annotated[
    str | None, typer.Option(help="For a model of your own class: its package.module:Class.")
]
OwnOptions = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="With --method, its options again."),
]


def open_model(
    path: Path, method: str | None, settings: list[str] | None, device: str
) -> "rdl_pemix.Model":
    given = options.parse_settings(settings, None, None, False)
    own = options.with_options(method, given) if method else None
    if given:
        raise InputError(f"--set {listed(given)}: a saved model keeps its settings.")
    return rdl_pemix.load(path, device=device, method=own)


def write_rows(
    parts: Iterable["pd.DataFrame"], out: Path, force: bool, as_json: bool, access: Access
) -> None:
    """Write tables whose last column of dates is the time, and say what was written."""
    sizes, moments = [], set[str]()

    def counted() -> Iterator["pd.DataFrame"]:
        for part in parts:
            sizes.append(len(part))
            times = part.select_dtypes("datetime").iloc[:, -1].dropna()
            moments.update(map(str, times.agg(["min", "max"]) if len(times) else []))
            yield part

    write_table_file(counted(), out, force, access)
    first, last = min(moments, default=None), max(moments, default=None)
    written = {"rows": sum(sizes), "first": first, "last": last, "out": str(out)}
    when = f" for {' to '.join(dict.fromkeys((first, last)))}" if first and last else ""
    options.show(written, as_json, lambda _: say(f"Wrote {sum(sizes):,} rows{when} to {out}"))
