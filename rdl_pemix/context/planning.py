"""Choosing what a model reads of a database, and checking that a later state of it still fits."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from rdl_pemix.context.feature import PAST_LABELS
from rdl_pemix.context.interactions import plan_paths
from rdl_pemix.context.schema import Schema, TableSpec, path_name
from rdl_pemix.context.stand_ins import went_with_their_parents, with_stand_ins
from rdl_pemix.data.columns import check_columns, fit_columns
from rdl_pemix.data.kinds import KINDS, Kind
from rdl_pemix.data.paths import KeyPath, Step, child_steps, parent_steps
from rdl_pemix.data.tables import Database
from rdl_pemix.errors import InputError, listed, require_known, warn
from rdl_pemix.settings import InputSettings
from rdl_pemix.tasks.bound_task import BoundTask
from rdl_pemix.tasks.labels import Target

Kinds = dict[str, dict[str, Kind]]
_MAX_PATHS = 64
_MAX_FAR_PATHS = 32


class Outline(NamedTuple):
    """All that planning needs to know of a task. It holds no label."""

    name: str
    target: Target
    window: int
    dates_its_labels: bool
    hidden_columns: list[tuple[str, str]]
    kinds: Kinds  # those that are not guessed: declared, overridden, or hidden by the task
    in_advance: Collection[str] = ()  # each TABLE.COLUMN of dates that are known with their row


def outline_of(task: BoundTask, overrides: Mapping[str, str]) -> Outline:
    """The outline of a `task`. `overrides` maps TABLE.COLUMN to the kind that the user chose."""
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
    hidden = [*task.hidden_columns, *_keys_to_cut(task)]
    return Outline(name, task.target, task.window, task.dates_its_labels, hidden, kinds)


def _keys_to_cut(task: BoundTask) -> list[tuple[str, str]]:
    """The foreign keys of the tables that would show a task with a time its own future."""
    if task.target.time_col is None:
        return []
    tables = set(task.dataset.undatable_tables) - {task.target.entity_table, task.target.item_table}
    links = task.database.links
    thinned = [link for link in links if went_with_their_parents(task.database, link)]
    for link in thinned:
        warn(
            f"The deleted rows of {link.parent} have no row of {link.child} left, which would tell "
            f"a model who is to be deleted. So {link.child}.{link.column} is not followed."
        )
    undatable = [link for link in links if tables & {link.child, link.parent}]
    return [(link.child, link.column) for link in (*undatable, *thinned)]


def readable(database: Database, target: Target, hidden: Collection[tuple[str, str]]) -> Database:
    """As methods get it: without `hidden` foreign keys, a column to be filled in, or any sign
    of which rows were deleted."""
    database = with_stand_ins(database.without_keys(hidden))
    table = database.tables.get(target.entity_table)
    if not target.autocomplete or table is None or target.target_col not in table.feature_columns:
        return database
    blanked = table.without({target.target_col: np.ones(len(table), bool)})
    return Database(database.tables | {table.name: blanked}, database.links)


def fit_schema(database: Database, task: Outline, cut: int, settings: InputSettings) -> Schema:
    """The tables, paths and column statistics for a task, from the rows known before `cut`."""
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
    event_paths = _plan_event_paths(
        database, entity, settings.window_reach, past_labels and not item
    )
    hops = len(settings.fanouts)
    near = {name for root in (entity, item) if root for name in database.within_hops(root, hops)}
    far_paths = (
        _plan_far_paths(database, event_paths) if settings.task_features and not item else []
    )
    counted = {path.end for path in (*event_paths, *far_paths)} - {PAST_LABELS}
    columns = {
        name: fit_columns(table, cut, task.kinds[name], settings, task.in_advance)
        for name, table in database.tables.items()
        if name in near | counted
    }
    read = near | counted | {step.table for path in paths for step in path.steps}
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
        event_paths=event_paths,
        far_paths=far_paths,
        event_columns={name: columns[name] for name in columns if name in counted},
        past_labels=past_labels,
        task_features=settings.task_features,
        item_paths=paths,
        candidates=max(settings.candidates, task.target.top_k or 0) if item else 0,
    )


def warn_of_gaps(database: Database, schema: Schema, target: Target) -> None:
    """Say what a model with this schema cannot see, and what it sees too early."""
    kinds = {kind for columns in schema.kinds.values() for kind in columns.values()}
    if kinds <= {"ignore"} and not (schema.links or schema.past_labels):
        apart = [name for name in database.tables if name not in schema.tables]
        message = (
            f"The model has no input: {target.entity_table} has no usable column and no foreign "
            "key leads to or from it, so predictions will be all but constant."
        )
        if apart:
            message += (
                f" Tables that it is not linked to: {listed(apart)}. Add the keys in the schema "
                "file, and import again."
            )
        warn(message)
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
            raise InputError(
                f"Table {name!r} had {had} time column when the model was trained. If its keys or "
                "dates have changed, import with the earlier schema file, which then says how."
            )
    links = {(link.child, link.column, link.parent) for link in database.links}
    for child, key, parent in schema.links:
        if (child, key, parent) not in links:
            raise InputError(f"The model needs the foreign key {child}.{key} to {parent}.")
    for name, columns in schema.columns.items():
        check_columns(database.tables[name], columns)


def _plan_event_paths(
    database: Database, entity: str, reach: int, past_labels: bool
) -> list[KeyPath]:
    """At reach 1, the entity's children. At 2, also those of its parents and of its partners."""
    row = KeyPath(entity)
    owners = [row]
    if reach > 1:
        owners += map(row.then, parent_steps(database, entity))
        for partner in _partners(database, entity):
            if partner.end not in [owner.end for owner in owners]:
                owners.append(partner)
    paths = [owner.then(step) for owner in owners for step in child_steps(database, owner.end)]
    paths = paths if reach else []
    if dropped := paths[_MAX_PATHS:]:
        links = [(link.child, link.column, link.parent) for link in database.links]
        warn(
            f"Aggregates follow at most {_MAX_PATHS} routes, so these have none: "
            f"{_first_few([path_name(path, links) for path in dropped])}. To make room, leave out "
            "tables or --hide foreign keys."
        )
    paths = paths[:_MAX_PATHS]
    if past_labels:
        # The table of past labels has a foreign key for each kind of owner.
        steps = (Step("all", PAST_LABELS, their_keys=(str(key),)) for key in range(len(owners)))
        paths += map(KeyPath.then, owners, steps)
    return paths


