"""The rules by which an audited table's columns do not apply, found on a sample of its rows."""

from typing import Any

import numpy as np
import pyarrow as pa

from rdl_pemix.auditing.inapplicable import MOST_VALUES, SAMPLE_ROWS, Decider, find_rules
from rdl_pemix.auditing.subject import Subject, Table
from rdl_pemix.database import sql
from rdl_pemix.database.importing.dating import TIME
from rdl_pemix.database.importing.keys import join_condition
from rdl_pemix.database.sql import Workspace, quote
from rdl_pemix.database.tables import plain


def inapplicable(subject: Subject, name: str, counts: dict[str, Any]) -> list[dict[str, Any]]:
    """For each column of the table `name` that has a rule: that in words, and the share of the
    column's NULLs that it explains. `counts` are the table's from `count_nulls`."""
    space, table = subject.space, subject.tables[name]
    partial = [c for c in table.features if 0 < counts["columns"][c]["nulls"] < counts["rows"]]
    if not partial:
        return []
    own = _possible_deciders(space, table)
    keys = [c for c in table.types if c not in table.features]
    flags = [f"{table.is_null(c)} AS __null_{i}" for i, c in enumerate(partial)]
    sample = space.create(
        "TABLE",
        f"""SELECT {", ".join([*map(quote, [*own, *keys]), *flags])}, epoch({TIME}) AS __seconds
            FROM {table.relation} c WHERE {subject.in_scope}
            QUALIFY row_number() OVER () % {1 + counts["rows"] // SAMPLE_ROWS} = 0""",
    )
    rows = space.arrow(f"FROM {sample}")
    deciders = [Decider(name, column, plain(rows[column])) for column in own]
    for key in table.foreign_keys:
        parent = subject.tables[key.parent]
        if theirs := _possible_deciders(space, parent):
            ids = ", ".join(f"c.{quote(column)}" for column in key.columns)
            found = space.arrow(
                f"""SELECT hash({ids}), {", ".join(f"any_value(p.{quote(c)})" for c in theirs)}
                    FROM {sample} c LEFT JOIN {parent.relation} p
                    ON {join_condition(space, sample, parent.relation, key)}
                    GROUP BY c.rowid, {ids} ORDER BY c.rowid"""
            )
            deciders += _of_parent(key.parent, "+".join(key.columns), theirs, found)
    nulls = {c: rows[f"__null_{i}"].to_numpy() for i, c in enumerate(partial)}
    times = np.nan_to_num(rows["__seconds"].to_numpy(), nan=np.inf) if table.dated else None
    by_name = {(decider.key, decider.column): decider for decider in deciders}
    return [
        {
            "column": column,
            "rule": str(rule),
            "share": float(
                rule.covers(by_name[rule.key, rule.column].aligned())[nulls[column]].mean()
            ),
        }
        for column, rule in find_rules(nulls, deciders, times).items()
    ]


def _possible_deciders(space: Workspace, table: Table) -> list[str]:
    """Numbers, and other plain columns with few values, so that no long text is fetched."""
    types = {column: table.types[column] for column in table.features}
    texts = [
        c for c, kind in types.items() if kind in ("VARCHAR", "BOOLEAN") or kind.startswith("ENUM")
    ]
    counted = ", ".join(f"approx_count_distinct({quote(column)})" for column in texts)
    distinct = space.row(f"SELECT {counted} FROM {table.relation}") if texts else ()
    few = {
        column for column, count in zip(texts, distinct, strict=True) if count <= 2 * MOST_VALUES
    }
    return [column for column, kind in types.items() if column in few or sql.is_numeric(kind)]


def _of_parent(parent: str, key: str, columns: list[str], found: pa.Table) -> list[Decider]:
    """`found` has each row's parent, and then that parent's `columns`."""
    _, first, rows = np.unique(found.column(0).to_numpy(), return_index=True, return_inverse=True)
    return [
        Decider(parent, c, plain(found.column(i)).take(first), key, rows)
        for i, c in enumerate(columns, 1)
    ]
