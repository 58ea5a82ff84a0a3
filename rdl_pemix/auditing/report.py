"""`audit`: one report with terminal, JSON, notebook and HTML forms."""

from typing import Any

import pandas as pd

from rdl_pemix.auditing.clustering import clustering
from rdl_pemix.auditing.counts import broken_keys, count_nulls, null_patterns, share
from rdl_pemix.auditing.disguises import disguised_nulls
from rdl_pemix.auditing.findings import findings
from rdl_pemix.auditing.labels import label_relations
from rdl_pemix.auditing.rules import inapplicable
from rdl_pemix.auditing.subject import Subject, from_dataset, from_source
from rdl_pemix.database import sql
from rdl_pemix.database.columns import is_code_name
from rdl_pemix.database.opening import DatasetLike, TaskLike, is_source, open_dataset, open_together
from rdl_pemix.database.schema_file import SchemaLike, read_schema
from rdl_pemix.database.times import format_moment
from rdl_pemix.errors import InputError
from rdl_pemix.report.audit_sections import audit_sections
from rdl_pemix.report.report import Report
from rdl_pemix.report.section import Section

_FORMAT_VERSION = 1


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


def _measure(subject: Subject) -> dict[str, Any]:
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
