"""The estimator protocol, and the base class that fills in all of it but `fit` and `predict`."""

import copy
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

import loky
import numpy as np

from rdl_pemix.errors import InputError, listed, require_known, warn
from rdl_pemix.models.estimators.user_code import PickledByValue, code_name
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.report.progress import Progress
from rdl_pemix.settings import (
    FillSettings,
    InputSettings,
    RunSettings,
    SettingGroup,
    Settings,
    make_settings,
)
from rdl_pemix.storage import State

# A list holds choices. A pair is a range, searched on a log scale.
SearchSpace = Mapping[str, list[Any] | tuple[float, float]]


@runtime_checkable
class Predictor(Protocol):
    """Any object with these two methods can be trained, compared, tuned and checked.

    It needs no base class, and each run fits a deep copy of it. To be tuned, it has a
    `search_space`: for each attribute, a list of choices or a range as a pair. Its attributes are
    saved if they are numeric NumPy arrays or JSON values. For others, add `get_state()` and
    `set_state(state)`.

    Example:
        >>> import numpy as np
        >>> import rdl_pemix
        >>> class Mean:
        ...     def fit(self, train, val, seed):
        ...         self.mean = train.labels.mean()
        ...
        ...     def predict(self, examples):
        ...         return np.full(len(examples), self.mean)
        >>> shop = rdl_pemix.write_demo("shop", customers=100, overwrite=True)
        >>> model = rdl_pemix.train(shop, "customer-spend", method=Mean())
        >>> model.predict(shop)["spend"].nunique()
        1
    """

    def fit(self, train: Examples, val: Examples, seed: int) -> None:
        """Learn from labelled examples.

        Args:
            train: The `Examples` to learn from.
            val: The `Examples` for choices such as when to stop.
            seed: The source of all its random numbers.
        """

    def predict(self, examples: Examples) -> np.ndarray:
        """Predict for examples that come without labels.

        Args:
            examples: The `Examples` to predict for.

        Returns:
            For each example a number, a probability, or one for each class: [examples] or
            [examples, classes]. For a recommendation, [examples, k] item rows, best first, padded
            with -1.
        """


@dataclass(frozen=True)
class Resources:
    """Where a run computes and reports. None of it changes a result, beyond rounding."""

    device: str = "auto"
    progress: Progress = field(default_factory=lambda: Progress(False))
    title: str = ""
    checkpoints: Path | None = None  # a folder that belongs to this run alone
    rank: int = 0  # of this process, among `processes` that share the run
    processes: int = 1
    has_all_cores: bool = False  # whether no other run is beside it, and the user set no threads


@dataclass
class Curve:
    """The course of one fit."""

    scores: list[float] = field(default_factory=list)  # on validation, after each epoch
    seconds: list[float] = field(default_factory=list)
    best: int = 0


