"""The commands that look into a model, or into what it reads."""

from pathlib import Path
from typing import Annotated

import typer

from rdl_pemix.cli import options
from rdl_pemix.cli.saved_models import (
    MovedTask,
    OwnMethod,
    OwnOptions,
    SavedModel,
    open_model,
    write_rows,
)
from rdl_pemix.outputs import check_page
from rdl_pemix.report.report import Report
from rdl_pemix.report.table_files import check_table_file

_Html = Annotated[Path | None, typer.Option(help="Also write a page with plots.")]
_At = Annotated[str | None, typer.Option(help="An ISO 8601 time.")]


def evaluate(
    model: SavedModel,
    dataset: options.Dataset,
    split: Annotated[
        str | None,
        typer.Option(
            help="val, test, or new for labels that came true after the model's data ended. "
            "Default: new if there are any, else test."
        ),
    ] = None,
    protocol: Annotated[str, typer.Option(help="rolling or frozen.")] = "rolling",
    html: _Html = None,
    task: MovedTask = None,
    method: OwnMethod = None,
    settings: OwnOptions = None,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Score a saved model beside the baselines: by period and by NULLs, with its calibration."""
    if html:
        check_page(html, force)
    loaded = open_model(model, method, settings, device)
    _show(loaded.evaluate(dataset, split=split, protocol=protocol, task=task), html, force, as_json)


def explain(
    model: SavedModel,
    dataset: options.Dataset,
    entity: Annotated[
        list[str] | None, typer.Option(help="An id, to give its reasons in words. Repeatable.")
    ] = None,
    at: _At = None,
    html: _Html = None,
    task: MovedTask = None,
    method: OwnMethod = None,
    settings: OwnOptions = None,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Say which tables and columns a saved model relies on, and why an entity gets its value."""
    if html:
        check_page(html, force)
    loaded = open_model(model, method, settings, device)
    found = loaded.explain(dataset, entity=entity, at=at, task=task, progress=True)
    _show(found, html, force, as_json)


def features(
    dataset: options.Dataset,
    task: options.Task,
    out: Annotated[Path, typer.Option(help="A .csv or .parquet file.")],
    split: Annotated[str | None, typer.Option(help="train, val or test. Default: all.")] = None,
    at: Annotated[str | None, typer.Option(help="All entities at this ISO 8601 time.")] = None,
    settings: options.Settings = None,
    column_types: options.ColumnTypes = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write a task's named features and labels, for any other tool."""
    check_table_file(out, force)
    from rdl_pemix.database.opening import open_together
    from rdl_pemix.study.features import feature_tables

    given = options.parse_settings(settings, None, None, False)
    kinds = options.parse_pairs(column_types, "--column-type")
    opened, asked = open_together(dataset, task)
    parts = feature_tables(opened, asked, split, at, given, kinds)
    write_rows(parts, out, force, as_json, opened.access | asked.access)


def _show(findings: Report, html: Path | None, force: bool, as_json: bool) -> None:
    options.show(findings.to_dict(), as_json, lambda _: print(findings))
    if html:
        findings.save_html(html, overwrite=force)
        typer.echo(f"Wrote {html}", err=True)
