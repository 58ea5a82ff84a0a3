"""A trained model: its predictions, and its files."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from rdl_pemix.database.folder import Folder, open_folder
from rdl_pemix.database.labels import SPLITS, Coding, Labels
from rdl_pemix.database.tables import Database, read_database
from rdl_pemix.database.tasks import Task
from rdl_pemix.database.times import NEVER, null_mask, parse_moment
from rdl_pemix.errors import InputError, require_known, warn
from rdl_pemix.relational.devices import choose_device, isolated
from rdl_pemix.relational.graph import Positions
from rdl_pemix.relational.methods import loses_columns
from rdl_pemix.relational.model_files import read_model, write_model
from rdl_pemix.relational.network import Network, predict
from rdl_pemix.relational.positions import FittedPositions
from rdl_pemix.relational.prediction_table import prediction_table
from rdl_pemix.relational.schema import make_graph
from rdl_pemix.relational.seeds import Seeder, ask
from rdl_pemix.relational.settings import PROTOCOLS
from rdl_pemix.relational.spec import ModelSpec, Result


class Model:
    """A trained model, as `train` and `load` return it."""

    def __init__(
        self,
        spec: ModelSpec,
        networks: list[Network],
        positions: dict[str, FittedPositions] | None,
    ) -> None:
        self._spec, self._members, self._positions = spec, networks, positions
        self._networks = nn.ModuleList(networks)

    def __repr__(self) -> str:
        return f"<Model {self._spec.method} for {self._spec.task}>"

    @property
    def result(self) -> Result:
        """The scores and costs of the run that trained this model."""
        assert self._spec.result is not None
        return self._spec.result

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write a folder of safetensors and JSON."""
        write_model(path, overwrite, self._spec, self._networks.state_dict(), self._positions)

    def predict(
        self,
        dataset: str | Path,
        *,
        split: str | None = None,
        at: str | date | None = None,
        protocol: str = "rolling",
        task: str | Path | None = None,
        probabilities: bool = False,
    ) -> pd.DataFrame:
        """A table of entity, time and prediction. `probabilities` adds a column for each class.

        With `split`, the rows are those of the task's table, in its order; `task` says where that
        is if it has moved. Otherwise they are all entities that exist `at` a time, by default one
        second after the database's latest row or, to autocomplete, the rows whose cell is NULL.
        The `frozen` protocol hides rows after the test cut, or after the validation cut for `val`.
        """
        parts = self._tables(dataset, split, at, protocol, task, probabilities)
        return pd.concat(parts, ignore_index=True)

    def _tables(
        self,
        dataset: str | Path,
        split: str | None,
        at: str | date | None,
        protocol: str,
        reference: str | Path | None,
        probabilities: bool,
    ) -> Iterator[pd.DataFrame]:
        """The predictions, a chunk at a time."""
        spec, target = self._spec, self._spec.target
        require_known(protocol, PROTOCOLS, "protocol")
        if split is not None and at is not None:
            raise InputError("Give a split or a time to predict at, not both.")
        if split is not None:
            require_known(split, SPLITS, "split")
        if probabilities and not spec.output.classes:
            raise InputError("--probabilities is for tasks with named classes.")
        folder = open_folder(dataset)
        whole = read_database(folder)
        database = whole.without_keys(spec.database.hidden_keys)
        device = next(self._networks.parameters()).device
        graph = make_graph(database, spec.database, spec.settings, device)
        if self._positions is not None:
            graph.positions = Positions(database, self._positions, graph.sampler)
        for name in filter(None, (target.entity_table, target.item_table)):
            if database.tables[name].ids is None and not target.autocomplete:
                raise InputError(f"The entity table {name!r} has no pkey.")

        past = None
        if split or spec.database.past_labels:
            task = self._task(folder, whole, reference)
            past = _past_labels(task, split) if spec.database.past_labels else None
        if split:
            labels = task.labels(split)
            rows, times = labels.rows, labels.times
        else:
            rows, times = self._open_rows(database, at)
        until = NEVER
        if protocol == "frozen" and target.time_col:
            until = folder.val_time if split == "val" else folder.test_time
        seeder = Seeder(database, spec.database, target, spec.output)
        for seeds in seeder.chunks(ask(rows, times, until), past, loses_columns(spec.method)):
            with isolated(device, spec.settings):
                found = predict(self._members, graph, [seeds], spec.output)
            yield prediction_table(database, spec, seeds, found, probabilities)

    def _task(self, folder: Folder, database: Database, reference: str | Path | None) -> Task:
        task = Task(folder, database, folder.find_task(reference or self._spec.task))
        if task.target != self._spec.target:
            raise InputError(
                f"The model predicts {self._spec.target}, but {task.path} defines {task.target}."
            )
        task.coding = Coding(classes=self._spec.output.classes, multi_hot=task.coding.multi_hot)
        task.warn_if_stale(task.read("val"))
        return task

    def _open_rows(
        self, database: Database, at: str | date | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows and times to answer for when no split names them."""
        target = self._spec.target
        entities = database.tables[target.entity_table]
        if at is not None and target.time_col is None:
            raise InputError("The model's task has no time, so --at does not apply.")
        moment = database.now() if at is None else parse_moment(at, "--at")
        wanted, lacking = np.ones(len(entities), bool), "row"
        if target.autocomplete and target.target_col in entities.data.column_names:
            wanted = null_mask(entities.column(target.target_col))
            lacking = f"NULL in {target.target_col}"
        if entities.time is not None:
            if target.autocomplete and (undated := (wanted & (entities.time == NEVER)).sum()):
                warn(f"{undated:,} rows of {entities.name} have no time, and get no prediction.")
            wanted &= entities.time <= moment
        if not wanted.any():
            advice = (
                f" by {at}. Choose a later time." if at else ", so there is nothing to predict."
            )
            raise InputError(f"{entities.name} has no {lacking}{advice}")
        rows = np.flatnonzero(wanted)
        if target.autocomplete and entities.time is not None:
            return rows, entities.time[rows]
        return rows, np.full(len(rows), moment)


def _past_labels(task: Task, split: str | None) -> Labels:
    train = task.labels("train")
    return train if split in ("train", "val") else train.followed_by(task.labels("val"))


def load(path: str | Path, *, device: str = "auto") -> Model:
    """Open a model that `Model.save` or `rdl-pemix train --out` wrote."""
    spec, weights, positions = read_model(path)
    with torch.random.fork_rng(devices=[]):
        model = Model(spec, [Network(spec) for _ in range(spec.members)], positions)
    try:
        model._networks.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"The weights in {path} do not belong to its model.json.") from error
    model._networks.to(choose_device(device))
    return model
