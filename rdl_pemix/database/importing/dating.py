"""Each table's time, its own or a parent's, and the split dates."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from rdl_pemix.database.importing.conversions import is_real_date, placeholder_dates
from rdl_pemix.database.importing.keys import join_condition
from rdl_pemix.database.importing.time_guesses import propose_times
from rdl_pemix.database.importing.unread_dates import warn_of_unread_dates
from rdl_pemix.database.schema_file import ForeignKey, TableSchema
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sql import quote
from rdl_pemix.database.times import DAY, format_moment, parse_moment
from rdl_pemix.errors import InputError, listed, require_known, warn

TIME = quote("__time__")
FILE_ORDER = quote("__order__")

SPLIT_QUANTILES = (0.7, 0.85)


def dated_views(source: Source, views: Mapping[str, str]) -> dict[str, str]:
    """Settle each table's time. The views returned have it as one more column, NULL if none."""
    views = dict(views)
    schemas = {name: source.schema.table(name) for name in views}
    undecided = [name for name, schema in schemas.items() if not schema.gives("time", "time_from")]
    propose_times(source, views, undecided)
    for name in undecided:
        views[name] = _without_placeholders(source, name, views[name])
    for name in views:
        warn_of_unread_dates(source, name, views[name])
    if heirs := [f"{n} ({schemas[n].time_from})" for n in undecided if schemas[n].time_from]:
        warn(
            f"These tables have no time, and take their parent's: {listed(heirs)}. That is right "
            "only for rows written together with the parent; later ones show a model the future. "
            "Confirm time_from in the schema file, or set `time` or `ignore: true` there."
        )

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
    return schema.is_dated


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


def _without_placeholders(source: Source, name: str, view: str) -> str:
    """A row dated 0001-01-01 would be seen from the start, and 9999-12-31 would end the data."""
    schema = source.schema.table(name)
    if not schema.time:
        return view
    cell, spec = quote(schema.time), schema.columns[schema.time]
    if not (count := source.space.value(f"SELECT count_if(NOT {is_real_date(cell)}) FROM {view}")):
        return view
    spec.nulls = [*(spec.nulls or ()), *placeholder_dates(source, name, schema.time)]
    source.note(name, schema.time, "placeholder dates read as NULL", count)
    real = f"CASE WHEN {is_real_date(cell)} THEN {cell} END"
    return source.space.create("VIEW", f"SELECT * REPLACE ({real} AS {cell}) FROM {view}")


def settle_split_dates(source: Source, views: Mapping[str, str]) -> tuple[int, int] | None:
    """By default, about 70% of the dated rows precede validation, and 85% the test."""
    schema = source.schema
    if not (schema.val_timestamp and schema.test_timestamp):
        times = " UNION ALL ".join(
            f"SELECT epoch({TIME}) AS t FROM {view} WHERE {is_real_date(TIME)}"
            for view in views.values()
        )
        days = f"SELECT floor(t / {DAY}) AS day, count(t) AS n FROM ({times}) GROUP BY day"
        shares = f"SELECT day, sum(n) OVER (ORDER BY day) / sum(n) OVER () AS share FROM ({days})"
        firsts = ", ".join(f"min(day) FILTER (share >= {q})" for q in SPLIT_QUANTILES)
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
