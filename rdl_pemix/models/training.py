"""One run: fitting an estimator, and only then its test scores."""

import copy
import resource
import sys
import time
from dataclasses import dataclass, replace

import numpy as np

from rdl_pemix.data.times import format_moment
from rdl_pemix.errors import warn
from rdl_pemix.memory import require_memory
from rdl_pemix.migrations.tasks import corrected
from rdl_pemix.missingness.feeds.search import table_profiles
from rdl_pemix.models.baselines import baseline_predictions
from rdl_pemix.models.calibration import Calibration, ConformalIntervals
from rdl_pemix.models.concealment import concealed
from rdl_pemix.models.estimators.protocol import Curve, Estimator, Resources, predict
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.model import Model
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.models.spec import ModelSpec, Result
from rdl_pemix.models.splits import Splits
from rdl_pemix.report.scores import baseline_name
from rdl_pemix.settings import PROTOCOLS, Settings, changed_settings
from rdl_pemix.tasks.metrics import MAE
from rdl_pemix.tasks.population import activity_of, label_tables


@dataclass
class Trained:
    """A fitted estimator that has seen no test label."""

    estimator: Estimator
    train: Examples  # what it last learned from
    seed: int
    curve: Curve
    prepare_s: float
    val: float
    by_criterion: float  # the validation score that choices go by
    calibration: Calibration | None
    intervals: ConformalIntervals | None
    earlier: "Trained | None" = None  # of a refit: the fit that was validated

    @property
    def preprocessor(self) -> Preprocessor:
        return self.train.preprocessor

    def predict(self, examples: Examples) -> np.ndarray:
        predictions = predict(self.estimator, examples)
        return self.calibration.apply(predictions) if self.calibration else predictions


def prepare(splits: Splits, template: Estimator, settings: Settings) -> tuple[Examples, Examples]:
    """The training and validation examples of a run. Refuses one for which memory would run out."""
    train, val = splits.for_fit(settings)
    needs = template.for_run(settings, Resources("cpu")).memory(train)
    require_memory(f"The method {template.name}", needs, "Change that, or free some memory.")
    return train, val


def fit_method(
    splits: Splits,
    template: Estimator,
    settings: Settings,
    seed: int,
    resources: Resources,
    examples: tuple[Examples, Examples] | None = None,
) -> Trained:
    """Fit a copy of `template`, and score it on validation before any refit.

    `examples` are those of `prepare`, if it has been called.
    """
    estimator = template.for_run(settings, resources)
    started = time.perf_counter()
    train, val = examples or prepare(splits, template, settings)
    ready = time.perf_counter()
    estimator.fit(train, val, seed)
    fit_s = time.perf_counter() - ready

    task_type = train.preprocessor.task_type
    labels = val.labelled()
    predictions = predict(estimator, val)
    score = task_type.metric.score(labels, predictions) or 0.0
    calibration = None
    if settings.calibrate:
        calibration = Calibration.fit(task_type, labels.values, predictions)
    trained = Trained(
        estimator=estimator,
        train=train,
        seed=seed,
        curve=estimator.curve or Curve([score], [fit_s]),
        prepare_s=splits.seconds + ready - started + estimator.prepare_s,
        val=score,
        by_criterion=task_type.criterion.score(labels, predictions) or 0.0,
        calibration=calibration,
        intervals=ConformalIntervals.fit(task_type, labels.values, predictions),
    )
    return _refitted(trained, splits.for_refit(train, val), val) if settings.refit else trained


def score_on_validation(splits: Splits, trained: Trained) -> float:
    """Of a fitted estimator on other data, as after an outage."""
    preprocessor = trained.preprocessor
    examples = splits.examples("val", preprocessor, preprocessor.settings.protocol)
    return splits.metric.score(splits.labels["val"], trained.predict(examples)) or 0.0


def score_on_test(
    splits: Splits, trained: Trained, preset: str
) -> tuple[Result, dict[str, np.ndarray]]:
    """The run's result, and its test predictions under each protocol."""
    task = splits.task
    test = splits.labels["test"]
    preprocessor = trained.preprocessor
    estimator = trained.estimator
    rolling = {split: splits.examples(split, preprocessor, "rolling") for split in splits.labels}
    predictions = dict.fromkeys(PROTOCOLS, trained.predict(rolling["test"]))
    if test.times.max() > task.test_time + 1:
        predictions["frozen"] = trained.predict(splits.examples("test", preprocessor, "frozen"))
    scores = {f"test_{p}": splits.metric.score(test, predictions[p]) for p in PROTOCOLS}
    changed = changed_settings(preprocessor.settings, preset, estimator.defaults)
    period = [format_moment(end) for end in (test.times.min(), test.times.max())]
    result = Result(
        dataset=task.dataset.manifest.name,
        task=task.manifest.name,
        method=estimator.name,
        preset=preset,
        seed=trained.seed,
        metric=splits.metric.name,
        protocol=preprocessor.settings.protocol,
        val=trained.val,
        test_frozen=scores["test_frozen"],
        test_rolling=scores["test_rolling"],
        test_period=period if task.target.time_col else None,
        nmae=_nmae(splits, {"val": trained.val, **scores}) if splits.metric == MAE else None,
        settings=changed | estimator.plain_options,
        best_epoch=trained.curve.best + 1,
        val_by_epoch=trained.curve.scores,
        prepare_s=round(trained.prepare_s, 2),
        train_epoch_s=round(float(np.median(trained.curve.seconds)), 3),
        peak_rss_mb=_peak_rss_mb(),
        column_types={name: dict(kinds) for name, kinds in preprocessor.schema.kinds.items()},
        overwritten=splits.overwritten,
        injection=splits.injection,
        injected_share=splits.injected_share,
        loss=preprocessor.task_type.loss if preprocessor.task_type.is_number else None,
        refitted=trained.earlier is not None,
        timeless=task.target.time_col is None,
        **estimator.details(rolling),
    )
    return result, predictions


