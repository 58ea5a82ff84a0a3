"""LightGBM on the window aggregates and on the cells of the entity and its parents."""

import math
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from rdl_pemix.errors import InputError, warn
from rdl_pemix.features.cells import Place, coded_columns, places_around
from rdl_pemix.features.lags import lagged
from rdl_pemix.mapped import new_array
from rdl_pemix.models.estimators.protocol import Method, State
from rdl_pemix.models.examples import Examples, inputs_of, unpack
from rdl_pemix.models.inputs import Inputs
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.settings import OutputSettings, TreeSettings
from rdl_pemix.tasks.labels import Labels
from rdl_pemix.tasks.metrics import score
from rdl_pemix.tasks.task_types import Output, right_candidates

_MOST_TREES = 2000
_PATIENCE = 50
_EXAMPLE_BYTES = 64  # for each output, beside one byte a feature
_NEARLY_CONSTANT = 1e-3  # spread over mean; a Poisson loss is then a squared one, rescaled
_PROBED_TIMES = 5
_OBJECTIVES = {
    "median": {"objective": "l1", "metric": "l1"},
    "mean": {"objective": "l2", "metric": "l2"},
    "poisson": {"objective": "poisson", "metric": "poisson"},
    "multiclass_classification": {"objective": "multiclass", "metric": "multi_logloss"},
    "binary_classification": {"objective": "binary", "metric": "auc"},
    "multilabel_classification": {"objective": "binary", "metric": "binary_logloss"},
    "recommendation": {"objective": "binary", "metric": "binary_logloss"},
}


class _Units(NamedTuple):
    """A label is `offset` + `scale` times what the trees predict, or its level times that.

    LightGBM holds labels as float32 and has absolute tolerances, so they must be of unit size.
    """

    offset: float = 0.0
    scale: float = 1.0
    usual_level: float = 1.0  # where the lagged labels give none


