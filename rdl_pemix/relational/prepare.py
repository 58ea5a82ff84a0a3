"""The work that every method and seed of one task can share."""

import copy
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from rdl_pemix.database.folder import open_folder
from rdl_pemix.database.labels import SPLITS, Labels
from rdl_pemix.database.tables import read_database
from rdl_pemix.database.tasks import Task
from rdl_pemix.database.times import NEVER
from rdl_pemix.errors import InputError
from rdl_pemix.nn.encoders import LostColumnEncoder, MixtureEncoder, with_positions
from rdl_pemix.relational.aggregates import Questions
from rdl_pemix.relational.backbone import Backbone
from rdl_pemix.relational.devices import choose_device
from rdl_pemix.relational.graph import Graph, Positions
from rdl_pemix.relational.injection import Masks, draw_masks, masked, plan_injection, shares_reached
from rdl_pemix.relational.methods import em_sample, fit_encoder, loses_columns, uses_positions
from rdl_pemix.relational.metrics import METRICS, score
from rdl_pemix.relational.output import Output
from rdl_pemix.relational.positions import fit_positions
from rdl_pemix.relational.schema import fit_schema, fixed_kinds, make_graph
from rdl_pemix.relational.seeds import Seeder, Seeds, ask
from rdl_pemix.relational.settings import Settings
from rdl_pemix.relational.spec import Schema

_Value = TypeVar("_Value")
_LAGGED_COPIES = 5
_FEW_LABELS = 30_000
_FEATURE_SETTINGS = ("text_model", "text_dimensions", "use_names", "use_calendar", "compress_tails")
_SEED_SETTINGS = ("compress_tails", "window_reach", "past_labels", "candidates")


