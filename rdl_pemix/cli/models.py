"""The commands that train models, use them and look into them."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rdl_pemix
from rdl_pemix.cli import options
from rdl_pemix.errors import InputError, listed
from rdl_pemix.outputs import MODEL_MARKER, check_output, check_page
from rdl_pemix.report.rendering import say
from rdl_pemix.report.report import Report
from rdl_pemix.report.table_files import check_table_file, write_table_file

if TYPE_CHECKING:
    import pandas as pd

_METHODS = (
    "blend, rdl-stock, rdl, rdl-mim, rdl-gmm, rdl-pemix, rdl-carry, rdl-outages, context-pemix, "
    "constant, lightgbm or package.module:Class"
)

_SavedModel = Annotated[Path, typer.Argument(help="A folder that train --out wrote.")]
_MovedTask = Annotated[str | None, typer.Option(help="The model's task, if it has moved.")]
_OwnMethod = Annotated[
    str | None, typer.Option(help="For a model of your own class: its package.module:Class.")
]
_OwnOptions = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="With --method, its options again."),
]
_Keep = Annotated[
    list[str] | None,
    typer.Option(metavar="TABLE.COLUMN,...", help="Read these, even if they seem overwritten."),
]
_Html = Annotated[Path | None, typer.Option(help="Also write a page with plots.")]
_Remedy = Annotated[str, typer.Option(help="auto mends broken feeds, and none does not.")]
_MaxAge = Annotated[
    float | None, typer.Option(metavar="DAYS", help="Refuse if the last event is older.")
]
_Out = Annotated[
    str, typer.Option(help="A .csv or .parquet file; a SQLite or DuckDB file, or a Postgres URL.")
]
_Table = Annotated[str | None, typer.Option(help="In a database. Default: predictions.")]
_Reasons = Annotated[int, typer.Option(min=0, help="Add so many reasons for each row, in words.")]
_Accept = Annotated[bool, typer.Option("--accept", help="Answer however much a broken feed costs.")]
_Strict = Annotated[bool, typer.Option("--strict", help="Refuse any finding, even a mended one.")]
_At = Annotated[str | None, typer.Option(help="An ISO 8601 time.")]


def train(
    dataset: options.DatasetArgument,
    task: options.TaskArgument,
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
        bool, typer.Option(help="Once scored, learn again from all labels to the end.")
    ] = True,
    loss: Annotated[
        str | None, typer.Option(help="A regression aims at the median, the mean, or is poisson.")
    ] = None,
    tune: options.Tune = 0,
    settings: options.SettingsOption = None,
    jobs: options.Jobs = None,
    device: options.Device = "auto",
    text_model: options.TextModel = None,
    column_types: options.ColumnTypes = None,
    keep: _Keep = None,
    out: Annotated[
        Path | None, typer.Option(help="Save the model here. A killed run resumes.")
    ] = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train one method on one task, and report its scores."""
    from rdl_pemix.models.estimators.methods import default_method

    checkpoints = None
    if out:
        target = check_output(out, force, MODEL_MARKER)
        checkpoints = target.with_name(f"{target.name}.checkpoints")
    from rdl_pemix.report.scores import print_run
    from rdl_pemix.settings import given_settings
    from rdl_pemix.study.train import launched_processes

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
        keep=_names(keep),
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
    dataset: options.DatasetArgument,
    task: options.TaskArgument,
    methods: Annotated[
        str | None,
        typer.Option(
            help=f"Comma-separated, each with a LABEL= if you like: {_METHODS}. "
            "Default: the five networks, constant, lightgbm and blend."
        ),
    ] = None,
    encoders: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="A grid, as in mean,mim,pemix. --methods adds rivals."),
    ] = None,
    backbones: Annotated[
        list[str] | None,
        typer.Option(metavar="NAMES", help="The grid's other side, as in sage,relgnn,hgt."),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="The label to compare with. Default: rdl, or the first.")
    ] = None,
    seeds: options.SeedsOption = 3,
    inject: Annotated[
        str, typer.Option(help="Remove cells first, as in rt:0.5,n-mnar:0.8,none.")
    ] = "none",
    outage: Annotated[
        str, typer.Option(help="Break feeds after training, as in columns:0.5,rows:0.7.")
    ] = "",
    preset: options.Preset = "default",
    epochs: options.Epochs = None,
    protocol: options.Protocol = None,
    ensemble: options.Ensemble = None,
    refit: options.Refit = False,
    tune: options.Tune = 0,
    settings: options.SettingsOption = None,
    jobs: options.Jobs = None,
    device: options.Device = "auto",
    text_model: options.TextModel = None,
    column_types: options.ColumnTypes = None,
    keep: _Keep = None,
    scheduler: options.Scheduler = None,
    out: Annotated[Path | None, typer.Option(help="Keep runs and reports here; resumes.")] = None,
    as_json: options.Json = False,
) -> None:
    """Train several methods over several seeds, and say which differences are clear.

    --set LABEL.NAME=VALUE changes one method alone.
    """
    from rdl_pemix.report.comparisons import print_comparison
    from rdl_pemix.study.factors import Factors

    factors = Factors(_names(encoders), _names(backbones))
    given = options.parse_settings(settings, protocol, ensemble, refit)
    comparison = rdl_pemix.compare(
        dataset,
        task,
        methods=options.labelled_methods(methods, factors.methods(), given, bool(outage)),
        encoders=factors.encoders,
        backbones=factors.backbones,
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
        keep=_names(keep),
        progress=True,
    )
    options.show(comparison.to_dict(), as_json, print_comparison)
    options.end_study(comparison.to_dict(), out)


