"""One run: fitting a method, and only then its test scores."""

import resource
import sys
import time
from dataclasses import dataclass, replace

import numpy as np

from rdl_pemix.data.times import format_moment
from rdl_pemix.errors import warn
from rdl_pemix.memory import require_memory
from rdl_pemix.migrations.tasks import corrected
from rdl_pemix.missingness.drift import longest_pauses, watch_columns
from rdl_pemix.models.baselines import baseline_predictions
from rdl_pemix.models.calibration import Calibration, ConformalIntervals
from rdl_pemix.models.concealment import concealed
from rdl_pemix.models.estimators.protocol import Method, Resources
from rdl_pemix.models.examples import Examples, inputs_of, unpack
from rdl_pemix.models.inputs import Inputs
from rdl_pemix.models.model import Model
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.models.spec import ModelSpec, Result
from rdl_pemix.models.splits import Splits
from rdl_pemix.report.scores import METRIC_NAMES, baseline_name
from rdl_pemix.settings import PROTOCOLS, Settings, changed_settings
from rdl_pemix.tasks.metrics import Curve, score, sign
from rdl_pemix.tasks.population import activity_of, label_tables


@dataclass
class Trained:
    """A fitted method that has seen no test label."""

    method: Method
    basis: Preprocessor
    seed: int
    val: float
    curve: Curve
    prepare_s: float
    by_criterion: float = 0.0  # the validation score that choices go by
    calibration: Calibration | None = None
    errors: ConformalIntervals | None = None

    def predict(self, inputs: Inputs) -> np.ndarray:
        found = np.concatenate([self.method.predict(Examples(part)) for part in inputs.chunks()])
        return self.calibration.apply(found) if self.calibration else found


def require_room(method: Method, train: Examples) -> None:
    """Refuse a fit for which memory would run out."""
    needs = method.memory(inputs_of(train))
    require_memory(f"The method {method.name}", needs, "Change that, or free some memory.")


def fit_method(
    splits: Splits, template: Method, settings: Settings, seed: int, resources: Resources
) -> Trained:
    """Fit a fresh copy of `template`, and score it on validation before any refit."""
    method = template.fresh(resources)
    started = time.perf_counter()
    train, val = splits.for_fit(settings)
    require_room(template, train)
    ready = time.perf_counter()
    method.fit(train, val, seed)
    seconds = time.perf_counter() - ready
    (inputs, labels) = unpack(val)
    prepare_s = splits.seconds + ready - started + method.prepare_s
    trained = Trained(method, inputs.basis, seed, 0, method.curve, prepare_s)
    found = trained.predict(inputs)
    output = inputs.basis.output
    trained.val = score(splits.metric, labels, found) or 0.0
    trained.by_criterion = score(output.criterion, labels, found) or 0.0
    trained.errors = ConformalIntervals.fit(output, labels.values, found)
    if settings.calibrate:
        trained.calibration = Calibration.fit(output, labels.values, found)
    if not trained.curve.scores:
        trained.curve = Curve([trained.val], [seconds])
    if settings.refit:
        train, val = splits.for_fit(settings, until="test")
        method.refit(train, val, seed)
        trained.basis = inputs_of(train).basis
    return trained


def score_on_validation(splits: Splits, trained: Trained) -> float:
    """Of a fitted method on other data, as after an outage."""
    inputs = splits.inputs("val", trained.basis, trained.basis.settings.protocol)
    return score(splits.metric, splits.labels["val"], trained.predict(inputs)) or 0.0


def score_on_test(
    splits: Splits, trained: Trained, preset: str
) -> tuple[Result, dict[str, np.ndarray]]:
    """The run's result, and its test predictions under each protocol."""
    task = splits.task
    test = splits.labels["test"]
    basis = trained.basis
    method = trained.method
    rolling = {split: splits.inputs(split, basis, "rolling") for split in splits.labels}
    predictions = dict.fromkeys(PROTOCOLS, trained.predict(rolling["test"]))
    if test.times.max() > task.test_time + 1:
        predictions["frozen"] = trained.predict(splits.inputs("test", basis, "frozen"))
    scores = {f"test_{p}": score(splits.metric, test, predictions[p]) for p in PROTOCOLS}
    result = Result(
        dataset=task.dataset.manifest.name,
        task=task.manifest.name,
        method=method.name,
        preset=preset,
        seed=trained.seed,
        metric=splits.metric,
        protocol=basis.settings.protocol,
        val=trained.val,
        test_frozen=scores["test_frozen"],
        test_rolling=scores["test_rolling"],
        nmae=_nmae(splits, {"val": trained.val, **scores}) if splits.metric == "mae" else None,
        settings=changed_settings(basis.settings, preset, method.defaults) | method.plain_options,
        best_epoch=trained.curve.best + 1,
        val_by_epoch=trained.curve.scores,
        prepare_s=round(trained.prepare_s, 2),
        train_epoch_s=round(float(np.median(trained.curve.seconds)), 3),
        peak_rss_mb=_peak_rss_mb(),
        column_types={name: dict(kinds) for name, kinds in basis.schema.kinds.items()},
        injection=splits.injection,
        injected_share=splits.injected_share,
        timeless=task.target.time_col is None,
        **method.details(rolling),
    )
    return result, predictions


