"""LightGBM on the window aggregates and on the cells of the entity and its parents."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from rdl_pemix.context.lags import lagged
from rdl_pemix.errors import InputError, warn
from rdl_pemix.models.contributions import Contributions
from rdl_pemix.models.estimators.protocol import Estimator, with_constant
from rdl_pemix.models.estimators.tree_inputs import (
    LabelledRows,
    candidate_rows,
    example_rows,
    labelled_candidates,
    labelled_rows,
    places_to_read,
)
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.settings import OutputSettings, TreeSettings
from rdl_pemix.storage import State
from rdl_pemix.tasks.task_types import TaskType

QUICK_TREES = {  # LightGBM's options, for fits that inform a choice
    "objective": "l2",
    "num_leaves": 15,
    "max_bin": 31,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_MOST_TREES = 2000
_PATIENCE = 1.5  # rounds times the rate, without a gain, after which trees stop
_MOST_PATIENCE = 50
_RANKER_PATIENCE = 4  # times that, since a ranking metric moves by fits and starts
_REFIT_ROUNDS = 1.25  # times those that validated best, since more labels bear more
_LEAST_GAIN = 2e-4  # in LightGBM's metric, on labels of about unit size
_LEAVES = 31
_RANKER_LEAVES = 12  # its items are few, and larger trees learn them by heart
_HIGHEST_RATE = 0.15
_EXAMPLE_BYTES = 64  # for each output, beside one byte a feature
_ROWS_FOR_ALL_CORES = 100_000
_PROBED_TIMES = 5
_WRONG_CANDIDATES = 250_000  # that a ranker learns from, if that leaves each example a few
_LEAST_WRONG_SHARE = 0.15
_CANDIDATES_TO_STOP_BY = 200_000


class _Units(NamedTuple):
    """A label is `offset` + `scale` times what the trees predict, or its level times that.

    LightGBM holds labels as float32 and has absolute tolerances, so they must be of unit size.
    """

    offset: float = 0.0
    scale: float = 1.0
    usual_level: float = 1.0  # where the lagged labels give none


class _TrainingData(NamedTuple):
    options: dict[str, Any]
    dataset: Any  # LightGBM's, so that the features are binned once
    examples: Examples
    targets: np.ndarray  # a column for each booster


class Trees(Estimator):
    """One booster, or one for each class of a multilabel task, stopped early on validation.

    A regression's trees may be `relative`: they then predict each label over its entity's level.
    """

    name = "lightgbm"
    revision = 7
    reads = (*Estimator.reads, OutputSettings, TreeSettings)
    # Without aggregates they would see no event.
    defaults = {
        "window_reach": 2,
        "clip_percent": 0,
        "task_features": True,
        "tree_features": 0.2,
        "tree_rate": None,
        "calibrate": True,
        "refit": True,
    }
    search_space = {
        "tree_rate": (0.01, 0.1),
        "leaves": [4, 8, 16, 31, 64, 128],
        "leaf_rows": [5, 10, 20, 40, 100, 200],
        "tree_features": (0.1, 1.0),
        "past_labels": [False, True],
    }

    def fit(self, train: Examples, val: Examples, seed: int) -> None:
        val = self._to_stop_by(val)
        choices = _relative_choices(train, self.settings_for(train.preprocessor).relative)
        data = self._training_data(train, seed)
        val_features, val_targets, groups = self._rows(val)
        # Near its least, a squared loss hardly falls although predictions still move.
        least_gain = _LEAST_GAIN if train.preprocessor.task_type.loss == "median" else 0.0
        fits = []
        for self._relative in choices:
            self._boosters = []
            for dataset, targets in zip(self._datasets(data), val_targets.T, strict=True):
                check = dataset.create_valid(
                    val_features, group=groups, **self._targets(val, targets)
                )
                self._boosters.append(_stopped_early(data.options, dataset, check, least_gain))
            fits.append((self._relative, self._boosters))
        if len(fits) > 1:
            metric = val.preprocessor.task_type.criterion
            scores = []
            for self._relative, self._boosters in fits:
                scores.append(metric.sign * (metric.score(val.labelled(), self.predict(val)) or 0))
            self._relative, self._boosters = fits[np.argmax(scores)]

    def refit(self, train: Examples, val: Examples, seed: int) -> None:
        data = self._training_data(train, seed)
        rounds = [round(_REFIT_ROUNDS * booster.current_iteration()) for booster in self._boosters]
        self._boosters = [
            load_lightgbm().train(data.options, dataset, count)
            for dataset, count in zip(self._datasets(data), rounds, strict=True)
        ]

    def predict(self, examples: Examples) -> np.ndarray:
        task_type = examples.preprocessor.task_type

        def outputs_of(rows: np.ndarray) -> np.ndarray:
            threads = self._threads(examples.preprocessor, len(rows))
            return np.column_stack([b.predict(rows, num_threads=threads) for b in self._boosters])

        if task_type.top_k:
            items, _ = examples.candidate_items()
            blocks = map(outputs_of, candidate_rows(examples, items, self._places))
            scores = np.zeros(items.shape)
            scores[items >= 0] = np.concatenate([np.empty((0, 1)), *blocks])[:, 0]
            scores[examples.not_yet_created] = 0
            return task_type.decode(scores, items)
        outputs = outputs_of(example_rows(examples)) if len(examples) else np.empty((0, 1))
        if self._relative:  # labels may outgrow those of training, and these trees follow them
            outputs = (outputs * self._levels(examples)[:, None]).clip(task_type.low)
        elif task_type.is_number:
            outputs = self._units.offset + self._units.scale * outputs
            outputs = outputs.clip(task_type.low, task_type.high)
        return with_constant(task_type.shaped(outputs), examples)

    def tree_part(self) -> tuple[Any, float]:
        return self, 1.0

    def effects(
        self, usual: Examples, groups: np.ndarray, of_level: int
    ) -> Callable[[Examples], np.ndarray]:
        """A function that gives [examples, groups]: how far each of the `groups` of features lifts
        a prediction above the `usual` examples'. Of several classes, it is the likeliest one's.

        The group `of_level` is also credited with the level that relative trees multiply by.
        """
        task_type = usual.preprocessor.task_type
        threads = self.settings_for(usual.preprocessor).threads or 0
        by_booster = cache(lambda place: Contributions(self._boosters[place], groups))

        def added(features: np.ndarray, output: int) -> np.ndarray:
            booster, place = (output, 0) if len(self._boosters) > 1 else (0, output)
            return by_booster(booster).of(features, place, threads)

        typical = cache(lambda output: added(example_rows(usual), output).mean(0))
        usual_level = np.median(self._levels(usual)) if self._relative else 1.0

        def effects(examples: Examples) -> np.ndarray:
            features = example_rows(examples)
            predictions = self.predict(examples).reshape(len(examples), -1)
            outputs = predictions.argmax(1)
            raw = np.zeros((len(examples), groups.max() + 1))
            for output in np.unique(outputs).tolist():
                raw[outputs == output] = added(features[outputs == output], output) - typical(
                    output
                )
            predicted = predictions.max(1, keepdims=True)
            if not task_type.is_number:
                return predicted - expit(logit(predicted.clip(1e-9, 1 - 1e-9)) - raw)
            levels = self._levels(examples) if self._relative else np.array([self._units.scale])
            is_poisson = task_type.tree_objective()["objective"] == "poisson"
            lifts = predicted * -np.expm1(-raw) if is_poisson else raw * levels[:, None]
            if self._relative:
                lifts[:, of_level] += predicted[:, 0] * (1 - usual_level / levels)
            return lifts

        return effects

    def get_state(self) -> State:
        texts = (booster.model_to_string().encode() for booster in self._boosters)
        return {
            "boosters": [np.frombuffer(text, np.uint8) for text in texts],
            "relative": self._relative,
            "places": self._places,
            "units": self._units._asdict(),
        }

    def set_state(self, state: State, preprocessor: Preprocessor) -> None:
        texts = (array.tobytes().decode() for array in state["boosters"])
        self._boosters = [load_lightgbm().Booster(model_str=text) for text in texts]
        self._relative = state["relative"]
        self._places = state["places"]
        self._units = _Units(**state["units"])

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"lightgbm": version("lightgbm")}

    def memory(self, train: Examples) -> dict[str, int]:
        preprocessor = train.preprocessor
        rows = min(len(train), self._most_examples(preprocessor)) * _rows_an_example(preprocessor)
        each = (
            len(places_to_read(preprocessor) or preprocessor.features)
            + _EXAMPLE_BYTES * preprocessor.task_type.width
        )
        return {"the trees' examples, which --set tree_rows=N limits": rows * each}

    def _threads(self, preprocessor: Preprocessor, rows: int) -> int:
        """0 is all. Their number changes no result, but few rows leave them waiting."""
        if self.resources.has_all_cores and rows >= _ROWS_FOR_ALL_CORES:
            return 0
        return self.settings_for(preprocessor).threads or 0

    def _most_examples(self, preprocessor: Preprocessor) -> int:
        return max(self.settings_for(preprocessor).tree_rows // _rows_an_example(preprocessor), 1)

    def _to_stop_by(self, val: Examples) -> Examples:
        learnable = val.preprocessor.task_type.learnable(val.labelled().values)
        usable = np.flatnonzero(learnable & ~val.not_yet_created)
        if not len(usable):
            raise InputError("No validation label has a class and an entity that training knows.")
        most = self._most_examples(val.preprocessor)
        if val.preprocessor.target.item_table:
            most = min(most, _CANDIDATES_TO_STOP_BY // _rows_an_example(val.preprocessor) + 1)
        if len(usable) > most:
            usable = usable[np.arange(most) * len(usable) // most]
        return val if len(usable) == len(val) else val[usable]

    def _training_data(self, train: Examples, seed: int) -> _TrainingData:
        """Also sets the units of labels, and the places of the features that are read."""
        preprocessor = train.preprocessor
        settings = self.settings_for(preprocessor)
        most = self._most_examples(preprocessor)
        if len(train) > most:
            warn(
                f"The trees train on a sample of {most:,} of the {len(train):,} labels. To use "
                "more, raise the setting tree_rows."
            )
        examples = train.drawn(0, most)
        self._places = places_to_read(preprocessor)
        candidates = len(examples) * _rows_an_example(preprocessor)
        wrong_share = max(_WRONG_CANDIDATES / candidates, _LEAST_WRONG_SHARE)
        features, targets, groups = self._rows(examples, wrong_share)
        for view in examples.under_outages():
            other = self._rows(view, wrong_share)
            if groups is None or other.groups is None:
                rows = np.random.default_rng(0).random(len(features)) < settings.outage_share
                features[rows] = other.features[rows]
            else:  # its candidates are others, so its lists are added
                features = np.concatenate([features, other.features])
                targets = np.concatenate([targets, other.targets])
                groups = np.concatenate([groups, other.groups])
        self._units = _fit_units(preprocessor.task_type, train.labelled().values)
        is_coded = np.array(list(map(preprocessor.holds_codes, preprocessor.features)))
        rate = min(_rate_for(len(examples)) * preprocessor.task_type.tree_pace, _HIGHEST_RATE)
        options = preprocessor.task_type.tree_objective() | {
            "learning_rate": settings.tree_rate or rate,
            "num_leaves": settings.leaves or (_LEAVES if groups is None else _RANKER_LEAVES),
            "min_data_in_leaf": settings.leaf_rows,
            "feature_fraction": settings.tree_features,
            "max_bin": 63,
            "bin_construct_sample_cnt": 20_000,
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "seed": seed % 2**31,
            "num_threads": self._threads(preprocessor, len(features)),
            "deterministic": True,
            "force_col_wise": True,
            "verbose": -1,
            # As an argument of Dataset, they keep LightGBM 4.5 from training twice on it.
            "categorical_column": np.flatnonzero(is_coded[self._places or slice(None)]).tolist(),
        }
        dataset = load_lightgbm().Dataset(features, group=groups, params=options)
        return _TrainingData(options, dataset, examples, targets)

    def _rows(self, examples: Examples, wrong_share: float = 1.0) -> LabelledRows:
        if self._places is None:
            return labelled_rows(examples)
        return labelled_candidates(examples, self._places, wrong_share)

    def _datasets(self, data: _TrainingData) -> Iterator[Any]:
        """LightGBM's data set, with the targets of each booster in turn."""
        for column in data.targets.T:
            targets = self._targets(data.examples, column)
            yield data.dataset.set_label(targets["label"]).set_weight(targets.get("weight"))

    def _levels(self, examples: Examples) -> np.ndarray:
        query = examples.preprocessor.schema.label_query
        assert query is not None
        return np.nan_to_num(examples.lagged(query).level(), nan=self._units.usual_level)

    def _targets(self, examples: Examples, labels: np.ndarray) -> dict[str, np.ndarray]:
        """Relative labels are weighted by their level, so an error counts in the label's units."""
        if not self._relative:
            return {"label": (labels - self._units.offset) / self._units.scale}
        levels = self._levels(examples)
        return {"label": labels / levels, "weight": levels / levels.mean()}


