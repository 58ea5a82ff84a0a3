"""A user's own predictor, as a method of the harness."""

import copy
import json
from typing import Any, Self

import numpy as np

from rdl_pemix.errors import InputError, warn
from rdl_pemix.models.estimators.protocol import Method, Predictor, Resources, State
from rdl_pemix.models.estimators.user_code import PickledByValue, code_name
from rdl_pemix.models.examples import Examples, inputs_of
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.settings import Settings


class Foreign(Method):
    """Each run fits a deep copy of `predictor`. `options` are those that it was built with."""

    _predictor: Any

    def __init__(self, predictor: Predictor, options: dict[str, Any], **changes: Any) -> None:
        self.name = code_name(predictor)
        self._template = PickledByValue(predictor)
        super().__init__(**changes)
        self.options = options
        self.search_space = getattr(predictor, "search_space", {})

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"code": self._template.fingerprint()}

    def setting_names(self) -> list[str]:
        """All of them, if it can fit an `RDL` inside."""
        if self._template.refers_to("RDL"):
            return list(Settings.model_fields)
        return super().setting_names()

    def varied(self, settings: Settings, choices: dict[str, Any]) -> tuple[Self, Settings]:
        predictor = copy.deepcopy(self._template.values[0])
        for name, value in choices.items():
            setattr(predictor, name, value)
        return type(self)(predictor, self.options | choices, **self.changes), settings

    def fresh(self, resources: Resources) -> Self:
        twin = super().fresh(resources)
        twin._predictor = copy.deepcopy(self._template.values[0])
        return twin

    def fit(self, train: Examples, val: Examples, seed: int) -> None:
        self._predictor.fit(train, val, seed)

    def refit(self, train: Examples, val: Examples, seed: int) -> None:
        self._predictor = copy.deepcopy(self._template.values[0])
        self.fit(train, val, seed)

    def predict(self, examples: Examples) -> np.ndarray:
        inputs = inputs_of(examples)
        output = inputs.basis.output
        found = self._predictor.predict(examples)
        shape = output.shaped(np.empty((len(examples), output.width))).shape
        what = "a number for each class" if shape[1:] else "one number"
        if output.top_k:
            shape = (len(examples), output.top_k)
            what = "the row numbers of the best items"
        try:
            values = np.array(found, np.float64)
        except (TypeError, ValueError):
            values = np.empty(0)
        if values.shape != shape:
            got = getattr(found, "shape", type(found).__name__)
            raise InputError(
                f"{self.name} must predict {what} for each example, in the shape {shape}, but it "
                f"returned {got}."
            )
        if broken := (~np.isfinite(values.reshape(len(values), -1))).any(1).sum():
            raise InputError(
                f"{self.name} predicted NaN or infinity for {broken:,} examples. Features are NaN "
                "where a cell is NULL."
            )
        if output.top_k:
            items = inputs.data.database.tables[inputs.basis.target.item_table or ""]
            return self._items(values, len(items))
        if output.task_type != "regression" and not 0 <= values.min() <= values.max() <= 1:
            warn(
                f"{self.name} predicts values outside 0 to 1. They rank, but are no probabilities."
            )
        values[inputs.unborn] = output.shaped(np.array([output.prior]))
        return values

    def _items(self, values: np.ndarray, count: int) -> np.ndarray:
        ordered = np.sort(values, 1)
        repeated = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)
        if (values % 1).any() or values.min() < -1 or values.max() >= count or repeated.any():
            raise InputError(
                f"{self.name} must list distinct item rows from 0 to {count - 1}, padded with -1."
            )
        return values.astype(np.int64)

    def state(self) -> State:
        getter = getattr(self._predictor, "get_state", None)
        state = dict(getter() if getter else vars(self._predictor))
        for name, value in state.items():
            if isinstance(value, np.generic):
                state[name] = value.item()
            elif not _is_plain(value):
                raise InputError(
                    f"{self.name} cannot be saved: its {name!r} is a {type(value).__name__}, and "
                    "nothing is pickled. Give it get_state() and set_state(state), for a dict of "
                    "numeric NumPy arrays and JSON values."
                )
        return state

    def restore(self, state: State, basis: Preprocessor) -> None:
        setter = getattr(self._predictor, "set_state", None) or vars(self._predictor).update
        setter(state)


def _is_plain(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    try:
        return bool(json.loads(json.dumps(value)) == value)  # a tuple would come back a list
    except (TypeError, ValueError):
        return False
