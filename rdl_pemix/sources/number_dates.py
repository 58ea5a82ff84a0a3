"""Dates that are stored as numbers: those that plainly are get read, and the rest named."""

from collections.abc import Sequence

from rdl_pemix.data.names import BIRTHS, name_parts, names_a_code, names_a_key
from rdl_pemix.data.sql import alike, quote
from rdl_pemix.data.times import DAY
from rdl_pemix.errors import listed, warn
from rdl_pemix.sources import spellings
from rdl_pemix.sources.column_types import is_real_date
from rdl_pemix.sources.schema_file import key_columns
from rdl_pemix.sources.source import Source

_DATE_WORDS = {"date", "datetime", "timestamp", "ts", "created", "joined", "signup", "registered"}
_TIME_WORDS = _DATE_WORDS | {
    *("time", "day", "week", "month", "year"),
    *("at", "on", "creation", "placed"),
}
_CLOCK = r"[+-]?\d+:[\d:.]+( ?[AP]M)?|[+-]\d.*"  # times of day, and durations
_USUAL_SECONDS = (631_152_000, 2_208_988_800)  # 1990 to 2040
_RECENT_SECONDS = (946_684_800, 2_051_222_400)  # 2000 to 2035
_FEWEST_DATES = 5
_YEAR = 365 * DAY


def read_named_dates(
    source: Source, views: dict[str, str], numbers: Sequence[tuple[str, str]]
) -> None:
    """Of the `numbers`, each a table and column, retype those that are named and sized as dates."""
    named = [
        (name, column)
        for name, column in numbers
        if source.schema.table(name).time == column or _is_named(column)
    ]
    for (name, column), format in _formats(source, views, named).items():
        first, last, _ = _extent(source, views[name], column, format)
        is_usual = _USUAL_SECONDS[0] <= first and last <= _USUAL_SECONDS[1]
        if is_usual or not format.startswith("unix") or source.schema.table(name).time == column:
            _read_as_dates(source, views, name, column, format)


def read_unnamed_dates(
    source: Source, views: dict[str, str], numbers: Sequence[tuple[str, str]]
) -> None:
    """Of the `numbers`, which are no keys, retype those whose values alone show them to be dates.

    Any large number is some Unix time, so those must be whole days, or lie among the other dates.
    """
    read = []
    for (name, column), format in _formats(source, views, numbers).items():
        if not _look_like_dates(source, views[name], column, format):
            continue
        first, last, whole_days = _extent(source, views[name], column, format)
        if format.startswith("unix") and not whole_days:
            start, end = _span_of_dates(source, views)
            if start is None or end is None or last - first < 7 * DAY:
                continue
            if first < start - _YEAR or last > end + _YEAR:
                continue
        _read_as_dates(source, views, name, column, format)
        read.append(f"{name}.{column} ({format})")
    if read:
        warn(
            f"These numbers are read as dates, by their values alone: {listed(read)}. If one is "
            "no date, give it `type: integer` in the schema file."
        )


def warn_of_unread_dates(source: Source, views: dict[str, str]) -> None:
    """Name each column that is declared, named or valued like a date, and is not read as one."""
    unread = [text for name, view in views.items() for text in _unread_dates(source, name, view)]
    if unread:
        warn(
            f"These may be dates, but are not read as such, so a model can see them too early: "
            f"{listed(unread)}. In the schema file, give a date `type: timestamp` with a format "
            "like '%d/%m/%y' or a timezone, and make it the `time` if it dates the row."
        )


def _is_named(column: str) -> bool:
    parts = name_parts(column)
    is_named = _TIME_WORDS.intersection(parts[-1:]) or _DATE_WORDS.intersection(parts)
    return bool(is_named) and "by" not in parts


def _may_have(column: str, format: str) -> bool:
    """A spreadsheet's days, and months like 202301, are as large as ordinary amounts."""
    words = {"excel": _DATE_WORDS | {"day"}, "month": _DATE_WORDS | {"month"}}.get(format)
    return not words or bool(words.intersection(name_parts(column)[-1:]))


def _formats(
    source: Source, views: dict[str, str], numbers: Sequence[tuple[str, str]]
) -> dict[tuple[str, str], str]:
    """For those of the `numbers` that are no codes and could all be dates, their format."""
    formats = dict[tuple[str, str], str]()
    for name, view in views.items():
        columns = [c for t, c in numbers if t == name and not (names_a_code(c) or names_a_key(c))]
        for group in alike(columns, source.space.types(view).get) if columns else ():
            found = spellings.numeric_date_formats(source.space, view, group)
            for column, format in found.items():
                if format and _may_have(column, format):
                    formats[name, column] = format
    return formats


def _as_date(column: str, format: str) -> str:
    return spellings.timestamp(f"nullif(c.{quote(column)}, 0)::VARCHAR", format)


