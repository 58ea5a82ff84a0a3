"""Whom a forecast is about, and which tables its labels come from."""

from collections.abc import Sequence

import numpy as np
from pydantic import PositiveInt

from rdl_pemix.data.manifests import TaskManifest
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.data.times import DAY, NEVER
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.migrations.tasks import forecast_of
from rdl_pemix.storage import Strict
from rdl_pemix.tasks.label_sql import tables_read

_WHERE = "The task's --active-days"
_RETURNED = 0.9


class Activity(Strict):
    """An entity is active if it had a row of `events` in the last `days`."""

    events: str
    keys: list[tuple[str, str]]  # each foreign key from the events to the entity, and its parent
    other_keys: list[list[tuple[str, str]]] = []  # likewise, for each further role
    days: PositiveInt


def activity_of(manifest: TaskManifest, database: Database) -> Activity | None:
    """The rule of a task that was made with --active-days, or None for any other task."""
    forecast = forecast_of(manifest, database)
    if forecast is None or forecast.active_days is None:
        return None
    routes: list[list[tuple[str, str]]] = []
    for chain in forecast.keys, *forecast.other_keys:
        table = forecast.events
        routes.append([])
        for column in chain:
            table = _parent(database, table, column)
            routes[-1].append((column, table))
    days = forecast.active_days
    return Activity(events=forecast.events, keys=routes[0], other_keys=routes[1:], days=days)


def active_rows(activity: Activity, database: Database, at: int) -> np.ndarray:
    """For each row of the entity table, whether the task would label it at `at`, in seconds."""
    require_known(activity.events, database.tables, "table", _WHERE)
    events = database.tables[activity.events]
    if events.time is None:
        raise InputError(f"{_WHERE}: {events.name} has no time. Give it one in the schema file.")
    by_role = []
    for route in activity.keys, *activity.other_keys:
        table = events
        active = (events.time > at - activity.days * DAY) & (events.time <= at)
        for column, parent in route:
            if _parent(database, table.name, column) != parent:
                raise InputError(f"{_WHERE}: {table.name}.{column} no longer refers to {parent}.")
            # By value, since a key that the task hides has no link.
            keys = table.column(column).filter(active)
            where = f"{table.name}.{column}"
            table = database.tables[parent]
            rows = table.rows_of(keys, where)
            active = np.bincount(rows[rows >= 0], minlength=len(table)) > 0
        by_role.append(active)
    active = np.any(by_role, axis=0)
    return active if table.time is None else active & (table.time <= at)


def days_between_events(
    database: Database, events: str, chains: Sequence[Sequence[str]], cut: int
) -> int:
    """The days within which an entity's next event follows, nine times in ten, before `cut`.

    Each of the `chains` of keys leads from the `events` to an entity. Whoever has been silent for
    longer has left.
    """
    known_from = database.tables[events].known_from
    rows = np.flatnonzero(known_from < cut)
    by_role = []
    for chain in chains:
        table = events
        reached = rows
        for column in chain:
            link = database.link(table, column)
            table = link.parent
            reached = np.append(link.parent_rows, -1)[reached]
        by_role.append(reached)
    owners = np.concatenate(by_role)
    days = np.tile(known_from[rows] // DAY, len(chains))
    order = np.lexsort((days, owners))
    pauses = np.diff(days[order])
    returns = (np.diff(owners[order]) == 0) & (owners[order][1:] >= 0) & (pauses > 0)
    return int(np.quantile(pauses[returns], _RETURNED, method="higher")) if returns.any() else 0


def label_tables(manifest: TaskManifest, database: Database) -> list[str]:
    """A forecast's events, or the dated tables that other SQL reads. Empty without SQL."""
    if (forecast := forecast_of(manifest, database)) and forecast.events in database.tables:
        return [forecast.events]
    read = tables_read(manifest, database) if manifest.sql else []
    return [name for name in read if database.tables[name].time is not None]


def event_tables(database: Database, entity_table: str, labelling: list[str]) -> list[Table]:
    """The dated tables below the entity, and of those the ones that the labels came from."""
    below = {entity_table}
    for _ in database.tables:
        below |= {link.child for link in database.links if link.parent in below}
    below -= {entity_table}
    dated = [n for n, t in database.tables.items() if t.time is not None and (t.time < NEVER).any()]
    for names in (below & set(labelling), below, labelling, dated):
        if tables := [database.tables[name] for name in dated if name in names]:
            return tables
    return []


def _parent(database: Database, table: str, column: str) -> str:
    require_known(table, database.tables, "table", _WHERE)
    parents = database.tables[table].spec.fkeys
    require_known(column, parents, f"foreign key of {table}", _WHERE)
    return parents[column]
