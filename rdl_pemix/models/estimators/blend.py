"""Trees and the context network, weighted on validation."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from rdl_pemix.models.estimators.protocol import Estimator, Resources
from rdl_pemix.models.estimators.rdl import RDL
from rdl_pemix.models.estimators.trees import Trees
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.network.backbones import Backbone
from rdl_pemix.models.network.rows import Encoder
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.settings import Settings
from rdl_pemix.storage import State
from rdl_pemix.tasks.labels import Labels
from rdl_pemix.tasks.metrics import AUROC, Metric

_SHARES = (0.5, 0.25, 0.75, 0.0, 1.0)  # of the network, from the most even


class _RdlBesideTrees(RDL):
    def _members(self, train: Examples, val: Examples) -> int:
        """The trees already even out a ranking, so one network will do."""
        task_type = train.preprocessor.task_type
        if task_type.metric == AUROC and not task_type.is_vector and self._can_stop(train, val):
            return self.settings_for(train.preprocessor).ensemble or 1
        return super()._members(train, val)


class Blend(Estimator):
    """`encoder` and `backbone` are those of its `RDL`."""

    name = "blend"
    revision = 1
    reads = tuple(dict.fromkeys((*RDL.reads, *Trees.reads)))
    defaults = {**Trees.defaults, "fill": "context", "patience": 2}

    def __init__(
        self, encoder: Encoder = "mean", backbone: Backbone = "sage", **settings: Any
    ) -> None:
        network = _RdlBesideTrees(encoder, backbone)
        super().__init__(**settings)
        self._parts: dict[str, Estimator] = {"network": network, "trees": Trees()}
        self.options = network.options
        if network.name != "rdl":
            self.options = {"encoder": encoder, **self.options}
        self.search_space = {**network.search_space, **Trees.search_space}
        self.weights: dict[str, float] = {}

    def fit(self, train: Examples, val: Examples, seed: int) -> None:
        for part in self._parts.values():
            part.fit(train, val, seed)
        outputs = [self._outputs(chunk) for chunk in val.chunks()]

        def blended(share: float) -> np.ndarray:
            weights = [share, 1 - share]
            return np.concatenate([_mix(val, chunk, weights) for chunk in outputs])

        share = choose_share(blended, val.preprocessor.task_type.criterion, val.labelled())
        network = self._parts["network"]
        self.curve = network.curve if share else None
        self.prepare_s = network.prepare_s
        self._keep({"network": share, "trees": 1 - share})

    def refit(self, train: Examples, val: Examples, seed: int) -> None:
        self._parts = {name: copy.copy(part) for name, part in self._parts.items()}
        for part in self._parts.values():
            part.refit(train, val, seed)

    def predict(self, examples: Examples) -> np.ndarray:
        return _mix(examples, self._outputs(examples), list(self.weights.values()))

    def tree_part(self) -> tuple[Any, float] | None:
        return (self._parts["trees"], self.weights["trees"]) if "trees" in self.weights else None

    def get_state(self) -> State:
        parts = {name: part.get_state() for name, part in self._parts.items()}
        return {"weights": self.weights, **parts}

    def set_state(self, state: State, preprocessor: Preprocessor) -> None:
        self._keep(state["weights"])
        for name, part in self._parts.items():
            part.set_state(state[name], preprocessor)

    def for_run(self, settings: Settings, resources: Resources) -> Self:
        twin = super().for_run(settings, resources)
        twin._parts = {n: part.for_run(settings, resources) for n, part in self._parts.items()}
        return twin

    def identity(self) -> dict[str, Any]:
        parts = {name: part.identity() for name, part in self._parts.items()}
        return {**super().identity(), **self.options, **parts}

    def device_for(self, wanted: str) -> str:
        return self._parts["network"].device_for(wanted)

    def memory(self, train: Examples) -> dict[str, int]:
        """The parts are fitted one after the other."""
        needs = (part.memory(train) for part in self._parts.values())
        return max(needs, key=lambda need: sum(need.values()))

    def details(self, splits: Mapping[str, Examples]) -> dict[str, Any]:
        details: dict[str, Any] = {"weights": self.weights}
        for part in self._parts.values():
            details |= part.details(splits)
        return details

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


def _mix(examples: Examples, outputs: list[np.ndarray], weights: list[float]) -> np.ndarray:
    """The weighted mean, or for rankings that of reciprocal ranks (Cormack et al., 2009)."""
    task_type = examples.preprocessor.task_type
    if not task_type.top_k:
        return np.tensordot(weights, outputs, 1)
    ranks = [np.argsort(items, 1, kind="stable") for items in outputs]
    scores = np.tensordot(weights, 1 / (task_type.top_k + np.array(ranks)), 1)
    return task_type.decode(scores, np.sort(outputs[0], 1))