def model_of(splits: Splits, trained: Trained, preset: str, final: bool = False) -> Model:
    """The fitted method with its scores, and with all that it needs to predict elsewhere.

    Once it is scored, a `final` one learns again from all labels up to the end of the data. It
    keeps the first fit, to answer for the splits that it has then learned.
    """
    result = score_on_test(splits, trained, preset)[0]
    settings = trained.basis.settings
    result.baselines = _baseline_scores(splits, trained.basis)
    _warn_if_beaten(splits, trained)
    train, _ = splits.for_fit(settings, "test" if settings.refit else "val")
    scored = _model(splits, trained, inputs_of(train), result)
    if not final:
        return scored
    train, val = splits.for_fit(settings, "end")
    refitted = replace(trained, method=trained.method.snapshot())
    refitted.method.refit(train, val, trained.seed)
    last_label = format_moment(inputs_of(train).asked.times.max())
    result = result.model_copy(update={"final": last_label})
    return _model(splits, refitted, inputs_of(train), result, scored)


def _model(
    splits: Splits, trained: Trained, inputs: Inputs, result: Result, first_fit: Model | None = None
) -> Model:
    """The model of a method that was last fitted on `inputs`."""
    spec = spec_of(splits, trained.method, inputs)
    spec.watches = watch_columns(splits.data.database, spec.database, inputs.cut)
    spec.pauses = longest_pauses(splits.data.database, spec.database, inputs.cut)
    spec.calibration = trained.calibration
    spec.errors = trained.errors
    spec.result = result
    held = None if splits.task.unbound.path else splits.task.unbound
    spec = concealed(spec, splits.task.database)
    return Model(spec, trained.method, inputs.basis.repair, splits.task.access, held, first_fit)


def spec_of(splits: Splits, method: Method, train: Inputs) -> ModelSpec:
    """What a model needs in order to ask another data set what `train` asks this one."""
    task = splits.task
    basis = train.basis
    return ModelSpec(
        method=method.name,
        options=method.plain_options,
        settings=basis.settings,
        task=task.dataset.reference_to(task.unbound),
        definition=task.manifest,
        split_times=(task.dataset.val_time, task.dataset.test_time),
        target=basis.target,
        database=basis.schema,
        output=basis.output,
        label_time=int(splits.labels["val"].times[0]),
        label_tables=label_tables(task.manifest, task.database),
        activity=activity_of(task.manifest, task.database),
        entity_where=task.manifest.entity_where,
        sql=corrected(task.manifest).sql,
        data_until=task.data_end,
        last_label=int(train.asked.times.max()),
    )


def _baseline_scores(splits: Splits, basis: Preprocessor) -> dict[str, dict[str, float | None]]:
    scores: dict[str, dict[str, float | None]] = {}
    for key, split, protocol in (
        ("val", "val", basis.settings.protocol),
        ("test_frozen", "test", "frozen"),
        ("test_rolling", "test", "rolling"),
    ):
        inputs = splits.inputs(split, basis, protocol)
        labels = splits.labels[split]
        found = baseline_predictions(inputs, splits.label_query, splits.labels["train"])
        for name in list(scores) or found:  # those that apply on validation
            values = found.get(name, found["constant"])
            scores.setdefault(name, {})[key] = score(splits.metric, labels, values)
    return scores


def _warn_if_beaten(splits: Splits, trained: Trained) -> None:
    basis = trained.basis
    own = trained.by_criterion
    metric = trained.basis.output.criterion
    inputs = splits.inputs("val", basis, basis.settings.protocol)
    direction = sign(metric)
    rules = baseline_predictions(inputs, splits.label_query, splits.labels["train"])
    scores = {name: score(metric, splits.labels["val"], rules[name]) or 0.0 for name in rules}
    best = max(scores, key=lambda name: direction * scores[name])
    if direction * (own - scores[best]) <= 0 and trained.method.name != "constant":
        warn(
            f"The model does not beat the baseline {baseline_name(best)!r} on validation: "
            f"{METRIC_NAMES[metric]} {own:.3f} against {scores[best]:.3f}. Prefer "
            "that rule, or give the model more labels or better columns."
        )


def _nmae(splits: Splits, scores: dict[str, float | None]) -> dict[str, float | None]:
    """RelBench's measure. Its deviation is of all training labels, even those left out here."""
    labels = splits.task.read("train")
    values = labels.values[labels.known]
    deviation = float(values.std(ddof=1)) if len(values) > 1 else 0
    return {
        name: mae / deviation if deviation and mae is not None else None
        for name, mae in scores.items()
    }


def _peak_rss_mb() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // (2**20 if sys.platform == "darwin" else 2**10)
