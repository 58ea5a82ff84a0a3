"""Relational deep learning: networks of row encoders and a backbone, averaged."""

import copy
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from rdl_pemix.context.positions import FittedPositions, fit_positions
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.models.estimators.protocol import Curve, Estimator, Resources, with_constant
from rdl_pemix.models.estimators.user_code import PickledByValue, code_name, import_code
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.network.backbones import BACKBONES, Backbone
from rdl_pemix.models.network.devices import (
    ProcessGroup,
    choose_device,
    isolated,
    join_process_group,
    seed_device,
)
from rdl_pemix.models.network.fitting import Fitting, TrainingSet, batch_size_for, initialise
from rdl_pemix.models.network.network import Network, predict_ensemble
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
from rdl_pemix.storage import State

_FEW_LABELS = 30_000
_LABELS_TO_STOP_BY = 300  # in validation; fewer cannot tell one epoch from the next
_EXAMPLE_BYTES = 64
_COORDINATE_BYTES = 24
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


class RDL(Estimator):
    """A network of row encoders and a backbone, as a method for `train` and `compare`.

    A class of your own for an encoder is built as `Class(columns, channels)` and called with
    `(tokens, nulls)`. One for a backbone is built as
    `Class(node_types, edge_types, channels, layers)` and called with `(x_dict, edge_index_dict)`.
    Either can be named as "package.module:Class".

    Args:
        encoder: What treats NULL cells: "stock", "mean", "mim", "gmm", "pemix", or a torch module's
            class.
        backbone: What passes messages: "sage", "relgnn", "hgt", "attention", or a torch module's
            class.
        **settings: Settings such as `channels=32`. They beat those of the run.

    Example:
        >>> import rdl_pemix
        >>> shop = rdl_pemix.write_demo("shop", customers=100, overwrite=True)
        >>> network = rdl_pemix.RDL(encoder="mim", channels=8, epochs=1, min_steps=1, ensemble=1)
        >>> rdl_pemix.train(shop, "customer-spend", method=network, device="cpu")
        <Model rdl-mim for customer-spend>
    """

    reads = (*Estimator.reads, OutputSettings, NetworkSettings, TrainingSettings)
    revision = 1  # raise that of Blend with it
    networks: nn.ModuleList
    _positions: dict[str, FittedPositions] | None = None
    _grown_on: tuple[str, int] | None = None
    _place: tuple[ProcessGroup, torch.device] | None = None

    def __init__(
        self, encoder: Encoder = "mean", backbone: Backbone = "sage", **settings: Any
    ) -> None:
        methods = {encoder: name for name, encoder in ENCODER_OF.items()}
        encoder = _checked_part(encoder, "encoder", methods)
        backbone = _checked_part(backbone, "backbone", BACKBONES)
        self.name = methods[encoder] if isinstance(encoder, str) else "rdl"
        super().__init__(**settings)
        self._parts = PickledByValue(encoder, backbone)
        options = {} if isinstance(encoder, str) else {"encoder": code_name(encoder)}
        if backbone != "sage":
            options["backbone"] = backbone if isinstance(backbone, str) else code_name(backbone)
        self.options = options
        search_space = dict(_SEARCHED)
        if encoder in ("gmm", "pemix"):
            search_space["components"] = [3, 5, 12]
        if encoder == "pemix":
            search_space["positions"] = [4, 8, 16]
        self.search_space = search_space

    def __repr__(self) -> str:
        return f"RDL({', '.join(f'{name}={value!r}' for name, value in self.arguments().items())})"

    @property
    def encoder(self) -> Encoder:
        return self._parts.values[0]

    @property
    def backbone(self) -> Backbone:
        return self._parts.values[1]

    def fit(self, train: Examples, val: Examples, seed: int) -> None:
        """Train the networks. `train` and `compare` call this, and so may a `Predictor` of yours.

        Inside another predictor, the run has already fixed what is read.

        Args:
            train: The `Examples` to learn from.
            val: The `Examples` by which the best epoch is chosen.
            seed: One seed gives one result.
        """
        settings = self.settings_for(train.preprocessor)
        train = self._sampled(train)
        val = self._sampled(val)
        metric = val.preprocessor.task_type.criterion
        labels = val.labelled()

        def validate(network: Network) -> float:
            predictions = [self._predict([network], chunk) for chunk in val.chunks()]
            return metric.score(labels, np.concatenate(predictions)) or 0.0

        patience = settings.patience if self._can_stop(train, val) else None
        epochs = [settings.epochs] * network_count(settings, len(train))
        self._curves = self._fit_members(train, seed, epochs, "", validate, patience)
        self.curve = self._curves[0]

    def refit(self, train: Examples, val: Examples, seed: int) -> None:
        epochs = [curve.best + 1 for curve in self._curves]
        self._fit_members(self._sampled(train), seed, epochs, "refit")

    def grow(self, train: Examples, seed: int, steps: int, members: int) -> None:
        """Add networks of about that many `steps`, without validation, until there are `members`.

        Those that were fitted on other features are replaced. `epochs` and `max_steps` are limits.
        """
        settings = self.settings_for(train.preprocessor)
        train = self._sampled(train)
        inputs = train.preprocessor.key, train.preprocessor.cut
        kept = list(self.networks) if inputs == self._grown_on else []
        if len(kept) >= members:
            return
        size = batch_size_for(settings, len(train), bool(train.preprocessor.target.item_table))
        epochs = int(np.clip(round(steps * size / len(train)), 1, settings.epochs))
        limits = {"epochs": epochs, "max_steps": min(steps // epochs + 1, settings.max_steps)}
        brief = copy.copy(self)
        brief.settings = self.settings | limits
        stage = "more networks" if kept else "short fit"
        brief._fit_members(train, seed + len(kept), [epochs] * (members - len(kept)), stage)
        vars(self).update(vars(brief), settings=self.settings, _grown_on=inputs)
        self.networks = nn.ModuleList([*kept, *brief.networks])

    def predict(self, examples: Examples) -> np.ndarray:
        """After `fit`, predict with the average of the networks.

        Args:
            examples: The `Examples` to predict for.

        Returns:
            An array as from `Predictor.predict`.
        """
        with isolated(self._device, self.settings_for(examples.preprocessor).threads):
            return self._predict(list(self.networks), examples)

    def get_state(self) -> State:
        return {
            "members": len(self.networks),
            "weights": {name: t.cpu().numpy() for name, t in self.networks.state_dict().items()},
            "positions": {table: vars(fitted) for table, fitted in (self._positions or {}).items()},
        }

    def set_state(self, state: State, preprocessor: Preprocessor) -> None:
        positions = {table: FittedPositions(**parts) for table, parts in state["positions"].items()}
        self._positions = positions or None
        with torch.random.fork_rng(devices=[]):
            members = (self._new_network(preprocessor) for _ in range(state["members"]))
            self.networks = nn.ModuleList(members)
        try:
            self.networks.load_state_dict({n: torch.tensor(a) for n, a in state["weights"].items()})
        except RuntimeError as error:
            raise ValueError("they are another network's") from error
        self.networks.to(self._device)

    def arguments(self) -> dict[str, Any]:
        return {"encoder": self.encoder, "backbone": self.backbone, **self.settings}

    def for_run(self, settings: Settings, resources: Resources) -> Self:
        twin = super().for_run(settings, resources)
        twin._place = twin._join()
        return twin

    def identity(self) -> dict[str, Any]:
        identity = {**super().identity(), **self.options}
        if not all(isinstance(part, str) for part in self._parts.values):
            identity["code"] = self._parts.fingerprint()
        return identity

    def device_for(self, wanted: str) -> str:
        return str(choose_device(wanted))

    def all_threads(self) -> int:
        return torch.get_num_threads()

    def memory(self, train: Examples) -> dict[str, int]:
        settings = self.settings_for(train.preprocessor)
        examples = min(len(train), settings.max_steps * settings.batch_size)
        placed = sum(map(len, train.source.tables.values())) if self.encoder == "pemix" else 0
        return {
            "an epoch's examples, which --set max_steps=N limits": (
                examples * (_EXAMPLE_BYTES + 2 * train.preprocessor.history_width)
            ),
            "positions, which --method rdl-gmm does without": (
                placed * _COORDINATE_BYTES * settings.positions
            ),
        }

    def details(self, splits: Mapping[str, Examples]) -> dict[str, Any]:
        lost = []
        if self.encoder == "stock":
            tables = splits["train"].preprocessor.schema.tables
            lost = [f"{n}.{c.name}" for n in tables for c in tables[n].columns if c.incomplete]
        shares = {}
        for split, examples in splits.items():
            if positions := self._graph(examples).positions:
                rows, times = (torch.from_numpy(a).to(self._device) for a in examples.queries[:2])
                placed = positions.at(examples.preprocessor.target.entity_table, rows, times)
                shares[split] = placed[:, 0].isfinite().double().mean().item()
        return {"lost_columns": lost, "position_share": shares or None}

    def prepare(self, train: Examples) -> Callable[[int], Fitting]:
        """Do what all members share. Returns the untrained member of a seed."""
        settings = self.settings_for(train.preprocessor)
        if self.encoder == "pemix":
            database = train.database
            sizes = train.preprocessor.cut, settings.positions
            solve = partial(fit_positions, database, *sizes)
            self._positions = database.memo.get(("positions", *sizes), solve)
        graphs = [self._graph(view) for view in (train, *train.under_outages())]
        most = settings.max_steps * settings.batch_size
        examples = TrainingSet(train, most, self.encoder == "stock")
        processes, device = self._place or self._join()

        def member(seed: int) -> Fitting:
            seed_device(device, seed)
            network = self._new_network(train.preprocessor)
            initialise(network, graphs[0], train, examples.of_epoch(0)[0])
            return Fitting(network.to(device), graphs, examples, settings, seed, processes)

        return member

    @property
    def _device(self) -> torch.device:
        return (self._place or self._join())[1]

    def _join(self) -> tuple[ProcessGroup, torch.device]:
        resources = self.resources
        device = choose_device(resources.device)
        return join_process_group(resources.rank, resources.processes, device)

    def _sampled(self, examples: Examples) -> Examples:
        """The same ones for every method and seed."""
        most = self.settings_for(examples.preprocessor).network_rows
        return examples.drawn(0, most) if most and most < len(examples) else examples

    def _can_stop(self, train: Examples, val: Examples) -> bool:
        """Under the frozen protocol, epochs differ in how stale their examples are."""
        return len(val) >= _LABELS_TO_STOP_BY and not train.staleness.any()

    def _new_network(self, preprocessor: Preprocessor) -> Network:
        return Network(preprocessor, self.settings_for(preprocessor), self.encoder, self.backbone)

    def _graph(self, examples: Examples) -> TensorGraph:
        database = examples.database
        preprocessor = examples.preprocessor
        text_model = preprocessor.settings.text_model
        make = partial(graph_of, database, preprocessor.schema, text_model, self._device)
        graph = database.memo.get(("graph", preprocessor.key, self._device), make)
        if self._positions is None:
            return graph
        # What is kept holds the fitted positions, so that no other object can take their id.
        key = "placed", id(self._positions), id(graph.sampler)
        place = partial(Positions, database, self._positions, graph.sampler)
        return replace(graph, positions=database.memo.get(key, place))

    def _predict(self, networks: list[Any], examples: Examples) -> np.ndarray:
        batch = Batch.of(examples, self.encoder == "stock")
        outputs = predict_ensemble(networks, self._graph(examples), batch)
        outputs[examples.not_yet_created] = 0
        task_type = examples.preprocessor.task_type
        return with_constant(task_type.decode(outputs, batch.items.numpy()), examples)

    def _fit_members(
        self,
        train: Examples,
        seed: int,
        epochs: list[int],
        stage: str,
        validate: Callable[[Network], float] | None = None,
        patience: int | None = None,
    ) -> list[Curve]:
        """Train one network for each number of `epochs`. The `stage` names the fit."""
        resources = self.resources
        settings = self.settings_for(train.preprocessor)
        seeds = [seed, *np.random.default_rng(seed).integers(2**62, size=len(epochs) - 1).tolist()]
        name = stage and f" {stage} {len(train)} {train.preprocessor.cut}"  # to tell refits apart
        networks: list[Network] = []
        curves = []
        with isolated(self._device, settings.threads, settings.bfloat16):
            started = time.perf_counter()
            with resources.progress.bar("Fitting positions, aggregates and encoders"):
                member = self.prepare(train)
                first = member(seed)
            self.prepare_s = self.prepare_s or time.perf_counter() - started
            for number, (its_seed, count) in enumerate(zip(seeds, epochs, strict=True), 1):
                fitting = member(its_seed) if networks else first
                which = f"member {number} of {len(seeds)}" if seeds[1:] else ""
                title = ", ".join(filter(None, [resources.title, stage, which]))
                file = resources.checkpoints and resources.checkpoints / f"{number}{name}.pt"
                curve = fitting.run(count, validate, title, resources.progress, file, patience)
                curves.append(curve)
                networks.append(fitting.network)
        self.networks = nn.ModuleList(networks)
        return curves


def _checked_part(part: Any, what: str, known: Collection[str]) -> Any:
    """An encoder or backbone as one of the `known` names, or as a class."""
    if isinstance(part, str) and ":" in part:
        part = import_code(part)
    if isinstance(part, str):
        require_known(part, known, what)
    elif isinstance(part, nn.Module) or not callable(part):
        raise InputError(f"Give the {what} as a name or a class, not as an instance.")
    return part