def model_of(splits: Splits, trained: Trained, preset: str, final: bool) -> Model:
    """The fitted estimator with its scores, and with all that it needs to predict elsewhere.

    Once it is scored, a `final` one learns again from all labels up to the end of the data. It
    keeps the earlier fits, to answer for the splits that it has then learned.
    """
    result, _ = score_on_test(splits, trained, preset)
    result.baselines = _score_baselines(splits, trained)
    validated = None
    if trained.earlier:
        validated = _model(splits, trained.earlier, result.model_copy(update={"refitted": False}))
    scored = _model(splits, trained, result, validated)
    if not final:
        return scored
    refitted = _refitted(trained, *splits.for_fit(trained.preprocessor.settings, to_the_end=True))
    last_label = format_moment(refitted.train.queries.times.max())
    return _model(splits, refitted, result.model_copy(update={"final": last_label}), scored)


def spec_of(splits: Splits, estimator: Estimator, train: Examples) -> ModelSpec:
    """What a model needs in order to ask another data set what `train` asks this one."""
    task = splits.task
    preprocessor = train.preprocessor
    return ModelSpec(
        method=estimator.name,
        options=estimator.plain_options,
        preprocessor=preprocessor,
        task=task.dataset.reference_to(task.unbound),
        definition=task.manifest,
        split_times=(task.dataset.val_time, task.dataset.test_time),
        import_schema=task.dataset.import_schema,
        label_time=int(splits.labels["val"].times[0]),
        own_time=task.asks_at_own_time(splits.labels["train"]),
        label_tables=label_tables(task.manifest, task.database),
        activity=activity_of(task.manifest, task.database),
        entity_where=task.manifest.entity_where,
        remakes_labels=True,
        sql=corrected(task.manifest).sql,
        profiles=table_profiles(splits.database, preprocessor.schema, preprocessor.cut),
        data_until=task.data_end,
        last_label=int(train.queries.times.max()),
    )


def _refitted(trained: Trained, train: Examples, val: Examples) -> Trained:
    estimator = copy.copy(trained.estimator)
    estimator.refit(train, val, trained.seed)
    return replace(trained, estimator=estimator, train=train, earlier=trained)


def _model(
    splits: Splits, trained: Trained, result: Result, first_fit: Model | None = None
) -> Model:
    task = splits.task
    spec = spec_of(splits, trained.estimator, trained.train)
    spec.calibration = trained.calibration
    spec.intervals = trained.intervals
    spec.result = result
    held = None if task.unbound.path else task.unbound
    return Model(concealed(spec, task.database), trained.estimator, task.access, held, first_fit)


def _score_baselines(splits: Splits, trained: Trained) -> dict[str, dict[str, float | None]]:
    """Of the rules that apply on validation, fitted on the labels that the model had. Warns if one
    of them is better there."""
    preprocessor = trained.preprocessor
    scores: dict[str, dict[str, float | None]] = {}
    for key, split, protocol in (
        ("val", "val", preprocessor.settings.protocol),
        ("test_frozen", "test", "frozen"),
        ("test_rolling", "test", "rolling"),
    ):
        learnt = (trained.earlier or trained) if split == "val" else trained
        examples = splits.examples(split, learnt.preprocessor, protocol)
        rules = baseline_predictions(examples, splits.label_query, learnt.train.labelled())
        if split == "val":
            _warn_if_beaten(splits, trained, rules)
        for name in list(scores) or rules:
            predictions = rules.get(name, rules["constant"])
            scores.setdefault(name, {})[key] = splits.metric.score(
                splits.labels[split], predictions
            )
    return scores


def _warn_if_beaten(splits: Splits, trained: Trained, rules: dict[str, np.ndarray]) -> None:
    metric = trained.preprocessor.task_type.criterion
    scores = {name: metric.score(splits.labels["val"], rules[name]) or 0.0 for name in rules}
    best = max(scores, key=lambda name: metric.sign * scores[name])
    lead = metric.sign * (trained.by_criterion - scores[best])
    if lead <= 0 and trained.estimator.name != "constant":
        warn(
            f"The model does not beat the baseline {baseline_name(best)!r} on validation: "
            f"{metric.title} {trained.by_criterion:.3f} against {scores[best]:.3f}. Prefer "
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
