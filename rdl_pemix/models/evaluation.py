"""Predictions against their labels: overall and by group, beside the baselines, and whether they
can be taken at their word."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from scipy.stats import rankdata, t

from rdl_pemix.context.engine import CellReader, Context
from rdl_pemix.context.events import WholeColumn
from rdl_pemix.context.feature import Feature
from rdl_pemix.context.lags import label_query
from rdl_pemix.data.paths import KeyPath, child_steps
from rdl_pemix.data.tables import Database
from rdl_pemix.data.times import ALWAYS, format_moment, null_mask
from rdl_pemix.errors import InputError, require_known, warn
from rdl_pemix.models.baselines import baseline_predictions
from rdl_pemix.models.decisions import Decision
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.model_input import ModelInput
from rdl_pemix.models.spec import ModelSpec
from rdl_pemix.tasks.labels import Labels
from rdl_pemix.tasks.metrics import Metric

_Groups = Iterator[tuple[str, np.ndarray]]  # each with its name and its mask

_BINS = 10
_BIN_ROWS = 20
_TOP_SHARES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0)
_LEVELS = (0.5, 0.8, 0.9)
_MOST_PERIODS = 12
_FEWEST_GROUPS = 5


def labelled(data: ModelInput, split: str | None, protocol: str) -> tuple[str, Examples, Labels]:
    """The rows of a split that have a label. By default the `new` ones or, if none, the test's."""
    require_known(split or "new", ("train", "val", "test", "new"), "split")
    labels = data.new_labels() if split in (None, "new") else None
    if labels is not None and labels.known.any():
        data.task.refuse_leaks()
        split = "new"
        examples = data.examples(labels.rows, labels.times, protocol)
    elif split == "new":
        end = data.spec.data_until
        if end and data.spec.target.time_col:
            raise InputError(
                f"No label has come true since {format_moment(end)}, where the model's data ended. "
                "A forecast's label needs a whole window of newer rows."
            )
        raise InputError("This model does not record where its data ended. Choose --split test.")
    else:
        split = split or "test"
        examples, labels = data.of_split(split, protocol)
    if not labels.known.any():
        raise InputError(f"The {split} split has no labels. Choose --split val.")
    return split, examples.only(labels.known), labels.select(labels.known)


def evaluate(
    data: ModelInput,
    split: str,
    examples: Examples,
    labels: Labels,
    predict: Callable[[Examples], np.ndarray],
    decision: Decision,
) -> dict[str, Any]:
    """The content of an evaluation, as JSON values."""
    spec = data.spec
    task = data.task
    decision.check(spec.task_type)
    metric = examples.preprocessor.task_type.criterion
    train = _labels_learned_from(data)
    warn_if_learned(spec, split, labels)
    query = spec.preprocessor.schema.label_query or label_query(task, train)
    predictions = predict(examples)
    rules = baseline_predictions(examples, query, train)
    scores = {"model": predictions}
    if (own := decision.own_scores(data.whole, task.entities, labels)) is not None:
        rules["yours"] = scores["yours"] = own

    def scored(group: np.ndarray | slice) -> dict[str, Any]:
        of_group = labels.select(group)
        baselines = {name: metric.score(of_group, values[group]) for name, values in rules.items()}
        return {
            "rows": len(of_group),
            **_estimate(metric, of_group, predictions[group]),
            "baselines": baselines,
        }

    def by(groups: _Groups) -> list[dict[str, Any]]:
        return [{"group": name, **scored(group)} for name, group in groups if group.any()]

    known = np.isin(labels.rows, train.rows)
    return {
        "dataset": data.dataset.manifest.name,
        "task": task.manifest.name,
        "method": spec.method,
        "split": split,
        "metric": metric.name,
        **scored(slice(None)),
        "gains": {name: _gain(metric, labels, predictions, rule) for name, rule in rules.items()},
        "by_period": by(_periods(labels.times)) if spec.target.time_col else [],
        "by_nulls": by(_by_null_share(_null_shares(examples))),
        "by_novelty": by(iter([("known", known), ("new", ~known)])),
        "by_column": by(decision.groups(data.whole, task.entities, labels)),
        "column": decision.by,
        "choices": decision.choices(labels, scores, spec.own_time or spec.target.autocomplete),
        "then_and_now": _then_and_now(spec, labels, predictions) if split == "new" else None,
        **_reliability(spec, labels.values, predictions),
    }


