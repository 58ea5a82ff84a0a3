"""Trees and the context network, weighted on validation."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from rdl_pemix.models.estimators.protocol import Method, Resources, State
from rdl_pemix.models.estimators.rdl import Networks
from rdl_pemix.models.estimators.trees import Trees
from rdl_pemix.models.examples import Examples, inputs_of, unpack
from rdl_pemix.models.inputs import Inputs
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.tasks.labels import Labels
from rdl_pemix.tasks.metrics import Metric, influence, score, sign
from rdl_pemix.tasks.task_types import top_items

_SHARES = (0.5, 0.25, 0.75, 0.0, 1.0)  # of the network, from the most even


class Blend(Method):
    name = "blend"
    revision = 1
    reads = tuple(dict.fromkeys((*Networks.reads, *Trees.reads)))
    defaults = {**Trees.defaults, "fill": "context", "patience": 2}

    def __init__(self, **changes: Any) -> None:
        network = Networks(**{n: changes.pop(n) for n in ("encoder", "backbone") if n in changes})
        network.beside_trees = True
        super().__init__(**changes)
        self._parts: dict[str, Method] = {"network": network, "trees": Trees()}
        self.options = network.options
        self.search_space = {**network.search_space, **Trees.search_space}
        if network.name != "rdl":
            self.options = {"encoder": network.encoder, **self.options}
        self.weights: dict[str, float] = {}

    def identity(self) -> dict[str, Any]:
        parts = {name: part.identity() for name, part in self._parts.items()}
        return super().identity() | self.options | parts

    def device_for(self, wanted: str) -> str:
        return self._parts["network"].device_for(wanted)

    def fresh(self, resources: Resources) -> Self:
        twin = super().fresh(resources)
        twin._parts = {name: part.fresh(resources) for name, part in self._parts.items()}
        return twin

    def snapshot(self) -> Self:
        twin = super().snapshot()
        twin._parts = {name: part.snapshot() for name, part in self._parts.items()}
        return twin

    def memory(self, train: Inputs) -> dict[str, int]:
        """The parts are fitted one after the other."""
        needs = (part.memory(train) for part in self._parts.values())
        return max(needs, key=lambda own: sum(own.values()))

    def fit(self, train: Examples, val: Examples, seed: int) -> None:
        for part in self._parts.values():
            part.fit(train, val, seed)
        (inputs, labels) = unpack(val)
        network = self._parts["network"]
        chunks = [(chunk, self._outputs(chunk)) for chunk in inputs.chunks()]

        def blended(share: float) -> np.ndarray:
            return np.concatenate([_mix(*chunk, [share, 1 - share]) for chunk in chunks])

        share = choose_share(blended, inputs.basis.output.criterion, labels)
        self._keep({"network": share, "trees": 1 - share})
        self.curve = network.curve if share else self.curve
        self.prepare_s = network.prepare_s

    def refit(self, train: Examples, val: Examples, seed: int) -> None:
        for part in self._parts.values():
            part.refit(train, val, seed)

    def predict(self, examples: Examples) -> np.ndarray:
        inputs = inputs_of(examples)
        return _mix(inputs, self._outputs(inputs), list(self.weights.values()))

    def details(self, splits: Mapping[str, Inputs]) -> dict[str, Any]:
        found = (part.details(splits) for part in self._parts.values())
        return {name: value for own in found for name, value in own.items()} | {
            "weights": self.weights
        }

    def state(self) -> State:
        parts = {f"{n}/{k}": v for n, part in self._parts.items() for k, v in part.state().items()}
        return parts | {"weights": self.weights}

    def restore(self, state: State, basis: Preprocessor) -> None:
        self._keep(state["weights"])
        for name, part in self._parts.items():
            own = (key for key in state if key.startswith(f"{name}/"))
            part.restore({key.partition("/")[2]: state[key] for key in own}, basis)

    def _keep(self, weights: dict[str, float]) -> None:
        self.weights = {name: weight for name, weight in weights.items() if weight}
        self._parts = {name: self._parts[name] for name in self.weights}

    def _outputs(self, inputs: Inputs) -> list[np.ndarray]:
        """Each part's predictions or, for a recommendation, its order of all the candidates."""
        basis = inputs.basis
        if basis.output.top_k:
            output = basis.output.model_copy(update={"top_k": basis.schema.candidates})
            inputs = replace(inputs, basis=replace(basis, output=output))
        shared = Examples(inputs if inputs.kept else inputs.remembering())
        return [part.predict(shared) for part in self._parts.values()]


def choose_share(blended: Callable[[float], np.ndarray], metric: Metric, labels: Labels) -> float:
    """The most even of five shares that validates within one standard error of the best.

    So a small split, which tells them apart badly, leaves the parts at half and half.
    """
    found = {share: blended(share) for share in _SHARES}
    scores = {s: sign(metric) * (score(metric, labels, found[s]) or 0) for s in _SHARES}
    best = max(_SHARES, key=scores.__getitem__)
    pulls = partial(influence, metric, labels)
    return next(
        share
        for share in _SHARES
        if scores[best] - scores[share] <= np.linalg.norm(pulls(found[best]) - pulls(found[share]))
    )


def _mix(inputs: Inputs, outputs: list[np.ndarray], weights: list[float]) -> np.ndarray:
    """The weighted mean, or for rankings that of reciprocal ranks (Cormack et al., 2009)."""
    if not (top_k := inputs.basis.output.top_k):
        return np.tensordot(weights, outputs, 1)
    ranks = [np.argsort(items, 1, kind="stable") for items in outputs]
    scores = np.tensordot(weights, 1 / (top_k + np.array(ranks)), 1)
    return top_items(scores, np.sort(outputs[0], 1), top_k)