def load_lightgbm() -> Any:
    """The module, which takes a while to import."""
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            f"LightGBM cannot start ({error}). It needs OpenMP: on Debian, the package libgomp1."
        ) from error
    return lightgbm


def _rate_for(examples: int) -> float:
    """Many labels need no small steps, and would take thousands of them.

    >>> _rate_for(1000), _rate_for(16_000), _rate_for(400_000)
    (0.03, 0.06, 0.3)
    """
    return 0.03 * max(examples / 4000, 1) ** 0.5


def _stopped_early(options: dict[str, Any], dataset: Any, check: Any, least_gain: float) -> Any:
    """A booster of the rounds that did best on the data set `check`. It has no fewer than its
    patience, since one period may stop it at once by chance."""
    lightgbm = load_lightgbm()
    patience = min(math.ceil(_PATIENCE / options["learning_rate"]), _MOST_PATIENCE)
    if dataset.group is not None:
        patience *= _RANKER_PATIENCE
    stop = lightgbm.early_stopping(patience, verbose=False, min_delta=least_gain)
    booster = lightgbm.train(
        options, dataset, _MOST_TREES, [check], callbacks=[stop], keep_training_booster=True
    )
    rounds = max(booster.best_iteration, patience)
    return lightgbm.Booster(model_str=booster.model_to_string(num_iteration=rounds))


