"""Relational deep learning: networks of row encoders and a backbone, averaged."""

import time
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from rdl_pemix.errors import InputError, require_known
from rdl_pemix.features.positions import FittedPositions, fit_positions
from rdl_pemix.models.estimators.protocol import Method, Resources, State
from rdl_pemix.models.estimators.user_code import PickledByValue, code_name
from rdl_pemix.models.examples import Examples, inputs_of, unpack
from rdl_pemix.models.inputs import Inputs
from rdl_pemix.models.network.backbones import BACKBONES, Backbone
from rdl_pemix.models.network.devices import (
    ProcessGroup,
    choose_device,
    isolated,
    join_process_group,
    seed_device,
)
from rdl_pemix.models.network.fitting import Fitting, TrainingSet, initialise
from rdl_pemix.models.network.network import Network, predict
from rdl_pemix.models.network.rows import Encoder
from rdl_pemix.models.network.tensors import Batch, Positions, TensorGraph, graph_of
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.settings import (
    ENCODER_OF,
    NetworkSettings,
    OutputSettings,
    Settings,
    TrainingSettings,
)
from rdl_pemix.tasks.metrics import Curve, score

_FEW_LABELS = 30_000
_TELLING_LABELS = 300  # in validation; fewer cannot tell one epoch from the next
_EXAMPLE_BYTES = 64
_COORDINATE_BYTES = 24
_POSITIONS = "positions/"
_SEARCHED: dict[str, Any] = {
    "learning_rate": (5e-4, 1e-2),
    "dropout": [0.1, 0.2, 0.35, 0.5],
    "window_dropout": [0.0, 0.2, 0.5],
    "weight_decay": [0.0, 0.1, 1.0],
    "channels": [32, 64, 128],
    "fanouts": [(4,), (8,), (16,), (4, 4), (8, 8), (16, 8)],
    "window_reach": [0, 1, 2],
    "past_labels": [False, True],
}


def network_count(settings: Settings, labels: int) -> int:
    """The size of the ensemble. Seeds matter most, and cost least, where `labels` are few."""
    return settings.ensemble or (3 if labels <= _FEW_LABELS else 1)


