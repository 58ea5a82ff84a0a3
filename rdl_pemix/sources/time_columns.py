"""Which column, or which parent, may date a table: a first choice, by names and by averages."""

from collections.abc import Iterable, Mapping

from rdl_pemix.data.names import BIRTHS, name_parts, squash, stems
from rdl_pemix.data.sql import quote
from rdl_pemix.sources.column_types import is_real_date
from rdl_pemix.sources.keys import join_condition
from rdl_pemix.sources.schema_file import ForeignKey
from rdl_pemix.sources.source import Source

BULK_LOAD = "nearly all one late day, as after a bulk load"

_BEGINNINGS = {"created", "creation", "placed", "joined", "signup", "registered", "timestamp"}
_EDITS = {"updated", "update", "modified", "last"}
_ENDINGS = {
    *("end", "ended", "stop", "to", "until", "due", "expires", "expiry", "expiration"),
    *("deleted", "closed", "cancelled", "canceled", "death", "died", "deceased"),
}


def propose_times(source: Source, views: Mapping[str, str], undecided: list[str]) -> None:
    """Set `time` or `time_from` in the schemas of the `undecided` tables, where one fits.

    A date that a table has `passed_over` is not taken, and the day of a bulk load joins those.
    """
    schemas = {name: source.schema.table(name) for name in undecided}
    late = BIRTHS | _EDITS | _ENDINGS
    options = {name: _candidates(source, name, views[name], late) for name in undecided}
    for name, schema in schemas.items():
        schema.time = next(iter(options[name]), None)
        schema.time_from = None
        schema.undated = None
    loaded = [name for name in undecided if _is_load_date(source, name, views)]
    for name in loaded:
        source.tables[name].passed_over[schemas[name].time or ""] = BULK_LOAD
    loaded = [name for name in undecided if BULK_LOAD in source.tables[name].passed_over.values()]
    for name in loaded:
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
        if column in source.tables[name].passed_over:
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
