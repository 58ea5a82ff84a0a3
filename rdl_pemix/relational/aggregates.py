"""Window aggregates: counts and means of the events of an entity, and of those it belongs to."""

from typing import NamedTuple

import numpy as np

from rdl_pemix.database.labels import Labels, Target
from rdl_pemix.database.tables import Database, Link
from rdl_pemix.database.times import DAY
from rdl_pemix.relational.features import category_codes, number_scores
from rdl_pemix.relational.history import Events, History, history
from rdl_pemix.relational.mapped import new_array
from rdl_pemix.relational.spec import Route, Schema

WINDOWS = (1, 3, 12)  # in multiples of the task's own window
_MAX_ROUTES = 16
_MAX_VALUES = 24
_CATEGORIES = 3
_CHUNK = 50_000
_CENTURY = 36_500 * DAY


class Questions(NamedTuple):
    rows: np.ndarray
    times: np.ndarray
    horizons: np.ndarray  # only rows dated before these are visible


def plan_routes(database: Database, entity: str, reach: int, past_labels: bool) -> list[Route]:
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
    ][:_MAX_ROUTES]
    if past_labels:
        routes += [
            Route(latest=latest, parent=parent, events=None) for _, latest, parent in anchors
        ]
    return routes


def log_days(seconds: np.ndarray) -> np.ndarray:
    return np.log1p(seconds.clip(0, _CENTURY) / DAY)


class Aggregator:
    def __init__(self, database: Database, schema: Schema, target: Target) -> None:
        self._database, self._schema, self._target = database, schema, target
        self._links = {(x.child, x.column): x for x in database.links}

    def compute(self, asked: Questions, past: Events | None, lose_columns: bool) -> np.ndarray:
        """[questions, features], NaN where there is nothing to average.

        `past` holds earlier labels. With `lose_columns`, numbers that held a NULL count as NULL.
        """
        parts = [np.empty((len(asked.rows), 0), np.float16)]
        for route in self._schema.routes:
            if route.events:
                events = self._events(self._links[route.events], lose_columns)
            else:
                assert past is not None
                closed = Questions(past.owners, past.times, past.times)
                events = past._replace(owners=self._anchors(route, closed))
            owners = self._anchors(route, asked)
            with history(events, owners) as known:
                chunks = [
                    self._features(known, route, *(a[i : i + _CHUNK] for a in (owners, *asked[1:])))
                    for i in range(0, len(owners), _CHUNK)
                ]
            parts.append(np.concatenate(chunks))
        whole = new_array((len(asked.rows), sum(part.shape[1] for part in parts)), np.float16)
        return np.concatenate(parts, 1, out=whole)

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
        now = known.before(owners, horizons)
        count_from = [np.minimum(times - span, horizons) for span in spans]
        mean_from = [now.latest - span for span in (0, *(spans[1:2] if route.parent else spans))]
        edges = len(count_from) + len(mean_from)
        then = known.before(np.tile(owners, edges), np.concatenate(count_from + mean_from))
        counts = then.count.reshape(edges, -1)[: len(spans)]
        ages = np.where(now.count > 0, log_days(times - np.stack([now.latest, now.first])), np.nan)
        features = [np.log1p([now.count, *(now.count - counts)]).T, ages.T]
        sums, observed = (np.split(part, edges)[len(spans) :] for part in then[-2:])
        for older_sum, older_count in [(0, 0), *zip(sums, observed, strict=True)]:
            seen = np.where(now.count[:, None] > 0, now.observed - older_count, 0)
            features.append((now.sums - older_sum) / np.where(seen > 0, seen, np.nan))
        return np.concatenate(features, 1).astype(np.float16)

    def _events(self, link: Link, lose_columns: bool) -> Events:
        table, values = self._database.tables[link.child], []
        columns = self._schema.event_columns[link.child]
        for column in (
            c for kind in ("numerical", "categorical") for c in columns if c.kind == kind
        ):
            cells, where = table.column(column.name), f"{table.name}.{column.name}"
            if column.kind == "numerical":
                lost = lose_columns and column.incomplete
                values.append(number_scores(column, cells, where) + (np.nan if lost else 0))
            else:
                codes = category_codes(column, cells, where)
                common = range(min(_CATEGORIES, max(len(column.vocabulary) - 1, 1)))
                values += [np.where(codes < 0, np.nan, codes == code) for code in common]
        values = values[:_MAX_VALUES]
        stacked = np.array(values, np.float32).reshape(len(values), len(table)).T
        return Events(link.parent_rows, table.known_from, stacked)

    def _anchors(self, route: Route, asked: Questions) -> np.ndarray:
        """The row whose events the route counts, or -1."""
        table, rows, horizons = self._target.entity_table, asked.rows, asked.horizons
        if route.latest:
            table, rows = route.latest[0], self._latest_child(self._links[route.latest], asked)
        elif self._target.autocomplete:
            horizons = asked.times + 1
        if not route.parent:
            return rows
        link = self._links[table, route.parent]
        parents = np.append(link.parent_rows, -1)[rows]
        if (born := self._database.tables[link.parent].time) is not None:
            parents[np.append(born, 0)[parents] >= horizons] = -1
        return parents

    def _latest_child(self, link: Link, asked: Questions) -> np.ndarray:
        child = self._database.tables[link.child]
        order, size = child.time_order(), len(child) + 1
        keys = np.sort(np.append(link.parent_rows[order] * size + np.arange(len(order)), -1))
        older = np.searchsorted(child.known_from[order], asked.horizons)
        found = keys[np.searchsorted(keys, asked.rows * size + older) - 1]
        return np.where(found // size == asked.rows, np.append(order, -1)[found % size], -1)


def past_label_events(labels: Labels, values: np.ndarray, window: int) -> Events:
    """Labels as events, each dated when its window closes."""
    return Events(labels.rows, labels.times + window, values[:, :_MAX_VALUES])
