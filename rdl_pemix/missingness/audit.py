"""`audit`: what is NULL in a database, since when, and whether that means anything."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rdl_pemix.data import sql
from rdl_pemix.data.names import is_code_name
from rdl_pemix.data.sql import Workspace, quote
from rdl_pemix.data.tables import plain
from rdl_pemix.data.times import format_moment
from rdl_pemix.datasets.opening import DatasetLike, TaskLike, is_source, open_dataset, open_together
from rdl_pemix.errors import InputError
from rdl_pemix.missingness.audit_input import AuditedTable, AuditInput, from_dataset, from_source
from rdl_pemix.missingness.inapplicable import MOST_VALUES, SAMPLE_ROWS, Decider, find_rules
from rdl_pemix.missingness.label_links import label_relations
from rdl_pemix.missingness.measures import (
    broken_keys,
    clustering,
    count_nulls,
    disguised_nulls,
    null_patterns,
    share,
)
from rdl_pemix.report.audit import audit_sections
from rdl_pemix.report.audit_findings import findings
from rdl_pemix.report.report import Report
from rdl_pemix.report.section import Section
from rdl_pemix.sources.keys import join_condition
from rdl_pemix.sources.schema_file import SchemaLike, read_schema
from rdl_pemix.sources.source import TIME

_FORMAT_VERSION = 1


class AuditReport(Report):
    """What `audit` returns.

    Print it, show it in a notebook, or take it as a dict or an HTML page.
    """

    @property
    def findings(self) -> list[str]:
        """What stands out, as a list of plain sentences."""
        return list(self._content["findings"])

    def columns(self) -> pd.DataFrame:
        """One row for each column of each table, with its count and share of NULLs."""
        rows = [
            (name, column, table["rows"], counts["nulls"], share(counts["nulls"], table["rows"]))
            for name, table in self._content["tables"].items()
            for column, counts in table["columns"].items()
        ]
        return pd.DataFrame(rows, columns=["table", "column", "rows", "nulls", "null_share"])

    def _title(self) -> str:
        return f"NULLs in {self._content['name']}"

    def _sections(self) -> list[Section]:
        return audit_sections(self._content)


def audit(
    source: DatasetLike,
    *,
    task: TaskLike | None = None,
    schema: SchemaLike = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
) -> AuditReport:
    """Measure a database's NULLs: how many, where, when, and whether they cluster.

    A data set's counts cover its rows up to the test cut; a raw source's cover all rows.

    Args:
        source: A RelBench data set, or anything that `import_database` reads.
        task: A task, as in `train`, to relate the NULLs to its training labels.
        schema: For a raw source without `task`, as in `import_database`.
        encoding: The same, for its CSV files.
        decimal: The same, for its numbers.
        date_order: The same, for its dates.

    Returns:
        An `AuditReport`.

    Example:
        >>> import rdl_pemix
        >>> shop = rdl_pemix.write_demo("shop", customers=100, overwrite=True)
        >>> columns = rdl_pemix.audit(shop).columns()
        >>> sorted(columns.query("table == 'orders' and nulls > 0")["column"])
        ['note', 'rating']
    """
    options = (schema, encoding, decimal, date_order)
    with sql.workspace() as space:
        if task is None and is_source(source):
            given = read_schema(schema, encoding=encoding, decimal=decimal, date_order=date_order)
            subject = from_source(source, space, given)
            content = _measure(subject)
        elif any(options):
            raise InputError("--schema and the CSV options apply to a source, not a data set.")
        elif task is None:
            subject = from_dataset(open_dataset(source), space)
            content = _measure(subject)
        else:
            dataset, task = open_together(source, task)
            subject = from_dataset(dataset, space)
            content = _measure(subject)
            content["task"] = label_relations(subject, dataset, task, content["tables"])
    return AuditReport(content | {"findings": findings(content)}, subject.access)


def _measure(subject: AuditInput) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    lists: dict[str, list[Any]] = {
        section: [] for section in ("foreign_keys", "disguised", "clustering", "does_not_apply")
    }
    lost = []
    for name, table in subject.tables.items():
        counts = count_nulls(subject, table)
        tables[name] = counts
        incomplete = [column for column, entry in counts["columns"].items() if entry["nulls"]]
        counts["patterns"] = null_patterns(subject, table, incomplete)
        for section, rows in (
            ("foreign_keys", broken_keys(subject, table)),
            ("disguised", disguised_nulls(subject, table)),
            ("clustering", clustering(subject, table, incomplete)),
            ("does_not_apply", _inapplicable_columns(subject, name, counts)),
        ):
            lists[section] += [{"table": name, **row} for row in rows]
        lost += [
            f"{name}.{column}"
            for column in incomplete
            if column in table.features
            and sql.is_numeric(table.types[column])
            and not is_code_name(column)
            and counts["columns"][column]["by_split"].get("train") != 0
        ]

    def cells(rows: str) -> int:
        return sum(table[rows] * len(table["columns"]) for table in tables.values())

    nulls = sum(table["nulls"] for table in tables.values())
    all_nulls = sum(table["all_nulls"] for table in tables.values())
    val, test = map(format_moment, subject.cuts) if subject.cuts else (None, None)
    return {
        "format_version": _FORMAT_VERSION,
        "name": subject.name,
        "up_to_test_cut": subject.up_to_test_cut,
        "val_timestamp": val,
        "test_timestamp": test,
        "cells": cells("rows"),
        "nulls": nulls,
        "null_share": share(nulls, cells("rows")) or 0.0,
        "null_share_all_rows": share(all_nulls, cells("all_rows")) or 0.0,
        "tables": tables,
        **lists,
        "stock_rdl_loses": lost,
        "task": None,
    }


def _inapplicable_columns(
    subject: AuditInput, name: str, counts: dict[str, Any]
) -> list[dict[str, Any]]:
    """Each column's rule in words, if it has one, and the share of its NULLs that this explains.

    The rules come from a sample of the table `name`. `counts` are that table's from `count_nulls`.
    """
    space = subject.space
    table = subject.tables[name]
    partly_null = [c for c in table.features if 0 < counts["columns"][c]["nulls"] < counts["rows"]]
    if not partly_null:
        return []
    candidates = _possible_deciders(space, table)
    keys = [c for c in table.types if c not in table.features]
    flags = [f"{table.is_null(c)} AS __null_{i}" for i, c in enumerate(partly_null)]
    selected = ", ".join([*map(quote, [*candidates, *keys]), *flags])
    sample = space.create(
        "TABLE",
        f"""SELECT {selected}, epoch({TIME}) AS __seconds
            FROM {table.relation} c WHERE {subject.in_scope}
            QUALIFY row_number() OVER () % {1 + counts["rows"] // SAMPLE_ROWS} = 0""",
    )
    rows = space.arrow(f"FROM {sample}")
    deciders = [Decider(name, column, plain(rows[column])) for column in candidates]
    for key in table.foreign_keys:
        parent = subject.tables[key.parent]
        parent_candidates = _possible_deciders(space, parent)
        if parent_candidates:
            ids = ", ".join(f"c.{quote(column)}" for column in key.columns)
            values = ", ".join(f"any_value(p.{quote(column)})" for column in parent_candidates)
            parent_rows = space.arrow(
                f"""SELECT hash({ids}), {values}
                    FROM {sample} c LEFT JOIN {parent.relation} p
                    ON {join_condition(space, sample, parent.relation, key)}
                    GROUP BY c.rowid, {ids} ORDER BY c.rowid"""
            )
            deciders += _of_parent(
                key.parent, "+".join(key.columns), parent_candidates, parent_rows
            )
    nulls = {c: rows[f"__null_{i}"].to_numpy() for i, c in enumerate(partly_null)}
    times = np.nan_to_num(rows["__seconds"].to_numpy(), nan=np.inf) if table.dated else None
    by_name = {(decider.key, decider.column): decider for decider in deciders}
    entries = []
    for column, rule in find_rules(nulls, deciders, times).items():
        covered = rule.covers(by_name[rule.key, rule.column].aligned())
        explained = float(covered[nulls[column]].mean())
        entries.append({"column": column, "rule": str(rule), "share": explained})
    return entries


def _possible_deciders(space: Workspace, table: AuditedTable) -> list[str]:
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


def _of_parent(parent: str, key: str, columns: list[str], joined: pa.Table) -> list[Decider]:
    """`joined` has each row's parent, and then that parent's `columns`."""
    _, first, rows = np.unique(joined.column(0).to_numpy(), return_index=True, return_inverse=True)
    return [
        Decider(parent, c, plain(joined.column(i)).take(first), key, rows)
        for i, c in enumerate(columns, 1)
    ]
