"""LightGBM on the window aggregates and on the cells of the entity and its parents."""

from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any

import numpy as np

from rdl_pemix.context.cells import Place, coded_columns, places_around
from rdl_pemix.errors import InputError, warn
from rdl_pemix.mapped import new_array
from rdl_pemix.relational.basis import Basis
from rdl_pemix.relational.examples import Examples, inputs_of, unpack
from rdl_pemix.relational.inputs import Inputs
from rdl_pemix.relational.metrics import score
from rdl_pemix.relational.output import right_candidates
from rdl_pemix.relational.predictors.method import Method, State
from rdl_pemix.relational.settings import OutputSettings, TreeSettings

_MOST_TREES = 2000
_PATIENCE = 50
_EXAMPLE_BYTES = 64  # for each output, beside one byte a feature
_OBJECTIVES = {
    "median": {"objective": "l1", "metric": "l1"},
    "mean": {"objective": "l2", "metric": "l2"},
    "poisson": {"objective": "poisson", "metric": "poisson"},
    "multiclass_classification": {"objective": "multiclass", "metric": "multi_logloss"},
    "binary_classification": {"objective": "binary", "metric": "auc"},
    "multilabel_classification": {"objective": "binary", "metric": "binary_logloss"},
    "recommendation": {"objective": "binary", "metric": "binary_logloss"},
}


