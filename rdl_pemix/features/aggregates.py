"""Window aggregates: counts and means of the events of an entity, and of those it belongs to."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from rdl_pemix.data import visibility
from rdl_pemix.data.columns import SPREAD, Column, category_codes, number_scores
from rdl_pemix.data.tables import Database, Link, Table
from rdl_pemix.data.times import DAY
from rdl_pemix.data.visibility import Queries, count_visible, parent_horizons, visible_parents
from rdl_pemix.features.history import Events, History, in_blocks
from rdl_pemix.features.schema import Feature, Route, Schema
from rdl_pemix.mapped import new_array
from rdl_pemix.tasks.labels import Labels, Target

WINDOWS = (1, 3, 12)  # in multiples of the task's own window
MAX_VALUES = 24
_CATEGORIES = 3
_FULL_WEIGHT = 256
_HALF_WEIGHT_SPREAD = 0.2
_CHUNK = 50_000
_CENTURY = 36_500 * DAY
_Span = TypeVar("_Span")


def span_name(seconds: int) -> str:
    """
    >>> span_name(86_400), span_name(90 * 86_400), span_name(5400)
    ('day', '90 days', '1.5 hours')
    """
    count, unit = (seconds / 3600, "hour") if seconds < DAY else (seconds / DAY, "day")
    return unit if count == 1 else f"{count:g} {unit}s"


def event_values(columns: list[Column]) -> list[tuple[Column, int | None]]:
    """What can be averaged of a table: each number, then the codes of the commonest categories.

    Only the first MAX_VALUES are used.
    """
    values: list[tuple[Column, int | None]] = [(c, None) for c in columns if c.kind == "numerical"]
    for column in (c for c in columns if c.kind == "categorical"):
        common = range(min(_CATEGORIES, max(len(column.vocabulary) - 1, 1)))
        values += [(column, code) for code in common]
    return values


def route_name(route: Route, links: Sequence[tuple[str, str, str]]) -> str:
    """The way from the entity to a route's events, like "latest results > team > standings".

    A table that can be reached by several of its keys is followed by the key's name.
    """

    def by_key(child: str, key: str) -> str:
        parent = next((p for c, k, p in links if (c, k) == (child, key)), None)
        alone = sum((c, p) == (child, parent) for c, _, p in links) <= 1
        return child if alone else f"{child} ({key})"

    latest = route.latest and f"latest {by_key(*route.latest)}"
    events = by_key(*route.events) if route.events else "past labels"
    return " > ".join(filter(None, [latest, route.parent, events]))


def aggregate_features(schema: Schema, label_values: list[str]) -> list[Feature]:
    """The names of `Aggregator.fill`'s columns. `label_values` names those of past labels."""
    features = []
    spans = [span_name(schema.window * multiple) for multiple in WINDOWS]
    for route in schema.routes:
        table = route.events and route.events[0]
        way = route_name(route, schema.links)
        measures = ["log count, all time", *(f"log count, last {span}" for span in spans)]
        measures += ["log days since the latest", "log days since the first"]
        features += [Feature(name=f"{way}: {measure}", table=table) for measure in measures]
        values: list[tuple[str, str | None]] = [(f"{name}: mean", None) for name in label_values]
        if table:
            values = [
                (f".{c.name}: mean" if code is None else f".{c.name_of(code)}: share", c.name)
                for c, code in event_values(schema.event_columns[table])
            ]
        periods = [f"{span} to the latest" for span in _mean_spans(route, spans)]
        features += [
            Feature(name=f"{way}{what}, {period}", table=table, column=column)
            for period in ["all time", "at the latest", *periods]
            for what, column in values[:MAX_VALUES]
        ]
    return features


def _mean_spans(route: Route, spans: list[_Span]) -> list[_Span]:
    return spans[1:2] if route.parent else spans


def log_days(seconds: np.ndarray) -> np.ndarray:
    """log(1 + days), of at most a century."""
    return np.log1p(seconds.clip(0, _CENTURY) / DAY)


