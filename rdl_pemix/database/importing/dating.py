"""Each table's time, its own or a parent's, and the split dates."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from rdl_pemix.database.columns import words
from rdl_pemix.database.importing.keys import join_condition, stems
from rdl_pemix.database.schema_file import ForeignKey, TableSchema
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sql import quote
from rdl_pemix.database.times import DAY, format_moment, parse_moment
from rdl_pemix.errors import InputError, listed, require_known, warn

TIME = quote("__time__")
FILE_ORDER = quote("__order__")

_BEGINNINGS = {"created", "creation", "placed", "joined", "signup", "registered", "timestamp"}
_TIME_WORDS = {"date", "time", "datetime", "day", "week", "month", "at", "on", "ts", *_BEGINNINGS}
_BIRTHS = {"dob", "birth", "born", "birthday", "birthdate"}
_ENDINGS = {
    *("updated", "modified", "last", "end", "ended", "due", "expires", "expiry"),
    *("deleted", "closed", "cancelled", "until"),
}
_SPLIT_QUANTILES = (0.7, 0.85)


def dated_views(source: Source, views: Mapping[str, str]) -> dict[str, str]:
    """Settle each table's time. The views returned have it as one more column, NULL if none."""
    schemas = {name: source.schema.table(name) for name in views}
    undecided = [name for name, schema in schemas.items() if not schema.gives("time", "time_from")]
    for name in undecided:
        schemas[name].time = _guess_time(source, name, views[name], _BIRTHS | _ENDINGS)
    # Left timeless, the lines of a future order would be visible before that order.
    while heirs := {
        name: column
        for name in undecided
        if not is_dated(schemas[name]) and (column := _closest_dated_parent(source, name, views))
    }:
        for name, column in heirs.items():
            # Even a late date of its own is safer than the parent's, which may be far too early.
            schemas[name].time = _guess_time(source, name, views[name], _BIRTHS, min_filled=0.9)
            schemas[name].time_from = None if schemas[name].time else column
    _warn_of_guesses(source, undecided)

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


def _guess_time(
    source: Source, name: str, view: str, barred: set[str], min_filled: float = 0.5
) -> str | None:
    """By name first, then the fullest, then the earliest: an order precedes its shipping."""
    columns, ranked = source.schema.table(name).columns, []
    for column in source.space.types(view):
        if columns[column].type != "timestamp" or barred.intersection(words(column)):
            continue
        filled, mean = source.space.row(
            f"SELECT coalesce(avg((c.{quote(column)} IS NOT NULL)::INT), 1), "
            f"coalesce(avg(epoch(c.{quote(column)})), 0) FROM {view} c"
        )
        begins = bool(_BEGINNINGS.union(stems(name)).intersection(words(column)))
        if filled > min_filled:
            ranked.append((not begins, -round(filled, 1), mean, column))
    return min(ranked)[-1] if ranked else None


def _warn_of_guesses(source: Source, names: list[str]) -> None:
    schemas = {name: source.schema.table(name) for name in names}
    for name, schema in schemas.items():
        for column, spec in [] if schema.time else schema.columns.items():
            parts = words(column)
            unread = spec.type != "timestamp" and column not in schema.drop
            if unread and _TIME_WORDS.intersection(parts[-1:]) and not _BIRTHS.intersection(parts):
                warn(
                    f"{name}.{column} is named like a time, but is not taken as one. If it dates "
                    "the row, a model sees that row too early until the schema file makes it the "
                    "`time`, with `type: timestamp` and a format such as '%Y%m%d' or unix_s."
                )
    if heirs := [f"{name} ({s.time_from})" for name, s in schemas.items() if s.time_from]:
        warn(
            f"These tables have no time, and take their parent's: {listed(heirs)}. That is right "
            "only for rows written together with the parent; later ones show a model the future. "
            "Confirm time_from in the schema file, or set `time` or `ignore: true` there."
        )


def _closest_dated_parent(source: Source, name: str, views: Mapping[str, str]) -> str | None:
    """Of several dated parents, the latest on average: an order says more than a product's launch.
    If some only inherit their time, the largest table."""
    keys = source.schema.table(name).foreign_keys
    dated = [key for key in keys if is_dated(source.schema.table(key.parent))]
    ranks = [source.space.value(f"SELECT count(*) FROM {views[key.parent]}") for key in dated]
    if len(dated) > 1 and all(source.schema.table(key.parent).time for key in dated):
        lateness = (_lateness(source, views[name], key, views) for key in dated)
        ranks = list(zip(lateness, ranks, strict=True))
    return dated[ranks.index(max(ranks))].columns[0] if dated else None


def _lateness(source: Source, view: str, key: ForeignKey, views: Mapping[str, str]) -> float:
    """The mean time of the rows' parents, unless the key would leave many rows undated."""
    parent = _dated_view(source, key.parent, views[key.parent], None, {})
    found = source.space.value(
        f"SELECT CASE WHEN count(p.{TIME}) >= 0.9 * count(*) THEN avg(epoch(p.{TIME})) END "
        f"FROM {view} c LEFT JOIN {parent} p ON {join_condition(source.space, view, parent, key)}"
    )
    return float("-inf" if found is None else found)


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
