"""Predictions against their labels: overall and by group, beside the baselines, and whether they
can be taken at their word."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np
from scipy.stats import rankdata, t

from rdl_pemix.data.tables import Table
from rdl_pemix.data.times import format_moment, null_mask
from rdl_pemix.data.visibility import last_visible
from rdl_pemix.errors import InputError, require_known, warn
from rdl_pemix.features.history import Events, History
from rdl_pemix.features.lags import label_query
from rdl_pemix.models.baselines import baseline_predictions
from rdl_pemix.models.inputs import Inputs
from rdl_pemix.models.model_input import ModelInput
from rdl_pemix.models.spec import ModelSpec
from rdl_pemix.tasks.labels import Labels
from rdl_pemix.tasks.metrics import Metric, effective_sample_size, influence, score, sign

_BINS = 10
_BIN_ROWS = 20
_TOP_SHARES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0)
_LEVELS = (0.5, 0.8, 0.9)

_MOST_PERIODS = 12
_FEWEST_GROUPS = 5
_Groups = Iterator[tuple[str, np.ndarray]]


def reliability(spec: ModelSpec, labels: np.ndarray, found: np.ndarray) -> dict[str, Any]:
    """Each measure that the type of task allows, as JSON values.

    A multiclass prediction counts as the probability of its likeliest class. The classes of a
    multilabel one are pooled.
    """
    kind = spec.target.task_type
    if kind == "recommendation":
        return {"calibration": [], "lift": [], "bias": None, "coverage": []}
    if kind == "multiclass_classification":
        labels = found.argmax(1) == labels
        found = found.max(1)
    labels = labels.astype(float).ravel()
    found = found.ravel()
    coverage = []
    for level in filter(spec.errors.supports, _LEVELS) if spec.errors else ():
        assert spec.errors is not None
        low, high = spec.errors.interval(found, level)
        covered = ((labels >= low) & (labels <= high)).mean()
        coverage.append({"level": level, "covered": covered, "width": (high - low).mean()})
    ranks = not kind.startswith("multi") and labels.min() >= 0 and labels.any()
    return {
        "calibration": _calibration(labels, found),
        "lift": _lift(labels, found) if ranks else [],
        "bias": {"predicted": found.mean(), "observed": labels.mean()},
        "coverage": coverage,
    }


def _calibration(labels: np.ndarray, found: np.ndarray) -> list[dict[str, float]]:
    """Bins of about equal size. Equal predictions share one."""
    count = np.clip(len(found) // _BIN_ROWS, 1, _BINS)
    bins = (rankdata(found, "min") - 1) * count // len(found)
    return [
        {"rows": int(own.sum()), "predicted": found[own].mean(), "observed": labels[own].mean()}
        for own in (bins == number for number in np.unique(bins))
    ]


def _lift(labels: np.ndarray, found: np.ndarray) -> list[dict[str, float]]:
    """The share of the labels' total that the highest predictions hold, with ties split evenly."""
    _, tie, sizes = np.unique(-found, return_inverse=True, return_counts=True)
    rows, held = (np.cumsum([0, *v]) / v.sum() for v in (sizes, np.bincount(tie, labels)))
    shares = [share for share in _TOP_SHARES if share * len(found) >= 1]
    return [
        {"top": share, "captured": part, "lift": part / share}
        for share, part in zip(shares, np.interp(shares, rows, held).tolist(), strict=True)
    ]


def labelled(
    questioner: ModelInput, split: str | None, protocol: str
) -> tuple[str, Inputs, Labels]:
    """The rows of a split that have a label. By default the `new` ones or, if none, the test's."""
    require_known(split or "new", ("train", "val", "test", "new"), "split")
    if split in (None, "new") and (labels := questioner.new_labels()).known.any():
        questioner.task.refuse_leaks()
        split = "new"
        inputs = questioner.inputs(labels.rows, labels.times, protocol)
    elif split == "new":
        end = questioner.spec.data_until
        raise InputError(
            f"No label has come true since {format_moment(end)}, where the model's data ended. "
            "A forecast's label needs a whole window of newer rows."
            if end and questioner.spec.target.time_col
            else "This model does not record where its data ended. Choose --split test."
        )
    else:
        inputs, labels = questioner.of_split(split := split or "test", protocol)
    if not labels.known.any():
        raise InputError(f"The {split} split has no labels. Choose --split val.")
    return split, inputs.select(labels.known), labels.select(labels.known)


def evaluate(
    questioner: ModelInput,
    split: str,
    inputs: Inputs,
    labels: Labels,
    predict: Callable[[Inputs], np.ndarray],
) -> dict[str, Any]:
    """The content of an evaluation, as JSON values."""
    spec = questioner.spec
    task = questioner.task
    metric = inputs.basis.output.criterion
    train = _labels_learned_from(questioner)
    warn_if_learned(spec, split, labels)
    query = spec.database.label_query or label_query(task, train)
    found = predict(inputs)
    rules = baseline_predictions(inputs, query, train)

    def scored(part: np.ndarray | slice) -> dict[str, Any]:
        own = labels.select(part)
        baselines = {name: score(metric, own, values[part]) for name, values in rules.items()}
        return {"rows": len(own), **_estimate(metric, own, found[part]), "baselines": baselines}

    def by(groups: _Groups) -> list[dict[str, Any]]:
        return [{"group": name, **scored(part)} for name, part in groups if part.any()]

    known = np.isin(labels.rows, train.rows)
    return {
        "dataset": questioner.dataset.manifest.name,
        "task": task.manifest.name,
        "method": spec.method,
        "split": split,
        "metric": metric,
        **scored(slice(None)),
        "gains": {name: _gain(metric, labels, found, rule) for name, rule in rules.items()},
        "by_period": by(_periods(labels.times)) if spec.target.time_col else [],
        "by_nulls": by(_by_null_share(null_shares(inputs))),
        "by_novelty": by(iter([("known", known), ("new", ~known)])),
        **reliability(spec, labels.values, found),
    }


