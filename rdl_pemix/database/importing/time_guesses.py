"""Proposing the column, or the parent, that says when a row became known."""

from collections.abc import Iterable, Mapping

from rdl_pemix.database.importing.conversions import is_real_date
from rdl_pemix.database.importing.keys import join_condition
from rdl_pemix.database.importing.names import BIRTHS, name_parts, squash, stems
from rdl_pemix.database.schema_file import ForeignKey
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sql import quote
from rdl_pemix.errors import warn

_BEGINNINGS = {"created", "creation", "placed", "joined", "signup", "registered", "timestamp"}
_EDITS = {"updated", "update", "modified", "last"}
_ENDINGS = {
    *("end", "ended", "stop", "to", "until", "due", "expires", "expiry", "expiration"),
    *("deleted", "closed", "cancelled", "canceled", "death", "died", "deceased"),
}


def propose_times(source: Source, views: Mapping[str, str], undecided: list[str]) -> None:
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
    while heirs := {
        name: column
        for name in undecided
        if not schemas[name].is_dated and (column := _closest_dated_parent(source, name, views))
    }:
        for name, column in heirs.items():
            # Even a late date of its own is safer than the parent's, which may be far too early.
            dates = _candidates(source, name, views[name], BIRTHS, min_filled=0.9)
            schemas[name].time = next(iter(dates), None)
            schemas[name].time_from = None if dates else column


def _candidates(
    source: Source, name: str, view: str, barred: set[str], min_filled: float = 0.5
) -> list[str]:
    """By name first, then the fullest, then the earliest: an order precedes its shipping."""
    columns, ranked = source.schema.table(name).columns, []
    for column in source.space.types(view):
        parts, cell = name_parts(column), f"c.{quote(column)}"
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


def _own_times(source: Source, names: Iterable[str], views: Mapping[str, str]) -> str:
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
    own = _own_times(source, [name], views)
    day = f"(SELECT mode(t::DATE) FROM {own})"
    rows, same = source.space.row(f"SELECT count(t), avg((t::DATE = {day})::INT) FROM {own}")
    if rows < 5 or same < 0.9:
        return False
    others = _own_times(source, views.keys() - {name}, views)
    return (source.space.value(f"SELECT avg((t < {day})::INT) FROM {others}") or 0) > 0.5


def _first_after_parents(
    source: Source, name: str, candidates: list[str], views: Mapping[str, str]
) -> str:
    """A claim is not known at the onset of its illness, if that precedes the visit it bills."""
    space, early = source.space, dict.fromkeys(candidates, 0.0)
    for key in source.schema.table(name).foreign_keys:
        if key.parent == name or not _has_time(source, key.parent):
            continue
        parent = views[key.parent]
        shares = (
            f"avg((c.{quote(c)}::DATE < p.{_time(source, key.parent)}::DATE)::INT)"
            for c in candidates
        )
        found = space.row(
            f"SELECT {', '.join(shares)} FROM {views[name]} c "
            f"JOIN {parent} p ON {join_condition(space, views[name], parent, key)}"
        )
        early = {c: max(early[c], share or 0) for c, share in zip(candidates, found, strict=True)}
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
    parents = _own_times(source, [key.parent], views)
    events = _own_times(source, views.keys() - {key.parent}, views)
    query = f"SELECT (SELECT max(t) FROM {parents}) < (SELECT min(t) FROM {events})"
    return bool(source.space.value(query))


def _lateness(source: Source, view: str, key: ForeignKey, views: Mapping[str, str]) -> float:
    """The mean time of the rows' parents, unless the key would leave many rows undated."""
    parent, time = views[key.parent], f"p.{_time(source, key.parent)}"
    found = source.space.value(
        f"SELECT CASE WHEN count({time}) >= 0.9 * count(*) THEN avg(epoch({time})) END "
        f"FROM {view} c LEFT JOIN {parent} p ON {join_condition(source.space, view, parent, key)}"
    )
    return float("-inf" if found is None else found)


def _has_time(source: Source, name: str) -> bool:
    """A time that the schema file gets wrong is refused later, with the cause."""
    schema = source.schema.table(name)
    spec = schema.columns.get(schema.time or "")
    return spec is not None and spec.type == "timestamp" and schema.time not in schema.drop


def _time(source: Source, name: str) -> str:
    return quote(source.schema.table(name).time or "")
