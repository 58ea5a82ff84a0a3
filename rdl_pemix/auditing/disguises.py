"""Values that probably stand for "unknown". They are listed, and never counted as NULL."""

from typing import Any

from rdl_pemix.auditing.subject import Subject, Table
from rdl_pemix.database import sql
from rdl_pemix.database.importing.spellings import CLEAR_MARKERS, LIKELY_MARKERS
from rdl_pemix.database.sql import literals, quote

_NUMBERS = ("-1", "-9", "-99", "-999", "-9999", "-99999", "999", "9999", "99999", "999999")
_TEXTS = sorted(
    {*map(str.lower, CLEAR_MARKERS + LIKELY_MARKERS), "unknown", "missing", "-999", "-9999"}
)
_DATES = ("0001-01-01", "1753-01-01", "1899-12-30", "1900-01-01", "1970-01-01", "9999-12-31")
_YEAR = 365 * 86_400


def disguised_nulls(subject: Subject, table: Table) -> list[dict[str, Any]]:
    """Each suspect value of `table`, with its column and its number of rows."""
    found = []
    for column in table.features:
        kind, cell = table.types[column], f"c.{quote(column)}"
        if kind == "VARCHAR":
            suspect = f"strlen({cell}) < 20 AND lower(trim({cell})) IN ({literals(_TEXTS)})"
            label, size = cell, "0"
        elif sql.is_numeric(kind):
            suspect = f"{cell} IN ({', '.join(_NUMBERS)})"
            label, size = f"{cell}::INT::VARCHAR", f"nullif({cell}::DOUBLE, 'NaN')"
        elif sql.is_datetime(kind):
            suspect = f"{cell}::DATE IN ({literals(_DATES)})"
            label, size = f"{cell}::DATE::VARCHAR", f"epoch({cell})"
        else:
            continue
        groups = subject.space.rows(
            f"""SELECT CASE WHEN {suspect} THEN {label} END AS v, count(*), min({size}), max({size})
                FROM {table.relation} c WHERE {subject.in_scope}
                GROUP BY 1 ORDER BY 1 NULLS FIRST"""
        )
        low, high = groups[0][2:] if groups and groups[0][0] is None else (None, None)
        found += [
            {"column": column, "value": value, "rows": rows}
            for value, rows, amount, _ in groups
            if value is not None and (kind == "VARCHAR" or _stands_apart(kind, amount, low, high))
        ]
    return found


def _stands_apart(kind: str, value: float, low: float | None, high: float | None) -> bool:
    """999 among prices is a price. A sentinel lies well outside the column's other values."""
    if low is None or high is None:
        return value != -1
    if sql.is_datetime(kind):
        return not low - 5 * _YEAR < value < high + 5 * _YEAR
    if value == -1:
        return low >= 0 and high > 1
    return value < min(2 * low, low) or value > max(2 * high, high)
