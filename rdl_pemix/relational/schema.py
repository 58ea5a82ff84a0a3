"""Choosing what a model reads of a database, and encoding any later state of it the same way."""

from collections.abc import Mapping

import torch

from rdl_pemix.database.columns import KINDS, Kind
from rdl_pemix.database.tables import Database
from rdl_pemix.database.tasks import Task
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.relational.aggregates import plan_routes
from rdl_pemix.relational.features import fit_columns, make_frame
from rdl_pemix.relational.graph import Graph
from rdl_pemix.relational.item_paths import plan_paths
from rdl_pemix.relational.sampler import Sampler
from rdl_pemix.relational.settings import Settings
from rdl_pemix.relational.spec import Schema, TableSpec

Kinds = dict[str, dict[str, Kind]]


def fixed_kinds(task: Task, overrides: Mapping[str, str]) -> Kinds:
    """The column kinds that are not guessed: declared, overridden, or hidden by the task."""
    features = task.database.feature_names()
    kinds = task.folder.declared_kinds()
    for name, kind in overrides.items():
        require_known(name, features, "feature column")
        require_known(kind, KINDS, "column type", name)
        table, column = features[name]
        kinds[table][column] = KINDS[KINDS.index(kind)]
    for table, column in task.hidden_columns:
        kinds[table][column] = "ignore"
    return kinds


def fit_schema(
    database: Database, task: Task, kinds: Kinds, cut: int, settings: Settings
) -> Schema:
    entity, item = task.target.entity_table, task.target.item_table
    paths = plan_paths(database, entity, item, cut) if item else []
    # Where no keys lead to the items, only the labels can say what is popular.
    past_labels = settings.past_labels or bool(item and not paths)
    if past_labels and not task.dates_its_labels:
        raise InputError(
            f"Task {task.manifest.name!r} has no timedelta, so nothing says when a label becomes "
            "known, and past labels cannot be read. Add the timedelta to its manifest."
        )
    routes = plan_routes(database, entity, settings.window_reach, past_labels and not item)
    hops = len(settings.fanouts)
    near = {name for root in (entity, item) if root for name in database.within_hops(root, hops)}
    counted = {route.events[0] for route in routes if route.events}
    columns = {
        name: fit_columns(table, cut, kinds[name], settings)
        for name, table in database.tables.items()
        if name in near | counted
    }
    read = near | counted | {step.target for path in paths for step in path}
    return Schema(
        tables={
            name: TableSpec(dated=database.tables[name].time is not None, columns=columns[name])
            for name in columns
            if name in near
        },
        links=[
            (x.child, x.column, x.parent) for x in database.links if {x.child, x.parent} <= read
        ],
        hidden_keys=[(t, c) for t, c in task.hidden_columns if c in database.tables[t].spec.fkeys],
        window=task.window,
        routes=routes,
        event_columns={name: found for name, found in columns.items() if name in counted},
        past_labels=past_labels,
        item_paths=paths,
        candidates=max(settings.candidates, task.target.top_k or 0) if item else 0,
    )


def make_graph(
    database: Database, schema: Schema, settings: Settings, device: torch.device
) -> Graph:
    """Encode a database with statistics that may have been fitted on an earlier state of it."""
    for name in (*schema.tables, *schema.event_columns):
        require_known(name, database.tables, "table", "The model needs a table that is absent")
    for name, spec in schema.tables.items():
        if spec.dated != (database.tables[name].time is not None):
            had = "a" if spec.dated else "no"
            raise InputError(f"Table {name!r} had {had} time column when the model was trained.")
    for name, columns in schema.event_columns.items():
        for column in (c for c in columns if c.kind != "ignore"):
            present = database.tables[name].data.column_names
            require_known(column.name, present, "column", f"Table {name!r}")
    links = {(link.child, link.column, link.parent) for link in database.links}
    for child, key, parent in schema.links:
        if (child, key, parent) not in links:
            raise InputError(f"The model needs the foreign key {child}.{key} to {parent}.")
    frames = {
        name: make_frame(database.tables[name], spec.columns, settings.text_model).to(device)
        for name, spec in schema.tables.items()
    }
    return Graph(frames, Sampler(database, list(schema.tables), device))
