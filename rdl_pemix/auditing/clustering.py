"""Whether rows that share a parent tend to miss the same column."""

from typing import Any

import numpy as np

from rdl_pemix.auditing.subject import Subject, Table
from rdl_pemix.database.sql import quote
from rdl_pemix.structure.comissingness import within_groups

_MAX_PARENTS = 20_000


def clustering(subject: Subject, table: Table, incomplete: list[str]) -> list[dict[str, Any]]:
    """The co-missingness of each `incomplete` column of `table`, for each of its foreign keys."""
    columns = [column for column in incomplete if column in table.features]
    found = []
    for key in table.foreign_keys if columns else []:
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
                found.append(about | measured._asdict() | {"sampled": stride > 1})
    return found
