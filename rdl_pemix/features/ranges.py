"""Of an entity's own events: each number's extremes and trend, and each column's NULL share."""

from collections.abc import Iterator

import numpy as np

from rdl_pemix.data.columns import Column
from rdl_pemix.data.tables import Database
from rdl_pemix.data.visibility import Queries, last_visible
from rdl_pemix.features.aggregates import (
    MAX_VALUES,
    WINDOWS,
    event_values,
    read_events,
    route_name,
    span_name,
)
from rdl_pemix.features.history import Events, History, Totals, in_blocks
from rdl_pemix.features.schema import Feature, Schema


def range_features(schema: Schema) -> list[Feature]:
    """The names of `fill_ranges`' columns."""
    short, middle, long = (span_name(schema.window * multiple) for multiple in WINDOWS)
    of_numbers = [f"{end}, {middle} to the latest" for end in ("minimum", "maximum")]
    of_numbers.append(f"trend, the last {short} against the last {long}")
    of_any = [f"share of NULLs, {period}" for period in ("all time", f"{middle} to the latest")]
    return [
        Feature(name=f"{way}.{column.name}: {measure}", table=table, column=column.name)
        for (table, _), way, numbers, every in _own_routes(schema)
        for measures, columns in ((of_numbers, numbers), (of_any, every))
        for measure in measures
        for column in columns.values()
    ]


def fill_ranges(out: np.ndarray, database: Database, schema: Schema, asked: Queries) -> None:
    """Write `out`, [questions, features], with NaN where an entity has no value to take."""
    links = {(x.child, x.column): x for x in database.links}
    for key, _, numbers, every in _own_routes(schema):
        if not every:
            continue
        own, out = np.split(out, [3 * len(numbers) + 2 * len(every)], 1)
        for events, places in in_blocks(
            read_events(database, schema, links[key], False), asked.rows
        ):
            own[places] = _ranges(events, [*numbers], [*every], asked.select(places), schema.window)


def _ranges(
    events: Events, numbers: list[int], every: list[int], asked: Queries, window: int
) -> np.ndarray:
    values = events.values[:, numbers]
    until = last_visible(asked.horizons)
    both = np.concatenate([values, np.isnan(events.values[:, every])], 1)
    history = History(events._replace(values=both, weights=None), asked.rows)
    now = history.until(asked.rows, until)
    edges = [np.minimum(now.latest - window * m - 1, until) for m in WINDOWS]
    short, middle, long = (_mean(now, history.until(asked.rows, edge)) for edge in edges)
    ever = now.sums / np.where(now.observed, now.observed, np.nan)
    count = len(numbers)
    parts = [*history.extremes(values, asked.rows, edges[1], until)]
    return np.concatenate(
        [*parts, (short - long)[:, :count], ever[:, count:], middle[:, count:]], 1
    )


def _own_routes(
    schema: Schema,
) -> Iterator[tuple[tuple[str, str], str, dict[int, Column], dict[int, Column]]]:
    """Each one's foreign key and name, then its numbers and all its columns, by their place among
    the events' values."""
    for route in schema.routes:
        if route.events and not (route.latest or route.parent):
            values = enumerate(event_values(schema.event_columns[route.events[0]])[:MAX_VALUES])
            every = {j: column for j, (column, code) in values if not (code or column.spread)}
            numbers = {j: column for j, column in every.items() if column.kind == "numerical"}
            yield route.events, route_name(route, schema.links), numbers, every


def _mean(now: Totals, then: Totals) -> np.ndarray:
    seen = now.observed - then.observed
    return (now.sums - then.sums) / np.where(seen > 0, seen, np.nan)
