"""Values that probably stand for "unknown". They are listed, and never counted as NULL."""

from typing import Any

from rdl_pemix.auditing.subject import Subject, Table
from rdl_pemix.database import sql
from rdl_pemix.database.importing.spellings import CLEAR_MARKERS, LIKELY_MARKERS
from rdl_pemix.database.sql import alike, literals, stacked

_NUMBERS = ("-1", "-9", "-99", "-999", "-9999", "-99999", "999", "9999", "99999", "999999")
_TEXTS = sorted(
    {*map(str.lower, CLEAR_MARKERS + LIKELY_MARKERS), "unknown", "missing", "-999", "-9999"}
)
_DATES = ("0001-01-01", "1753-01-01", "1899-12-30", "1900-01-01", "1970-01-01", "9999-12-31")
_YEAR = 365 * 86_400


def disguised_nulls(subject: Subject, table: Table) -> list[dict[str, Any]]:
    """Each suspect value of `table`, with its column and its number of rows."""
    found: dict[str, list[dict[str, Any]]] = {column: [] for column in table.features}
    for columns in alike(table.features, table.types.get):
        kind = table.types[columns[0]]
        if kind == "VARCHAR":
            suspect = f"strlen(v) < 20 AND list_contains([{literals(_TEXTS)}], lower(trim(v)))"
            label, size = "v", "0"
        elif sql.is_numeric(kind):
            suspect = f"list_contains([{', '.join(_NUMBERS)}]::DOUBLE[], v::DOUBLE)"
            label, size = "v::INT::VARCHAR", "nullif(v::DOUBLE, 'NaN')"
        elif sql.is_datetime(kind):
            suspect = f"v::DATE IN ({literals(_DATES)})"
            label, size = "v::DATE::VARCHAR", "epoch(v)"
        else:
            continue
        scope = f"(FROM {table.relation} c WHERE {subject.in_scope})"
        groups = subject.space.rows(
            f"""SELECT k, CASE WHEN {suspect} THEN {label} END, count(*), min({size}), max({size})
                FROM {stacked(scope, columns)} GROUP BY 1, 2 ORDER BY 1, 2"""
        )
        usual = {k: (low, high) for k, value, _, low, high in groups if value is None}
        for k, value, rows, amount, _ in groups:
            if value is not None and (
                kind == "VARCHAR" or _stands_apart(kind, amount, *usual.get(k, (None, None)))
            ):
                found[columns[k]].append({"column": columns[k], "value": value, "rows": rows})
    return [suspect for own in found.values() for suspect in own]


def _stands_apart(kind: str, value: float, low: float | None, high: float | None) -> bool:
    """999 among prices is a price. A sentinel lies well outside the column's other values."""
    if low is None or high is None:
        return value != -1
    if sql.is_datetime(kind):
        return not low - 5 * _YEAR < value < high + 5 * _YEAR
    if value == -1:
        return low >= 0 and high > 1
    return value < min(2 * low, low) or value > max(2 * high, high)
