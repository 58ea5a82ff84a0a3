"""What one question saw of a source, in words, beside what is typical."""

import re
from collections import Counter
from datetime import datetime
from typing import Any

import numpy as np

from rdl_pemix.context.aggregates import span_name
from rdl_pemix.context.visibility import dates_known_from, is_visible, parent_horizons
from rdl_pemix.database.columns import to_numbers
from rdl_pemix.database.times import format_moment
from rdl_pemix.relational.inputs import Inputs
from rdl_pemix.relational.model.alterations import Alterations, Source
from rdl_pemix.report.scores import format_number

_LATEST = 10
_HOPS = 3
_LONGEST = 40
_TIMING = re.compile(r": log (count, all time|days since the latest|count, last .*)$")


def in_words(source: Source, one: Inputs, alterations: Alterations) -> str:
    """Such as "orders.rating was last 1, averages 2.1 over its last 10 rows (typical: 4)"."""
    if source.kind == "season":
        return f"The date is {format_moment(one.asked.times[0])}"
    if source.kind == "labels":
        return _labels(one)
    if source.kind == "timing":
        return _timing(source, one, alterations)
    assert source.table and source.column
    typical = _shown(alterations.typical(source.table, source.column))
    name, cells = f"{source.table}.{source.column}", _cells(source, one)
    if cells == f"is {typical}":
        return f"{name} of its neighbours; its own is the typical {typical}"
    return f"{name} {cells} (typical: {typical})"


def _cells(source: Source, one: Inputs) -> str:
    table, name = one.source.database.tables[source.table or ""], source.column or ""
    rows, kind = _related_rows(one, table.name), one.basis.schema.kinds[table.name][name]
    if not len(rows):
        return "is read in rows of others"
    rows = rows[np.argsort(table.known_from[rows], kind="stable")][-_LATEST:]
    cells = table.column(name).take(rows)
    values = cells.to_pylist()
    if kind == "numerical":
        values = [None if np.isnan(v) else v for v in to_numbers(cells, name).tolist()]
    elif kind == "timestamp" and one.basis.schema.hides_future_dates:
        seen = is_visible(dates_known_from(table, name)[rows], one.asked.horizons[0])
        values = [value if visible else None for value, visible in zip(values, seen, strict=True)]
    if len(values) == 1:
        return f"is {_shown(values[0])}"
    there, span = [v for v in values if v is not None], f"its last {len(values)} rows"
    nulls = f", and is NULL in {len(values) - len(there)}" * (len(there) < len(values))
    if not there:
        return f"is NULL in {span}"
    if kind == "numerical":
        return f"was last {_shown(there[-1])}, averages {_shown(np.mean(there))} over {span}{nulls}"
    if kind == "categorical":
        value, count = Counter(map(_shown, there)).most_common(1)[0]
        return f"is {value} in {count} of {span}{nulls}"
    return f"was last {_shown(there[-1])}"


def _related_rows(one: Inputs, wanted: str) -> np.ndarray:
    """The visible rows of a table that are fewest links away from the entity."""
    database, target, (rows, times, horizons) = one.source.database, one.basis.target, one.asked
    reached = {target.entity_table: rows}
    for hop in range(_HOPS):
        found: dict[str, np.ndarray] = {}
        for link in database.links:
            if link.child in reached and link.parent not in reached:
                name, new = link.parent, link.parent_rows[reached[link.child]]
                limit = horizons if hop else parent_horizons(times, horizons, target.autocomplete)
                dates = database.tables[name].time
            elif link.parent in reached and link.child not in reached:
                name, limit = link.child, horizons
                new = np.flatnonzero(np.isin(link.parent_rows, reached[link.parent]))
                dates = database.tables[name].known_from
            else:
                continue
            new = new[new >= 0]
            new = new if dates is None else new[is_visible(dates[new], limit[0])]
            found[name] = np.union1d(found.get(name, new), new)
        reached |= found
    return reached.get(wanted, rows[:0])


def _timing(source: Source, one: Inputs, alterations: Alterations) -> str:
    """From the first route to the table, which is the shortest."""
    features, places = one.basis.aggregates, alterations.places[source]
    shown = [(p, found) for p in places if (found := _TIMING.search(features[p].name))][:5]
    own, typical = np.expm1([one.aggregates()[0].astype(float), alterations.typical_aggregates])
    (ever, way), _, (recent, span), _, (latest, _) = shown
    name = way.string[: way.start()]

    def both(place: int) -> str:
        usual = "none" if np.isnan(typical[place]) else f"{typical[place]:,.0f}"
        return f"{own[place]:,.0f} (typical: {usual})"

    if not own[ever]:
        return f"{name} has no row of it yet (typical: {typical[ever]:,.0f})"
    return (
        f"{name}: days since the latest row {both(latest)}; rows in the "
        f"{span[1].removeprefix('count, ')} {both(recent)}; in all {both(ever)}"
    )


def _labels(one: Inputs) -> str:
    query, basis = one.basis.schema.label_query, one.basis
    if query is None or basis.output.width > 1 or basis.target.item_table:
        return "Its earlier labels"
    past = one.unrepaired.lagged(query)
    own, common = (
        ["absent" if np.isnan(v) else _shown(v) for v in part[0, [0, 1, 2, -1], 0]] for part in past
    )
    return (
        f"Its labels for the last three windows of {span_name(basis.schema.window)}, latest first, "
        f"were {', '.join(own[:3])} (everyone's: {', '.join(common[:3])}), and a year before "
        f"{own[3]} ({common[3]})"
    )


def _shown(value: Any) -> str:
    """
    >>> [_shown(v) for v in (None, 2019.0, 1234567.8, 0.01234, "a")]
    ['NULL', '2019', '1234568', '0.0123', "'a'"]
    """
    if value is None:
        return "NULL"
    if isinstance(value, float):
        return format_number(value)
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    text = str(value) if len(str(value)) <= _LONGEST else f"{str(value)[:_LONGEST]}…"
    return repr(text) if isinstance(value, str) else text
