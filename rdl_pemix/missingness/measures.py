"""What an audit counts: NULLs by column, period, pattern and parent, and values in their place."""

from typing import Any

import numpy as np

from rdl_pemix.data import sql
from rdl_pemix.data.manifests import SPLITS
from rdl_pemix.data.sql import alike, literals, quote, stacked
from rdl_pemix.data.times import DAY, format_moment
from rdl_pemix.missingness.audit_input import AuditedTable, AuditInput, moment
from rdl_pemix.missingness.comissingness import within_groups
from rdl_pemix.sources.keys import join_condition
from rdl_pemix.sources.source import TIME
from rdl_pemix.sources.spellings import CLEAR_MARKERS, LIKELY_MARKERS

_PERIODS = 40
_PATTERNS = 5
_MAX_PARENTS = 20_000
_YEAR = 365 * DAY

# Values that often stand for "unknown".
_NUMBERS = ("-1", "-9", "-99", "-999", "-9999", "-99999", "999", "9999", "99999", "999999")
_TEXTS = sorted(
    {*map(str.lower, CLEAR_MARKERS + LIKELY_MARKERS), "unknown", "missing", "-999", "-9999"}
)
_DATES = ("0001-01-01", "1753-01-01", "1899-12-30", "1900-01-01", "1970-01-01", "9999-12-31")


def share(part: float, whole: float) -> float | None:
    """`part` over `whole`, or None if that is zero."""
    return float(part / whole) if whole else None


def count_nulls(subject: AuditInput, table: AuditedTable) -> dict[str, Any]:
    """The rows and NULLs of `table`: in all, by column, by split and over time.

    It takes one scan, grouped by day and split. The rest is arithmetic on that small result.
    """
    val, test = map(moment, subject.cuts or (0, 0))
    nulls = ", ".join(f"count_if({table.is_null(column)})" for column in table.types)
    groups = subject.space.arrow(
        f"""SELECT CASE WHEN isfinite({TIME}) THEN floor(epoch({TIME}) / {DAY}) END,
            ({TIME} > {val})::INT + ({TIME} > {test})::INT, {subject.in_scope}, count(*), {nulls}
            FROM {table.relation} c GROUP BY 1, 2, 3"""
    )
    grid = np.column_stack([column.cast("double").to_numpy() for column in groups.columns])
    day = grid[:, 0]
    split = grid[:, 1]
    in_scope = grid[:, 2] > 0
    counts = grid[:, 3:]
    rows, *totals = counts[in_scope].sum(0).astype(int).tolist()
    by_split = {name: counts[split == i].sum(0) for i, name in enumerate(SPLITS) if table.dated}
    columns = {
        column: {
            "type": table.types[column],
            "nulls": totals[i],
            "null_share": share(totals[i], rows),
            "all_nulls": int(counts[:, i + 1].sum()),
            "by_split": {name: share(sums[i + 1], sums[0]) for name, sums in by_split.items()},
        }
        for i, column in enumerate(table.types)
    }
    return {
        "rows": rows,
        "nulls": sum(totals),
        "null_share": share(sum(totals), rows * len(totals)),
        "all_rows": int(counts[:, 0].sum()),
        "all_nulls": int(counts[:, 1:].sum()),
        "rows_by_split": {name: int(sums[0]) for name, sums in by_split.items()},
        "columns": columns,
        "timeline": _timeline(day[~np.isnan(day)], counts[~np.isnan(day)], list(table.types)),
    }


