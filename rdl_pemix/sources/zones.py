"""Times without a zone. Taken for UTC, they do no harm until they meet times that state theirs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product

from rdl_pemix.data.sql import quote
from rdl_pemix.errors import InputError, listed, warn
from rdl_pemix.sources.column_types import ZONED_TYPE
from rdl_pemix.sources.keys import join_condition
from rdl_pemix.sources.schema_file import ForeignKey
from rdl_pemix.sources.source import TIME, Source
from rdl_pemix.sources.spellings import ZONED, matches

_SAMPLED = 2000
_FEWEST_PAIRS = 20
_WIDEST_OFFSET = 14  # hours
_SLACK = 300  # seconds by which a row may precede the one that it goes with
_PEAK = 3  # times as many pairs as the hours beside it have


def check_zones(source: Source, tables: Mapping[str, str]) -> None:
    """Refuse times that seem to be local beside times with a zone, and warn of those that may be.

    `tables` holds each table's rows with their time.
    """
    zoned = []
    local = []
    for name in tables:
        states_zone, lacks_zone = _zones_of(source, name)
        if states_zone:
            zoned.append(name)
        if lacks_zone:
            local.append(name)
    for name, other in product(local, zoned):
        for key in _joins(source, name, other):
            if hours := _offset(source, tables[name], tables[other], key):
                raise InputError(
                    f"{_where(source, name)} has no time zone. Read as UTC, it is often "
                    f"{abs(hours)} hours {'before' if hours < 0 else 'after'} a related row's "
                    f"{_where(source, other)}, so events may be out of order. Give that column a "
                    "`timezone` in the schema file, such as America/Chicago, or UTC if it is so."
                )
    if zoned and local:
        warn(
            f"Times without a zone are taken as UTC, beside times that state theirs in "
            f"{_where(source, zoned[0])}: {listed([_where(source, name) for name in local])}. If "
            "they are local, give them a `timezone` in the schema file, such as America/Chicago."
        )


def _where(source: Source, name: str) -> str:
    return f"{name}.{source.schema.table(name).time}"


def _zones_of(source: Source, name: str) -> tuple[bool, bool]:
    """Whether some of a table's times are of a known zone, and whether some clock times are not."""
    schema = source.schema.table(name)
    if not schema.time:
        return False, False
    relation = source.tables[name].relation
    spec = schema.columns[schema.time]
    format = spec.format or ""
    stored = source.space.types(relation)[schema.time]
    if stored == ZONED_TYPE or format.startswith("unix") or "%z" in format:
        return True, False
    text = f"trim(c.{quote(schema.time)}::VARCHAR)"
    has_zone = matches(text, ZONED)
    has_clock = f"regexp_matches({text}, '\\d:\\d') AND NOT contains({text}, '00:00:00')"
    some_zoned, some_local = source.space.row(
        f"SELECT bool_or({has_zone}), bool_or({has_clock} AND NOT {has_zone}) FROM {relation} c"
    )
    return bool(some_zoned), bool(some_local and not spec.timezone)


def _joins(source: Source, name: str, other: str) -> Iterator[ForeignKey]:
    """The ways from a row of `name` to related rows of `other`: parents, children and siblings."""
    if name == other:
        return
    ours = source.schema.table(name).foreign_keys
    theirs = source.schema.table(other).foreign_keys
    yield from (key for key in ours if key.parent == other)
    for key in theirs:
        if key.parent == name:
            yield ForeignKey(columns=key.parent_columns, parent=other, parent_columns=key.columns)
    for our, their in product(ours, theirs):
        if (our.parent, our.parent_columns) == (their.parent, their.parent_columns):
            yield ForeignKey(columns=our.columns, parent=other, parent_columns=their.columns)


def _offset(source: Source, local: str, zoned: str, key: ForeignKey) -> int:
    """The whole hours at which the `local` rows crowd from their related `zoned` rows, else 0."""
    sample = f"FROM {local} ORDER BY hash({TIME}) LIMIT {_SAMPLED}"
    # Matching days too keeps a parent with very many rows from pairing them all.
    days = f"SELECT *, {TIME}::DATE + unnest([-1, 0, 1]) AS __day__ FROM ({sample})"
    counts = source.space.rows(
        f"""SELECT floor((epoch(c.{TIME}) - epoch(p.{TIME}) + {_SLACK}) / 3600)::INT, count(*)
            FROM ({days}) c JOIN {zoned} p
            ON {join_condition(source.space, local, zoned, key)} AND c.__day__ = p.{TIME}::DATE
            WHERE p.{TIME} <> p.{TIME}::DATE GROUP BY 1 ORDER BY 1"""
    )
    pairs = Counter({hours: count for hours, count in counts if abs(hours) <= _WIDEST_OFFSET})
    for hours, count in pairs.most_common(1):
        usual = max(pairs[hours - 1], pairs[hours + 1], pairs[-1], pairs[0])
        if count >= max(_FEWEST_PAIRS, _PEAK * usual):
            return int(hours)
    return 0
