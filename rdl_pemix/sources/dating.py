"""When each table's rows became known, by its own column or a parent's, and the split dates."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from rdl_pemix.data.sql import quote
from rdl_pemix.data.times import DAY, format_moment, parse_moment
from rdl_pemix.errors import InputError, listed, require_known, warn
from rdl_pemix.sources.column_types import is_real_date, placeholder_dates
from rdl_pemix.sources.keys import join_condition
from rdl_pemix.sources.lifetimes import Lifetimes
from rdl_pemix.sources.number_dates import warn_of_unread_dates
from rdl_pemix.sources.schema_file import DATING, ForeignKey, TableSchema
from rdl_pemix.sources.source import TIME, Source
from rdl_pemix.sources.time_columns import propose_times

FILE_ORDER = quote("__order__")
SPLIT_QUANTILES = (0.7, 0.85)

_OVERWRITTEN = "later than the rows that refer to it, as if overwritten"


def dated_views(source: Source, views: Mapping[str, str]) -> dict[str, str]:
    """Settle each table's time. The views returned have it as one more column, NULL if none."""
    views = dict(views)
    schemas = {name: source.schema.table(name) for name in views}
    undecided = [name for name, schema in schemas.items() if not schema.gives(*DATING)]
    for schema in schemas.values():
        if schema.time or schema.time_from:
            schema.undated = None
    doubtful = _settle_times(source, views, undecided)
    for name in undecided:
        views[name] = _without_placeholders(source, name, views[name])
    warn_of_unread_dates(source, views)
    _warn_of_decisions(source, undecided, doubtful)

    lifetimes = Lifetimes(source, views, _with_times(source, views, {}))
    completed = {}
    for name, schema in schemas.items():
        if schema.time or schema.undated == "first_event":
            completed[name], count = lifetimes.with_first_events(name)
            source.note(name, schema.time, "rows dated by their first event", count)
    return _with_times(source, views, completed)


def _settle_times(source: Source, views: Mapping[str, str], undecided: list[str]) -> list[str]:
    """Propose times for the `undecided` tables, until the rows that refer to them belie none.

    Returns the tables that take a parent's time though they may have been written later.
    """
    while True:
        propose_times(source, views, undecided)
        lifetimes = Lifetimes(source, views, _with_times(source, views, {}))
        times = {name: source.schema.table(name).time for name in undecided}
        overwritten = [
            (n, time) for n, time in times.items() if time and lifetimes.is_overwritten(n)
        ]
        if not overwritten:
            return _settle_undated(source, lifetimes, [n for n in undecided if not times[n]])
        for name, time in overwritten:
            source.tables[name].passed_over[time] = _OVERWRITTEN


def _settle_undated(source: Source, lifetimes: Lifetimes, names: list[str]) -> list[str]:
    """Let no table among `names` that gains rows over time be seen from its parent's time on.

    Returns those that keep their parent's time on little evidence.
    """
    below = {name: _descendants(source, name) for name in names}
    doubtful = []
    # Children first, since one that turns out to be undated is no event.
    for name in sorted(names, key=lambda name: len(below[name])):
        schema = source.schema.table(name)
        has_events = lifetimes.has_events(name)
        if schema.time_from:
            keys = [time_key(name, schema)]
        elif any(source.schema.table(other).is_dated for other in below[name]):
            continue  # an entity or a lookup table, whose rows are known once they are referred to
        else:
            keys = [key for key in schema.foreign_keys if key.parent != name]
        signs = [growth for key in keys if (growth := lifetimes.growth(name, key))]
        if any(growth.is_shown for growth in signs):
            schema.time_from = None
            schema.undated = "first_event" if has_events else "left_out"
        elif schema.time_from and signs:
            is_under_an_event = bool(source.schema.table(keys[0].parent).foreign_keys)
            if signs[0].parent_lasts or not is_under_an_event:
                doubtful.append(name)
    for name in names:
        if source.schema.table(name).undated == "left_out":
            _leave_out_below(source, name, names)
    return [name for name in doubtful if source.schema.table(name).time_from]