def _timeline(day: np.ndarray, counts: np.ndarray, columns: list[str]) -> list[dict[str, Any]]:
    """Periods of about equal numbers of rows, so that a stray date squeezes nothing."""
    if not counts[:, 1:].any():
        return []
    days, index = np.unique(day, return_inverse=True)
    rows = np.bincount(index, counts[:, 0])
    period = ((rows.cumsum() - rows) * _PERIODS // rows.sum())[index]
    incomplete = np.flatnonzero(counts[:, 1:].any(0))
    timeline = []
    for number in np.unique(period):
        total = counts[period == number].sum(0)
        span = days[index[period == number]]
        timeline.append(
            {
                "first": format_moment(span.min() * DAY),
                "last": format_moment(span.max() * DAY),
                "rows": int(total[0]),
                "null_share": share(total[1:].sum(), total[0] * len(columns)),
                "columns": {columns[i]: share(total[i + 1], total[0]) for i in incomplete},
            }
        )
    return timeline


def null_patterns(
    subject: AuditInput, table: AuditedTable, incomplete: list[str]
) -> list[dict[str, Any]]:
    """The commonest sets of the `incomplete` columns that are NULL together, with their rows."""
    if not incomplete:
        return []
    flags = ", ".join(table.is_null(column) for column in incomplete)
    commonest = subject.space.rows(
        f"""SELECT count(*) AS n, {flags} FROM {table.relation} c WHERE {subject.in_scope}
            GROUP BY ALL ORDER BY ALL DESC LIMIT {_PATTERNS}"""
    )
    return [
        {
            "rows": rows,
            "null_columns": [c for c, null in zip(incomplete, nulls, strict=True) if null],
        }
        for rows, *nulls in commonest
    ]


def broken_keys(subject: AuditInput, table: AuditedTable) -> list[dict[str, Any]]:
    """For each foreign key of `table`, how many values are NULL and how many dangle."""
    entries = []
    for key in table.foreign_keys:
        parent = subject.tables[key.parent].relation
        null = " OR ".join(table.is_null(column) for column in key.columns)
        nulls, dangling = subject.space.row(
            f"""SELECT count(*) FILTER ({null}), count(*) FILTER (NOT ({null}))
                FROM {table.relation} c ANTI JOIN {parent} p
                ON {join_condition(subject.space, table.relation, parent, key)}
                WHERE {subject.in_scope}"""
        )
        entries.append(
            {"columns": key.columns, "parent": key.parent, "nulls": nulls, "dangling": dangling}
        )
    return entries


def clustering(
    subject: AuditInput, table: AuditedTable, incomplete: list[str]
) -> list[dict[str, Any]]:
    """Whether rows that share a parent tend to miss the same column.

    That is the co-missingness of each `incomplete` column of `table`, for each foreign key.
    """
    columns = [column for column in incomplete if column in table.features]
    if not columns:
        return []
    entries = []
    for key in table.foreign_keys:
        names = ", ".join(f"c.{quote(column)}" for column in key.columns)
        null_key = " OR ".join(table.is_null(column) for column in key.columns)
        linked = f"FROM {table.relation} c WHERE {subject.in_scope} AND NOT ({null_key})"
        # Past the limit, a fixed sample of whole families stands in for all of them.
        parents = subject.space.value(f"SELECT count(*) FROM {subject.tables[key.parent].relation}")
        stride = max(1, -(-parents // _MAX_PARENTS))
        nulls = ", ".join(f"count_if({table.is_null(column)})" for column in columns)
        groups = subject.space.rows(
            f"""SELECT count(*), {nulls} {linked} AND hash({names}) % {stride} = 0
                GROUP BY {names} ORDER BY {names} LIMIT {2 * _MAX_PARENTS}"""
        )
        sizes, *missing = np.array(groups, dtype=np.int64).reshape(-1, len(columns) + 1).T
        for column, counts in zip(columns, missing, strict=True):
            if measured := within_groups(sizes, counts):
                about = {"column": column, "key": key.columns, "parent": key.parent}
                entries.append(about | measured._asdict() | {"sampled": stride > 1})
    return entries


def disguised_nulls(subject: AuditInput, table: AuditedTable) -> list[dict[str, Any]]:
    """Each value that probably stands for "unknown", with its column and its number of rows.

    Such values are listed, and never counted as NULL.
    """
    by_column: dict[str, list[dict[str, Any]]] = {column: [] for column in table.features}
    for columns in alike(table.features, table.types.get):
        kind = table.types[columns[0]]
        if kind == "VARCHAR":
            suspect = f"strlen(v) < 20 AND list_contains([{literals(_TEXTS)}], lower(trim(v)))"
            label = "v"
            size = "0"
        elif sql.is_numeric(kind):
            suspect = f"list_contains([{', '.join(_NUMBERS)}]::DOUBLE[], v::DOUBLE)"
            label = "v::INT::VARCHAR"
            size = "nullif(v::DOUBLE, 'NaN')"
        elif sql.is_datetime(kind):
            suspect = f"v::DATE IN ({literals(_DATES)})"
            label = "v::DATE::VARCHAR"
            size = "epoch(v)"
        else:
            continue
        scope = f"(FROM {table.relation} c WHERE {subject.in_scope})"
        groups = subject.space.rows(
            f"""SELECT k, CASE WHEN {suspect} THEN {label} END, count(*), min({size}), max({size})
                FROM {stacked(scope, columns)} GROUP BY 1, 2 ORDER BY 1, 2"""
        )
        usual = {k: (low, high) for k, value, _, low, high in groups if value is None}
        for k, value, rows, amount, _ in groups:
            if value is None:
                continue
            if kind == "VARCHAR" or _stands_apart(kind, amount, *usual.get(k, (None, None))):
                by_column[columns[k]].append({"column": columns[k], "value": value, "rows": rows})
    return [suspect for suspects in by_column.values() for suspect in suspects]


def _stands_apart(kind: str, value: float, low: float | None, high: float | None) -> bool:
    """999 among prices is a price. A sentinel lies well outside the column's other values."""
    if low is None or high is None:
        return value != -1
    if sql.is_datetime(kind):
        return not low - 5 * _YEAR < value < high + 5 * _YEAR
    if value == -1:
        return low >= 0 and high > 1
    return value < min(2 * low, low) or value > max(2 * high, high)
