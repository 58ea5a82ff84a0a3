"""The rdl-pemix command. Heavy imports wait inside the commands, so that --help is quick."""

from typing import Annotated

import typer

import rdl_pemix
from rdl_pemix.cli import data, demo, graphs, models
from rdl_pemix.cli.options import user_facing

app = typer.Typer(
    help="Relational deep learning for databases full of NULLs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"rdl-pemix {rdl_pemix.__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Takes the options that come before a command."""


for command in (
    demo.demo,
    data.audit,
    data.import_,
    data.task,
    models.train,
    models.compare,
    models.predict,
    models.check,
    models.refresh,
    models.evaluate,
    models.explain,
    models.features,
    data.impute,
    graphs.graph,
    graphs.run,
):
    app.command(command.__name__.rstrip("_"))(user_facing(command))