class Prepared:
    """Everything is computed on first use, and kept under the settings that decide it."""

    injection: str | None = None
    injected_share: dict[str, float | None] | None = None

    def __init__(
        self,
        dataset: str | Path,
        task: str | Path,
        settings: Settings,
        column_types: Mapping[str, str] | None = None,
        device: str = "cpu",
    ) -> None:
        started = time.perf_counter()
        self.settings, self.device = settings, choose_device(device)
        self.folder = open_folder(dataset)
        path = self.folder.find_task(task)
        in_dataset = self.folder.hosted or path.parent == self.folder.path / "tasks"
        self.task_reference = str(task) if in_dataset else str(path.resolve())
        self.task = Task(self.folder, read_database(self.folder), path)
        self.database = self.task.database.without_keys(self.task.hidden_columns)
        self.metric = METRICS[self.task.target.task_type]
        self.labels = {split: self.task.labels(split) for split in SPLITS}
        self._check_labels()
        self.task.warn_if_stale(self.labels["val"])
        self.cut, self.training = self.task.val_time, self.labels["train"]
        self._kinds = fixed_kinds(self.task, column_types or {})
        self._unmasked = self.database
        self._kept: dict[tuple[Any, ...], Any] = {}
        self.graph("rdl")  # a column that cannot be read is refused now
        self.seconds = time.perf_counter() - started

    def under(self, settings: Settings) -> Self:
        twin = copy.copy(self)
        twin.settings = settings
        return twin

    def check_injection(self, mechanism: str, rate: float) -> None:
        plan_injection(self.database, mechanism, rate, self.task.hidden_columns)

    def masks(self, mechanism: str, rate: float, seed: int) -> Masks:
        return draw_masks(self.database, mechanism, rate, seed, hidden=self.task.hidden_columns)

    def injected(self, mechanism: str, rate: float, seed: int) -> Self:
        """The same task on fewer cells. Labels, links and column kinds stay as they were."""
        masks, twin = self.masks(mechanism, rate, seed), copy.copy(self)
        twin.injection = f"{mechanism}:{rate:g}"
        twin.injected_share = shares_reached(self.database, masks, self.folder)
        twin._kept, twin.database, twin._unmasked = {}, masked(self.database, masks), self.database
        return twin

    def for_refit(self) -> Self:
        """The same task with the cut moved to the test's, to train on the validation labels too."""
        twin, val = copy.copy(self), self.labels["val"]
        val = val.select(self.task.trainable(val))
        twin._kept = self._keep(("refit",), dict)
        twin.cut, twin.training = self.task.test_time, self.labels["train"].followed_by(val)
        return twin

    @property
    def schema(self) -> Schema:
        def fit() -> Schema:
            kinds = self._kinds
            if self.injection:
                whole = fit_schema(self._unmasked, self.task, kinds, self.cut, self.settings)
                kinds = kinds | whole.kinds
            return fit_schema(self.database, self.task, kinds, self.cut, self.settings)

        return self._keep(("schema", *self._graph_key, *self._values(_SEED_SETTINGS)), fit)

    @property
    def output(self) -> Output:
        return Output.fit(self.training.values, self.task.target, self.task.coding, self.settings)

    @property
    def members(self) -> int:
        """Seeds matter most, and cost least, where labels are few."""
        return self.settings.ensemble or (3 if len(self.labels["train"]) <= _FEW_LABELS else 1)

    def graph(self, method: str) -> Graph:
        plain = self._keep(
            ("graph", *self._graph_key),
            lambda: make_graph(self.database, self.schema, self.settings, self.device),
        )
        return (
            Graph(plain.frames, plain.sampler, self.positions) if uses_positions(method) else plain
        )

    @property
    def positions(self) -> Positions:
        def place() -> Positions:
            fitted = fit_positions(self.database, self.cut, self.settings.positions)
            return Positions(self.database, fitted, self.graph("rdl").sampler)

        return self._keep(("positions", self.settings.positions, *self._graph_key), place)

    def position_share(self) -> dict[str, float]:
        """For each split, the share of its rows whose entity has a position at their time."""
        shares = {}
        for split, labels in self.labels.items():
            rows, times = (torch.from_numpy(a).to(self.device) for a in (labels.rows, labels.times))
            found = self.positions.at(self.task.target.entity_table, rows, times)
            shares[split] = found[:, 0].isfinite().double().mean().item()
        return shares

    def fit_encoders(self, backbone: Backbone, method: str) -> None:
        sizes = self.settings.components, self.settings.positions * uses_positions(method)
        for name, table in self.schema.tables.items():
            encoder = backbone.table_model(name).encoder
            if isinstance(encoder, LostColumnEncoder):
                for j, column in enumerate(c for c in table.columns if c.kind == "numerical"):
                    encoder.lost[j] = column.incomplete
            if isinstance(encoder, MixtureEncoder):
                key = "mixture", name, *sizes, *self._values(_FEATURE_SETTINGS)
                fitted = self._keep(key, partial(self._fit_mixture, encoder, name, method))
                encoder.mixture.load_state_dict(fitted)

    def _fit_mixture(self, encoder: MixtureEncoder, table: str, method: str) -> dict[str, Tensor]:
        rows = torch.from_numpy(self.database.tables[table].known_before(self.cut))
        rows = rows[em_sample(len(rows))].to(self.device)
        known = self.graph(method).frames[table][rows]
        if uses_positions(method):
            cut = torch.full_like(rows, self.cut)
            known = with_positions(known, self.positions.at(table, rows, cut))
        fit_encoder(encoder, known.cpu())
        return copy.deepcopy(encoder.mixture.state_dict())

    def seeds(self, split: str, protocol: str, method: str) -> Iterable[Seeds]:
        """The validation or test rows. Validation reads no label of its own period, like a test."""
        labels, lose = self.labels[split], loses_columns(method)
        cut = self.task.val_time if split == "val" else self.task.test_time
        asked = ask(labels.rows, labels.times, cut if protocol == "frozen" else NEVER)
        past = self.labels["train"]
        past = past.followed_by(self.labels["val"]) if split == "test" else past
        chunks = self._seeder.chunks(asked, past, lose)
        if len(labels) > self._seeder.chunk:
            return chunks
        lagged = bool((asked.horizons < asked.times).any())
        key = "seeds", split, lagged, lose, *self._values(_SEED_SETTINGS)
        return self._keep(key, lambda: list(chunks))

    def epoch_size(self) -> int:
        most = self.settings.max_steps * self.settings.batch_size
        return min(len(self.training), self._seeder.chunk if self.task.items else most)

    def training_seeds(self, epoch: int, method: str) -> tuple[Seeds, Labels, Tensor]:
        """One epoch's rows, labels and targets: a fresh sample if there are too many.

        To train for the frozen protocol, each row sees a database as stale as a validation row's.
        """
        lags = np.zeros(1, np.int64)
        if self.settings.protocol == "frozen" and not self.task.target.autocomplete:
            lags = (self.labels["val"].times - self.task.val_time - 1).clip(0)
        size, lose = self.epoch_size(), loses_columns(method)
        sampled = size < len(self.training)
        draw = epoch if sampled else epoch % _LAGGED_COPIES if lags.any() else 0

        def make() -> tuple[Seeds, Labels]:
            rng, labels = np.random.default_rng(draw), self.training
            if sampled:
                labels = labels.select(np.sort(rng.choice(len(labels), size, replace=False)))
            asked = Questions(labels.rows, labels.times, labels.times - rng.choice(lags, size))
            return self._seeder.make(asked, self.training, lose), labels

        key = "training", draw, bool(lags.any()), lose, size, *self._values(_SEED_SETTINGS)
        seeds, labels = make() if sampled and draw else self._keep(key, make)
        return seeds, labels, self.output.targets(labels.values, seeds.items)

    @property
    def _seeder(self) -> Seeder:
        return self._keep(
            ("seeder", *self._values(_SEED_SETTINGS)),
            lambda: Seeder(self.database, self.schema, self.task.target, self.output),
        )

    @property
    def _graph_key(self) -> tuple[Any, ...]:
        return len(self.settings.fanouts), *self._values(_FEATURE_SETTINGS)

    def _values(self, names: Iterable[str]) -> list[Any]:
        return [getattr(self.settings, name) for name in names]

    def _keep(self, key: tuple[Any, ...], compute: Callable[[], _Value]) -> _Value:
        if key not in self._kept:
            self._kept[key] = compute()
        return self._kept[key]

    def _check_labels(self) -> None:
        for split in ("train", "val"):
            labels = self.labels[split]
            values, found = labels.values[labels.known], ""
            if not len(values):
                found = "no usable label"
            elif self.metric == "roc_auc" and score("roc_auc", labels, labels.values) is None:
                found = f"only the label {values[0]:g}" if values.ndim == 1 else "only one label"
            elif self.metric == "accuracy" and len(self.task.coding.classes) < 2:
                found = f"only the label {self.task.coding.classes[0]!r}"
            if found:
                raise InputError(
                    f"Task {self.task.manifest.name!r}: the {split} split has {found}. Change the "
                    "task, or the data set's split dates."
                )