class Networks(Method):
    reads = (*Method.reads, OutputSettings, NetworkSettings, TrainingSettings)
    revision = 1
    beside_trees = False
    _team: ProcessGroup
    _device: torch.device

    def __init__(
        self, encoder: Encoder = "mean", backbone: Backbone = "sage", **changes: Any
    ) -> None:
        names = {encoder: name for name, encoder in ENCODER_OF.items()}
        for what, part, known in ("encoder", encoder, names), ("backbone", backbone, BACKBONES):
            if isinstance(part, str):
                require_known(part, known, what)
            elif isinstance(part, nn.Module) or not callable(part):
                raise InputError(f"Give the {what} as a name or a class, not as an instance.")
        self.name = names[encoder] if isinstance(encoder, str) else "rdl"
        super().__init__(**changes)
        self.encoder = encoder if isinstance(encoder, str) else ""
        self._parts = PickledByValue(encoder, backbone)
        self.options = {} if isinstance(encoder, str) else {"encoder": code_name(encoder)}
        if backbone != "sage":
            self.options["backbone"] = (
                backbone if isinstance(backbone, str) else code_name(backbone)
            )
        self._placed = encoder == "pemix"
        self._loses_columns = encoder == "stock"
        self.search_space = dict(_SEARCHED)
        if encoder in ("gmm", "pemix"):
            self.search_space["components"] = [3, 5, 12]
        if self._placed:
            self.search_space["positions"] = [4, 8, 16]
        self.networks = nn.ModuleList()
        self._positions: dict[str, FittedPositions] | None = None
        self.nested_changes: dict[str, Any] = {}  # see `RDL.fit`

    def identity(self) -> dict[str, Any]:
        identity = super().identity() | self.options
        if not all(isinstance(part, str) for part in self._parts.values):
            identity["code"] = self._parts.fingerprint()
        return identity

    def device_for(self, wanted: str) -> str:
        return str(choose_device(wanted))

    def all_threads(self) -> int:
        return torch.get_num_threads()

    def fresh(self, resources: Resources) -> Self:
        twin = super().fresh(resources)
        device = choose_device(resources.device)
        twin._team, twin._device = join_process_group(resources.rank, resources.processes, device)
        return twin

    def memory(self, train: Inputs) -> dict[str, int]:
        settings = self._settings(train.basis)
        tables = train.source.database.tables.values()
        examples = min(len(train), settings.max_steps * settings.batch_size)
        rows = sum(map(len, tables)) * self._placed
        return {
            "an epoch's examples, which --set max_steps=N limits": (
                examples * (_EXAMPLE_BYTES + 2 * len(train.basis.aggregates))
            ),
            "positions, which --method rdl-gmm does without": (
                rows * _COORDINATE_BYTES * settings.positions
            ),
        }

    def fit(self, train: Examples, val: Examples, seed: int) -> None:
        inputs, labels = unpack(val)
        metric = inputs.basis.output.criterion

        def validate(network: Network) -> float:
            found = np.concatenate([self._predict([network], part) for part in inputs.chunks()])
            return score(metric, labels, found) or 0.0

        settings = self._settings(inputs.basis)
        members = network_count(settings, len(train))
        # Under the frozen protocol, epochs differ in how stale their examples are.
        telling = len(val) >= _TELLING_LABELS and not inputs_of(train).lags.any()
        if self.beside_trees and telling and train.task_type == "binary_classification":
            members = settings.ensemble or 1  # the trees already even out its ranking
        patience = settings.patience if telling else None
        epochs = [settings.epochs] * members
        self._curves = self._fit_members(train, seed, epochs, validate, patience)
        self.curve = self._curves[0]

    def refit(self, train: Examples, val: Examples, seed: int) -> None:
        self._fit_members(train, seed, [curve.best + 1 for curve in self._curves], None)

    def predict(self, examples: Examples) -> np.ndarray:
        inputs = inputs_of(examples)
        with isolated(self._device, self._settings(inputs.basis).threads):
            return self._predict(list(self.networks), inputs)

    def details(self, splits: Mapping[str, Inputs]) -> dict[str, Any]:
        tables = splits["train"].basis.schema.tables
        incomplete = [f"{n}.{c.name}" for n in tables for c in tables[n].columns if c.incomplete]
        shares = {}
        for split, inputs in splits.items():
            if positions := self._graph(inputs).positions:
                rows, times = (torch.from_numpy(a).to(self._device) for a in inputs.asked[:2])
                found = positions.at(inputs.basis.target.entity_table, rows, times)
                shares[split] = found[:, 0].isfinite().double().mean().item()
        return {"lost_columns": incomplete * self._loses_columns, "position_share": shares or None}

    def state(self) -> State:
        state: State = {name: t.cpu().numpy() for name, t in self.networks.state_dict().items()}
        for table, fitted in (self._positions or {}).items():
            for part in fields(fitted):
                state[f"{_POSITIONS}{part.name}/{table}"] = getattr(fitted, part.name)
        return state | {"members": len(self.networks)}

    def restore(self, state: State, basis: Preprocessor) -> None:
        weights = dict(state)
        parts = dict[str, dict[str, np.ndarray]]()
        for name in (name for name in state if name.startswith(_POSITIONS)):
            _, part, table = name.split("/", 2)
            parts.setdefault(table, {})[part] = weights.pop(name)
        self._positions = {table: FittedPositions(**parts[table]) for table in parts} or None
        with torch.random.fork_rng(devices=[]):
            self.networks = nn.ModuleList(
                Network(basis, basis.settings, *self._parts.values)
                for _ in range(weights.pop("members"))
            )
        try:
            self.networks.load_state_dict({name: torch.tensor(a) for name, a in weights.items()})
        except RuntimeError as error:
            raise ValueError("they are another network's") from error
        self.networks.to(self._device)

    def _settings(self, basis: Preprocessor) -> Settings:
        return basis.settings.model_copy(update=self.nested_changes)

    def _graph(self, inputs: Inputs) -> TensorGraph:
        data = inputs.data
        basis = inputs.basis
        fitted = self._positions
        key = "graph", basis.key, self._device
        make = partial(graph_of, data, basis.schema, basis.settings.text_model, self._device)
        graph = data.keep(key, make)
        if fitted is None:
            return graph
        place = partial(Positions, data.database, fitted, graph.sampler)
        # The kept value holds `fitted`, so no other object can take its id.
        return replace(graph, positions=data.keep(("placed", id(fitted), id(graph.sampler)), place))

    def _predict(self, networks: list[Any], inputs: Inputs) -> np.ndarray:
        batch = Batch.of(inputs, self._loses_columns)
        return predict(networks, self._graph(inputs), batch, inputs.basis.output)

    def prepare(self, train: Examples) -> Callable[[int], Fitting]:
        """Do what all members share. Returns the untrained member of a seed."""
        inputs, labels = unpack(train)
        settings = self._settings(inputs.basis)
        data = inputs.data
        if self._placed:
            solve = partial(fit_positions, data.database, inputs.cut, settings.positions)
            self._positions = data.keep(("positions", inputs.cut, settings.positions), solve)
        graphs = [self._graph(view) for view in (inputs, *inputs.under_outages())]
        most = settings.max_steps * settings.batch_size
        examples = TrainingSet(inputs, labels.values, most, self._loses_columns)

        def member(seed: int) -> Fitting:
            seed_device(self._device, seed)
            network = Network(inputs.basis, settings, *self._parts.values)
            initialise(network, graphs[0], inputs, examples.of_epoch(0)[0])
            return Fitting(network.to(self._device), graphs, examples, settings, seed, self._team)

        return member

    def _fit_members(
        self,
        train: Examples,
        seed: int,
        epochs: list[int],
        validate: Callable[[Network], float] | None,
        patience: int | None = None,
    ) -> list[Curve]:
        resources = self.resources
        settings = self._settings(inputs_of(train).basis)
        seeds = [seed, *np.random.default_rng(seed).integers(2**62, size=len(epochs) - 1).tolist()]
        stage = "" if validate else "refit"
        networks = list[Network]()
        curves = []
        cut = "" if validate else inputs_of(train).cut  # a final fit may follow a refit
        with isolated(self._device, settings.threads, settings.bfloat16):
            started = time.perf_counter()
            with resources.progress.bar("Fitting positions, aggregates and encoders"):
                member = self.prepare(train)
                first = member(seed)
            self.prepare_s = self.prepare_s or time.perf_counter() - started
            for number, (own, count) in enumerate(zip(seeds, epochs, strict=True), 1):
                fitting = member(own) if networks else first
                which = f"member {number} of {len(seeds)}" if seeds[1:] else ""
                title = ", ".join(filter(None, [resources.title, stage, which]))
                file = resources.checkpoints and resources.checkpoints / f"{number}{stage}{cut}.pt"
                curve = fitting.run(count, validate, title, resources.progress, file, patience)
                curves.append(curve)
                networks.append(fitting.network)
        self.networks = nn.ModuleList(networks)
        return curves