def null_shares(inputs: Inputs) -> np.ndarray:
    """For each question, the share of NULLs in the entity's row and in the rows that referred to
    it by then, among the columns that the model reads."""
    database = inputs.source.database
    entity = inputs.basis.target.entity_table
    asked = inputs.asked
    target = inputs.basis.target

    def counted(table: Table) -> tuple[np.ndarray, int]:
        kinds = inputs.basis.schema.kinds.get(table.name, {})
        names = [name for name, kind in kinds.items() if kind != "ignore"]
        if target.autocomplete and table.name == entity:
            names = [name for name in names if name != target.target_col]
        return sum((null_mask(table.column(n)) for n in names), np.zeros(len(table))), len(names)

    nulls, width = counted(database.tables[entity])
    nulls = nulls[asked.rows]
    cells = np.full(len(inputs), width)
    for link in (link for link in database.links if link.parent == entity):
        child = database.tables[link.child]
        own, width = counted(child)
        history = History(Events(link.parent_rows, child.known_from, own[:, None]), asked.rows)
        totals = history.until(asked.rows, last_visible(asked.horizons))
        nulls = nulls + totals.sums[:, 0]
        cells = cells + totals.count * width
    return nulls / cells.clip(1)


def _labels_learned_from(questioner: ModelInput) -> Labels:
    """As far as this data set has them: a newer import has later split dates."""
    task = questioner.task
    last = questioner.spec.last_label
    labels = task.read("train")
    if last is not None and task.target.time_col:
        every = labels.followed_by(task.read("val")).followed_by(task.read("test"))
        labels = every.select(every.times <= last) if (every.times <= last).any() else labels
    return labels.select(task.trainable(labels))


def count_learned(spec: ModelSpec, split: str, labels: Labels) -> int:
    """How many of a split's `labels` are of a period that the model learned from."""
    if spec.last_label is not None and spec.target.time_col:
        return int((labels.times <= spec.last_label).sum())
    refitted = split == "val" and spec.settings.refit
    final = spec.result and spec.result.final
    return len(labels) if split == "train" or refitted or final else 0


def warn_if_learned(spec: ModelSpec, split: str, labels: Labels) -> None:
    if learned := count_learned(spec, split, labels):
        warn(
            f"{learned:,} of these {len(labels):,} labels are of a period that the model learned "
            "from, so its scores here are too good."
        )


def _margin(metric: Metric, labels: Labels, pulls: Callable[[], np.ndarray]) -> float | None:
    """Half of a 95% interval over samples of entities."""
    if (groups := effective_sample_size(metric, labels)) < _FEWEST_GROUPS:
        return None
    return float(
        t.isf(0.025, groups - 1) * np.linalg.norm(pulls()) * (groups / (groups - 1)) ** 0.5
    )


def _estimate(metric: Metric, labels: Labels, found: np.ndarray) -> dict[str, float | None]:
    value = score(metric, labels, found)
    margin = _margin(metric, labels, lambda: influence(metric, labels, found))
    if value is None or margin is None:
        return {"score": value, "low": None, "high": None}
    most = np.inf if sign(metric) < 0 else 1.0
    return {"score": value, "low": max(value - margin, 0.0), "high": min(value + margin, most)}


def _gain(metric: Metric, labels: Labels, ours: np.ndarray, rule: np.ndarray) -> dict[str, Any]:
    """How much better than a rule, on the same rows. Above 0 is better, whatever the metric."""
    own = score(metric, labels, ours)
    theirs = score(metric, labels, rule)
    gain = None if own is None or theirs is None else sign(metric) * (own - theirs)
    margin = _margin(
        metric, labels, lambda: influence(metric, labels, ours) - influence(metric, labels, rule)
    )
    if gain is None or margin is None:
        return {"gain": gain, "low": None, "high": None, "verdict": "too few to tell"}
    verdict = "no clear difference" if abs(gain) <= margin else "better" if gain > 0 else "worse"
    return {"gain": gain, "low": gain - margin, "high": gain + margin, "verdict": verdict}


def _periods(times: np.ndarray) -> _Groups:
    moments = np.unique(times)
    for part in np.array_split(moments, min(len(moments), _MOST_PERIODS)):
        ends = (format_moment(end) for end in part[[0, -1]])
        yield " to ".join(dict.fromkeys(ends)), (times >= part[0]) & (times <= part[-1])


def _by_null_share(shares: np.ndarray) -> _Groups:
    """Those without a NULL, then the others in thirds."""
    yield "none", shares == 0
    if len(some := shares[shares > 0]):
        thirds = np.searchsorted(np.quantile(some, [1 / 3, 2 / 3]), shares)
        parts = [(thirds == third) & (shares > 0) for third in np.unique(thirds[shares > 0])]
        ranges = [(shares[part].min(), shares[part].max()) for part in parts]
        digits = _telling_digits({0.0, *(low for low, _ in ranges)})
        for part, ends in zip(parts, ranges, strict=True):
            yield " to ".join(dict.fromkeys(f"{end:.{digits}%}" for end in ends)), part


def _telling_digits(shares: set[float]) -> int:
    """The fewest decimals, from one, at which all `shares` differ as percentages.

    >>> _telling_digits({0, 0.25}), _telling_digits({0, 0.0001, 0.00012})
    (1, 3)
    """
    return next(n for n in count(1) if len({f"{share:.{n}%}" for share in shares}) == len(shares))