def _leave_out_below(source: Source, parent: str, names: list[str]) -> None:
    """What is written with a row that cannot be dated cannot be dated either."""
    for name in names:
        schema = source.schema.table(name)
        keys = [time_key(name, schema)] if schema.time_from else schema.foreign_keys
        if not schema.undated and any(key.parent == parent for key in keys):
            schema.time_from = None
            schema.undated = "left_out"
            _leave_out_below(source, name, names)


def _descendants(source: Source, name: str) -> set[str]:
    """The other tables from which foreign keys lead to `name`."""
    parents = {t: {k.parent for k in source.schema.table(t).foreign_keys} for t in source.tables}
    found = {name}
    while more := {table for table in parents.keys() - found if parents[table] & found}:
        found |= more
    return found - {name}


def _warn_of_decisions(source: Source, undecided: list[str], doubtful: list[str]) -> None:
    schemas = {name: source.schema.table(name) for name in undecided}
    passed_over = [
        f"{name}.{column} ({reason})"
        for name in undecided
        for column, reason in source.tables[name].passed_over.items()
    ]
    if passed_over:
        warn(
            f"These dates do not date their tables: {listed(passed_over)}. If a row did appear "
            "only then, make that date the `time` in the schema file."
        )
    if left_out := [name for name, schema in schemas.items() if schema.undated == "left_out"]:
        warn(
            f"Left out of forecasts, since they gain rows over time and nothing says when: "
            f"{listed(left_out)}. To use one, export it with a date or, if its rows are written "
            "with their parent, set its `time_from` in the schema file."
        )
    if doubtful:
        heirs = [f"{name} ({schemas[name].time_from})" for name in doubtful]
        warn(
            f"These tables have no time, and take their parent's: {listed(heirs)}. If their rows "
            "are added later, put `undated: left_out` in place of `time_from` in the schema file."
        )


def _with_times(
    source: Source, views: Mapping[str, str], completed: Mapping[str, str]
) -> dict[str, str]:
    """The `views` with the times that the schema now gives. Those `completed` have theirs."""
    schemas = {name: source.schema.table(name) for name in views}
    inherited = {name: time_key(name, s) for name, s in schemas.items() if s.time_from}
    parents = {name: [inherited[name].parent] if name in inherited else [] for name in views}
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        raise InputError(f"time_from goes in a circle: {', '.join(error.args[1])}.") from error
    dated = dict(completed)
    for name in order:
        if name not in dated:
            dated[name] = _dated_view(source, name, views[name], inherited.get(name), dated)
    return {name: dated[name] for name in views}


def settle_split_dates(source: Source, views: Mapping[str, str]) -> tuple[int, int] | None:
    """The times at which validation and the test begin, or None if there are none to propose.

    By default, about 70% of the dated rows precede validation, and 85% the test.
    """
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


def time_key(name: str, schema: TableSchema) -> ForeignKey:
    """The foreign key that the `time_from` of the table `name` refers to."""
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
    space = source.space
    schema = source.schema.table(name)
    if not schema.primary_key:  # a join would lose the only order that such rows have
        view = space.create("VIEW", f"SELECT *, row_number() OVER () AS {FILE_ORDER} FROM {view}")
    if key:
        if not source.schema.table(key.parent).is_dated:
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
    cell = quote(schema.time)
    spec = schema.columns[schema.time]
    count = source.space.value(f"SELECT count_if(NOT {is_real_date(cell)}) FROM {view}")
    if not count:
        return view
    spec.nulls = [*(spec.nulls or ()), *placeholder_dates(source, name, schema.time)]
    source.note(name, schema.time, "placeholder dates read as NULL", count)
    real = f"CASE WHEN {is_real_date(cell)} THEN {cell} END"
    return source.space.create("VIEW", f"SELECT * REPLACE ({real} AS {cell}) FROM {view}")