class Trees(Method):
    """One booster, or one for each class of a multilabel task, stopped early on validation.

    A regression's trees may be `relative`: they then predict each label over its entity's level.
    """

    name = "lightgbm"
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
        return {"lightgbm": version("lightgbm"), "revision": 4}

    def memory(self, train: Inputs) -> dict[str, int]:
        basis = train.basis
        rows = min(len(train), _most_examples(basis)) * max(basis.schema.candidates, 1)
        each = len(basis.features) + _EXAMPLE_BYTES * basis.output.width
        return {"the trees' examples, which --set tree_rows=N limits": rows * each}

    def fit(self, train: Examples, val: Examples, seed: int) -> None:
        lightgbm, (inputs, labels) = _lightgbm(), unpack(val)
        usable = ~inputs.unborn
        if val.task_type == "multiclass_classification":
            usable &= labels.values >= 0
        if not usable.any():
            raise InputError("No validation label has a class and an entity that training knows.")
        if not usable.all():
            inputs, labels = inputs.part(usable), labels.select(usable)
        if len(inputs) > (most := _most_examples(inputs.basis)):
            spread = np.arange(most) * len(inputs) // most
            inputs, labels = inputs.part(spread), labels.select(spread)
        x, y = _table(inputs, labels.values)
        fits, choices = [], _relative_choices(inputs)
        options, sets = self._training_sets(train, seed)
        for self._relative in choices:
            self._boosters = []
            for data, column in zip(sets(self._relative), y.T, strict=True):
                stop = [lightgbm.early_stopping(_PATIENCE, verbose=False)]
                check = [data.create_valid(x, **_targets(inputs, column, self._relative))]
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
            for data, booster in zip(sets(self._relative), self._boosters, strict=True)
        ]

    def predict(self, examples: Examples) -> np.ndarray:
        inputs = inputs_of(examples)
        (x, items), output = _features(inputs), inputs.basis.output
        threads, found = inputs.basis.settings.threads or 0, np.empty((0, 1))
        if len(x):
            found = np.column_stack([b.predict(x, num_threads=threads) for b in self._boosters])
        if output.top_k:
            scores = np.zeros(items.shape)
            scores[items >= 0] = found[:, 0]
            return output.predictions(scores, items, inputs.unborn)
        if output.task_type == "regression":
            levels = _levels(inputs)[:, None] if self._relative else 1
            # Labels may outgrow those of training, and relative trees can follow them.
            found = (found * levels).clip(output.low, None if self._relative else output.high)
        found[inputs.unborn] = output.prior
        return output.shaped(found)

    def state(self) -> State:
        texts = (booster.model_to_string().encode() for booster in self._boosters)
        arrays = {f"trees/{j}": np.frombuffer(text, np.uint8) for j, text in enumerate(texts)}
        return arrays | {"relative": self._relative}

    def restore(self, state: State, basis: Basis) -> None:
        count = basis.output.width if basis.target.task_type.startswith("multilabel") else 1
        texts = (state[f"trees/{j}"].tobytes().decode() for j in range(count))
        self._relative = state["relative"]
        self._boosters = [_lightgbm().Booster(model_str=text) for text in texts]

    def _training_sets(
        self, train: Examples, seed: int
    ) -> tuple[dict[str, Any], Callable[[bool], Iterator[Any]]]:
        """LightGBM's options, and its data set for each booster with plain or relative labels."""
        inputs, labels = unpack(train)
        basis, settings = inputs.basis, inputs.basis.settings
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
        aim = basis.output.loss if train.task_type == "regression" else train.task_type
        options = _OBJECTIVES[aim] | {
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
        data = _lightgbm().Dataset(x, params=options, categorical_feature=_category_places(basis))

        def sets(relative: bool) -> Iterator[Any]:
            for column in y.T:  # the features are binned once
                targets = _targets(inputs, column, relative)
                yield data.set_label(targets["label"]).set_weight(targets.get("weight"))

        return options, sets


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


def _relative_choices(inputs: Inputs) -> list[bool]:
    basis, wanted = inputs.basis, inputs.basis.settings.relative
    possible = basis.reads_lags and basis.target.task_type == "regression" and basis.output.low >= 0
    if wanted and not possible:
        raise InputError("relative needs a regression with lagged labels, none of them below 0.")
    return [False, True] if possible and wanted is None else [bool(wanted)]


def _levels(inputs: Inputs) -> np.ndarray:
    query = inputs.basis.schema.label_query
    assert query is not None
    return np.nan_to_num(inputs.lagged(query).level(), nan=inputs.basis.output.spread)


def _targets(inputs: Inputs, labels: np.ndarray, relative: bool) -> dict[str, np.ndarray]:
    """Relative labels are weighted by their level, so that an error counts in the label's units."""
    if not relative:
        return {"label": labels}
    levels = _levels(inputs)
    return {"label": labels / levels, "weight": levels / levels.mean()}


def _most_examples(basis: Basis) -> int:
    return max(basis.settings.tree_rows // max(basis.schema.candidates, 1), 1)


def _features(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """`Basis.features` for each example or, in a recommendation, each of its candidate items."""
    x, items = np.concatenate([inputs.aggregates(), inputs.cells()], 1), inputs.candidates()
    if inputs.basis.target.item_table:
        owners, pairs = inputs.pairs(*items)
        x = np.concatenate([x[owners], pairs], 1)
    return x if x.shape[1] else np.ones((len(x), 1), np.float32), items[0]


def _table(inputs: Inputs, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features, and a column of targets for each booster."""
    basis, targets, filled, start = inputs.basis, [], 0, 0
    rows = len(inputs) * max(basis.schema.candidates, 1)
    x = new_array((rows, max(len(basis.features), 1)), np.float32)
    for chunk in inputs.chunks():
        (part, items), own = _features(chunk), labels[start : start + len(chunk)]
        x[filled : filled + len(part)] = part
        filled, start = filled + len(part), start + len(chunk)
        targets.append(right_candidates(items, own)[items >= 0] if basis.output.top_k else own)
    return x[:filled], np.concatenate(targets).reshape(filled, -1).astype(float)


def _category_places(basis: Basis) -> list[int]:
    """Where `Basis.features` hold the codes of categories."""
    schema, target = basis.schema, basis.target
    around = [
        c for p in places_around(schema, target.entity_table) for c in coded_columns(schema, p)
    ]
    of_item = coded_columns(schema, Place(target.item_table)) if target.item_table else []
    columns = [None] * len(basis.aggregates) + around + [None] * len(basis.pairs) + of_item
    return [place for place, column in enumerate(columns) if column]
