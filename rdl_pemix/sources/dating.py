"""When each table's rows became known, by its own column or a parent's, and the split dates."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from rdl_pemix.data.names import BIRTHS, name_parts, squash, stems
from rdl_pemix.data.sql import quote
from rdl_pemix.data.times import DAY, format_moment, parse_moment
from rdl_pemix.errors import InputError, listed, require_known, warn
from rdl_pemix.sources.column_types import is_real_date, placeholder_dates
from rdl_pemix.sources.keys import join_condition
from rdl_pemix.sources.number_dates import warn_of_unread_dates
from rdl_pemix.sources.schema_file import ForeignKey, TableSchema
from rdl_pemix.sources.source import Source

TIME = quote("__time__")
FILE_ORDER = quote("__order__")
SPLIT_QUANTILES = (0.7, 0.85)

_BEGINNINGS = {"created", "creation", "placed", "joined", "signup", "registered", "timestamp"}
_EDITS = {"updated", "update", "modified", "last"}
_ENDINGS = {
    *("end", "ended", "stop", "to", "until", "due", "expires", "expiry", "expiration"),
    *("deleted", "closed", "cancelled", "canceled", "death", "died", "deceased"),
}


def dated_views(source: Source, views: Mapping[str, str]) -> dict[str, str]:
    """Settle each table's time. The views returned have it as one more column, NULL if none."""
    views = dict(views)
    schemas = {name: source.schema.table(name) for name in views}
    undecided = [name for name, schema in schemas.items() if not schema.gives("time", "time_from")]
    _propose_times(source, views, undecided)
    for name in undecided:
        views[name] = _without_placeholders(source, name, views[name])
    warn_of_unread_dates(source, views)
    heirs = [f"{name} ({schemas[name].time_from})" for name in undecided if schemas[name].time_from]
    if heirs:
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


def _propose_times(source: Source, views: Mapping[str, str], undecided: list[str]) -> None:
    """Set `time` or `time_from` in the schemas of the `undecided` tables, where one fits."""
    schemas = {name: source.schema.table(name) for name in undecided}
    late = BIRTHS | _EDITS | _ENDINGS
    options = {name: _candidates(source, name, views[name], late) for name in undecided}
    for name, schema in schemas.items():
        schema.time = next(iter(options[name]), None)
    loaded = [name for name in undecided if _is_load_date(source, name, views)]
    for name in loaded:
        warn(
            f"{name}.{schemas[name].time} is nearly all one day, after most other rows, like the "
            f"day of a bulk load. It does not date {name}, whose rows every prediction now sees. "
            "If they did appear only then, make it the `time` in the schema file."
        )
        schemas[name].time = None
    undecided = [name for name in undecided if name not in loaded]
    for name in undecided:
        if len(options[name]) > 1:
            schemas[name].time = _first_after_parents(source, name, options[name], views)

    # Left timeless, a future cancellation would be visible to every prediction.
    for name in undecided:
        if not schemas[name].time and any(k.parent != name for k in schemas[name].foreign_keys):
            dates = _candidates(source, name, views[name], BIRTHS | _EDITS, min_filled=0.9)
            schemas[name].time = next(iter(dates), None) if not _children(source, name) else None
    # And the lines of a future order would be visible before that order.
    while heirs := _heirs(source, undecided, views):
        for name, column in heirs.items():
            # Even a late date of its own is safer than the parent's, which may be far too early.
            dates = _candidates(source, name, views[name], BIRTHS, min_filled=0.9)
            schemas[name].time = next(iter(dates), None)
            schemas[name].time_from = None if dates else column


def _heirs(source: Source, names: list[str], views: Mapping[str, str]) -> dict[str, str]:
    """The undated tables among `names` that have a dated parent, each with its key to that."""
    heirs = {}
    for name in names:
        if source.schema.table(name).is_dated:
            continue
        if column := _closest_dated_parent(source, name, views):
            heirs[name] = column
    return heirs


def _candidates(
    source: Source, name: str, view: str, barred: set[str], min_filled: float = 0.5
) -> list[str]:
    """By name first, then the fullest, then the earliest: an order precedes its shipping."""
    columns = source.schema.table(name).columns
    ranked = []
    for column in source.space.types(view):
        parts = name_parts(column)
        cell = f"c.{quote(column)}"
        is_last = "last" in barred and squash(column).startswith("last")
        if columns[column].type != "timestamp" or barred.intersection(parts) or is_last:
            continue
        filled, mean = source.space.row(
            f"SELECT coalesce(avg(coalesce({is_real_date(cell)}, false)::INT), 1), "
            f"coalesce(avg(epoch({cell})) FILTER ({is_real_date(cell)}), 0) FROM {view} c"
        )
        begins = bool(_BEGINNINGS.union(stems(name)).intersection(parts))
        if filled > min_filled:
            ranked.append((not begins, -round(filled, 1), mean, column))
    return [column for *_, column in sorted(ranked)]


