"""The command that fills NULLs."""

from pathlib import Path
from typing import Annotated

import typer

import rdl_pemix
from rdl_pemix.cli import data, options
from rdl_pemix.report.filling import ImputationReport

_NAMES = "TABLE.COLUMN,..."


def impute(
    dataset: Annotated[str, typer.Argument(help="A RelBench data set, or what `import` takes.")],
    out: Annotated[Path, typer.Option(help="The filled copy: a folder, or a file for a file.")],
    columns: Annotated[
        list[str] | None, typer.Option(metavar=_NAMES, help="Fill only these, and all their NULLs.")
    ] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar=_NAMES, help="Leave these.")] = None,
    past_only: Annotated[
        bool,
        typer.Option("--past-only", help="Use no later row, so the copy is fit to forecast from."),
    ] = False,
    draws: Annotated[int, typer.Option(min=0, help="Also write this many plausible copies.")] = 0,
    html: Annotated[Path | None, typer.Option(help="Also write a page with plots.")] = None,
    schema: data.Schema = None,
    encoding: data.Encoding = None,
    decimal: data.Decimal = None,
    date_order: data.DateOrder = None,
    include: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="As for `import`. Repeatable.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Picks the hidden cells and the draws.")] = 0,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Copy tables in their own format with their NULLs filled, and measure the error."""
    record = rdl_pemix.impute(
        dataset,
        out,
        columns=_split(columns) if columns else None,
        skip=_split(skip or []),
        past_only=past_only,
        draws=draws,
        html=html,
        schema=schema,
        encoding=encoding,
        decimal=decimal,
        date_order=date_order,
        include=include or (),
        seed=seed,
        overwrite=force,
        progress=True,
    )
    options.show(record, as_json, lambda record: print(ImputationReport(record)))
    typer.echo(f"Wrote {out}" + f" and {html}" * bool(html), err=True)


def _split(lists: list[str]) -> list[str]:
    return [name.strip() for names in lists for name in names.split(",") if name.strip()]