def predict(
    model: _SavedModel,
    dataset: options.DatasetArgument,
    out: _Out,
    table: _Table = None,
    ids: Annotated[
        str | None, typer.Option(metavar="A,B|FILE", help="Answer only for these ids.")
    ] = None,
    reasons: _Reasons = 0,
    at: Annotated[
        str | None,
        typer.Option(help="An ISO 8601 time. Default: the first one after the latest event."),
    ] = None,
    split: Annotated[str | None, typer.Option(help="val or test: the task's own rows.")] = None,
    protocol: Annotated[
        str, typer.Option(help="rolling, or frozen to hide rows after the test cut.")
    ] = "rolling",
    task: _MovedTask = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for each class.")
    ] = False,
    strict: _Strict = False,
    label: Annotated[bool, typer.Option("--label", help="With --split, add the label.")] = False,
    interval: Annotated[
        float | None, typer.Option(help="Add a regression's interval of this level, such as 0.9.")
    ] = None,
    population: Annotated[
        str | None,
        typer.Option(help="only the entities that the task is about (default); all; or flag them."),
    ] = None,
    remedy: _Remedy = "auto",
    accept: _Accept = False,
    max_age: _MaxAge = None,
    method: _OwnMethod = None,
    settings: _OwnOptions = None,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write a saved model's predictions: entity, time and prediction."""
    from rdl_pemix.models.delivery import Destination

    destination = Destination(out, table, force)
    destination.check()
    from rdl_pemix.models.guard import Policy
    from rdl_pemix.models.ids import ID_FILES
    from rdl_pemix.models.model_input import open_for
    from rdl_pemix.models.prediction_table import Extras

    loaded = _open_model(model, method, settings, device)
    chosen: Path | list[str] | None = None
    if ids is not None:
        chosen = Path(ids) if Path(ids).suffix.lower() in ID_FILES else _names([ids])
    extras = Extras(probabilities, label, interval, population, chosen, reasons)
    opened = open_for(loaded._spec, dataset)
    policy = Policy(strict, remedy, accept, max_age)
    verdict, chunks = loaded._predict_in_chunks(opened, split, at, protocol, task, policy, extras)
    write = partial(loaded._deliver, destination=destination, extras=extras, access=opened.access)
    _write_rows(chunks, write, str(destination), as_json, verdict.as_json())


