"""The commands that train and use models."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

import rdl_pemix
from rdl_pemix.cli import options
from rdl_pemix.cli.saved_models import (
    MovedTask,
    OwnMethod,
    OwnOptions,
    SavedModel,
    open_model,
    write_rows,
)
from rdl_pemix.outputs import MODEL_MARKER, check_output
from rdl_pemix.report.comparisons import print_comparison
from rdl_pemix.report.scores import print_run
from rdl_pemix.report.table_files import check_table_file

_METHODS = (
    "blend, rdl-stock, rdl, rdl-mim, rdl-gmm, rdl-pemix, rdl-carry, rdl-outages, context-pemix, "
    "constant, lightgbm or package.module:Class"
)


def train(
    dataset: options.Dataset,
    task: options.Task,
    method: Annotated[
        str | None, typer.Option(help=f"{_METHODS}. Default: blend, or rdl under --preset paper.")
    ] = None,
    preset: options.Preset = "default",
    seed: Annotated[int, typer.Option(min=0, help="One seed gives one result.")] = 0,
    epochs: options.Epochs = None,
    protocol: options.Protocol = None,
    ensemble: options.Ensemble = None,
    refit: options.Refit = False,
    final: Annotated[
        bool, typer.Option("--final", help="Once scored, learn again from all labels to the end.")
    ] = False,
    loss: Annotated[
        str | None, typer.Option(help="A regression aims at the median, the mean, or is poisson.")
    ] = None,
    tune: options.Tune = 0,
    settings: options.Settings = None,
    jobs: options.Jobs = None,
    device: options.Device = "auto",
    text_model: options.TextModel = None,
    column_types: options.ColumnTypes = None,
    out: Annotated[
        Path | None, typer.Option(help="Save the model here. A killed run resumes.")
    ] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train one method on one task, and report its scores."""
    from rdl_pemix.relational.predictors.named import default_method

    checkpoints = None
    if out:
        target = check_output(out, force, MODEL_MARKER)
        checkpoints = target.with_name(f"{target.name}.checkpoints")
    from rdl_pemix.relational.settings import given_settings
    from rdl_pemix.study.single import launched_processes

    given = options.parse_settings(settings, protocol, ensemble, refit)
    given = given_settings(given, loss=loss)
    model = rdl_pemix.train(
        dataset,
        task,
        method=options.with_options(default_method(preset) if method is None else method, given),
        preset=preset,
        seed=seed,
        epochs=epochs,
        settings=given,
        tune=tune,
        jobs=jobs,
        device=device,
        text_model=text_model,
        column_types=options.parse_pairs(column_types, "--column-type"),
        checkpoints=checkpoints,
        final=final,
        progress=True,
    )
    if launched_processes()[0]:  # under torchrun, the first process speaks for all
        return
    options.show(model.result.model_dump(), as_json, print_run)
    if out and checkpoints:
        model.save(out, overwrite=force)
        shutil.rmtree(checkpoints)
        typer.echo(f"Saved the model in {out}", err=True)


def compare(
    dataset: options.Dataset,
    task: options.Task,
    methods: Annotated[
        str, typer.Option(help=f"Comma-separated, each with a LABEL= if you like: {_METHODS}.")
    ] = "all",
    baseline: Annotated[
        str | None, typer.Option(help="The label to compare with. Default: rdl, or the first.")
    ] = None,
    seeds: options.Seeds = 3,
    inject: Annotated[
        str, typer.Option(help="Remove cells first, as in rt:0.5,n-mnar:0.8,none.")
    ] = "none",
    outage: Annotated[
        str, typer.Option(help="Remove cells after training, as in columns:0.5,u-mcar:0.7.")
    ] = "",
    preset: options.Preset = "default",
    epochs: options.Epochs = None,
    protocol: options.Protocol = None,
    ensemble: options.Ensemble = None,
    refit: options.Refit = False,
    tune: options.Tune = 0,
    settings: options.Settings = None,
    jobs: options.Jobs = None,
    device: options.Device = "auto",
    text_model: options.TextModel = None,
    column_types: options.ColumnTypes = None,
    scheduler: options.Scheduler = None,
    out: Annotated[Path | None, typer.Option(help="Keep runs and reports here; resumes.")] = None,
    as_json: options.Json = False,
) -> None:
    """Train several methods over several seeds, and say which differences are clear.

    --set LABEL.NAME=VALUE changes one method alone.
    """
    given = options.parse_settings(settings, protocol, ensemble, refit)
    comparison = rdl_pemix.compare(
        dataset,
        task,
        methods=options.labelled_methods(methods, given, bool(outage)),
        baseline=baseline,
        seeds=seeds,
        inject=inject.split(","),
        outage=outage.split(",") if outage else (),
        out=out,
        scheduler=scheduler,
        preset=preset,
        epochs=epochs,
        settings=given,
        tune=tune,
        jobs=jobs,
        device=device,
        text_model=text_model,
        column_types=options.parse_pairs(column_types, "--column-type"),
        progress=True,
    )
    options.show(comparison.to_dict(), as_json, print_comparison)
    options.end_study(comparison.to_dict(), out)


def predict(
    model: SavedModel,
    dataset: options.Dataset,
    out: Annotated[Path, typer.Option(help="A .csv or .parquet file.")],
    at: Annotated[
        str | None,
        typer.Option(help="An ISO 8601 time. Default: the first one after the latest event."),
    ] = None,
    split: Annotated[str | None, typer.Option(help="val or test: the task's own rows.")] = None,
    protocol: Annotated[
        str, typer.Option(help="rolling, or frozen to hide rows after the test cut.")
    ] = "rolling",
    task: MovedTask = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for each class.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Refuse if a column has drifted since training.")
    ] = False,
    label: Annotated[bool, typer.Option("--label", help="With --split, add the label.")] = False,
    interval: Annotated[
        float | None, typer.Option(help="Add a regression's interval of this level, such as 0.9.")
    ] = None,
    population: Annotated[
        str, typer.Option(help="all entities; flag those that the task is about; or only those.")
    ] = "all",
    method: OwnMethod = None,
    settings: OwnOptions = None,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write a saved model's predictions: entity, time and prediction."""
    check_table_file(out, force)
    from rdl_pemix.database.opening import open_dataset
    from rdl_pemix.relational.model.prediction_table import Extras

    loaded, extras = (
        open_model(model, method, settings, device),
        Extras(probabilities, label, interval, population),
    )
    opened = open_dataset(dataset)
    parts = loaded._tables(opened, split, at, protocol, task, strict, extras)
    write_rows(parts, out, force, as_json, loaded._access | opened.access)
