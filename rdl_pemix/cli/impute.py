"""The command that fills NULLs."""

from pathlib import Path
from typing import Annotated

import typer

import rdl_pemix
from rdl_pemix.cli import options
from rdl_pemix.report.datasets import print_imputation


def impute(
    dataset: options.Dataset,
    out: Annotated[Path, typer.Option(help="The folder of the filled copy.")],
    seed: Annotated[int, typer.Option(min=0, help="Picks the cells that are hidden.")] = 0,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Copy a data set with NULL numbers and categories filled, and measure the error."""
    record = rdl_pemix.impute(dataset, out, seed=seed, overwrite=force, progress=True)
    options.show(record, as_json, print_imputation)
    typer.echo(f"Wrote {out}", err=True)