def _fit_units(task_type: TaskType, labels: np.ndarray) -> _Units:
    """The scale is a power of two, which rounds nothing."""
    if not task_type.is_number:
        return _Units()
    is_poisson = task_type.tree_objective()["objective"] == "poisson"
    size = task_type.prior[0] if is_poisson else task_type.spread
    return _Units(
        offset=0.0 if is_poisson else task_type.prior[0],
        scale=2.0 ** round(np.log2(size)),
        usual_level=float(np.abs(labels).mean() or 1.0),
    )


def _relative_choices(train: Examples, wanted: bool | None) -> list[bool]:
    if wanted is False:
        return [False]
    task_type = train.preprocessor.task_type
    possible = train.preprocessor.lags and task_type.is_number and task_type.low >= 0
    if wanted and not possible:
        raise InputError("relative needs a regression with lagged labels, none of them below 0.")
    if possible and _lags_match(train):
        return [True] if wanted else [False, True]
    if wanted:
        raise InputError(
            "relative needs lagged labels of the labels' own size, and the task's SQL gives others "
            "on these tables, as when a column is NULL. Leave the setting out."
        )
    return [False]


def _lags_match(train: Examples) -> bool:
    """Whether the query still gives most training labels, at about their size.

    If its column was lost, relative trees would learn to make up for levels that are too low, and
    go on doing so once the column is back.
    """
    query = train.preprocessor.schema.label_query
    assert query is not None
    labels = train.labelled()
    times = np.unique(labels.times)
    probed = times[np.linspace(0, len(times) - 1, _PROBED_TIMES).astype(int)]
    stored = labels.select(np.isin(labels.times, probed))
    history = train.label_history(query)
    computed = lagged(history, stored.rows, stored.times[:, None], train.preprocessor.task_type)
    values = computed.own.ravel()
    given = ~np.isnan(values)
    is_alike = math.isclose(values[given].sum(), stored.values[given].sum(), rel_tol=0.2)
    return bool(given.mean() > 0.5 and is_alike)


def _rows_an_example(preprocessor: Preprocessor) -> int:
    return max(preprocessor.schema.candidates, 1)
