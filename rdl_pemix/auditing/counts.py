"""NULLs by column, by period and by pattern, and keys that lead nowhere."""

from typing import Any

import numpy as np

from rdl_pemix.auditing.subject import Subject, Table, moment
from rdl_pemix.database.importing.dating import TIME
from rdl_pemix.database.importing.keys import join_condition
from rdl_pemix.database.manifests import SPLITS
from rdl_pemix.database.times import DAY, format_moment

_PERIODS = 40
_PATTERNS = 5


def share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def count_nulls(subject: Subject, table: Table) -> dict[str, Any]:
    """One scan, grouped by day and split. The rest is arithmetic on that small result."""
    val, test = map(moment, subject.cuts or (0, 0))
    nulls = ", ".join(f"count_if({table.is_null(column)})" for column in table.types)
    groups = subject.space.arrow(
        f"""SELECT CASE WHEN isfinite({TIME}) THEN floor(epoch({TIME}) / {DAY}) END,
            ({TIME} > {val})::INT + ({TIME} > {test})::INT, {subject.in_scope}, count(*), {nulls}
            FROM {table.relation} c GROUP BY 1, 2, 3"""
    )
    grid = np.column_stack([part.cast("double").to_numpy() for part in groups.columns])
    day, split, in_scope, counts = grid[:, 0], grid[:, 1], grid[:, 2] > 0, grid[:, 3:]
    rows, *totals = counts[in_scope].sum(0).astype(int).tolist()
    by_split = {name: counts[split == i].sum(0) for i, name in enumerate(SPLITS) if table.dated}
    columns = {
        column: {
            "type": table.types[column],
            "nulls": totals[i],
            "null_share": share(totals[i], rows),
            "all_nulls": int(counts[:, i + 1].sum()),
            "by_split": {name: share(part[i + 1], part[0]) for name, part in by_split.items()},
        }
        for i, column in enumerate(table.types)
    }
    return {
        "rows": rows,
        "nulls": sum(totals),
        "null_share": share(sum(totals), rows * len(totals)),
        "all_rows": int(counts[:, 0].sum()),
        "all_nulls": int(counts[:, 1:].sum()),
        "rows_by_split": {name: int(part[0]) for name, part in by_split.items()},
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
        total, span = counts[period == number].sum(0), days[index[period == number]]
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


def null_patterns(subject: Subject, table: Table, incomplete: list[str]) -> list[dict[str, Any]]:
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


def broken_keys(subject: Subject, table: Table) -> list[dict[str, Any]]:
    """For each foreign key of `table`, how many values are NULL and how many dangle."""
    found = []
    for key in table.foreign_keys:
        parent = subject.tables[key.parent].relation
        null = " OR ".join(table.is_null(column) for column in key.columns)
        nulls, dangling = subject.space.row(
            f"""SELECT count(*) FILTER ({null}), count(*) FILTER (NOT ({null}))
                FROM {table.relation} c ANTI JOIN {parent} p
                ON {join_condition(subject.space, table.relation, parent, key)}
                WHERE {subject.in_scope}"""
        )
        found.append(
            {"columns": key.columns, "parent": key.parent, "nulls": nulls, "dangling": dangling}
        )
    return found