class Estimator(ABC):
    """A `Predictor` with what saving, tuning and the store of runs need.

    It is built with any of the settings that it `reads`. Those that it lacks are the run's.
    """

    name: str
    revision = 1  # raise it with any change to its results, so that stored runs are redone
    reads: tuple[type[SettingGroup], ...] = (InputSettings, FillSettings, RunSettings)
    defaults: Mapping[str, Any] = {}  # over the preset, and under what the user sets
    search_space: SearchSpace = {}
    options: Mapping[str, Any] = {}  # what the user chose that is no setting
    resources = Resources()
    curve: Curve | None = None  # of the fit, if it has epochs
    prepare_s = 0.0  # of the fit, before the first of those

    def __init__(self, **settings: Any) -> None:
        for name in settings:
            require_known(name, self.setting_names(), f"setting of {self.name}")
        checked = make_settings("default", **settings)
        self.settings = {name: getattr(checked, name) for name in settings}

    @abstractmethod
    def fit(self, train: Examples, val: Examples, seed: int) -> None:
        """As `Predictor.fit`."""

    @abstractmethod
    def predict(self, examples: Examples) -> np.ndarray:
        """As `Predictor.predict`."""

    def refit(self, train: Examples, val: Examples, seed: int) -> None:
        """After `fit`, learn again from `train`, which now holds `val` too.

        What `fit` learned is replaced and never changed in place, so a shallow copy keeps it.
        """
        self.fit(train, val, seed)

    @abstractmethod
    def get_state(self) -> State:
        """All that was learned."""

    @abstractmethod
    def set_state(self, state: State, preprocessor: Preprocessor) -> None:
        """The inverse of `get_state`. Raises KeyError or ValueError for another estimator's."""

    def tree_part(self) -> tuple[Any, float] | None:
        """The `Trees` among its parts, with their share of its predictions, if it has any."""
        return None

    def arguments(self) -> dict[str, Any]:
        """Those that it was built with."""
        return dict(self.settings)

    def setting_names(self) -> list[str]:
        return [name for group in self.reads for name in group.model_fields]

    def settings_under(self, preset: str, given: Mapping[str, Any]) -> Settings:
        """The settings of a run of this estimator. Its own beat those `given` to all."""
        return make_settings(preset, **{**self.defaults, **given, **self.settings})

    def settings_for(self, preprocessor: Preprocessor) -> Settings:
        """Its own, and the run's for the rest. It is too late to change what was preprocessed."""
        settings = preprocessor.settings.model_copy(update=self.settings)
        before, after = (some.preprocessing() for some in (preprocessor.settings, settings))
        if late := [name for name in before if before[name] != after[name]]:
            raise InputError(
                f"Inside another predictor, {type(self).__name__} cannot change {listed(late)}. "
                "Pass that in the settings of train or compare."
            )
        return settings

    def varied(self, settings: Settings, choices: dict[str, Any]) -> tuple[Self, Settings]:
        """The estimator and settings of one point in `search_space`."""
        return self, settings.model_copy(update=choices)

    def for_run(self, settings: Settings, resources: Resources) -> Self:
        """A copy to be fitted, with all its settings from the flat `settings` of one run."""
        twin = copy.copy(self)
        twin.settings = {name: getattr(settings, name) for name in self.setting_names()}
        twin.resources = resources
        return twin

    @property
    def plain_options(self) -> dict[str, Any]:
        """`options` as JSON values, for reports."""
        return json.loads(json.dumps(self.options, default=repr))

    def identity(self) -> dict[str, Any]:
        """What decides a result besides the name and the settings, as JSON values."""
        return {"revision": self.revision}

    def device_for(self, wanted: str) -> str:
        """Where it computes, given auto, cpu, cuda or cuda:N."""
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", wanted):
            raise InputError(f"there is no device {wanted!r}. Choose auto, cpu, cuda or cuda:N.")
        return "cpu"

    def all_threads(self) -> int:
        """How many it uses if the setting `threads` leaves that open."""
        return int(loky.cpu_count())

    def memory(self, train: Examples) -> dict[str, int]:
        """The bytes that a fit needs beside the database, by what they are for."""
        return {}

    def details(self, splits: Mapping[str, Examples]) -> dict[str, Any]:
        """Further fields of its `Result`, once it is fitted."""
        return {}