class Trees(Method):
    """One booster, or one for each class of a multilabel task, stopped early on validation.

    A regression's trees may be `relative`: they then predict each label over its entity's level.
    """

    name = "lightgbm"
    revision = 5
    reads = (*Method.reads, OutputSettings, TreeSettings)
    # Without aggregates they would see no event.
    defaults = {
        "window_reach": 2,
        "clip_percent": 0,
        "task_features": True,
        "tree_features": 0.2,
        "tree_rate": None,
        "calibrate": True,
    }
    search_space = {
        "tree_rate": (0.01, 0.1),
        "leaves": [4, 8, 16, 31, 64, 128],
        "leaf_rows": [5, 10, 20, 40, 100, 200],
        "tree_features": (0.1, 1.0),
        "past_labels": [False, True],
    }

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"lightgbm": version("lightgbm")}

    def memory(self, train: Inputs) -> dict[str, int]:
        basis = train.basis
        rows = min(len(train), _most_examples(basis)) * max(basis.schema.candidates, 1)
        each = len(basis.features) + _EXAMPLE_BYTES * basis.output.width
        return {"the trees' examples, which --set tree_rows=N limits": rows * each}

    def fit(self, train: Examples, val: Examples, seed: int) -> None:
        lightgbm = _lightgbm()
        (inputs, labels) = unpack(val)
        usable = ~inputs.unborn
        if val.task_type == "multiclass_classification":
            usable &= labels.values >= 0
        if not usable.any():
            raise InputError("No validation label has a class and an entity that training knows.")
        if not usable.all():
            inputs = inputs.part(usable)
            labels = labels.select(usable)
        if len(inputs) > (most := _most_examples(inputs.basis)):
            spread = np.arange(most) * len(inputs) // most
            inputs = inputs.part(spread)
            labels = labels.select(spread)
        x, y = _table(inputs, labels.values)
        fits = []
        choices = _relative_choices(train)
        options, sets = self._training_sets(train, seed)
        for self._relative in choices:
            self._boosters = []
            for data, column in zip(sets(), y.T, strict=True):
                stop = [lightgbm.early_stopping(_PATIENCE, verbose=False)]
                check = [data.create_valid(x, **self._targets(inputs, column))]
                booster = lightgbm.train(options, data, _MOST_TREES, check, callbacks=stop)
                self._boosters.append(booster)
            fits.append((self._relative, self._boosters))
        if len(fits) > 1:
            errors = []
            for self._relative, self._boosters in fits:
                found = self.predict(Examples(inputs))
                errors.append(score(inputs.basis.output.criterion, labels, found) or 0)
            self._relative, self._boosters = fits[np.argmin(errors)]

    def refit(self, train: Examples, val: Examples, seed: int) -> None:
        options, sets = self._training_sets(train, seed)
        self._boosters = [
            _lightgbm().train(options, data, booster.best_iteration or booster.current_iteration())
            for data, booster in zip(sets(), self._boosters, strict=True)
        ]

    def predict(self, examples: Examples) -> np.ndarray:
        inputs = inputs_of(examples)
        (x, items) = _features(inputs)
        output = inputs.basis.output
        threads = inputs.basis.settings.threads or 0
        found = np.empty((0, 1))
        if len(x):
            found = np.column_stack([b.predict(x, num_threads=threads) for b in self._boosters])
        if output.top_k:
            scores = np.zeros(items.shape)
            scores[items >= 0] = found[:, 0]
            return output.predictions(scores, items, inputs.unborn)
        if output.task_type == "regression":
            if self._relative:  # labels may outgrow those of training, and these trees follow them
                found = (found * self._levels(inputs)[:, None]).clip(output.low)
            else:
                found = self._units.offset + self._units.scale * found
                found = found.clip(output.low, output.high)
        found[inputs.unborn] = output.prior
        return output.shaped(found)

    def state(self) -> State:
        texts = (booster.model_to_string().encode() for booster in self._boosters)
        arrays = {f"trees/{j}": np.frombuffer(text, np.uint8) for j, text in enumerate(texts)}
        return arrays | {"relative": self._relative, "units": self._units._asdict()}

    def restore(self, state: State, basis: Preprocessor) -> None:
        count = basis.output.width if basis.target.task_type.startswith("multilabel") else 1
        texts = (state[f"trees/{j}"].tobytes().decode() for j in range(count))
        self._relative = state["relative"]
        # Trees of format 2 learned labels as they were.
        self._units = _Units(**state.get("units", {"usual_level": basis.output.spread}))
        self._boosters = [_lightgbm().Booster(model_str=text) for text in texts]

    def _training_sets(
        self, train: Examples, seed: int
    ) -> tuple[dict[str, Any], Callable[[], Iterator[Any]]]:
        """LightGBM's options, and its data set for each booster. Sets the units of labels."""
        inputs, labels = unpack(train)
        basis = inputs.basis
        settings = inputs.basis.settings
        if len(inputs) > (most := _most_examples(basis)):
            warn(
                f"The trees train on a sample of {most:,} of the {len(inputs):,} labels. To use "
                "more, raise the setting tree_rows."
            )
        inputs, index = inputs.drawn(0, most)
        x, y = _table(inputs, labels.values[index])
        for view in inputs.under_outages():
            rows = np.random.default_rng(0).random(len(x)) < settings.outage_share
            x[rows] = _table(view, labels.values[index])[0][rows]
        exclusive = train.task_type == "multiclass_classification"
        aim = _aim(basis.output)
        self._units = _fit_units(basis.output, labels.values)
        options: dict[str, Any] = _OBJECTIVES[aim] | {
            "num_class": basis.output.width if exclusive else 1,
            "learning_rate": settings.tree_rate or _rate_for(len(inputs)),
            "num_leaves": settings.leaves,
            "min_data_in_leaf": settings.leaf_rows,
            "feature_fraction": settings.tree_features,
            "max_bin": 63,
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "seed": seed % 2**31,
            "num_threads": settings.threads or 0,
            "deterministic": True,
            "force_col_wise": True,
            "verbose": -1,
        }
        # As an argument of Dataset, they keep LightGBM 4.5 from training twice on it.
        options["categorical_column"] = _category_places(basis)
        data = _lightgbm().Dataset(x, params=options)

        def sets() -> Iterator[Any]:
            for column in y.T:  # the features are binned once
                targets = self._targets(inputs, column)
                yield data.set_label(targets["label"]).set_weight(targets.get("weight"))

        return options, sets

    def _levels(self, inputs: Inputs) -> np.ndarray:
        query = inputs.basis.schema.label_query
        assert query is not None
        return np.nan_to_num(inputs.lagged(query).level(), nan=self._units.usual_level)

    def _targets(self, inputs: Inputs, labels: np.ndarray) -> dict[str, np.ndarray]:
        """Relative labels are weighted by their level, so an error counts in the label's units."""
        if not self._relative:
            return {"label": (labels - self._units.offset) / self._units.scale}
        levels = self._levels(inputs)
        return {"label": labels / levels, "weight": levels / levels.mean()}


