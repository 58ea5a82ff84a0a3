"""Choosing a task's features: quick trees try all that were planned on several backtest periods."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from rdl_pemix.context.aggregates import plan_aggregates
from rdl_pemix.context.engine import Context
from rdl_pemix.context.feature import Feature
from rdl_pemix.context.records import TrackRecord, fit_records, plan_records
from rdl_pemix.models.estimators.trees import QUICK_TREES, load_lightgbm
from rdl_pemix.models.examples import Examples

_MOST_FEATURES = 120
_MOST_PLAIN_FEATURES = 1000  # of a method without task features
_MOST_EXAMPLES = 12_000
_MOST_CELLS = 5_000_000
_FEWEST_EXAMPLES = 200
_MOST_RECORDED = 500_000  # labels
_PERIOD_STARTS = (0.55, 0.7, 0.85)  # as shares of the examples, in the order of time
_ROUNDS = 30
_OPTIONS = QUICK_TREES | {
    "learning_rate": 0.15,
    "min_data_in_leaf": 20,
    "feature_fraction": 0.25,
    "bin_construct_sample_cnt": 2000,
}


def with_chosen_features(train: Examples, has_records: bool) -> Examples:
    """The training examples, under a preprocessor that reads only the features which paid.

    A family is dropped if it did harm in every period. Of the rest, those that gained most stay.
    Track records are tried only with `has_records`.
    """
    preprocessor = train.preprocessor
    schema = preprocessor.schema
    is_wide = schema.task_features and not preprocessor.target.item_table
    most = _MOST_FEATURES if is_wide else _MOST_PLAIN_FEATURES
    if not is_wide and len(preprocessor.aggregates) <= most:
        return train
    width = len(preprocessor.task_type.feature_names())
    families = plan_aggregates(schema, width)
    if is_wide and has_records and len(train) >= _FEWEST_EXAMPLES:
        families["track records"] = plan_records(schema, preprocessor.target.entity_table, width)
        # Records say as much as hashed words do, if they cover every class.
        keeps = bool(preprocessor.settings.text_model) or width < preprocessor.task_type.width
        train = train.under(replace(preprocessor, text_vectors=keeps), ())
    planned = with_records(train, families.get("track records", []))
    key = (
        "chosen features",
        preprocessor.key,
        preprocessor.cut,
        train.staleness.any(),
        id(preprocessor.repair),
    )
    chosen = train.source.memo.get(key, lambda: _choose(planned, families, most))
    return planned.reading(chosen)


def with_records(train: Examples, features: list[Feature]) -> Examples:
    """The training examples, with track records of their labels for those `features`."""
    preprocessor = train.preprocessor
    records: list[TrackRecord] = []
    if features:
        task_type = preprocessor.task_type
        autocomplete = preprocessor.target.autocomplete
        some = train.only(_spread(len(train), _MOST_RECORDED))
        queries = some.queries._replace(horizons=some.queries.times)
        # A training example then knows as much as one at the cut does.
        known_from = queries.times + (0 if autocomplete else preprocessor.schema.window - 1)
        labels = task_type.as_features(task_type.vectors(some.labelled().values))
        context = Context(train.database, own_parents=autocomplete)
        records = fit_records(context, preprocessor.schema, features, queries, known_from, labels)
    totals = [record.final() for record in records]
    return train.under(replace(preprocessor, track_records=features, records=totals), records)


def _choose(planned: Examples, families: dict[str, list[Feature]], most: int) -> set[Feature]:
    preprocessor = planned.preprocessor
    size = min(_MOST_EXAMPLES, max(_MOST_CELLS // (preprocessor.history_width + 1), 1000))
    sample = planned if len(planned) <= size else planned.only(_spread(len(planned), size))
    if len(sample) < _FEWEST_EXAMPLES or not any(families.values()):
        return {*families["windows"][:_MOST_PLAIN_FEATURES]}
    order = np.lexsort((sample.queries.rows, sample.queries.times))
    table = sample.matrix()[order]
    features = preprocessor.example_features
    gains = np.zeros(len(features))
    family_of = {feature: name for name, family in families.items() for feature in family}
    names = np.array([family_of.get(f, "") if isinstance(f, Feature) else "" for f in features])
    did_harm = {name: name != "windows" and name in names for name in families}
    lightgbm = load_lightgbm()
    dataset = lightgbm.Dataset(table, params=_OPTIONS).construct()
    targets = _targets(sample)[:, order]
    for number, (start, end) in enumerate(_periods(sample.queries.times[order])):
        labels = targets[number % len(targets)]
        past = dataset.subset(range(start)).construct().set_label(labels[:start])
        trees = lightgbm.train(_OPTIONS | {"seed": number}, past, _ROUNDS)
        gained = trees.feature_importance("gain")
        gains += gained / (gained.sum() or 1)
        later = table[start:end]
        shuffled = np.random.default_rng(number).permutation(later)
        usual = np.var(trees.predict(later, num_threads=1) - labels[start:end])
        for name in filter(did_harm.get, families):
            predictions = trees.predict(np.where(names == name, shuffled, later), num_threads=1)
            did_harm[name] = bool(np.var(predictions - labels[start:end]) < usual)
    is_open = np.isin(names, [name for name in families if not did_harm[name]])
    is_open &= (gains > 0) | (names == "windows")  # so a small schema keeps all the plain ones
    best = [features[j] for j in np.argsort(-gains, kind="stable") if is_open[j]][:most]
    return {feature for feature in best if not isinstance(feature, str)}


def _periods(times: np.ndarray) -> Iterator[tuple[int, int]]:
    """The places at which each backtest period of some sorted `times` starts and ends. One time is
    split only if there are no others."""
    starts = (np.array(_PERIOD_STARTS) * len(times)).astype(int)
    whole = np.unique(np.searchsorted(times, times[starts]))
    whole = whole[whole >= _FEWEST_EXAMPLES // 4]
    bounds = [*(whole if len(whole) else starts).tolist(), len(times)]
    return pairwise(bounds)


def _targets(examples: Examples) -> np.ndarray:
    """[values, examples]: the labels as numbers of about unit size."""
    task_type = examples.preprocessor.task_type
    values = examples.labelled().values
    if task_type.top_k:
        return np.log1p(list(task_type.as_numbers(values, task_type.classes).values()))
    return task_type.as_features(task_type.vectors(values)).T


def _spread(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])