def _extent(source: Source, view: str, column: str, format: str) -> tuple[float, float, bool]:
    """The column's first and last date in seconds, and whether all are midnights."""
    seconds = f"SELECT epoch({_as_date(column, format)}) AS t FROM {view} c"
    return source.space.row(f"SELECT min(t), max(t), bool_and(t % {DAY} = 0) FROM ({seconds})")


def _span_of_dates(
    source: Source, views: dict[str, str]
) -> tuple[float, float] | tuple[None, None]:
    """The first and last of all dates but births, in seconds."""
    selects = [
        f"SELECT c.{quote(column)} AS t FROM {view} c"
        for view in views.values()
        for column, kind in source.space.types(view).items()
        if kind == "TIMESTAMP" and not BIRTHS.intersection(name_parts(column))
    ]
    dates = " UNION ALL ".join(["SELECT NULL::TIMESTAMP AS t", *selects])
    return source.space.row(
        f"SELECT epoch(min(t)), epoch(max(t)) FROM ({dates}) WHERE {is_real_date('t')}"
    )


def _read_as_dates(
    source: Source, views: dict[str, str], name: str, column: str, format: str
) -> None:
    space = source.space
    cell = f"c.{quote(column)}"
    spec = source.schema.table(name).columns[column]
    spec.type = "timestamp"
    spec.format = format
    spec.decimal = None
    zeros = space.rows(
        f"""SELECT {cell}::VARCHAR, count(*) FROM {source.tables[name].relation} c
            WHERE TRY_CAST({cell} AS DOUBLE) = 0 GROUP BY 1 ORDER BY 1"""
    )
    spec.nulls = [*(spec.nulls or ()), *(text for text, _ in zeros)] or spec.nulls
    date = spellings.timestamp(f"nullif({cell}, 0)::VARCHAR", format, spec.timezone)
    query = f"SELECT * REPLACE ({date} AS {quote(column)}) FROM {views[name]} c"
    views[name] = space.create("VIEW", query)
    source.forget_conversion(name, column)
    dates = space.value(f"SELECT count({cell}) FROM {views[name]} c")
    source.note(name, column, "numbers converted to timestamp", dates)
    source.note(name, column, "placeholder dates read as NULL", sum(count for _, count in zeros))


def _unread_dates(source: Source, name: str, view: str) -> list[str]:
    table = source.tables[name]
    schema = source.schema.table(name)
    keys = key_columns(schema.primary_key, schema.foreign_keys)
    types = source.space.types(view)
    formats = dict[str, str | None]()
    suspects = [
        column
        for column in types
        if column in table.proposed and not BIRTHS.intersection(name_parts(column))
    ]
    for columns in alike(suspects, types.get):
        if types[columns[0]] in ("BIGINT", "DOUBLE", "VARCHAR"):
            formats |= spellings.numeric_date_formats(source.space, view, columns)
    unread = []
    for column in suspects:
        if column not in formats:
            continue
        format = formats[column] if _may_have(column, formats[column] or "") else None
        if column in table.date_like:
            sign = f"like {table.date_like[column]!r}"
        elif column in table.dates:
            sign = "declared as a date"
        elif _is_named(column) and (format or _may_be_time(source, name, view, column)):
            sign = "named like a time"
        elif format and column not in keys and _look_like_dates(source, view, column, format):
            sign = f"perhaps {format}"
        else:
            continue
        unread.append(f"{name}.{column} ({sign})")
    return unread


def _may_be_time(source: Source, name: str, view: str, column: str) -> bool:
    """By name alone. Beside a real time, a `year` or `lap_time` is ordinary."""
    last = name_parts(column)[-1]
    is_dated = bool(source.schema.table(name).time)
    if last not in ({"date", "datetime", "timestamp"} if is_dated else _TIME_WORDS):
        return False
    text = f"c.{quote(column)}::VARCHAR"
    is_clock = spellings.matches(text, _CLOCK)
    query = f"SELECT avg((regexp_matches({text}, '[0-9]') AND NOT {is_clock})::INT)"
    return bool(source.space.value(f"{query} FROM {view} c") > 0.5)


def _look_like_dates(source: Source, view: str, column: str, format: str) -> bool:
    """By values alone, which must be several, and calendar days or recent Unix times."""
    number = f"nullif(TRY_CAST(c.{quote(column)} AS DOUBLE), 0)"
    distinct, low, high = source.space.row(
        f"SELECT count(DISTINCT {number}), min({number}), max({number}) FROM {view} c"
    )
    first, last = _RECENT_SECONDS
    recent = any(first * unit <= low and high <= last * unit for unit in (1, 1e3, 1e6, 1e9))
    is_plausible = recent or format.startswith("%")
    return distinct >= _FEWEST_DATES and not names_a_code(column) and is_plausible
