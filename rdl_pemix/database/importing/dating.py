"""Each table's time, its own or a parent's, and the split dates."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from rdl_pemix.database.columns import words
from rdl_pemix.database.importing.keys import join_condition
from rdl_pemix.database.schema_file import ForeignKey, TableSchema
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sql import quote
from rdl_pemix.database.times import DAY, format_moment, parse_moment
from rdl_pemix.errors import InputError, require_known, warn

TIME = quote("__time__")
FILE_ORDER = quote("__order__")

_BEGINNINGS = {"created", "creation", "placed", "joined", "signup", "registered", "timestamp"}
_TIME_WORDS = {"date", "time", "datetime", "day", "at", "ts", *_BEGINNINGS}
_NOT_A_BEGINNING = {
    *("dob", "birth", "born", "birthday", "birthdate", "updated", "modified", "last", "end"),
    *("ended", "due", "expires", "expiry", "deleted", "closed", "cancelled", "until"),
}
_SPLIT_QUANTILES = (0.7, 0.85)


def dated_views(source: Source, views: Mapping[str, str]) -> dict[str, str]:
    """Settle each table's time. The views returned have it as one more column, NULL if none."""
    schemas = {name: source.schema.table(name) for name in views}
    undecided = [name for name, schema in schemas.items() if not schema.gives("time", "time_from")]
    for name in undecided:
        schemas[name].time = _guess_time(source, name, views[name])
    # Left timeless, the lines of a future order would be visible before that order.
    while heirs := {
        name: column
        for name in undecided
        if not is_dated(schemas[name]) and (column := _closest_dated_parent(source, name, views))
    }:
        for name, column in heirs.items():
            schemas[name].time_from = column

    inherited = {name: time_key(name, s) for name, s in schemas.items() if s.time_from}
    parents = {name: [inherited[name].parent] if name in inherited else [] for name in views}
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        raise InputError(f"time_from goes in a circle: {', '.join(error.args[1])}.") from error
    dated: dict[str, str] = {}
    for name in order:
        dated[name] = _dated_view(source, name, views[name], inherited.get(name), dated)
    return {name: dated[name] for name in views}


def is_dated(schema: TableSchema) -> bool:
    return bool(schema.time or schema.time_from)


def time_key(name: str, schema: TableSchema) -> ForeignKey:
    if schema.time:
        raise InputError(
            f"Table {name!r} has both time and time_from in the schema file. Keep one."
        )
    keys = {column: key for key in schema.foreign_keys[::-1] for column in key.columns}
    require_known(schema.time_from or "", keys, "foreign-key column", f"time_from of {name}")
    return keys[schema.time_from or ""]


def _dated_view(
    source: Source, name: str, view: str, key: ForeignKey | None, dated: Mapping[str, str]
) -> str:
    space, schema = source.space, source.schema.table(name)
    if not schema.primary_key:  # a join would lose the only order that such rows have
        view = space.create("VIEW", f"SELECT *, row_number() OVER () AS {FILE_ORDER} FROM {view}")
    if key:
        if not is_dated(source.schema.table(key.parent)):
            raise InputError(f"{name} takes its time from {key.parent}, which has none.")
        condition = join_condition(space, view, dated[key.parent], key)
        query = f"SELECT c.*, p.{TIME} FROM {view} c LEFT JOIN {dated[key.parent]} p ON {condition}"
        return space.create("VIEW", query)
    if schema.time:
        require_known(schema.time, space.types(view), f"kept column of {name}", "time")
        if schema.columns[schema.time].type != "timestamp":
            raise InputError(
                f"The time column {name}.{schema.time} has type {schema.columns[schema.time].type}."
                " In the schema file, give it `type: timestamp` and a format, such as '%Y%m%d' "
                "or unix_s."
            )
    time = quote(schema.time) if schema.time else "NULL::TIMESTAMP"
    return space.create("VIEW", f"SELECT *, {time} AS {TIME} FROM {view}")


def _guess_time(source: Source, name: str, view: str) -> str | None:
    columns = source.schema.table(name).columns
    kept = [c for c in source.space.types(view) if not _NOT_A_BEGINNING.intersection(words(c))]
    ranked = []
    for place, column in enumerate(c for c in kept if columns[c].type == "timestamp"):
        filled = source.space.value(f"SELECT avg(({quote(column)} IS NOT NULL)::INT) FROM {view}")
        if filled is None or filled > 0.5:
            begins = bool(_BEGINNINGS.intersection(words(column)))
            ranked.append((not begins, -round(filled or 1, 1), place, column))
    if ranked:
        return min(ranked)[-1]
    for column in kept:
        if (_TIME_WORDS - {"time", "day"}).intersection(words(column)[-1:]):
            warn(
                f"{name}.{column} is named like a time, but is not taken as one. To use it, give "
                "it `type: timestamp` and a format in the schema file, such as '%Y%m%d' or unix_s."
            )
    return None


def _closest_dated_parent(source: Source, name: str, views: Mapping[str, str]) -> str | None:
    """Of several dated parents, the largest table: an order says more than a product's launch."""
    keys = source.schema.table(name).foreign_keys
    dated = [key for key in keys if is_dated(source.schema.table(key.parent))]
    sizes = [source.space.value(f"SELECT count(*) FROM {views[key.parent]}") for key in dated]
    return dated[sizes.index(max(sizes))].columns[0] if dated else None


def settle_split_dates(source: Source, views: Mapping[str, str]) -> tuple[int, int] | None:
    """By default, about 70% of the dated rows precede validation, and 85% the test."""
    schema = source.schema
    if not (schema.val_timestamp and schema.test_timestamp):
        times = " UNION ALL ".join(f"SELECT epoch({TIME}) AS t FROM {v}" for v in views.values())
        days = f"SELECT floor(t / {DAY}) AS day, count(t) AS n FROM ({times}) GROUP BY day"
        shares = f"SELECT day, sum(n) OVER (ORDER BY day) / sum(n) OVER () AS share FROM ({days})"
        firsts = ", ".join(f"min(day) FILTER (share >= {q})" for q in _SPLIT_QUANTILES)
        val, test = source.space.row(f"SELECT {firsts} FROM ({shares})")
        if val is None:
            return None
        cuts = [format_moment(day * DAY) for day in (val, max(test, val + 1))]
        schema.val_timestamp = schema.val_timestamp or cuts[0]
        schema.test_timestamp = schema.test_timestamp or cuts[1]
    val = parse_moment(schema.val_timestamp, "val_timestamp")
    test = parse_moment(schema.test_timestamp, "test_timestamp")
    if val >= test:
        raise InputError(
            f"val_timestamp ({format_moment(val)}) must be earlier than test_timestamp "
            f"({format_moment(test)}). Set both in the schema file."
        )
    return val, test
