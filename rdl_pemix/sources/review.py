"""Warnings about the finished tables: times that do not fit together, and tables left alone."""

from collections.abc import Mapping
from datetime import timedelta

from rdl_pemix.data.names import BIRTHS, name_parts
from rdl_pemix.data.sql import quote
from rdl_pemix.errors import listed, warn
from rdl_pemix.sources.column_types import is_real_date
from rdl_pemix.sources.keys import join_condition
from rdl_pemix.sources.source import DANGLING, RESTORED_ROWS, TIME, UNDATED, Source
from rdl_pemix.sources.zones import check_zones

_HIDDEN = (
    "Forecasts see each date only once it has passed, but other columns that were filled in at "
    "that time can leak the future: drop those in the schema file."
)
_CHANGES = {
    DANGLING: "Keys that name no parent row are NULL in the data set: {}.",
    RESTORED_ROWS: (
        "Events name rows that are gone. Those count in labels, as rows without cells, and get no "
        "prediction: {}. If they are none of yours, set `restore_deleted: false` for their table."
    ),
    UNDATED: "No prediction will see the rows that have no time: {}.",
}


def review(source: Source, tables: Mapping[str, str]) -> None:
    """Warn of what an owner should check. `tables` holds each table's rows with their time."""
    _warn_of_changes(source)
    _warn_of_stray_words(source)
    _warn_of_later_dates(source, tables)
    _warn_of_late_parents(source, tables)
    _warn_of_stray_times(source, tables)
    check_zones(source, tables)
    _warn_of_lone_tables(source, tables)


def _warn_of_changes(source: Source) -> None:
    for what, message in _CHANGES.items():
        places = [f"{c.table}.{c.column} ({c.count:,})" for c in source.changes if c.what == what]
        if places:
            warn(message.format(listed(places)))


def _warn_of_stray_words(source: Source) -> None:
    places = [
        f"{name}.{column} ({', '.join(map(repr, words))})"
        for name, table in source.tables.items()
        for column, words in table.stray_words.items()
    ]
    if places:
        warn(
            f"Words among numbers are read as NULL: {listed(places)}. To keep them, make the "
            "column a string without `nulls` in the schema file."
        )


def _dates(source: Source, name: str) -> list[str]:
    schema = source.schema.table(name)
    return [
        column
        for column, spec in schema.columns.items()
        if spec.type == "timestamp" and column not in schema.drop
        if column not in source.tables[name].passed_over  # which is said already
    ]


def _warn_of_later_dates(source: Source, tables: Mapping[str, str]) -> None:
    later = [
        f"{name}.{column}"
        for name, rows in tables.items()
        for column in _dates(source, name)
        if source.space.value(f"SELECT avg(({quote(column)} > {TIME})::INT) > 0.5 FROM {rows}")
    ]
    findings = []
    if later:
        findings.append(f"These dates are mostly later than their row's time: {listed(later)}.")
    if timeless := _dates_in_timeless_tables(source, tables):
        findings.append(
            f"These dates are in tables without a time: {listed(timeless)}. If a row appears only "
            "at that date, make it the `time`."
        )
    if findings:
        warn(" ".join([*findings, _HIDDEN]))


def _dates_in_timeless_tables(source: Source, tables: Mapping[str, str]) -> list[str]:
    firsts = [source.space.value(f"SELECT epoch(min({TIME})) FROM {t}") for t in tables.values()]
    start = min((first for first in firsts if first is not None), default=None)
    among = "true" if start is None else f"epoch(d) > {start}"
    return [
        f"{name}.{column}"
        for name, rows in tables.items()
        if not (source.schema.table(name).is_dated or source.schema.table(name).undated)
        for column in _dates(source, name)
        if not BIRTHS.intersection(name_parts(column))
        and source.space.rows(
            f"FROM (SELECT {quote(column)} AS d FROM {rows}) WHERE {is_real_date('d')} AND {among} "
            "LIMIT 1"
        )
    ]


def _warn_of_late_parents(source: Source, tables: Mapping[str, str]) -> None:
    early = []
    for name, rows in tables.items():
        for key in source.schema.table(name).foreign_keys:
            parent = tables[key.parent]
            time = source.schema.table(key.parent).time
            if key.parent == name or not time:
                continue
            share = source.space.value(  # a day apart may be one moment, dated in two zones
                f"SELECT avg((c.{TIME}::DATE + 1 < p.{TIME}::DATE)::INT) FROM {rows} c "
                f"JOIN {parent} p ON {join_condition(source.space, rows, parent, key)}"
            )
            if (share or 0) > 0.05:
                early.append(f"{share:.0%} of {name} before {key.parent}.{time}")
    if early:
        warn(
            f"Some rows are dated before their parent: {listed(early)}. No prediction sees or "
            "labels a parent before its time. If either time is not when the row appeared, set "
            "another `time`, or null, in the schema file."
        )


def _warn_of_stray_times(source: Source, tables: Mapping[str, str]) -> None:
    """One mistyped year would move the first training time, or the default time to predict."""
    spans = {
        name: source.space.value(
            f"SELECT quantile_disc({TIME}, [0, 0.02, 0.98, 1]) FROM {rows} "
            f"WHERE {is_real_date(TIME)}"
        )
        for name, rows in tables.items()
        if source.schema.table(name).time
    }
    spans = {name: span for name, span in spans.items() if span}
    strays = []
    for name, (first, low, high, last) in spans.items():
        margin = max(high - low, timedelta(days=365))
        for stray, gap in ((first, low - first), (last, last - high)):
            if gap > margin and not any(span[1] <= stray <= span[2] for span in spans.values()):
                where = f"{name}.{source.schema.table(name).time}"
                strays.append(f"{where} holds {stray} (most: {low:%Y-%m-%d} to {high:%Y-%m-%d})")
    if strays:
        warn(
            f"Some times are far from the rest: {listed(strays)}. If that is a mistake, mend it "
            "or list it under nulls."
        )


def _warn_of_lone_tables(source: Source, tables: Mapping[str, str]) -> None:
    linked = {
        end
        for name in tables
        for key in source.schema.table(name).foreign_keys
        if key.parent != name
        for end in (name, key.parent)
    }
    lone = [name for name in tables if name not in linked]
    if lone and len(tables) > 1:
        warn(
            f"Linked to no other table, so of no use in predicting for another: {listed(lone)}. In "
            "the schema file, add foreign_keys or set `ignore: true`."
        )
