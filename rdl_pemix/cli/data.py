"""The commands that read, describe, fill and write databases."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

import rdl_pemix
from rdl_pemix.cli import options
from rdl_pemix.outputs import check_page
from rdl_pemix.report.datasets import DECISIONS_TITLE, print_import, print_task
from rdl_pemix.report.filling import ImputationReport

_SOURCES = "a folder of CSV or Parquet files, a SQLite or DuckDB file, or a postgresql:// URL"
_NAMES = "TABLE.COLUMN,..."

_SchemaOption = Annotated[Path | None, typer.Option(help="A schema file, whole or in part.")]
_Encoding = Annotated[
    str | None, typer.Option(help="Of CSV files, such as cp1252. Default: utf-8.")
]
_Decimal = Annotated[str | None, typer.Option(help="'.' or ',', where numbers leave it open.")]
_DateOrder = Annotated[str | None, typer.Option(help="dmy or mdy, where dates leave it open.")]


def audit(
    source: Annotated[str, typer.Argument(help=f"A RelBench data set, {_SOURCES}.")],
    task: Annotated[str | None, typer.Option(help="Relate NULLs to its training labels.")] = None,
    html: Annotated[Path | None, typer.Option(help="Also write a page with plots.")] = None,
    schema: _SchemaOption = None,
    encoding: _Encoding = None,
    decimal: _Decimal = None,
    date_order: _DateOrder = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Measure a database's NULLs: how many, where, when, and whether they cluster."""
    if html:
        check_page(html, force)
    report = rdl_pemix.audit(
        source, task=task, schema=schema, encoding=encoding, decimal=decimal, date_order=date_order
    )
    options.show(report.to_dict(), as_json, lambda _: print(report))
    if html:
        report.save_html(html, overwrite=force)
        typer.echo(f"Wrote {html}", err=True)


def import_(
    source: Annotated[str, typer.Argument(help=f"One file, {_SOURCES}.")],
    out: Annotated[Path, typer.Option(help="The data set's folder.")],
    schema: _SchemaOption = None,
    encoding: _Encoding = None,
    decimal: _Decimal = None,
    date_order: _DateOrder = None,
    include: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Also read this view, Parquet folder or .txt file. Repeatable."
        ),
    ] = None,
    entity: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]COLUMN", help="Give an id column a table. Repeatable."),
    ] = None,
    time: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Date a table by it, even if a number. Repeatable."),
    ] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Turn files or a database into a RelBench data set that keeps your ids."""
    if not as_json:  # the report ends with that list
        warnings.filterwarnings("ignore", DECISIONS_TITLE)
    record = rdl_pemix.import_database(
        source,
        out,
        schema=schema,
        encoding=encoding,
        decimal=decimal,
        date_order=date_order,
        include=include or (),
        entities=entity or (),
        times=time or (),
        overwrite=force,
    )
    options.show(record, as_json, print_import)
    file = out / "schema.yaml"
    typer.echo(f"The schema is drawn in {out / 'schema.svg'}.", err=True)
    typer.echo(f"Wrote {out}. To change it, edit {file} and add: --schema {file} --force", err=True)


def task(
    dataset: options.DatasetArgument,
    name: Annotated[str, typer.Argument(help="The new task's name.")],
    entity: Annotated[str | None, typer.Option(help="The table to predict for.")] = None,
    events: Annotated[str | None, typer.Option(help="The dated table to look ahead in.")] = None,
    days: Annotated[int | None, typer.Option(min=1, help="How far to look ahead.")] = None,
    predict: Annotated[
        str,
        typer.Option(
            help="any, none (churn), count, distinct, sum, mean, min, max, days-until or items."
        ),
    ] = "any",
    column: Annotated[
        str | None, typer.Option(help="The events' column, for distinct, sum, mean, min and max.")
    ] = None,
    threshold: Annotated[
        str | None, typer.Option(help="Makes a number yes or no: 3 for at least 3, or '<0.5'.")
    ] = None,
    items: Annotated[
        str | None, typer.Option(metavar="TABLE", help="What --predict items recommends.")
    ] = None,
    top_k: Annotated[int | None, typer.Option(min=1, help="How many items. Default: 10.")] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(help="Count only events that meet status=paid, or SQL. Repeatable."),
    ] = None,
    entity_where: Annotated[
        list[str] | None, typer.Option(help="Ask only about entities that meet it. Repeatable.")
    ] = None,
    label: Annotated[str | None, typer.Option(help="The name of the labels' column.")] = None,
    via: Annotated[
        str | None,
        typer.Option(help="The foreign key, if there are several; or KEY,KEY for either."),
    ] = None,
    active_days: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="Label only entities with an event this recently; 0 for all. Default"
            ": all, or for --predict none, the usual time between events.",
        ),
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="Instead of --events: a file of ids, dates and labels.")
    ] = None,
    schema: Annotated[Path | None, typer.Option(help="A schema file for --labels.")] = None,
    encoding: _Encoding = None,
    decimal: _Decimal = None,
    date_order: _DateOrder = None,
    include: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="For --labels, as for `import`.")
    ] = None,
    outcome: Annotated[
        str | None, typer.Option(help="Instead: SQL on each row, as it stands --days later.")
    ] = None,
    autocomplete: Annotated[
        str | None, typer.Option(metavar="TABLE.COLUMN", help="Instead: a column to fill in.")
    ] = None,
    manifest: Annotated[
        Path | None, typer.Option(help="Instead: a RelBench task manifest.")
    ] = None,
    hide: Annotated[
        list[str] | None,
        typer.Option(metavar="TABLE.COLUMN", help="Keep a column from models. Repeatable."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Default: DATASET/tasks/NAME.")] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Define what to predict, and print the question with its labels' count and balance."""
    from rdl_pemix.data.dataset import Dataset
    from rdl_pemix.datasets.opening import is_source

    if out is None and is_source(dataset):
        Dataset.read(dataset)  # which refuses it, since a source cannot keep a task
    summary = rdl_pemix.define_task(
        dataset,
        name,
        entity=entity,
        events=events,
        days=days,
        predict=predict,
        column=column,
        where=where or (),
        via=via,
        active_days=active_days,
        entity_where=entity_where or (),
        threshold=threshold,
        items=items,
        top_k=top_k,
        label=label,
        labels=labels,
        schema=schema,
        encoding=encoding,
        decimal=decimal,
        date_order=date_order,
        include=include or (),
        outcome=outcome,
        autocomplete=autocomplete,
        manifest=manifest,
        hide=hide or (),
        out=out,
        overwrite=force,
    )
    options.show(summary, as_json, print_task)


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
    schema: _SchemaOption = None,
    encoding: _Encoding = None,
    decimal: _Decimal = None,
    date_order: _DateOrder = None,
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
    typer.echo(f"Wrote {out} and {html}" if html else f"Wrote {out}", err=True)


def _split(lists: list[str]) -> list[str]:
    return [name.strip() for names in lists for name in names.split(",") if name.strip()]