def _lightgbm() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            f"LightGBM cannot start ({error}). It needs OpenMP: on Debian, the package libgomp1."
        ) from error
    return lightgbm


def _rate_for(examples: int) -> float:
    """Many labels need no small steps, and would take thousands of them.

    >>> _rate_for(1000), _rate_for(400_000), _rate_for(5_000_000)
    (0.03, 0.06, 0.15)
    """
    return 0.03 * min(max(examples / 100_000, 1) ** 0.5, 5)


def _aim(output: Output) -> str:
    """The key of a task's objective. A Poisson loss takes no offset, which some labels need."""
    if output.task_type != "regression":
        return output.task_type
    if output.loss == "poisson" and output.spread < _NEARLY_CONSTANT * output.prior[0]:
        return "mean"
    return output.loss


def _fit_units(output: Output, labels: np.ndarray) -> _Units:
    """The scale is a power of two, which rounds nothing."""
    if output.task_type != "regression":
        return _Units()
    poisson = _aim(output) == "poisson"
    size = output.prior[0] if poisson else output.spread
    return _Units(
        offset=0.0 if poisson else output.prior[0],
        scale=2.0 ** round(np.log2(size)),
        usual_level=float(np.abs(labels).mean() or 1.0),
    )


def _relative_choices(train: Examples) -> list[bool]:
    inputs, labels = unpack(train)
    basis = inputs.basis
    wanted = basis.settings.relative
    if wanted is False:
        return [False]
    possible = basis.reads_lags and basis.target.task_type == "regression" and basis.output.low >= 0
    if wanted and not possible:
        raise InputError("relative needs a regression with lagged labels, none of them below 0.")
    if possible and _lags_match(inputs, labels):
        return [True] if wanted else [False, True]
    if wanted:
        raise InputError(
            "relative needs lagged labels of the labels' own size, and the task's SQL gives others "
            "on these tables, as when a column is NULL. Leave the setting out."
        )
    return [False]


def _lags_match(inputs: Inputs, labels: Labels) -> bool:
    """Whether the query still gives most training labels, at about their size.

    If its column was lost, relative trees would learn to make up for levels that are too low, and
    go on doing so once the column is back.
    """
    query = inputs.basis.schema.label_query
    assert query is not None
    times = np.unique(labels.times)
    probed = times[np.linspace(0, len(times) - 1, _PROBED_TIMES).astype(int)]
    stored = labels.select(np.isin(labels.times, probed))
    computed = lagged(
        inputs.label_history(query), stored.rows, stored.times[:, None], 1
    ).own.ravel()
    given = ~np.isnan(computed)
    return given.mean() > 0.5 and math.isclose(
        computed[given].sum(), stored.values[given].sum(), rel_tol=0.2
    )


def _most_examples(basis: Preprocessor) -> int:
    return max(basis.settings.tree_rows // max(basis.schema.candidates, 1), 1)


def _features(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """The features of each example or, in a recommendation, of each of its candidate items."""
    x = np.concatenate([inputs.aggregates(), inputs.cells()], 1)
    items = inputs.candidates()
    if inputs.basis.target.item_table:
        owners, pairs = inputs.pairs(*items)
        x = np.concatenate([x[owners], pairs], 1)
    return x if x.shape[1] else np.ones((len(x), 1), np.float32), items[0]


def _table(inputs: Inputs, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features, and a column of targets for each booster."""
    basis = inputs.basis
    targets = []
    filled = 0
    start = 0
    rows = len(inputs) * max(basis.schema.candidates, 1)
    x = new_array((rows, max(len(basis.features), 1)), np.float32)
    for chunk in inputs.chunks():
        (part, items) = _features(chunk)
        own = labels[start : start + len(chunk)]
        x[filled : filled + len(part)] = part
        filled = filled + len(part)
        start = start + len(chunk)
        targets.append(right_candidates(items, own)[items >= 0] if basis.output.top_k else own)
    return x[:filled], np.concatenate(targets).reshape(filled, -1).astype(float)


def _category_places(basis: Preprocessor) -> list[int]:
    """Where `Preprocessor.features` hold the codes of categories."""
    schema = basis.schema
    target = basis.target
    around = [
        c for p in places_around(schema, target.entity_table) for c in coded_columns(schema, p)
    ]
    of_item = coded_columns(schema, Place(target.item_table)) if target.item_table else []
    columns = [None] * len(basis.aggregates) + around + [None] * len(basis.pairs) + of_item
    return [place for place, column in enumerate(columns) if column]
