"""`refresh`: all that a scheduler does with a new export, in one step."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rdl_pemix.cache import digest
from rdl_pemix.data.dataset import Dataset
from rdl_pemix.data.manifests import IMPORT_RECORD, TaskManifest
from rdl_pemix.data.tables import read_for_model
from rdl_pemix.data.times import NEVER, format_moment
from rdl_pemix.datasets.importer import SCHEMA_FILE, import_database
from rdl_pemix.errors import InputError, gathered_warnings, listed, warn
from rdl_pemix.models.delivery import Destination
from rdl_pemix.models.estimators.methods import MethodLike
from rdl_pemix.models.files import read_model
from rdl_pemix.models.guard import Policy
from rdl_pemix.models.model import Model, load
from rdl_pemix.models.model_input import label_definition
from rdl_pemix.models.prediction_table import Extras
from rdl_pemix.outputs import MODEL_MARKER, check_output, check_page, sole_writer
from rdl_pemix.report.history import History
from rdl_pemix.report.scores import format_score
from rdl_pemix.settings import Settings
from rdl_pemix.sources.frames import Frames
from rdl_pemix.study.history import Log, Run
from rdl_pemix.study.train import train

_CLEARLY = 2  # standard errors


def refresh(
    dataset: str | Path,
    task: str | Path,
    *,
    source: str | Path | Frames,
    model: str | Path,
    out: str | Path,
    table: str | None = None,
    html: str | Path | None = None,
    method: MethodLike | None = None,
    settings: Mapping[str, Any] | None = None,
    keep: Sequence[str] = (),
    reasons: int = 0,
    accept: bool = False,
    max_age: float | None = None,
    device: str = "auto",
    progress: bool = False,
) -> History:
    """Import a new export, score what was delivered before, check the feeds, train, and predict.

    The new model replaces the old one unless it is clearly worse, or a feed is still broken. On the
    same data a second run changes nothing. The history is kept in the folder MODEL.history.

    Args:
        dataset: A folder that `import_database` wrote. Its schema file is used again.
        task: A task's name in it, or its folder.
        source: Today's tables, as in `import_database`.
        model: The model's folder. The first run makes it.
        out: Where the predictions go, as in `Model.predict`. A file is replaced.
        table: As in `Model.predict`.
        html: A page to write, with plots of the history.
        method: As in `train`. By default that of the present model, with its settings.
        settings: As in `train`.
        keep: As in `train`.
        reasons: As in `Model.predict`.
        accept: Take changed feeds for the truth: train on them, and refuse nothing.
        max_age: As in `Model.predict`.
        device: As in `train`.
        progress: Show progress on standard error.

    Returns:
        The `History` of all runs.

    Example:
        >>> import rdl_pemix
        >>> source = rdl_pemix.write_demo("demo", customers=150, overwrite=True) / "db"
        >>> shop = rdl_pemix.import_database(source, "live", overwrite=True)
        >>> question = {"entity": "customers", "events": "orders", "days": 30}
        >>> task = rdl_pemix.define_task(shop, "buys", **question, overwrite=True)
        >>> places = {"source": source, "model": "live-model", "out": "buys.sqlite"}
        >>> history = rdl_pemix.refresh("live", "buys", **places, method="lightgbm")
        >>> history.runs()[["outcome", "promoted", "rows"]].values.tolist()
        [['delivered', True, 150]]
    """
    folder = Path(dataset).expanduser()
    if not (folder / IMPORT_RECORD).is_file():
        raise InputError(
            f"{dataset} is not a folder that `import` wrote. Import once, and add a task."
        )
    Dataset.read(folder).find_task(task)
    place = check_output(model, True, MODEL_MARKER)
    destination = Destination(out, table, overwrite=True)
    destination.check()
    if destination.is_a_file_in(source):
        raise InputError(f"The next run would learn from {out} as a table. Put it elsewhere.")
    policy = Policy(accept=accept, max_age=max_age)
    policy.check()
    if html:
        check_page(html, overwrite=True)
    with sole_writer(place):
        import_database(source, folder, schema=folder / SCHEMA_FILE, overwrite=True)
        data = Dataset.read(folder)
        asked = data.find_task(task)
        log = Log(place)
        choices = repr([method, settings, keep, reasons, accept, str(destination)])
        content = read_for_model(data).digest, asked.manifest.model_dump_json()
        run: Run = {"question": _question(asked.manifest), "data": digest([*content, choices])[:16]}
        old = _present_model(place, device, method)
        last = log.runs[-1] if log.runs else {}
        is_repeat = (last.get("data"), last.get("outcome")) == (run["data"], "delivered")
        is_repeat = is_repeat and bool(old) and destination.exists()

        def trained() -> Model:
            options: dict[str, Any] = {"method": method, "settings": settings}
            if old and method is None:
                options = _as_before(old, data, settings or {}, keep)
            return train(data, asked, **options, keep=keep, device=device, progress=progress)

        if old and is_repeat:
            if max_age is not None and (refusal := old.check(data, max_age=max_age).refusal):
                raise InputError(refusal)
            current = old
        else:
            current = _choose(old, trained, data, log, run, policy, task)
        if not is_repeat and run["outcome"] == "delivered":
            _deliver(current, place, data, log, run, destination, policy, reasons, task)
        history = History(
            _content(current, log, is_repeat, destination), data.access | asked.access
        )
        if html and not (is_repeat and Path(html).expanduser().exists()):
            history.save_html(html, overwrite=True)
    if run.get("outcome") == "refused":
        raise InputError(run["note"])
    return history


def _question(task: TaskManifest) -> str:
    return digest([repr(label_definition(task))])[:8]


def _present_model(place: Path, device: str, method: MethodLike | None) -> Model | None:
    if not (place / MODEL_MARKER).exists():
        return None
    stored = read_model(place)
    is_users = any(":" in str(name) for name in (stored.method, *stored.options.values()))
    return load(place, device=device, method=method if is_users else None)


def _as_before(
    old: Model, data: Dataset, changes: Mapping[str, Any], keep: Sequence[str]
) -> dict[str, Any]:
    """The options of `train` that gave the `old` model, with some `changes` to its settings."""
    result = old.result
    settings = {n: value for n, value in result.settings.items() if n in Settings.model_fields}
    arguments = {name: value for name, value in result.settings.items() if name not in settings}
    kinds = {f"{t}.{c}": kind for t, of in result.column_types.items() for c, kind in of.items()}
    present = read_for_model(data).feature_names().keys() - {*keep, *result.overwritten}
    return {
        "method": {"method": result.method, **arguments},
        "preset": result.preset,
        "settings": settings | dict(changes),
        "column_types": {name: kind for name, kind in kinds.items() if name in present},
    }


def _choose(
    old: Model | None,
    trained: Callable[[], Model],
    data: Dataset,
    log: Log,
    run: Run,
    policy: Policy,
    task: str | Path,
) -> Model:
    """The model to predict with. The `run` gets the findings, and why it is that one."""
    run |= {"outcome": "delivered", "promoted": True, "findings": 0}
    if old is None:
        return trained()
    if old._spec.definition and _question(old._spec.definition) != run["question"]:
        run["note"] = "The task was changed, so the old model and its scores do not count."
        return trained()
    with gathered_warnings():  # training and predicting say the same
        try:
            today = old._input(data, task)
        except InputError as error:
            if not policy.accept:
                raise InputError(f"{error} To train a model without it, pass --accept.") from error
            run["note"] = f"The old model cannot read these data: {error}"
            return trained()
        examples = today.at(None)
        time = format_moment(examples.queries.times.max())
        is_forecast = not (today.spec.own_time or today.spec.target.autocomplete)
        log.refuse_an_older_export(time if is_forecast else format_moment(today.whole.now()))
        verdict = old._guard(today, examples, policy, None)
        spoilt = [each for each in verdict.breaks if each.spoils(today.task.manifest, today.whole)]
        stretches = [] if policy.accept else [(each.since, each.until) for each in spoilt]
        log.score(today, run["question"], stretches)
    findings = verdict.breaks
    names = [each.name for each in findings]
    run |= {"findings": len(findings), "broken": listed(names) if names else None}
    if verdict.refusal:
        note = "\n".join([verdict.refusal, *(each.in_words() for each in findings)])
        run |= {"outcome": "refused", "time": time, "promoted": False, "note": note}
        log.record(run | {"model": old.name}, data.access)
        return old
    # A new model would take the damage for the truth, and see no break to mend.
    is_mended = verdict.remedy != "none" and any(each.until == NEVER for each in findings)
    if is_mended and not policy.accept:
        run |= {"promoted": False, "note": "No model is trained while a feed has to be mended."}
        return old
    new = trained()
    for each in findings:
        warn(each.in_words())
    if not policy.accept and (how := _worse(new, old, data, task)):
        run |= {"promoted": False, "note": how}
        return old
    return new


def _worse(new: Model, old: Model, data: Dataset, task: str | Path) -> str | None:
    """How, if the `new` model is clearly worse on its test rows, which no first fit has learnt."""
    with gathered_warnings():
        inputs = [model._first_fit or model for model in (new, old)]
        examples, labels = inputs[0]._input(data, task).of_split("test")
        rival = inputs[1]._input(data, task)
        if rival.spec.task_type.classes != examples.preprocessor.task_type.classes:
            return None
        ours = inputs[0]._predict(examples)
        theirs = inputs[1]._predict(rival.examples(labels.rows, labels.times, "rolling", "test"))
    metric = examples.preprocessor.task_type.criterion
    score, rival_score = (metric.score(labels, predictions) for predictions in (ours, theirs))
    if score is None or rival_score is None:
        return None
    error = np.linalg.norm(metric.influence(labels, ours) - metric.influence(labels, theirs))
    if metric.sign * (rival_score - score) <= _CLEARLY * error:
        return None
    return (
        f"The new model was clearly worse on {len(labels):,} rows: {metric.title} "
        f"{format_score(score)} against {format_score(rival_score)}."
    )


def _deliver(
    model: Model,
    place: Path,
    data: Dataset,
    log: Log,
    run: Run,
    destination: Destination,
    policy: Policy,
    reasons: int,
    task: str | Path,
) -> None:
    """Each step is whole or absent, and the record comes last, so that a killed run is redone."""
    spec = model._spec
    extras = Extras(spec.task_type.is_vector, False, None, None, None, reasons)
    verdict, parts = model._predict_in_chunks(data, None, None, "rolling", task, policy, extras)
    predictions = pd.concat(parts, ignore_index=True)
    check = verdict.as_json()
    times = (
        predictions[spec.target.time_col] if spec.target.time_col else pd.Series([pd.Timestamp(0)])
    )
    numbers = predictions.select_dtypes("float")
    is_single = not (spec.task_type.is_vector or spec.task_type.top_k)
    run |= {
        "time": str(times.max()).removesuffix(" 00:00:00"),
        "model": model.name,
        "rows": len(predictions),
        "mean_prediction": float(numbers.iloc[:, -1].mean()) if is_single else None,
        "remedy": check["remedy"],
        "expected_score": check["expected_score"],
    }
    model._deliver([predictions], destination, extras, data.access)
    log.keep(run, predictions, data.access)
    if run["promoted"]:
        model.save(place, overwrite=True)
    log.record(run, data.access)


def _content(model: Model, log: Log, is_repeat: bool, destination: Destination) -> dict[str, Any]:
    scored = [run for run in log.runs if run["shipped_score"] is not None]
    return {
        "task": model.result.task,
        "metric": model.result.metric,
        "model": model.name,
        "promoted": bool(log.runs[-1]["promoted"]) and not is_repeat,
        "changed": not is_repeat,
        "out": str(destination),
        "shipped": [{"time": run["time"], "score": run["shipped_score"]} for run in scored],
        "runs": log.runs,
    }
