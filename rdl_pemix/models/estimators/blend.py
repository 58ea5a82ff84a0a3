"""Trees and, where a short trial shows that it adds to them, a network."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rdl_pemix.models.estimators.protocol import Estimator, Resources, SearchSpace
from rdl_pemix.models.estimators.trees import Trees
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.settings import (
    BlendSettings,
    NetworkSettings,
    Settings,
    TrainingSettings,
    changed_settings,
    make_settings,
)
from rdl_pemix.storage import State
from rdl_pemix.tasks.labels import Labels
from rdl_pemix.tasks.metrics import Metric

if TYPE_CHECKING:
    from rdl_pemix.models.estimators.rdl import RDL
    from rdl_pemix.models.network.backbones import Backbone
    from rdl_pemix.models.network.rows import Encoder

_SHARES = (0.5, 0.25, 0.75, 0.0, 1.0)  # of the network, from the most even
_BRIEF = {
    "trial_steps": 60,
    "epochs": 5,
    "batch_size": 256,
    "learning_rate": 0.003,
    "fanouts": (4, 4),
}
_LEAST_GAIN = 0.005  # of the trees' error, for which a network is worth its time
_TRIAL_LABELS = 80_000  # beyond which a trial grows with the labels
_LONGEST_TRIAL = 12  # times `trial_steps`
_GAINS_FOR_MORE = (0.02, 0.05)  # each of these that the trial reaches earns one more network
_CANDIDATES_A_STEP = 25  # that cost a recommender as much as another task's example does
_JUDGED_EXAMPLES = 8000
# Labels of a forecast. With fewer, a second opinion steadies the trees; with more, a trial is cheap
# beside them.
_TREES_SUFFICE = range(15_000, 200_000)
_OF_NETWORK = {
    *NetworkSettings.model_fields,
    *TrainingSettings.model_fields,
    "trial_steps",
    "fanouts",
}


class Blend(Estimator):
    """`encoder` and `backbone` are those of its `RDL`. Torch is imported only if that is needed."""

    name = "blend"
    revision = 3
    reads = (*Trees.reads, NetworkSettings, TrainingSettings, BlendSettings)
    defaults = {
        **Trees.defaults,
        "fill": "context",
        "fill_positions": False,  # they take seconds, and win nothing back
        **_BRIEF,
    }

    _run_settings: Settings | None = None

    def __init__(
        self, encoder: "Encoder" = "mean", backbone: "Backbone" = "sage", **settings: Any
    ) -> None:
        super().__init__(**settings)
        self._template: RDL | None = None
        if (encoder, backbone) != ("mean", "sage"):
            self._template = network = _rdl(encoder, backbone)
            named = {} if network.name == "rdl" else {"encoder": encoder}
            self.options = {**named, **network.options}
        self._parts: dict[str, Any] = {}
        self.weights: dict[str, float] = {}

    @property
    def search_space(self) -> SearchSpace:  # type: ignore[override]
        return {**self._new_part("network").search_space, **Trees.search_space}

    def fit(self, train: Examples, val: Examples, seed: int) -> None:
        settings = self.settings_for(train.preprocessor)
        trees = self._new_part("trees")
        trees.fit(train, val, seed)
        if not self._tries_network(train):
            self._parts = {"trees": trees}
            self._keep({"trees": 1.0})
            return
        network = self._new_part("network")
        self._parts = {"network": network, "trees": trees}
        if settings.trial_steps is None:
            network.fit(train, val, seed)
            share, _ = self._weigh(val)
        else:
            val = val.drawn(0, _JUDGED_EXAMPLES // _cost_of_example(train))
            network.grow(train, seed, self._trial_steps(train), 1)
            share, gain = self._weigh(val)
            self._members = settings.ensemble or 1 + sum(gain >= g for g in _GAINS_FOR_MORE)
            if gain < _LEAST_GAIN:
                share = 0.0
            elif not settings.refit:  # a refit adds them, and they learn more there
                network.grow(train, seed, self._trial_steps(train), self._members)
                share, _ = self._weigh(val)
        self.curve = network.curve if share else None
        self.prepare_s = network.prepare_s
        self._keep({"network": share, "trees": 1 - share})

    def refit(self, train: Examples, val: Examples, seed: int) -> None:
        self._parts = {name: copy.copy(part) for name, part in self._parts.items()}
        for name, part in self._parts.items():
            if name == "network" and self.settings_for(train.preprocessor).trial_steps:
                part.grow(train, seed, self._trial_steps(train), self._members)
            else:
                part.refit(train, val, seed)

    def predict(self, examples: Examples) -> np.ndarray:
        return _mix(examples, self._outputs(examples), list(self.weights.values()))

    def tree_part(self) -> tuple[Any, float] | None:
        return (self._parts["trees"], self.weights["trees"]) if "trees" in self.weights else None

    def get_state(self) -> State:
        parts = {name: part.get_state() for name, part in self._parts.items()}
        return {"weights": self.weights, **parts}

    def set_state(self, state: State, preprocessor: Preprocessor) -> None:
        self.weights = state["weights"]
        self._parts = {name: self._new_part(name) for name in self.weights}
        for name, part in self._parts.items():
            part.set_state(state[name], preprocessor)

    def settings_under(self, preset: str, given: Mapping[str, Any]) -> Settings:
        """A published preset, or a choice of `epochs` or `patience`, trains the network in full."""
        chosen = {**given, **self.settings}
        is_full = preset != "default" or chosen.keys() & {"epochs", "patience"}
        if chosen.get("trial_steps", not is_full):
            return super().settings_under(preset, given)
        usual = {name: value for name, value in self.defaults.items() if name not in _BRIEF}
        return make_settings(preset, **{**usual, "patience": 2, **chosen})

    def for_run(self, settings: Settings, resources: Resources) -> Self:
        twin = super().for_run(settings, resources)
        twin._run_settings = settings
        return twin

    def identity(self) -> dict[str, Any]:
        network = {"network": self._template.identity()} if self._template else {}
        return {**super().identity(), **self.options, **network, "trees": Trees().identity()}

    def device_for(self, wanted: str) -> str:
        return wanted if wanted == "cpu" else self._new_part("network").device_for(wanted)

    def memory(self, train: Examples) -> dict[str, int]:
        """The parts are fitted one after the other."""
        names = ["network", "trees"] if self._tries_network(train) else ["trees"]
        needs = (self._new_part(name).memory(train) for name in names)
        return max(needs, key=lambda need: sum(need.values()))

    def details(self, splits: Mapping[str, Examples]) -> dict[str, Any]:
        details: dict[str, Any] = {"weights": self.weights}
        for part in self._parts.values():
            details |= part.details(splits)
        return details

    def _new_part(self, name: str) -> Any:
        part = Trees() if name == "trees" else self._template or _rdl("mean", "sage")
        return part.for_run(self._run_settings, self.resources) if self._run_settings else part

    def _tries_network(self, train: Examples) -> bool:
        """Trees that read an entity's own earlier labels leave a brief network nothing to add.
        A user who changes the network wants it tried."""
        preprocessor = train.preprocessor
        changed = changed_settings(self.settings_for(preprocessor), "default", self.defaults)
        if self._template or changed.keys() & _OF_NETWORK:
            return True
        return preprocessor.schema.label_query is None or len(train) not in _TREES_SUFFICE

    def _trial_steps(self, train: Examples) -> int:
        steps = self.settings_for(train.preprocessor).trial_steps or 0
        growth = np.clip(len(train) / _TRIAL_LABELS, 1, _LONGEST_TRIAL)
        return math.ceil(steps * growth / _cost_of_example(train) ** 0.5)

    def _weigh(self, val: Examples) -> tuple[float, float]:
        """The network's share, and how much of the trees' error the best share saves."""
        outputs = [self._outputs(chunk) for chunk in val.chunks()]
        labels = val.labelled()
        metric = val.preprocessor.task_type.criterion

        @cache
        def blended(share: float) -> np.ndarray:
            return np.concatenate([_mix(val, chunk, [share, 1 - share]) for chunk in outputs])

        errors = {s: metric.error(metric.score(labels, blended(s)) or 0) for s in _SHARES}
        gain = 1 - min(errors.values()) / errors[0.0] if errors[0.0] else 0.0
        return choose_share(blended, metric, labels), gain

    def _keep(self, weights: dict[str, float]) -> None:
        self.weights = {name: weight for name, weight in weights.items() if weight}
        self._parts = {name: self._parts[name] for name in self.weights}

    def _outputs(self, examples: Examples) -> list[np.ndarray]:
        """Each part's predictions or, for a recommendation, its order of all the candidates."""
        preprocessor = examples.preprocessor
        if preprocessor.task_type.top_k:
            every = preprocessor.task_type.model_copy(
                update={"top_k": preprocessor.schema.candidates}
            )
            examples = examples.but(preprocessor=replace(preprocessor, task_type=every))
        return [part.predict(examples) for part in self._parts.values()]