def _then_and_now(
    spec: ModelSpec, labels: Labels, predictions: np.ndarray
) -> dict[str, Any] | None:
    """The test score that training reported beside that on new `labels`, by the same metric."""
    result = spec.result
    if result is None or result.test_rolling is None:
        return None
    metric = spec.task_type.metric
    now = _estimate(metric, labels, predictions)
    then = result.test_rolling
    verdict = "no clear difference"
    if now["low"] is not None and now["high"] is not None and not now["low"] <= then <= now["high"]:
        verdict = "better" if (then < now["low"]) == (metric.sign > 0) else "worse"
    period = [format_moment(end) for end in (labels.times.min(), labels.times.max())]
    return {
        "metric": metric.name,
        "then": {"score": then, "period": result.test_period},
        "now": now | {"period": period},
        "verdict": verdict,
    }


def count_learned(spec: ModelSpec, split: str, labels: Labels) -> int:
    """How many of a split's `labels` are of a period that the model learned from."""
    final = spec.result and spec.result.final
    if spec.last_label is not None and spec.target.time_col:
        # A final fit's last windows overlap those of labels that are dated after them.
        overlapping = labels.times < (spec.data_until if final and spec.data_until else ALWAYS)
        return int((overlapping | (labels.times <= spec.last_label)).sum())
    refitted = split == "val" and spec.result and spec.result.refitted
    return len(labels) if split == "train" or refitted or final else 0


def warn_if_learned(spec: ModelSpec, split: str, labels: Labels) -> None:
    """Warn if the model learned from the period of some of a split's `labels`."""
    if learned := count_learned(spec, split, labels):
        warn(
            f"{learned:,} of these {len(labels):,} labels are of a period that the model learned "
            "from, so its scores here are too good."
        )


def _labels_learned_from(data: ModelInput) -> Labels:
    """As far as this data set has them: a newer import has later split dates."""
    task = data.task
    last = data.spec.last_label
    labels = task.read("train")
    if last is not None and task.target.time_col:
        every = labels.followed_by(task.read("val")).followed_by(task.read("test"))
        labels = every.select(every.times <= last) if (every.times <= last).any() else labels
    return labels.select(task.trainable(labels))


def _margin(metric: Metric, labels: Labels, influence: Callable[[], np.ndarray]) -> float | None:
    """Half of a 95% interval over samples of entities."""
    groups = metric.effective_sample_size(labels)
    if groups < _FEWEST_GROUPS:
        return None
    return float(
        t.isf(0.025, groups - 1) * np.linalg.norm(influence()) * (groups / (groups - 1)) ** 0.5
    )


def _estimate(metric: Metric, labels: Labels, predictions: np.ndarray) -> dict[str, float | None]:
    value = metric.score(labels, predictions)
    margin = _margin(metric, labels, lambda: metric.influence(labels, predictions))
    if value is None or margin is None:
        return {"score": value, "low": None, "high": None}
    most = np.inf if metric.sign < 0 else 1.0
    return {"score": value, "low": max(value - margin, 0.0), "high": min(value + margin, most)}


def _gain(
    metric: Metric, labels: Labels, predictions: np.ndarray, rule: np.ndarray
) -> dict[str, Any]:
    """How much better than a rule, on the same rows. Above 0 is better, whatever the metric."""
    score = metric.score(labels, predictions)
    baseline = metric.score(labels, rule)
    gain = None if score is None or baseline is None else metric.sign * (score - baseline)

    def influence() -> np.ndarray:
        return metric.influence(labels, predictions) - metric.influence(labels, rule)

    margin = _margin(metric, labels, influence)
    if gain is None or margin is None:
        return {"gain": gain, "low": None, "high": None, "verdict": "too few to tell"}
    verdict = "better" if gain > 0 else "worse"
    if abs(gain) <= margin:
        verdict = "no clear difference"
    return {"gain": gain, "low": gain - margin, "high": gain + margin, "verdict": verdict}


def _reliability(spec: ModelSpec, labels: np.ndarray, predictions: np.ndarray) -> dict[str, Any]:
    """Each measure that the type of task allows, as JSON values.

    A multiclass prediction counts as the probability of its likeliest class. The classes of a
    multilabel one are pooled.
    """
    claims = spec.task_type.claims(labels, predictions)
    if claims is None:
        return {"calibration": [], "lift": [], "bias": None, "coverage": []}
    labels, predictions = claims
    coverage = []
    if spec.intervals:
        for level in filter(spec.intervals.supports, _LEVELS):
            low, high = spec.intervals.interval(predictions, level)
            covered = ((labels >= low) & (labels <= high)).mean()
            coverage.append({"level": level, "covered": covered, "width": (high - low).mean()})
    ranks = not spec.task_type.is_vector and labels.min() >= 0 and labels.any()
    return {
        "calibration": _calibration(labels, predictions),
        "lift": _lift(labels, predictions) if ranks else [],
        "bias": {"predicted": predictions.mean(), "observed": labels.mean()},
        "coverage": coverage,
    }


