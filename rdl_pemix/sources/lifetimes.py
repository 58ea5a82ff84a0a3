"""What the dated rows that refer to a table, its events, show of when its own rows appeared."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rdl_pemix.data.sql import quote
from rdl_pemix.data.times import DAY
from rdl_pemix.sources.column_types import is_real_date
from rdl_pemix.sources.keys import join_condition
from rdl_pemix.sources.schema_file import ForeignKey, key_columns
from rdl_pemix.sources.source import TIME, Source

_HOPS = 3  # through undated tables, to reach dated rows
_FEWEST_ROWS = 5
_ONE_EACH = 1.02  # rows for each parent, with room for a few duplicates
_SEVERAL = 1.5
_LASTING = 60 * DAY  # or a tenth of the time that the events span
_CORRELATED = 0.2


class Growth(NamedTuple):
    """Signs that a table gains rows for a parent over time, and is not written with it.

    None is enough alone: an order may be paid off over years, and an export may be shuffled.
    """

    parent_lasts: bool  # its events go on long after it appears
    follows_parent: bool  # older or busier parents have more rows
    scattered: bool  # the rows of one parent are not next to each other

    @property
    def is_shown(self) -> bool:
        return sum(self) >= 2


class Lifetimes:
    """`views` holds each table in the source's order, and `dated` the same with its time."""

    def __init__(self, source: Source, views: Mapping[str, str], dated: Mapping[str, str]) -> None:
        self.source = source
        self.space = source.space
        self.views = views
        self.dated = dated

    def has_events(self, name: str) -> bool:
        return self._events(name) is not None

    def with_first_events(self, name: str) -> tuple[str, int]:
        """The dated view, in which a row without a time has that of its first event, and how many
        rows get a time so."""
        view = self.dated[name]
        undated = f"FROM {view} p WHERE p.{TIME} IS NULL"
        events = self._events(name)
        if not events or not self.space.rows(f"{undated} LIMIT 1"):
            return view, 0
        firsts = self.space.create(
            "TABLE",
            f"""SELECT id, min(t) AS t FROM {events}
                WHERE id IN (SELECT {self._id(name, "p")} {undated}) GROUP BY id""",
        )
        query = f"""SELECT p.* REPLACE (coalesce(p.{TIME}, f.t) AS {TIME})
            FROM {view} p LEFT JOIN {firsts} f ON {self._id(name, "p")} = f.id"""
        return self.space.create("VIEW", query), self.space.value(f"SELECT count(*) FROM {firsts}")

    def is_overwritten(self, name: str) -> bool:
        """Whether a table's time is that of its rows' latest events, or most events precede it."""
        events = self._events(name)
        if not events:
            return False
        # A day apart may be one moment, dated in two zones.
        days = f"""SELECT e.*, t::DATE - p.{TIME}::DATE AS day FROM {events} e
            JOIN {self.dated[name]} p ON e.id = {self._id(name, "p")}
            WHERE {is_real_date(f"p.{TIME}")}"""
        rows = f"""SELECT origin, min(day) AS first, max(day) AS last,
            count(*) FILTER (is_own) AS own, count(*) FILTER (is_own AND day < -1) AS early
            FROM ({days}) GROUP BY origin, id"""
        origins = self.space.rows(
            f"""SELECT sum(own), sum(early), count(*), count(*) FILTER (last - first > 2),
                count(*) FILTER (last - first > 2 AND abs(last) <= 1 AND first < -1)
                FROM ({rows}) GROUP BY origin"""
        )
        events_seen = 0
        events_before = 0
        for own, early, parents, spread, latest in origins:
            if spread >= _FEWEST_ROWS and latest > 0.8 * spread:
                return True
            if own >= _SEVERAL * parents:  # one row for each, such as a quote, may well come first
                events_seen += own
                events_before += early
        return events_seen >= _FEWEST_ROWS and 2 * events_before > events_seen

    def growth(self, name: str, key: ForeignKey) -> Growth | None:
        """Of the undated table `name`, under one `key`. None if each parent has one row of it."""
        space = self.space
        if not self.source.schema.table(key.parent).primary_key:
            return None
        parent = self.dated[key.parent]
        owner = self._id(key.parent, "p")
        placed = f"SELECT *, {self._place(name)} AS __place__ FROM {self.views[name]}"
        owned = space.create(
            "TABLE",
            f"""SELECT {owner} AS id, c.__place__ AS place FROM ({placed}) c
                JOIN {parent} p ON {join_condition(space, self.views[name], parent, key)}""",
        )
        steps = f"SELECT id, id IS DISTINCT FROM lag(id) OVER (ORDER BY place) AS new FROM {owned}"
        rows, owners, runs = space.row(
            f"SELECT count(*), count(DISTINCT id), count(*) FILTER (new) FROM ({steps})"
        )
        if rows <= _ONE_EACH * owners:
            return None
        scattered = 2 * runs > rows + owners and not self._is_bridge(name)
        return Growth(*self._signs_of_age(key.parent, owned), scattered)

    def _signs_of_age(self, parent: str, owned: str) -> tuple[bool, bool]:
        """Whether the rows of `parent` last, and whether the older or busier ones own more rows."""
        owner = self._id(parent, "p")
        none = f"(SELECT {owner} AS id, NULL::TIMESTAMP AS t FROM {self.dated[parent]} p LIMIT 0)"
        events = self._events(parent) or none
        time = f"CASE WHEN {is_real_date(f'p.{TIME}')} THEN p.{TIME} END"
        lives = self.space.create(
            "TABLE",
            f"""SELECT {owner} AS id, epoch(least({time}, e.first)) AS born,
                    ln(1 + coalesce(e.n, 0)) AS busy, ln(1 + coalesce(o.n, 0)) AS owns
                FROM {self.dated[parent]} p
                LEFT JOIN (SELECT id, min(t) AS first, count(*) AS n FROM {events} GROUP BY id) e
                    ON e.id = {owner}
                LEFT JOIN (SELECT id, count(*) AS n FROM {owned} GROUP BY id) o
                    ON o.id = {owner}""",
        )
        age, span = self.space.row(
            f"""SELECT median(epoch(t) - born), epoch(max(t)) - epoch(min(t))
                FROM {events} JOIN {lives} USING (id)"""
        )
        lasts = age is not None and age > max(DAY, min(_LASTING, span / 10))
        count, by_age, by_events = self.space.row(
            f"SELECT count(born), corr(owns, -born), corr(owns, busy) FROM {lives}"
        )
        beyond_chance = max(_CORRELATED, 3 / math.sqrt(max(count, 1)))
        # A large order has many lines and many shipments, so events count only if they go on.
        correlations = [by_age, by_events] if lasts else [by_age]
        return lasts, any((correlation or 0) > beyond_chance for correlation in correlations)

    def _place(self, name: str) -> str:
        """SQL for the order in which rows were written: by a serial key, else as stored."""
        schema = self.source.schema.table(name)
        if len(schema.primary_key) == 1 and schema.columns[schema.primary_key[0]].type == "integer":
            return quote(schema.primary_key[0])
        return "row_number() OVER ()"

    def _is_bridge(self, name: str) -> bool:
        """Rows that only pair two parents can be in the order of just one of them."""
        schema = self.source.schema.table(name)
        keys = key_columns(schema.primary_key, schema.foreign_keys)
        return len(schema.foreign_keys) > 1 and self.space.types(self.views[name]).keys() <= keys

    def _id(self, name: str, alias: str) -> str:
        cells = [f"{alias}.{quote(c)}" for c in self.source.schema.table(name).primary_key]
        fields = ", ".join(f"k{place} := {cell}" for place, cell in enumerate(cells))
        return cells[0] if len(cells) == 1 else f"struct_pack({fields})"

    def _events(self, name: str) -> str | None:
        """SQL for each event's time `t`, the `id` of its row of `name`, the number of its `origin`,
        and whether its time `is_own` or inherited. None if no dated table leads to `name`."""
        selects = [
            f"SELECT *, {origin} AS origin FROM ({events})"
            for origin, events in enumerate(self._origins((name,)))
        ]
        return f"({' UNION ALL '.join(selects)})" if selects else None

    def _origins(self, path: tuple[str, ...]) -> Iterator[str]:
        """The events of the last table on `path`, by each way that leads to it."""
        name = path[-1]
        if not self.source.schema.table(name).primary_key or len(path) > _HOPS:
            return
        parent = self.dated[name]
        owner = f"{self._id(name, 'p')} AS id"
        for child, view in self.dated.items():
            schema = self.source.schema.table(child)
            for key in schema.foreign_keys:
                if key.parent != name or child in path:
                    continue
                rows = (
                    f"{view} c JOIN {parent} p ON {join_condition(self.space, view, parent, key)}"
                )
                if schema.time or (schema.time_from and schema.time_from not in key.columns):
                    yield f"""SELECT {owner}, c.{TIME} AS t, {bool(schema.time)} AS is_own
                        FROM {rows} WHERE {is_real_date(f"c.{TIME}")}"""
                    continue
                for events in self._origins((*path, child)):
                    yield f"""SELECT {owner}, e.t, e.is_own FROM {rows}
                        JOIN ({events}) e ON e.id = {self._id(child, "c")}"""
