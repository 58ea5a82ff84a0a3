"""The protocol of a method, and the one interface through which the harness runs any of them."""

import copy
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

import loky
import numpy as np

from rdl_pemix.errors import InputError, require_known
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.inputs import Inputs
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
from rdl_pemix.tasks.metrics import Curve

# A list holds choices. A pair is a range, searched on a log scale.
SearchSpace = Mapping[str, list[Any] | tuple[float, float]]
State = dict[str, Any]  # NumPy arrays and JSON values


@runtime_checkable
class Predictor(Protocol):
    """Any object with these two methods can be trained, compared, tuned and checked."""

    def fit(self, train: Examples, val: Examples, seed: int) -> None:
        """Learn from `train`. `val` is for choices such as when to stop."""

    def predict(self, examples: Examples) -> np.ndarray:
        """For each example a number, a probability, one for each class, or the best item rows."""


@dataclass(frozen=True)
class Resources:
    """Where a run computes and reports. None of it changes a result, beyond rounding."""

    device: str = "auto"
    progress: Progress = field(default_factory=lambda: Progress(False))
    title: str = ""
    checkpoints: Path | None = None  # a folder that belongs to this run alone
    rank: int = 0  # of this process, among `processes` that share the run
    processes: int = 1


class Method(ABC):
    """A `Predictor` with what saving, tuning and the store need. It reads its settings from the
    examples' basis; `changes` are those that it asks the harness to put there."""

    name: str
    revision = 1  # raise it with any change to a method's results, so that stored runs are redone
    reads: tuple[type[SettingGroup], ...] = (InputSettings, FillSettings, RunSettings)
    defaults: Mapping[str, Any] = {}  # over the preset, and under what the user sets
    search_space: SearchSpace = {}
    resources: Resources  # of a `fresh` copy

    def __init__(self, **changes: Any) -> None:
        for name in changes:
            require_known(name, self.setting_names(), f"setting of {self.name}")
        make_settings("default", **changes)
        self.changes = changes
        self.options: dict[str, Any] = {}  # what the user chose that is no setting
        self.curve = Curve()
        self.prepare_s = 0.0

    def setting_names(self) -> list[str]:
        return [name for group in self.reads for name in group.model_fields]

    def settings_under(self, preset: str, given: Mapping[str, Any]) -> Settings:
        """The settings of a run of this method. Its own changes beat those `given` to all."""
        return make_settings(preset, **{**self.defaults, **given, **self.changes})

    def varied(self, settings: Settings, choices: dict[str, Any]) -> tuple[Self, Settings]:
        """The method and settings of one point in `search_space`."""
        return self, settings.model_copy(update=choices)

    def fresh(self, resources: Resources) -> Self:
        """A copy for one run. This one stays unfitted."""
        twin = copy.copy(self)
        twin.resources = resources
        return twin

    def snapshot(self) -> Self:
        """A copy of a fitted method that `refit` leaves as it is."""
        return copy.copy(self)

    @property
    def plain_options(self) -> dict[str, Any]:
        """`options` as JSON values, for reports."""
        return json.loads(json.dumps(self.options, default=repr))

    def device_for(self, wanted: str) -> str:
        """Where this method computes, given auto, cpu, cuda or cuda:N."""
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", wanted):
            raise InputError(f"there is no device {wanted!r}. Choose auto, cpu, cuda or cuda:N.")
        return "cpu"

    def all_threads(self) -> int:
        """How many it uses if the setting `threads` leaves that open."""
        return int(loky.cpu_count())

    def identity(self) -> dict[str, Any]:
        """What decides a result besides the name and the settings, as JSON values."""
        return {"revision": self.revision}

    def details(self, splits: Mapping[str, Inputs]) -> dict[str, Any]:
        """Further fields of a fitted method's `Result`, from the questions of each split."""
        return {}

    def memory(self, train: Inputs) -> dict[str, int]:
        """The bytes that a fit needs beside the database, by what they are for."""
        return {}

    @abstractmethod
    def fit(self, train: Examples, val: Examples, seed: int) -> None: ...

    def refit(self, train: Examples, val: Examples, seed: int) -> None:
        """After `fit`, learn again from `train`, which now holds `val` too.

        What `fit` learned is replaced, and never changed in place: see `snapshot`.
        """
        self.fit(train, val, seed)

    @abstractmethod
    def predict(self, examples: Examples) -> np.ndarray: ...

    def state(self) -> State:
        """All that was learned."""
        return {}

    def restore(self, state: State, basis: Preprocessor) -> None:  # noqa: B027
        """The inverse of `state`. Raises KeyError or ValueError for another method's state."""
