"""The command that shows an outage, and what wins it back, on a synthetic shop."""

from pathlib import Path
from typing import Annotated

import typer

import rdl_pemix
from rdl_pemix.cli import options
from rdl_pemix.outputs import scratch_folder

_PICTURE = "rdl-pemix-demo.png"
_OUTAGES = "columns:0.5", "u-mcar:0.7", "rt:0.5"


def demo(
    seeds: options.SeedsOption = 3,
    epochs: options.Epochs = 8,
    out: Annotated[Path | None, typer.Option(help="Keep the data set in this folder.")] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Show what an outage costs, and what each method wins back, on a synthetic shop."""
    from rdl_pemix.datasets.demo import DEMO_TASK
    from rdl_pemix.report.comparison_plots import outage_plot

    typer.echo(
        "Synthetic data: it shows how the tool works, and says nothing about real databases.\n"
        "Four methods learn what each customer of a generated shop will spend. Then cells go NULL:"
        "\nhalf of the columns (columns:0.5), 70% at random (u-mcar:0.7), or whole regions "
        "(rt:0.5).",
        err=True,
    )
    with scratch_folder() as scratch:
        comparison = rdl_pemix.compare(
            rdl_pemix.write_demo(out or scratch, overwrite=force),
            DEMO_TASK,
            outage=_OUTAGES,
            seeds=seeds,
            settings={"epochs": epochs, "ensemble": 1, "text_dimensions": 16},
            progress=True,
        ).to_dict()
    from rdl_pemix.report.comparisons import print_recoveries

    options.show(comparison, as_json, print_recoveries)
    if picture := outage_plot(comparison, "png"):
        file = (out or Path()) / _PICTURE
        file.write_bytes(picture)
        typer.echo(f"Drew this in {file}", err=True)
