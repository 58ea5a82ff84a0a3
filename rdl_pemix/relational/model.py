"""A trained model: its predictions, and its files."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rdl_pemix.database.folder import Folder, open_folder
from rdl_pemix.database.tables import Database, read_database
from rdl_pemix.database.tasks import SPLITS, Task
from rdl_pemix.database.times import NEVER, parse_moment, to_datetimes
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.relational.backbone import Backbone
from rdl_pemix.relational.features import frame_schema
from rdl_pemix.relational.graph import Graph, Positions
from rdl_pemix.relational.model_files import read_model, write_model
from rdl_pemix.relational.positions import FittedPositions
from rdl_pemix.relational.prepare import choose_device, make_graph
from rdl_pemix.relational.settings import PROTOCOLS
from rdl_pemix.relational.spec import ModelSpec, Result

_PREDICTION_BATCH = 512


class Model:
    """A trained model, as `train` and `load` return it."""

    def __init__(self, spec: ModelSpec, positions: dict[str, FittedPositions] | None) -> None:
        self._spec, self._positions = spec, positions
        tables = spec.database.tables
        self._backbone = Backbone(
            {name: frame_schema(table.columns) for name, table in tables.items()},
            [name for name, table in tables.items() if table.dated],
            spec.database.relations,
            spec.method,
            spec.settings,
        )

    def __repr__(self) -> str:
        return f"<Model {self._spec.method} for {self._spec.task}>"

    @property
    def result(self) -> Result:
        """The scores and costs of the run that trained this model."""
        assert self._spec.result is not None
        return self._spec.result

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write a folder of safetensors and JSON."""
        write_model(path, overwrite, self._spec, self._backbone.state_dict(), self._positions)

    def predict(
        self,
        dataset: str | Path,
        *,
        split: str | None = None,
        at: str | date | None = None,
        protocol: str = "rolling",
        task: str | Path | None = None,
    ) -> pd.DataFrame:
        """A table of entity, time and prediction: a probability, or a value for regression.

        With `split`, the rows are those of the task's table, in its order; `task` says where that
        is if it has moved. Otherwise they are all entities that exist `at` a time, by default one
        second after the database's latest row. The `frozen` protocol hides rows after the test cut.
        """
        require_known(protocol, PROTOCOLS, "protocol")
        if split is not None and at is not None:
            raise InputError("Give a split or a time to predict at, not both.")
        if split is not None:
            require_known(split, SPLITS, "split")
        folder = open_folder(dataset)
        database = read_database(folder)
        graph = self._graph_of(database)
        target = self._spec.target
        entities = database.tables[target.entity_table]
        if entities.ids is None:
            raise InputError(f"The entity table {target.entity_table!r} has no pkey.")
        if split is not None:
            rows, times = self._split_rows(folder, database, split, task)
        else:
            moment = database.time_span()[1] + 1 if at is None else parse_moment(at, "--at")
            rows = np.arange(len(entities))
            rows = rows if entities.time is None else rows[entities.time <= moment]
            if not len(rows):
                raise InputError(f"{target.entity_table} has no row by {at}. Choose a later time.")
            times = np.full(len(rows), moment)
        until = folder.test_time if protocol == "frozen" else NEVER
        ids = entities.ids.take(rows).to_pandas()
        if list(ids) == [entities.spec.pkey]:
            ids.columns = [target.entity_col]
        columns = [
            ids,
            pd.Series(to_datetimes(times), name=target.time_col),
            pd.Series(self._predict(graph, rows, times, until), name=target.target_col),
        ]
        return pd.concat(columns, axis=1)

    def _split_rows(
        self, folder: Folder, database: Database, split: str, reference: str | Path | None
    ) -> tuple[np.ndarray, np.ndarray]:
        task = Task(folder, database, folder.find_task(reference or self._spec.task))
        if task.target != self._spec.target:
            raise InputError(
                f"The model predicts {self._spec.target}, but {task.path} defines {task.target}."
            )
        task.warn_if_stale(task.labels("val"))
        labels = task.labels(split)
        return labels.rows, labels.times

    def _graph_of(self, database: Database) -> Graph:
        device = self._backbone.head.weight.device
        graph = make_graph(database, self._spec.database, self._spec.settings, device)
        if self._positions is not None:
            graph.positions = Positions(database, self._positions, graph.sampler)
        return graph

    def _outputs(self, graph: Graph, rows: Tensor, times: Tensor, until: int = NEVER) -> Tensor:
        settings = self._spec.settings
        block = graph.sampler.sample(
            self._spec.target.entity_table,
            rows,
            times,
            self._backbone.relations,
            settings.fanouts,
            latest=settings.sampling == "latest",
            shuffle=self._backbone.training,
            until=until,
        )
        return self._backbone(block, graph.inputs(block))

    @torch.no_grad()
    def _predict(
        self, graph: Graph, rows: np.ndarray, times: np.ndarray, until: int = NEVER
    ) -> np.ndarray:
        self._backbone.eval()
        sampler, entity = graph.sampler, self._spec.target.entity_table
        seeds = torch.from_numpy(np.stack([rows, times])).to(sampler.device)
        outputs = [
            self._outputs(graph, at[0], at[1], until) for at in seeds.split(_PREDICTION_BATCH, 1)
        ]
        predictions = self._spec.output.predictions(torch.cat(outputs).cpu().numpy())
        if entity in sampler.dated:  # an entity's row must not be read before its own date
            unborn = sampler.known_from[entity][seeds[0]] > seeds[1]
            predictions[unborn.cpu().numpy()] = self._spec.output.prior
        return predictions


def load(path: str | Path, *, device: str = "auto") -> Model:
    """Open a model that `Model.save` or `rdl-pemix train --out` wrote."""
    spec, weights, positions = read_model(path)
    with torch.random.fork_rng(devices=[]):
        model = Model(spec, positions)
    try:
        model._backbone.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"The weights in {path} do not belong to its model.json.") from error
    model._backbone.to(choose_device(device))
    return model
