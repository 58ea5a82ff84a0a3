"""The work that every method and seed of one task can share."""

import copy
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from rdl_pemix.database.columns import KINDS, Kind
from rdl_pemix.database.folder import open_folder
from rdl_pemix.database.tables import Database, read_database
from rdl_pemix.database.tasks import SPLITS, Task
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.nn.encoders import with_positions
from rdl_pemix.relational.backbone import Backbone
from rdl_pemix.relational.features import fit_columns, make_frame
from rdl_pemix.relational.graph import Graph, Positions
from rdl_pemix.relational.injection import Masks, draw_masks, masked, shares_reached
from rdl_pemix.relational.methods import fit_encoder, uses_positions
from rdl_pemix.relational.positions import fit_positions
from rdl_pemix.relational.sampler import Sampler
from rdl_pemix.relational.settings import Settings
from rdl_pemix.relational.spec import Schema, TableSpec


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    require_known(name, ["auto", "cpu", *(["cuda"] if gpus else []), *gpus], "usable device")
    return torch.device(name)


def make_graph(
    database: Database, schema: Schema, settings: Settings, device: torch.device
) -> Graph:
    """Encode a database with statistics that may have been fitted on an earlier state of it."""
    for name, spec in schema.tables.items():
        require_known(name, database.tables, "table", "The model needs a table that is absent")
        if spec.dated != (database.tables[name].time is not None):
            had = "a" if spec.dated else "no"
            raise InputError(f"Table {name!r} had {had} time column when the model was trained.")
    present = {(link.child, link.column, link.parent) for link in database.links}
    for child, column, parent in schema.links:
        if (child, column, parent) not in present:
            raise InputError(f"The model needs the foreign key {child}.{column} to {parent}.")
    frames = {
        name: make_frame(database.tables[name], spec.columns, settings.text_model).to(device)
        for name, spec in schema.tables.items()
    }
    return Graph(frames, Sampler(database, list(schema.tables), device))


class Prepared:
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
        self.database = read_database(self.folder)
        self.task = Task(self.folder, self.database, path)
        self.labels = {split: self.task.labels(split) for split in SPLITS}
        self._check_labels()
        self.task.warn_if_stale(self.labels["val"])
        self.schema = self._fit_schema(self._kinds(column_types or {}))
        self._graph = make_graph(self.database, self.schema, settings, self.device)
        self.seconds = time.perf_counter() - started

    def masks(self, mechanism: str, rate: float, seed: int) -> Masks:
        hidden = self.task.manifest.remove_columns
        return draw_masks(self.database, mechanism, rate, seed, hidden=hidden)

    def injected(self, mechanism: str, rate: float, seed: int) -> "Prepared":
        """The same task on fewer cells. Labels, links and column kinds stay as they were."""
        masks, twin = self.masks(mechanism, rate, seed), copy.copy(self)
        twin.injection = f"{mechanism}:{rate:g}"
        twin.injected_share = shares_reached(self.database, masks, self.folder)
        twin.database = masked(self.database, masks)
        tables = self.schema.tables
        twin.schema = twin._fit_schema(
            {n: {c.name: c.kind for c in tables[n].columns} for n in tables}
        )
        twin._graph = make_graph(twin.database, twin.schema, self.settings, self.device)
        return twin

    def graph(self, method: str) -> Graph:
        if not uses_positions(method):
            return self._graph
        return Graph(self._graph.frames, self._graph.sampler, self.positions)

    @cached_property
    def positions(self) -> Positions:
        fitted = fit_positions(self.database, self.folder.val_time, self.settings.positions)
        return Positions(self.database, fitted, self._graph.sampler)

    def position_share(self) -> dict[str, float]:
        """For each split, the share of its rows whose entity has a position at their time."""
        shares = {}
        for split, labels in self.labels.items():
            rows, times = (torch.from_numpy(a).to(self.device) for a in (labels.rows, labels.times))
            found = self.positions.at(self.task.target.entity_table, rows, times)
            shares[split] = found[:, 0].isfinite().double().mean().item()
        return shares

    def fit_encoders(self, backbone: Backbone, method: str) -> None:
        for name, frame in self._graph.frames.items():
            rows = torch.from_numpy(self.database.tables[name].known_before(self.folder.val_time))
            rows = rows.to(self.device)
            known = frame[rows]
            if uses_positions(method):
                cut = torch.full_like(rows, self.folder.val_time)
                known = with_positions(known, self.positions.at(name, rows, cut))
            fit_encoder(backbone.table_model(name).encoder, known.cpu())

    def _check_labels(self) -> None:
        binary = self.task.target.is_binary
        for split in ("train", "val"):
            values = self.labels[split].values
            distinct = np.unique(values[~np.isnan(values)])
            if len(distinct) < 1 + binary:
                found = f"only the label {distinct[0]:g}" if len(distinct) else "no usable label"
                raise InputError(
                    f"Task {self.task.manifest.name!r}: the {split} split has {found}. Change the "
                    "task, or the data set's split dates."
                )

    def _kinds(self, overrides: Mapping[str, str]) -> dict[str, dict[str, Kind]]:
        features = self.database.feature_names()
        kinds = self.folder.declared_kinds()
        for name, kind in overrides.items():
            require_known(name, features, "feature column")
            require_known(kind, KINDS, "column type", name)
            table, column = features[name]
            kinds[table][column] = KINDS[KINDS.index(kind)]
        for table, column in self.task.manifest.remove_columns:
            kinds[table][column] = "ignore"
        return kinds

    def _fit_schema(self, kinds: dict[str, dict[str, Kind]]) -> Schema:
        names = self.database.within_hops(self.task.target.entity_table, len(self.settings.fanouts))
        tables = {}
        for name in names:
            table = self.database.tables[name]
            columns = fit_columns(table, self.folder.val_time, kinds[name], self.settings)
            tables[name] = TableSpec(dated=table.time is not None, columns=columns)
        links = [(x.child, x.column, x.parent) for x in self.database.links]
        return Schema(tables=tables, links=[x for x in links if x[0] in names and x[2] in names])