def choose_share(blended: Callable[[float], np.ndarray], metric: Metric, labels: Labels) -> float:
    """The most even of five shares that validates within one standard error of the best.

    So a small split, which tells them apart badly, leaves the parts at half and half.
    """
    predictions = {share: blended(share) for share in _SHARES}
    scores = {s: metric.sign * (metric.score(labels, predictions[s]) or 0) for s in _SHARES}
    best = max(_SHARES, key=scores.__getitem__)
    best_pulls = metric.influence(labels, predictions[best])

    def is_as_good(share: float) -> bool:
        error = np.linalg.norm(best_pulls - metric.influence(labels, predictions[share]))
        return bool(scores[best] - scores[share] <= error)

    return next(filter(is_as_good, _SHARES))


def _rdl(encoder: "Encoder", backbone: "Backbone") -> "RDL":
    from rdl_pemix.models.estimators.rdl import RDL

    return RDL(encoder, backbone)


def _cost_of_example(examples: Examples) -> int:
    """To a network, in those of a task without candidates."""
    return max(examples.preprocessor.schema.candidates // _CANDIDATES_A_STEP, 1) ** 2


def _mix(examples: Examples, outputs: list[np.ndarray], weights: list[float]) -> np.ndarray:
    """The weighted mean, or for rankings that of reciprocal ranks (Cormack et al., 2009)."""
    task_type = examples.preprocessor.task_type
    if not task_type.top_k:
        return np.tensordot(weights, outputs, 1)
    ranks = [np.argsort(items, 1, kind="stable") for items in outputs]
    scores = np.tensordot(weights, 1 / (task_type.top_k + np.array(ranks)), 1)
    return task_type.decode(scores, np.sort(outputs[0], 1))
