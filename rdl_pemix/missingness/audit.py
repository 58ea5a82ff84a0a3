"""`audit`: what is NULL in a database, since when, and whether that means anything."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rdl_pemix.data import sql
from rdl_pemix.data.kinds import is_code_name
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
from rdl_pemix.sources.dating import TIME
from rdl_pemix.sources.keys import join_condition
from rdl_pemix.sources.schema_file import SchemaLike, read_schema

_FORMAT_VERSION = 1


def inapplicable(subject: AuditInput, name: str, counts: dict[str, Any]) -> list[dict[str, Any]]:
    """For each column of the table `name` that has a rule: that in words, and the share of the
    column's NULLs that it explains. `counts` are the table's from `count_nulls`."""
    space = subject.space
    table = subject.tables[name]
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


def _of_parent(parent: str, key: str, columns: list[str], found: pa.Table) -> list[Decider]:
    """`found` has each row's parent, and then that parent's `columns`."""
    _, first, rows = np.unique(found.column(0).to_numpy(), return_index=True, return_inverse=True)
    return [
        Decider(parent, c, plain(found.column(i)).take(first), key, rows)
        for i, c in enumerate(columns, 1)
    ]


class AuditReport(Report):
    """Print it, show it in a notebook, or take it as a dict or an HTML page."""

    @property
    def findings(self) -> list[str]:
        return list(self._content["findings"])

    def columns(self) -> pd.DataFrame:
        """One row for each column of each table, with its count and share of NULLs."""
        rows = [
            (name, column, table["rows"], found["nulls"], share(found["nulls"], table["rows"]))
            for name, table in self._content["tables"].items()
            for column, found in table["columns"].items()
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
    """Measure the NULLs of a RelBench data set, or of anything that `import_database` reads.

    A data set's counts cover its rows up to the test cut; a raw source's cover all rows.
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
        counts = tables[name] = count_nulls(subject, table)
        incomplete = [column for column, found in counts["columns"].items() if found["nulls"]]
        counts["patterns"] = null_patterns(subject, table, incomplete)
        for section, rows in (
            ("foreign_keys", broken_keys(subject, table)),
            ("disguised", disguised_nulls(subject, table)),
            ("clustering", clustering(subject, table, incomplete)),
            ("does_not_apply", inapplicable(subject, name, counts)),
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

    nulls, all_nulls = (sum(t[field] for t in tables.values()) for field in ("nulls", "all_nulls"))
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