class Aggregator:
    def __init__(self, database: Database, schema: Schema, target: Target) -> None:
        self._database = database
        self._schema = schema
        self._target = target
        self._links = {(x.child, x.column): x for x in database.links}

    def fill(
        self, out: np.ndarray, asked: Queries, past: Events | None, lose_columns: bool
    ) -> None:
        """Write `out`, [questions, features], with NaN where there is nothing to average.

        `past` holds earlier labels. With `lose_columns`, numbers that held a NULL count as NULL.
        """
        for route in self._schema.routes:
            if route.events:
                link = self._links[route.events]
                events = read_events(self._database, self._schema, link, lose_columns)
            else:
                assert past is not None
                closed = Queries(past.owners, past.times, past.times)
                events = past._replace(owners=self._anchors(route, closed))
            anchored = asked._replace(rows=self._anchors(route, asked))
            width = 0
            for block, places in in_blocks(events, anchored.rows):
                known = History(block, anchored.rows[places])
                for part in np.array_split(places, len(places) // _CHUNK + 1):
                    found = self._features(known, route, *anchored.select(part))
                    out[part, : (width := found.shape[1])] = found
            out = out[:, width:]

    def _features(
        self,
        known: History,
        route: Route,
        owners: np.ndarray,
        times: np.ndarray,
        horizons: np.ndarray,
    ) -> np.ndarray:
        """Counts look back from the question. Means look back from the latest event, so that a
        pause does not empty them."""
        spans = [self._schema.window * multiple for multiple in WINDOWS]
        now = known.until(owners, visibility.last_visible(horizons))
        count_from = [
            np.minimum(times - span - 1, visibility.last_visible(horizons)) for span in spans
        ]
        mean_from = [now.latest - span - 1 for span in (0, *_mean_spans(route, spans))]
        edges = len(count_from) + len(mean_from)
        then = known.until(np.tile(owners, edges), np.concatenate(count_from + mean_from))
        counts = then.count.reshape(edges, -1)[: len(spans)]
        ages = np.where(now.count > 0, log_days(times - np.stack([now.latest, now.first])), np.nan)
        features = [np.log1p([now.count, *(now.count - counts)]).T, ages.T]
        sums, observed = (np.split(part, edges)[len(spans) :] for part in then[-2:])
        for older_sum, older_count in [(0, 0), *zip(sums, observed, strict=True)]:
            seen = np.where(now.count[:, None] > 0, now.observed - older_count, 0)
            features.append((now.sums - older_sum) / np.where(seen > 0, seen, np.nan))
        return np.concatenate(features, 1).astype(np.float16)

    def _anchors(self, route: Route, asked: Queries) -> np.ndarray:
        """The row whose events the route counts, or -1."""
        table = self._target.entity_table
        rows = asked.rows
        horizons = asked.horizons
        if route.latest:
            table = route.latest[0]
            rows = self._latest_child(self._links[route.latest], asked)
        else:
            horizons = parent_horizons(asked.times, horizons, self._target.autocomplete)
        if not route.parent:
            return rows
        link = self._links[table, route.parent]
        parents = np.append(link.parent_rows, -1)[rows]
        return visible_parents(self._database.tables[link.parent], parents, horizons)

    def _latest_child(self, link: Link, asked: Queries) -> np.ndarray:
        child = self._database.tables[link.child]
        order = child.time_order()
        size = len(child) + 1
        keys = np.sort(np.append(link.parent_rows[order] * size + np.arange(len(order)), -1))
        older = count_visible(child.known_from[order], asked.horizons)
        found = keys[np.searchsorted(keys, asked.rows * size + older) - 1]
        return np.where(found // size == asked.rows, np.append(order, -1)[found % size], -1)


def read_events(database: Database, schema: Schema, link: Link, lose_columns: bool) -> Events:
    """The rows of the link's child table, with their first MAX_VALUES `event_values`."""
    table = database.tables[link.child]
    weights = []
    wanted = event_values(schema.event_columns[link.child])[:MAX_VALUES]
    values = new_array((len(wanted), len(table)), np.float32)
    repaired = any(name.endswith(SPREAD) for name in table.data.column_names)
    for j, (column, code) in enumerate(wanted):
        cells = table.column(column.name)
        where = f"{table.name}.{column.name}"
        if repaired:
            weights.append(_weights(table, column))
        if code is None:
            lost = lose_columns and column.incomplete
            values[j] = number_scores(column, cells, where) + (np.nan if lost else 0)
            continue
        if not code:
            codes = category_codes(column, cells, where)
        values[j] = np.where(codes < 0, np.nan, codes == code)
    return Events(
        link.parent_rows, table.known_from, values.T, np.array(weights).T if weights else None
    )


def _weights(table: Table, column: Column) -> np.ndarray:
    """A fill counts for less the wider its spread, since it lies nearer the mean than the truth."""
    if column.name + SPREAD not in table.data.column_names:
        return np.full(len(table), _FULL_WEIGHT, np.int16)
    spreads = table.column(column.name + SPREAD).to_numpy()
    return np.ceil(_FULL_WEIGHT / (1 + (spreads / _HALF_WEIGHT_SPREAD) ** 2)).astype(np.int16)


def past_label_events(labels: Labels, values: np.ndarray, window: int) -> Events:
    """Labels as events, each dated when its window closes."""
    return Events(labels.rows, labels.times + window, values[:, :MAX_VALUES])