def check(
    model: _SavedModel,
    dataset: options.DatasetArgument,
    at: _At = None,
    strict: _Strict = False,
    remedy: _Remedy = "auto",
    max_age: _MaxAge = None,
    html: _Html = None,
    task: _MovedTask = None,
    method: _OwnMethod = None,
    settings: _OwnOptions = None,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Find broken feeds and price them, without predicting. Status 2 if predict would refuse."""
    if html:
        check_page(html, force)
    loaded = _open_model(model, method, settings, device)
    report = loaded.check(dataset, at=at, task=task, strict=strict, remedy=remedy, max_age=max_age)
    _show(report, html, force, as_json)
    if report.refusal:
        raise InputError(report.refusal)


def refresh(
    dataset: Annotated[Path, typer.Argument(help="A folder that import wrote.")],
    task: options.TaskArgument,
    source: Annotated[str, typer.Option(help="Today's tables, as for import.")],
    model: Annotated[Path, typer.Option(help="The model's folder. The first run makes it.")],
    out: _Out,
    table: _Table = None,
    html: _Html = None,
    method: Annotated[
        str | None, typer.Option(help="Default: that of the present model, or blend.")
    ] = None,
    settings: options.SettingsOption = None,
    keep: _Keep = None,
    reasons: _Reasons = 0,
    accept: _Accept = False,
    max_age: _MaxAge = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """For a scheduler: import, score what was delivered, check the feeds, train, and predict."""
    given = options.parse_settings(settings, None, None, False)
    report = rdl_pemix.refresh(
        dataset,
        task,
        source=source,
        model=model,
        out=out,
        table=table,
        html=html,
        method=options.with_options(method, given) if method else None,
        settings=given,
        keep=_names(keep),
        reasons=reasons,
        accept=accept,
        max_age=max_age,
        device=device,
        progress=True,
    )
    _show(report, None, False, as_json)


def evaluate(
    model: _SavedModel,
    dataset: options.DatasetArgument,
    split: Annotated[
        str | None,
        typer.Option(
            help="val, test, or new for labels that came true after the model's data ended. "
            "Default: new if there are any, else test."
        ),
    ] = None,
    protocol: Annotated[str, typer.Option(help="rolling or frozen.")] = "rolling",
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Break it down by a column of the entity.")
    ] = None,
    versus: Annotated[
        str | None, typer.Option(metavar="COLUMN|FILE", help="Your own score, to set beside it.")
    ] = None,
    top: Annotated[int | None, typer.Option(min=1, help="What the top so many catch.")] = None,
    threshold: Annotated[float | None, typer.Option(help="What those from it up catch.")] = None,
    html: _Html = None,
    task: _MovedTask = None,
    method: _OwnMethod = None,
    settings: _OwnOptions = None,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Score a saved model beside the baselines: by period and by NULLs, with its calibration."""
    if html:
        check_page(html, force)
    loaded = _open_model(model, method, settings, device)
    evaluation = loaded.evaluate(
        dataset,
        split=split,
        protocol=protocol,
        task=task,
        by=by,
        versus=versus,
        top=top,
        threshold=threshold,
    )
    _show(evaluation, html, force, as_json)


def explain(
    model: _SavedModel,
    dataset: options.DatasetArgument,
    entity: Annotated[
        list[str] | None, typer.Option(help="An id, to give its reasons in words. Repeatable.")
    ] = None,
    at: _At = None,
    html: _Html = None,
    task: _MovedTask = None,
    method: _OwnMethod = None,
    settings: _OwnOptions = None,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Say which tables and columns a saved model relies on, and why an entity gets its value."""
    if html:
        check_page(html, force)
    loaded = _open_model(model, method, settings, device)
    explanation = loaded.explain(dataset, entity=entity, at=at, task=task, progress=True)
    _show(explanation, html, force, as_json)


def features(
    dataset: options.DatasetArgument,
    task: options.TaskArgument,
    out: Annotated[Path, typer.Option(help="A .csv or .parquet file.")],
    split: Annotated[str | None, typer.Option(help="train, val or test. Default: all.")] = None,
    at: Annotated[str | None, typer.Option(help="All entities at this ISO 8601 time.")] = None,
    settings: options.SettingsOption = None,
    column_types: options.ColumnTypes = None,
    keep: _Keep = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write a task's named features and labels, for any other tool."""
    check_table_file(out, force)
    from rdl_pemix.datasets.opening import open_together
    from rdl_pemix.models.feature_table import feature_tables

    given = options.parse_settings(settings, None, None, False)
    kinds = options.parse_pairs(column_types, "--column-type")
    opened, asked = open_together(dataset, task)
    chunks = feature_tables(opened, asked, split, at, given, kinds, _names(keep))
    write = partial(
        write_table_file, path=out, overwrite=force, access=opened.access | asked.access
    )
    _write_rows(chunks, write, str(out), as_json)


def _names(given: list[str] | None) -> list[str]:
    """Of an option that can be repeated, or hold several names between commas."""
    return [name.strip() for option in given or () for name in option.split(",")]


def _open_model(
    path: Path, method: str | None, settings: list[str] | None, device: str
) -> "rdl_pemix.Model":
    given = options.parse_settings(settings, None, None, False)
    user_method = options.with_options(method, given) if method else None
    if given:
        raise InputError(f"--set {listed(given)}: a saved model keeps its settings.")
    return rdl_pemix.load(path, device=device, method=user_method)


def _write_rows(
    chunks: Iterable["pd.DataFrame"],
    write: Callable[[Iterable["pd.DataFrame"]], None],
    out: str,
    as_json: bool,
    details: dict[str, Any] | None = None,
) -> None:
    """Write tables whose last column of dates is the time, and say what was written.

    The `details` go into the JSON.
    """
    sizes = []
    moments = set[str]()

    def counted() -> Iterator["pd.DataFrame"]:
        for chunk in chunks:
            sizes.append(len(chunk))
            times = chunk.select_dtypes("datetime").iloc[:, -1].dropna()
            if len(times):
                moments.update(map(str, times.agg(["min", "max"])))
            yield chunk

    write(counted())
    first = min(moments, default=None)
    last = max(moments, default=None)
    written = {"rows": sum(sizes), "first": first, "last": last, "out": out} | (details or {})
    when = f" for {' to '.join(dict.fromkeys((first, last)))}" if first and last else ""
    options.show(written, as_json, lambda _: say(f"Wrote {sum(sizes):,} rows{when} to {out}"))


def _show(findings: Report, html: Path | None, force: bool, as_json: bool) -> None:
    options.show(findings.to_dict(), as_json, lambda _: print(findings))
    if html:
        findings.save_html(html, overwrite=force)
        typer.echo(f"Wrote {html}", err=True)
