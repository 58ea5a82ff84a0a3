"""Choosing what a model reads of a database, and checking that a later state of it still fits."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from rdl_pemix.data.columns import check_columns, fit_columns
from rdl_pemix.data.kinds import KINDS, Kind
from rdl_pemix.data.tables import Database
from rdl_pemix.errors import InputError, listed, require_known, warn
from rdl_pemix.features.aggregates import MAX_VALUES, event_values, route_name
from rdl_pemix.features.candidates import plan_paths
from rdl_pemix.features.schema import Route, Schema, TableSpec
from rdl_pemix.settings import InputSettings
from rdl_pemix.tasks.bound_task import BoundTask
from rdl_pemix.tasks.labels import Target

Kinds = dict[str, dict[str, Kind]]
_MAX_ROUTES = 16


class Outline(NamedTuple):
    """All that planning needs to know of a task. It holds no label."""

    name: str
    target: Target
    window: int
    dates_its_labels: bool
    hidden_columns: list[tuple[str, str]]
    kinds: Kinds  # those that are not guessed: declared, overridden, or hidden by the task


def outline_of(task: BoundTask, overrides: Mapping[str, str]) -> Outline:
    """`overrides` maps TABLE.COLUMN to the kind that the user chose."""
    features = task.database.feature_names()
    kinds = task.dataset.declared_kinds()
    for name, kind in overrides.items():
        require_known(name, features, "feature column")
        require_known(kind, KINDS, "column type", name)
        table, column = features[name]
        kinds[table][column] = KINDS[KINDS.index(kind)]
    for table, column in task.hidden_columns:
        kinds[table][column] = "ignore"
    name = task.manifest.name
    hidden = task.hidden_columns
    return Outline(name, task.target, task.window, task.dates_its_labels, hidden, kinds)


def readable(database: Database, target: Target, hidden: Collection[tuple[str, str]]) -> Database:
    """As methods get it: without `hidden` foreign keys, or a column to be filled in."""
    database = database.without_keys(hidden)
    table = database.tables.get(target.entity_table)
    if not target.autocomplete or table is None or target.target_col not in table.feature_columns:
        return database
    blanked = table.without({target.target_col: np.ones(len(table), bool)})
    return Database(database.tables | {table.name: blanked}, database.links)


def fit_schema(database: Database, task: Outline, cut: int, settings: InputSettings) -> Schema:
    """The tables, routes and column statistics for a task, from the rows known before `cut`."""
    entity = task.target.entity_table
    item = task.target.item_table
    paths = plan_paths(database, entity, item, cut) if item else []
    # Where no keys lead to the items, only the labels can say what is popular.
    past_labels = settings.past_labels or bool(item and not paths)
    if past_labels and not task.dates_its_labels:
        raise InputError(
            f"Task {task.name!r} has no timedelta, so nothing says when a label becomes "
            "known, and past labels cannot be read. Add the timedelta to its manifest."
        )
    if task.target.autocomplete:  # the row being filled in is there with all of its dates
        settings = settings.model_copy(update={"hide_future_dates": False})
    routes = _plan_routes(database, entity, settings.window_reach, past_labels and not item)
    hops = len(settings.fanouts)
    near = {name for root in (entity, item) if root for name in database.within_hops(root, hops)}
    counted = {route.events[0] for route in routes if route.events}
    columns = {
        name: fit_columns(table, cut, task.kinds[name], settings)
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
        hides_future_dates=settings.hide_future_dates,
        window=task.window,
        routes=routes,
        event_columns={name: found for name, found in columns.items() if name in counted},
        past_labels=past_labels,
        task_features=settings.task_features,
        item_paths=paths,
        candidates=max(settings.candidates, task.target.top_k or 0) if item else 0,
    )


def _plan_routes(database: Database, entity: str, reach: int, past_labels: bool) -> list[Route]:
    """At reach 1, the entity's children. At 2, also those of its parents and of its partners.

    A partner is the other parent of the entity's latest child, such as a driver's current team.
    """
    links = database.links
    anchors: list[tuple[str, tuple[str, str] | None, str | None]] = [(entity, None, None)]
    if reach > 1:
        anchors += [(x.parent, None, x.column) for x in links if x.child == entity]
        for down in (x for x in links if x.parent == entity and x.child != entity):
            for up in (x for x in links if x.child == down.child and x is not down):
                lasting = database.tables[up.parent].time is None
                if lasting and up.parent not in [table for table, *_ in anchors]:
                    anchors.append((up.parent, (down.child, down.column), up.column))
    routes = [
        Route(latest=latest, parent=parent, events=(x.child, x.column))
        for table, latest, parent in anchors
        for x in links
        if x.parent == table and reach
    ]
    if dropped := routes[_MAX_ROUTES:]:
        keys = [(x.child, x.column, x.parent) for x in links]
        warn(
            f"Aggregates follow at most {_MAX_ROUTES} routes, so these have none: "
            f"{_some([route_name(route, keys) for route in dropped])}. To make room, leave out "
            "tables or --hide foreign keys."
        )
    routes = routes[:_MAX_ROUTES]
    if past_labels:
        routes += [
            Route(latest=latest, parent=parent, events=None) for _, latest, parent in anchors
        ]
    return routes


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def warn_of_gaps(database: Database, schema: Schema, target: Target) -> None:
    """Say what a model with this schema cannot see, and what it sees too early."""
    dropped = [
        f"{table}.{column.name if code is None else column.name_of(code)}"
        for table, columns in schema.event_columns.items()
        for column, code in event_values(columns)[MAX_VALUES:]
        if code is None or column.vocabulary
    ]
    if dropped:
        warn(
            f"Aggregates average at most {MAX_VALUES} values of a table, so these have none: "
            f"{_some(dropped)}. To make room, use --column-type TABLE.COLUMN=ignore on others."
        )
    kinds = {kind for columns in schema.kinds.values() for kind in columns.values()}
    if kinds <= {"ignore"} and not (schema.links or schema.past_labels):
        apart = [name for name in database.tables if name not in schema.tables]
        warn(
            f"The model has no input: {target.entity_table} has no usable column and no foreign "
            "key leads to or from it, so predictions will be all but constant."
            + f" Tables that it is not linked to: {listed(apart)}. Add the keys in the schema "
            "file, and import again." * bool(apart)
        )
    late = [f"{n}.{c.name}" for n, table in schema.tables.items() for c in table.columns if c.late]
    if late and target.time_col and not schema.hides_future_dates:
        warn(
            f"The model reads dates that came after their row was known: {listed(late)}. Unless "
            "they were known in advance they show the future; use --column-type NAME=ignore."
        )


def check_database(database: Database, schema: Schema) -> None:
    """Refuse a database that lacks something of the schema, or holds cells it cannot read."""
    for name in schema.columns:
        require_known(name, database.tables, "table", "The model needs a table that is absent")
    for name, spec in schema.tables.items():
        if spec.dated != (database.tables[name].time is not None):
            had = "a" if spec.dated else "no"
            raise InputError(f"Table {name!r} had {had} time column when the model was trained.")
    links = {(link.child, link.column, link.parent) for link in database.links}
    for child, key, parent in schema.links:
        if (child, key, parent) not in links:
            raise InputError(f"The model needs the foreign key {child}.{key} to {parent}.")
    for name, columns in schema.columns.items():
        check_columns(database.tables[name], columns)