def _children(source: Source, name: str) -> list[str]:
    return [
        other
        for other, schema in source.schema.tables.items()
        if other != name
        and not schema.ignore
        and any(k.parent == name for k in schema.foreign_keys)
    ]


def _times_of(source: Source, names: Iterable[str], views: Mapping[str, str]) -> str:
    """A relation of the times, as t, of those tables that have a column for them."""
    selects = [
        f"SELECT {_time(source, name)} AS t FROM {views[name]}"
        for name in names
        if _has_time(source, name)
    ]
    return f"({' UNION ALL '.join(['SELECT NULL::TIMESTAMP AS t', *selects])})"


def _is_load_date(source: Source, name: str, views: Mapping[str, str]) -> bool:
    """Whether a parent's time is nearly all one day, which most rows of other tables precede."""
    if not (source.schema.table(name).time and _children(source, name)):
        return False
    times = _times_of(source, [name], views)
    day = f"(SELECT mode(t::DATE) FROM {times})"
    rows, same = source.space.row(f"SELECT count(t), avg((t::DATE = {day})::INT) FROM {times}")
    if rows < 5 or same < 0.9:
        return False
    others = _times_of(source, views.keys() - {name}, views)
    return (source.space.value(f"SELECT avg((t < {day})::INT) FROM {others}") or 0) > 0.5


def _first_after_parents(
    source: Source, name: str, candidates: list[str], views: Mapping[str, str]
) -> str:
    """A claim is not known at the onset of its illness, if that precedes the visit it bills."""
    space = source.space
    early = dict.fromkeys(candidates, 0.0)
    for key in source.schema.table(name).foreign_keys:
        if key.parent == name or not _has_time(source, key.parent):
            continue
        parent = views[key.parent]
        averages = (
            f"avg((c.{quote(c)}::DATE < p.{_time(source, key.parent)}::DATE)::INT)"
            for c in candidates
        )
        shares = space.row(
            f"SELECT {', '.join(averages)} FROM {views[name]} c "
            f"JOIN {parent} p ON {join_condition(space, views[name], parent, key)}"
        )
        early = {c: max(early[c], share or 0) for c, share in zip(candidates, shares, strict=True)}
    first = candidates[0]
    if _BEGINNINGS.union(stems(name)).intersection(name_parts(first)):
        return first
    return next((column for column in candidates if early[column] <= 0.01), first)


def _closest_dated_parent(source: Source, name: str, views: Mapping[str, str]) -> str | None:
    """Of several dated parents, the latest on average: an order says more than a product's launch.
    If some only inherit their time, the largest table."""
    keys = source.schema.table(name).foreign_keys
    dated = [
        key
        for key in keys
        if source.schema.table(key.parent).is_dated and not _long_before(source, name, key, views)
    ]
    ranks = [source.space.value(f"SELECT count(*) FROM {views[key.parent]}") for key in dated]
    if len(dated) > 1 and all(_has_time(source, key.parent) for key in dated):
        lateness = (_lateness(source, views[name], key, views) for key in dated)
        ranks = list(zip(lateness, ranks, strict=True))
    return dated[ranks.index(max(ranks))].columns[0] if dated else None


def _long_before(source: Source, name: str, key: ForeignKey, views: Mapping[str, str]) -> bool:
    """Whether all parents precede every event, so that their time would hide nothing, and would
    only mislead: customers did not arrive when their sales agent was hired."""
    if not any(source.schema.table(child).time for child in _children(source, name)):
        return False
    parents = _times_of(source, [key.parent], views)
    events = _times_of(source, views.keys() - {key.parent}, views)
    query = f"SELECT (SELECT max(t) FROM {parents}) < (SELECT min(t) FROM {events})"
    return bool(source.space.value(query))


def _lateness(source: Source, view: str, key: ForeignKey, views: Mapping[str, str]) -> float:
    """The mean time of the rows' parents, unless the key would leave many rows undated."""
    parent = views[key.parent]
    time = f"p.{_time(source, key.parent)}"
    mean = source.space.value(
        f"SELECT CASE WHEN count({time}) >= 0.9 * count(*) THEN avg(epoch({time})) END "
        f"FROM {view} c LEFT JOIN {parent} p ON {join_condition(source.space, view, parent, key)}"
    )
    return float("-inf" if mean is None else mean)


def _has_time(source: Source, name: str) -> bool:
    """A time that the schema file gets wrong is refused later, with the cause."""
    schema = source.schema.table(name)
    spec = schema.columns.get(schema.time or "")
    return spec is not None and spec.type == "timestamp" and schema.time not in schema.drop


def _time(source: Source, name: str) -> str:
    return quote(source.schema.table(name).time or "")
