"""What an imputer did, as plain data: each column's method, error and distribution."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rdl_pemix.data.columns import Column
from rdl_pemix.data.provenance import FORMAT_VERSION
from rdl_pemix.data.tables import Database, Table
from rdl_pemix.data.times import null_mask
from rdl_pemix.imputing.imputer.column_model import ColumnModel, Fills
from rdl_pemix.imputing.imputer.database_model import DatabaseModel, Filled, Unfilled
from rdl_pemix.imputing.imputer.numbers import NumberModel
from rdl_pemix.imputing.imputer.plan import ruled_out

_BINS = 20
_CATEGORIES = 6


def make_record(
    database: Database, model: DatabaseModel, filled: Filled, unfilled: Sequence[Unfilled]
) -> dict[str, Any]:
    """The columns of `database` that `model` has `filled`, and the NULLs that it left."""
    columns = []
    skipped = []
    rules = []
    for name, fitted in model.tables.items():
        table = database.tables[name]
        for column, fills in filled[name].items():
            cells = fills.column.encode(table.column(column), column)
            columns.append(
                {
                    "table": name,
                    "column": column,
                    "kind": fills.column.kind,
                    "filled": len(fills.rows),
                    **_method_and_scores(fitted.models[column]),
                    "distribution": _distribution(fills.column, cells, fills.values),
                }
            )
        for column, rule in fitted.rules.items():
            inapplicable = ruled_out(database, name, rule, model.past_only)
            rows = int((inapplicable & null_mask(table.column(column))).sum())
            rules.append({"table": name, "column": column, "rule": str(rule), "rows": rows})
        skipped += [
            {"table": name, "column": column, "reason": reason}
            for column, reason in fitted.skipped.items()
            if null_mask(table.column(column)).any()
        ]
    return {
        "format_version": FORMAT_VERSION,
        "past_only": model.past_only,
        "columns": columns,
        "does_not_apply": rules,
        "unknown": [cells._asdict() for cells in unfilled],
        "skipped": skipped,
    }


def uncertainty_table(table: Table, filled: dict[str, Fills]) -> pd.DataFrame:
    """A row for each filled cell: a number and its 90% interval, or a category and its chance."""
    types = {
        "row": "int64",
        "column": "str",
        "number": "float64",
        "low": "float64",
        "high": "float64",
        "category": "object",
        "probability": "float64",
    }
    frames = []
    for name, fills in filled.items():
        estimates = {"number": fills.values, "low": fills.low, "high": fills.high}
        if fills.column.kind == "categorical":
            estimates = {"category": fills.spelt(), "probability": 1 - fills.uncertainty}
        frames.append(pd.DataFrame({"row": fills.rows, "column": name} | estimates))
    cells = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
    cells = cells.reindex(columns=list(types)).astype(types)
    if table.ids is not None and table.ids.num_columns == 1:
        cells.insert(1, "key", table.ids.column(0).take(cells["row"].to_numpy()).to_pandas())
    return cells


def _method_and_scores(fitted: ColumnModel) -> dict[str, Any]:
    left_out = set() if isinstance(fitted.model, NumberModel) else {"mae", "baseline_mae"}
    return fitted.scores.model_dump(exclude=left_out) | {"method": fitted.model.method}


def _distribution(column: Column, cells: np.ndarray, fills: np.ndarray) -> dict[str, Any]:
    """Counts of the observed and the filled values: between `edges`, or under `labels`."""
    both = {"observed": cells[~np.isnan(cells)], "filled": fills}
    if column.kind == "categorical":
        shown = min(len(column.vocabulary), _CATEGORIES)
        counts = {
            name: np.bincount(values.clip(max=shown).astype(int), minlength=shown + 1).tolist()
            for name, values in both.items()
        }
        return {"labels": column.vocabulary[:shown]} | counts
    low, high = np.quantile(np.concatenate(list(both.values())), [0.005, 0.995], method="nearest")
    edges = np.linspace(low, max(high, low + max(abs(low) * 1e-6, 1e-9)), _BINS + 1)
    if column.domain.precision == 0:
        width = np.ceil((high - low + 1) / _BINS)  # as many whole numbers in every bin
        edges = low - 0.5 + width * np.arange(np.ceil((high - low + 1) / width) + 1)
    counts = {
        name: np.histogram(values.clip(low, high), edges)[0].tolist()
        for name, values in both.items()
    }
    return {"edges": edges.tolist()} | counts
