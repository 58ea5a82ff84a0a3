"""The command that breaks a synthetic shop's feed, and shows what `predict` does about it."""

from pathlib import Path
from typing import Annotated

import typer

import rdl_pemix
from rdl_pemix.cli import options
from rdl_pemix.outputs import scratch_folder

_PICTURE = "rdl-pemix-demo.png"


def demo(
    epochs: Annotated[int, typer.Option(min=1, help="The most that the network trains for.")] = 8,
    out: Annotated[Path | None, typer.Option(help="Keep the data set in this folder.")] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Show how broken feeds are seen, priced and mended, on a synthetic shop."""
    from rdl_pemix.report.feed_plots import demo_picture
    from rdl_pemix.report.feeds import print_demo
    from rdl_pemix.study.demonstration import demonstrate

    typer.echo(
        "Synthetic data: it shows how the tool works, and says nothing about real databases.\n"
        "The default method learns what each customer of a generated shop will spend. Then the "
        "feed of orders\nbreaks for 90 days, in four ways. The model is not told.",
        err=True,
    )
    with scratch_folder() as scratch:
        shown = demonstrate(rdl_pemix.write_demo(out or scratch, overwrite=force), epochs)
    options.show(shown, as_json, print_demo)
    file = (out or Path()) / _PICTURE
    file.write_bytes(demo_picture(shown))
    typer.echo(f"Drew this in {file}", err=True)