def _calibration(labels: np.ndarray, predictions: np.ndarray) -> list[dict[str, float]]:
    """Bins of about equal size. Equal predictions share one."""
    count = np.clip(len(predictions) // _BIN_ROWS, 1, _BINS)
    bins = (rankdata(predictions, "min") - 1) * count // len(predictions)
    return [
        {
            "rows": int(in_bin.sum()),
            "predicted": predictions[in_bin].mean(),
            "observed": labels[in_bin].mean(),
        }
        for in_bin in (bins == number for number in np.unique(bins))
    ]


def _lift(labels: np.ndarray, predictions: np.ndarray) -> list[dict[str, float]]:
    """The share of the labels' total that the highest predictions hold, with ties split evenly."""
    _, tie, sizes = np.unique(-predictions, return_inverse=True, return_counts=True)
    totals = np.bincount(tie, labels)
    rows = np.cumsum([0, *sizes]) / sizes.sum()
    held = np.cumsum([0, *totals]) / totals.sum()
    shares = [share for share in _TOP_SHARES if share * len(predictions) >= 1]
    return [
        {"top": share, "captured": captured, "lift": captured / share}
        for share, captured in zip(shares, np.interp(shares, rows, held).tolist(), strict=True)
    ]


class _NullCounts(CellReader):
    """Each row's NULLs, among some `columns` of each table."""

    def __init__(self, database: Database, columns: dict[str, list[str]]) -> None:
        self._tables = database.tables
        self._columns = columns

    def columns(self, features: Sequence[Feature]) -> list[WholeColumn]:
        table = self._tables[features[0].table]
        masks = (null_mask(table.column(name)) for name in self._columns[table.name])
        return [WholeColumn(sum(masks, np.zeros(len(table))))]


def _null_shares(examples: Examples) -> np.ndarray:
    """For each example, the share of NULLs in the entity's row and in the rows that referred to
    it by then, among the columns that the model reads."""
    database = examples.source
    target = examples.preprocessor.target
    kinds = examples.preprocessor.schema.kinds
    columns = {
        table: [name for name, kind in kinds.get(table, {}).items() if kind != "ignore"]
        for table in database.tables
    }
    row = KeyPath(target.entity_table)
    if target.autocomplete:
        columns[row.end] = [name for name in columns[row.end] if name != target.target_col]
    context = Context(database, _NullCounts(database, columns))
    (nulls,) = context.read([Feature(row, "nulls")], examples.queries).T
    cells = np.full(len(examples), float(len(columns[row.end])))
    for path in map(row.then, child_steps(database, row.end)):
        features = [Feature(path, "nulls", "sum"), Feature(path, None, "count")]
        child_nulls, children = context.read(features, examples.queries).T
        nulls += np.nan_to_num(child_nulls)
        cells += children * len(columns[path.end])
    return nulls / cells.clip(1)


def _periods(times: np.ndarray) -> _Groups:
    moments = np.unique(times)
    for period in np.array_split(moments, min(len(moments), _MOST_PERIODS)):
        ends = (format_moment(end) for end in period[[0, -1]])
        yield " to ".join(dict.fromkeys(ends)), (times >= period[0]) & (times <= period[-1])


def _by_null_share(shares: np.ndarray) -> _Groups:
    """Those without a NULL, then the others in thirds."""
    yield "none", shares == 0
    positive = shares[shares > 0]
    if not len(positive):
        return
    thirds = np.searchsorted(np.quantile(positive, [1 / 3, 2 / 3]), shares)
    groups = [(thirds == third) & (shares > 0) for third in np.unique(thirds[shares > 0])]
    ranges = [(shares[group].min(), shares[group].max()) for group in groups]
    digits = _distinguishing_digits({0.0, *(low for low, _ in ranges)})
    for group, ends in zip(groups, ranges, strict=True):
        yield " to ".join(dict.fromkeys(f"{end:.{digits}%}" for end in ends)), group


def _distinguishing_digits(shares: set[float]) -> int:
    """The fewest decimals, from one, at which all `shares` differ as percentages.

    >>> _distinguishing_digits({0, 0.25}), _distinguishing_digits({0, 0.0001, 0.00012})
    (1, 3)
    """
    return next(n for n in count(1) if len({f"{share:.{n}%}" for share in shares}) == len(shares))