class UserEstimator(Estimator):
    """A `Predictor` that has no base class. Each run fits a deep copy of it.

    `options` are the arguments that it was built with.
    """

    _predictor: Any

    def __init__(self, predictor: Predictor, options: Mapping[str, Any], **settings: Any) -> None:
        self.name = code_name(predictor)
        super().__init__(**settings)
        self._template = PickledByValue(predictor)
        self.options = options
        self.search_space = getattr(predictor, "search_space", {})

    def fit(self, train: Examples, val: Examples, seed: int) -> None:
        self._predictor = self._unfitted()
        self._predictor.fit(train, val, seed)

    def predict(self, examples: Examples) -> np.ndarray:
        return self._predictor.predict(examples)

    def get_state(self) -> State:
        getter = getattr(self._predictor, "get_state", None)
        state = dict(getter() if getter else vars(self._predictor))
        for name, value in state.items():
            if not _is_plain(value):
                raise InputError(
                    f"{self.name} cannot be saved: its {name!r} is a {type(value).__name__}, and "
                    "nothing is pickled. Give it get_state() and set_state(state), for a dict of "
                    "numeric NumPy arrays and JSON values."
                )
        return state

    def set_state(self, state: State, preprocessor: Preprocessor) -> None:
        self._predictor = self._unfitted()
        setter = getattr(self._predictor, "set_state", None) or vars(self._predictor).update
        setter(state)

    def setting_names(self) -> list[str]:
        """All of them, since it may fit one of our estimators inside."""
        return list(Settings.model_fields)

    def varied(self, settings: Settings, choices: dict[str, Any]) -> tuple[Self, Settings]:
        predictor = self._unfitted()
        for name, value in choices.items():
            setattr(predictor, name, value)
        return type(self)(predictor, {**self.options, **choices}, **self.settings), settings

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"code": self._template.fingerprint()}

    def _unfitted(self) -> Any:
        return copy.deepcopy(self._template.values[0])


def predict(estimator: Estimator, examples: Examples) -> np.ndarray:
    """Any estimator's predictions, made a chunk at a time, without labels, and checked."""
    chunks = examples.chunks()
    unlabelled = (chunk.but(values=None) for chunk in chunks)
    return np.concatenate([_checked(estimator.name, estimator.predict(c), c) for c in unlabelled])


def with_constant(predictions: np.ndarray, examples: Examples) -> np.ndarray:
    """The constant prediction, in place, for entities that do not exist yet. A ranking stays."""
    task_type = examples.preprocessor.task_type
    if not task_type.top_k:
        predictions[examples.not_yet_created] = task_type.shaped(np.array([task_type.prior]))
    return predictions


def _checked(name: str, returned: Any, examples: Examples) -> np.ndarray:
    task_type = examples.preprocessor.task_type
    shape: Sequence[int] = (len(examples),)
    what = "one number"
    if task_type.top_k:
        shape = len(examples), task_type.top_k
        what = "the row numbers of the best items"
    elif task_type.is_vector:
        shape = len(examples), task_type.width
        what = "a number for each class"
    try:
        predictions = np.array(returned, np.float64)
    except (TypeError, ValueError):
        predictions = np.empty(0)
    if predictions.shape != shape:
        got = getattr(returned, "shape", type(returned).__name__)
        raise InputError(
            f"{name} must predict {what} for each example, in the shape {shape}, but it "
            f"returned {got}."
        )
    if broken := (~np.isfinite(predictions.reshape(len(predictions), -1))).any(1).sum():
        raise InputError(
            f"{name} predicted NaN or infinity for {broken:,} examples. Features are NaN where a "
            "cell is NULL. A saved model that does this is damaged."
        )
    if item_table := examples.preprocessor.target.item_table:
        return _checked_items(name, predictions, len(examples.source.tables[item_table]))
    if task_type.probabilities and not -1e-9 <= predictions.min() <= predictions.max() <= 1 + 1e-9:
        warn(f"{name} predicts values outside 0 to 1. They rank, but are no probabilities.")
    return with_constant(predictions, examples)


def _checked_items(name: str, items: np.ndarray, count: int) -> np.ndarray:
    ordered = np.sort(items, 1)
    repeated = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)
    if (items % 1).any() or items.min() < -1 or items.max() >= count or repeated.any():
        raise InputError(
            f"{name} must list distinct item rows from 0 to {count - 1}, padded with -1."
        )
    return items.astype(np.int64)


def _is_plain(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf" or isinstance(value, str)
    try:
        return bool(json.loads(json.dumps(value)) == value)  # a tuple would come back a list
    except (TypeError, ValueError):
        return False
