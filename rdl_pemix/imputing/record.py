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
            about = {"table": name, "column": column, "kind": fills.column.kind}
            shape = _distribution(
                fills.column, fills.column.encode(table.column(column), column), fills.values
            )
            columns.append(
                about
                | {"filled": len(fills.rows)}
                | _how(fitted.models[column])
                | {"distribution": shape}
            )
        for column, rule in fitted.rules.items():
            left = ruled_out(database, name, rule, model.past_only) & null_mask(
                table.column(column)
            )
            rules.append(
                {"table": name, "column": column, "rule": str(rule), "rows": int(left.sum())}
            )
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


def _how(fitted: ColumnModel) -> dict[str, Any]:
    left_out = set() if isinstance(fitted.model, NumberModel) else {"mae", "baseline_mae"}
    return fitted.scores.model_dump(exclude=left_out) | {"method": fitted.model.method}


def _distribution(column: Column, cells: np.ndarray, fills: np.ndarray) -> dict[str, Any]:
    """Counts of the observed and the filled values: between `edges`, or under `labels`."""
    both = {"observed": cells[~np.isnan(cells)], "filled": fills}
    if column.kind == "categorical":
        shown = min(len(column.vocabulary), _CATEGORIES)
        counts = {
            n: np.bincount(v.clip(max=shown).astype(int), minlength=shown + 1)
            for n, v in both.items()
        }
        return {"labels": column.vocabulary[:shown]} | {n: c.tolist() for n, c in counts.items()}
    low, high = np.quantile(np.concatenate(list(both.values())), [0.005, 0.995], method="nearest")
    edges = np.linspace(low, max(high, low + max(abs(low) * 1e-6, 1e-9)), _BINS + 1)
    if column.domain.precision == 0:
        width = np.ceil((high - low + 1) / _BINS)  # as many whole numbers in every bin
        edges = low - 0.5 + width * np.arange(np.ceil((high - low + 1) / width) + 1)
    counts = {n: np.histogram(v.clip(low, high), edges)[0] for n, v in both.items()}
    return {"edges": edges.tolist()} | {n: c.tolist() for n, c in counts.items()}


def uncertainty_table(table: Table, filled: dict[str, Fills]) -> pd.DataFrame:
    """A row for each filled cell: a number and its 90% interval, or a category and its chance."""
    types = {
        "row": "int64",
        "column": "str",
        "number": "float64",
        "low": "float64",
        "high": "float64",
    }
    types |= {"category": "object", "probability": "float64"}
    parts = []
    for name, fills in filled.items():
        own = {"number": fills.values, "low": fills.low, "high": fills.high}
        if fills.column.kind == "categorical":
            own = {"category": fills.spelt(), "probability": 1 - fills.uncertainty}
        parts.append(pd.DataFrame({"row": fills.rows, "column": name} | own))
    found = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    found = found.reindex(columns=list(types)).astype(types)
    if table.ids is not None and table.ids.num_columns == 1:
        found.insert(1, "key", table.ids.column(0).take(found["row"].to_numpy()).to_pandas())
    return found