def _plan_far_paths(database: Database, event_paths: list[KeyPath]) -> list[KeyPath]:
    """On from events: to their children, to the other parents of both, and from the parents of the
    entity's own events down to the others' events."""

    def other_parents(path: KeyPath) -> list[KeyPath]:
        steps = parent_steps(database, path.end)
        return [path.then(step) for step in steps if step.key != path.steps[-1].key]

    paths = []
    for path in event_paths:
        if path.end == PAST_LABELS or any(step.kind == "nearest" for step in path.steps):
            continue
        owner = path.but_last.end
        for up in other_parents(path):
            paths.append(up)
            if len(path.steps) == 1:
                paths.append(up.then(Step("all", path.end, their_keys=up.steps[-1].keys)))
        for down in child_steps(database, path.end):
            is_child_too = any(up.table == owner for up in parent_steps(database, down.table))
            if not is_child_too:
                paths += [path.then(down), *other_parents(path.then(down))]
    return sorted(paths, key=lambda path: len(path.steps))[:_MAX_FAR_PATHS]


def _partners(database: Database, entity: str) -> Iterator[KeyPath]:
    """To the other, timeless parents of the entity's latest child, such as a driver's team."""
    for down in child_steps(database, entity):
        for up in parent_steps(database, down.table):
            is_lasting = database.tables[up.table].time is None
            if down.table != entity and up.key != down.key and is_lasting:
                yield KeyPath(entity, (down._replace(kind="nearest"), up))


def _first_few(names: list[str]) -> str:
    shown = ", ".join(names[:3])
    return f"{shown} and {len(names) - 3} more" if len(names) > 3 else shown
