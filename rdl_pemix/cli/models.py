"""The commands that train and use models."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

import rdl_pemix
from rdl_pemix.cli import options
from rdl_pemix.outputs import COMPARISON_MARKER, MODEL_MARKER, check_output
from rdl_pemix.report.scores import print_comparison, print_run

_METHODS = "rdl-stock, rdl, rdl-mim, rdl-gmm or rdl-pemix"


def demo(
    seeds: options.Seeds = 2,
    epochs: options.Epochs = 5,
    out: Annotated[Path | None, typer.Option(help="Keep the data set in this folder.")] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Compare the five methods on a small synthetic database."""
    from rdl_pemix.database.demo import DEMO_TASK

    typer.echo(
        "Synthetic data: a generated shop in which neighbouring stores lost most customer details."
        "\nIt shows how the tool works, and says nothing about real databases.",
        err=True,
    )
    with tempfile.TemporaryDirectory() as scratch:
        dataset = rdl_pemix.write_demo(out or scratch, overwrite=force)
        comparison = rdl_pemix.compare(
            dataset, DEMO_TASK, seeds=seeds, epochs=epochs, progress=True
        )
    options.show(comparison.to_dict(), as_json, print_comparison)


def train(
    dataset: options.Dataset,
    task: options.Task,
    method: Annotated[str, typer.Option(help=f"{_METHODS}.")] = "rdl-pemix",
    preset: options.Preset = "default",
    seed: Annotated[int, typer.Option(min=0, help="One seed gives one result.")] = 0,
    epochs: options.Epochs = None,
    device: options.Device = "auto",
    text_model: options.TextModel = None,
    column_types: options.ColumnTypes = None,
    out: Annotated[Path | None, typer.Option(help="Save the model in this folder.")] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train one method on one task, and report its scores."""
    if out:
        check_output(out, force, MODEL_MARKER)
    model = rdl_pemix.train(
        dataset,
        task,
        method=method,
        preset=preset,
        seed=seed,
        epochs=epochs,
        device=device,
        text_model=text_model,
        column_types=options.parse_pairs(column_types, "--column-type"),
        progress=True,
    )
    if out:
        model.save(out, overwrite=force)
        typer.echo(f"Saved the model in {out}", err=True)
    options.show(model.result.model_dump(), as_json, print_run)


def compare(
    dataset: options.Dataset,
    task: options.Task,
    methods: Annotated[str, typer.Option(help=f"Comma-separated: {_METHODS}.")] = "all",
    seeds: options.Seeds = 3,
    inject: Annotated[
        str, typer.Option(help="Remove cells first, as in rt:0.5,n-mnar:0.8,none.")
    ] = "none",
    preset: options.Preset = "default",
    epochs: options.Epochs = None,
    device: options.Device = "auto",
    text_model: options.TextModel = None,
    column_types: options.ColumnTypes = None,
    out: Annotated[Path | None, typer.Option(help="Save the results in this folder.")] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train several methods over several seeds, and report mean and spread."""
    from rdl_pemix.relational.settings import METHODS

    if out:
        check_output(out, force, COMPARISON_MARKER)
    comparison = rdl_pemix.compare(
        dataset,
        task,
        methods=METHODS if methods == "all" else [name.strip() for name in methods.split(",")],
        seeds=seeds,
        inject=inject.split(","),
        preset=preset,
        epochs=epochs,
        device=device,
        text_model=text_model,
        column_types=options.parse_pairs(column_types, "--column-type"),
        progress=True,
    )
    options.show(comparison.to_dict(), as_json, print_comparison)
    if out:
        comparison.save(out, overwrite=force)


def predict(
    model: Annotated[Path, typer.Argument(help="A folder that train --out wrote.")],
    dataset: options.Dataset,
    out: Annotated[Path, typer.Option(help="A .csv or .parquet file.")],
    at: Annotated[
        str | None,
        typer.Option(help="An ISO 8601 time. Default: just after the database's latest row."),
    ] = None,
    split: Annotated[str | None, typer.Option(help="val or test: the task's own rows.")] = None,
    protocol: Annotated[
        str, typer.Option(help="rolling, or frozen to hide rows after the test cut.")
    ] = "rolling",
    task: Annotated[str | None, typer.Option(help="For --split, if the task has moved.")] = None,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write a saved model's predictions: entity, time and prediction."""
    from rdl_pemix.report.table_files import check_table_file, write_table_file

    check_table_file(out, force)
    predictions = rdl_pemix.load(model, device=device).predict(
        dataset, split=split, at=at, protocol=protocol, task=task
    )
    write_table_file(predictions, out, force)
    first, last = map(str, predictions.iloc[:, -2].agg(["min", "max"]))
    written = {"rows": len(predictions), "first": first, "last": last, "out": str(out)}
    when = first if first == last else f"{first} to {last}"
    options.show(
        written, as_json, lambda _: print(f"Wrote {len(predictions):,} rows for {when} to {out}")
    )
