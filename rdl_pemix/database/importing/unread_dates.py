"""Warnings of columns that may hold dates, but were not read as such. Nothing hides those."""

from rdl_pemix.database.importing.names import BIRTHS, name_parts, names_a_code
from rdl_pemix.database.importing.numeric_dates import numeric_date_formats
from rdl_pemix.database.importing.spellings import matches
from rdl_pemix.database.schema_file import key_columns
from rdl_pemix.database.sources.source import Source
from rdl_pemix.database.sql import alike, quote
from rdl_pemix.errors import warn

_DATE_WORDS = {"date", "datetime", "timestamp", "ts", "created", "joined", "signup", "registered"}
_TIME_WORDS = {
    "time",
    "day",
    "week",
    "month",
    "year",
    "at",
    "on",
    "creation",
    "placed",
    *_DATE_WORDS,
}
_CLOCK = r"[+-]?\d+:[\d:.]+( ?[AP]M)?|[+-]\d.*"  # times of day, and durations
_RECENT_SECONDS = (946_684_800, 2_051_222_400)  # 2000 to 2035


def warn_of_unread_dates(source: Source, name: str, view: str) -> None:
    """Name each column of the table `name` that is declared, named or valued like a date."""
    table, schema = source.tables[name], source.schema.table(name)
    keys = key_columns(schema.primary_key, schema.foreign_keys)
    types, formats = source.space.types(view), dict[str, str | None]()
    new = [c for c in types if c in table.proposed and c not in table.checked_for_dates]
    table.checked_for_dates.update(new)
    for columns in alike((c for c in new if not BIRTHS.intersection(name_parts(c))), types.get):
        if types[columns[0]] in ("BIGINT", "DOUBLE", "VARCHAR"):
            formats |= numeric_date_formats(source.space, view, columns)
    for column in (column for column in new if column in formats):
        parts, format = name_parts(column), formats[column]
        is_named = bool(_TIME_WORDS.intersection(parts[-1:]) or _DATE_WORDS.intersection(parts))
        if column in table.dates:
            sign = "is declared as a date"
        elif is_named and (format or _may_be_time(source, name, view, column)):
            sign = "is named like a time"
        elif format and column not in keys and _are_dates(source, view, column, format):
            sign = "holds numbers that look like dates"
        else:
            continue
        how = f"`format: {format!r}`" if format else "a format such as '%Y%m%d' or unix_s"
        warn(
            f"{name}.{column} {sign}, but is not read as one, so a model can see it too early. If "
            f"it is a date, give it `type: timestamp` and {how} in the schema file, and make it "
            "the `time` if it dates the row."
            + f" `import --time {name}.{column}` does both."
            * bool(format)
        )


def _may_be_time(source: Source, name: str, view: str, column: str) -> bool:
    """By name alone. Beside a real time, a `year` or `lap_time` is ordinary."""
    last = name_parts(column)[-1]
    is_dated = bool(source.schema.table(name).time)
    if last not in ({"date", "datetime", "timestamp"} if is_dated else _TIME_WORDS):
        return False
    text = f"c.{quote(column)}::VARCHAR"
    query = f"SELECT avg((regexp_matches({text}, '[0-9]') AND NOT {matches(text, _CLOCK)})::INT)"
    return bool(source.space.value(f"{query} FROM {view} c") > 0.5)


def _are_dates(source: Source, view: str, column: str, format: str) -> bool:
    """By values alone, which must be several, and calendar days or recent Unix times."""
    number = f"nullif(TRY_CAST(c.{quote(column)} AS DOUBLE), 0)"
    distinct, low, high = source.space.row(
        f"SELECT count(DISTINCT {number}), min({number}), max({number}) FROM {view} c"
    )
    first, last = _RECENT_SECONDS
    recent = any(first * unit <= low and high <= last * unit for unit in (1, 1e3, 1e6, 1e9))
    return distinct >= 5 and not names_a_code(column) and (recent or format.startswith("%"))
