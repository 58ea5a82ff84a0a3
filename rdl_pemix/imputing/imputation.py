"""`impute`: a copy of a data set with its NULLs filled, and an honest measure of the filling."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rdl_pemix.context.columns import MAX_DEVIATIONS
from rdl_pemix.context.positions import fit_positions, place_rows
from rdl_pemix.database.columns import Kind, guess_kind, is_number, to_strings, words
from rdl_pemix.database.folder import DatasetLike, open_folder
from rdl_pemix.database.manifests import MANIFEST
from rdl_pemix.database.tables import Database, Table, read_database
from rdl_pemix.database.times import NEVER, null_mask
from rdl_pemix.imputing.fill_choice import fill_columns
from rdl_pemix.imputing.filling import Estimate, cell_values
from rdl_pemix.outputs import check_apart, check_output, staged
from rdl_pemix.report.progress import Progress

RECORD = "imputation.json"
_FORMAT_VERSION = 1
_POSITIONS = 8
_MOST_CODES = 20
_FLAG, _UNCERTAINTY = "__was_null", "__uncertainty"


def impute(
    dataset: DatasetLike,
    out: str | Path,
    *,
    seed: int = 0,
    overwrite: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Write the filled copy, and return the record that is saved as its imputation.json.

    Every row informs every other, whatever its date, so the copy is no input for forecasting.
    """
    check_output(out, overwrite, RECORD)
    folder, display = open_folder(dataset), Progress(progress)
    check_apart(out, folder.path)
    database, declared = read_database(folder), folder.declared_kinds()
    record: dict[str, Any] = {"format_version": _FORMAT_VERSION, "columns": [], "skipped": []}
    plans = {}
    for name, table in database.tables.items():
        kinds = mixture_kinds(table, declared[name])
        plans[name] = kinds, fillable_columns(table, kinds, record["skipped"])
    with display.bar("Solving positions"):
        positions = _positions(database) if any(wanted for _, wanted in plans.values()) else {}

    with staged(out, overwrite, RECORD) as draft, display.bar("Filling", len(plans)) as advance:
        (draft / "db").mkdir()
        for name, (kinds, wanted) in plans.items():
            file = draft / "db" / f"{name}.parquet"
            if wanted:
                data, columns = _fill_table(database, name, kinds, wanted, positions[name], seed)
                pq.write_table(data, file)
                record["columns"] += columns
            else:
                shutil.copyfile(folder.table_file(name), file)
            advance(name)
        shutil.copyfile(folder.path / MANIFEST, draft / MANIFEST)
        (draft / RECORD).write_text(json.dumps(record, indent=1))
    return record


def mixture_kinds(table: Table, declared: dict[str, Kind]) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for column in table.feature_columns:
        values = table.column(column)
        if column != table.spec.time_col and not pa.types.is_nested(values.type):
            kind = declared.get(column) or guess_kind(column, values, f"{table.name}.{column}")
            if kind in ("numerical", "categorical"):
                kinds[column] = kind
    return kinds


def fillable_columns(
    table: Table, kinds: dict[str, Kind], skipped: list[dict[str, str]]
) -> list[str]:
    wanted = []
    for column in table.feature_columns:
        values = table.column(column)
        if not null_mask(values).any():
            continue
        if column not in kinds or (kinds[column] == "numerical" and not is_number(values.type)):
            reason = "which holds neither numbers nor categories"
        elif words(column)[-1:] == ["id"] and len(values.unique()) > _MOST_CODES:
            reason = "which looks like a key, and keys are not invented"
        elif pd.Series(cell_values(table, column, kinds[column])).nunique() < 2:
            reason = "which has fewer than two distinct values, so NULL likely means 'no'"
        elif {column + _FLAG, column + _UNCERTAINTY} & set(table.data.column_names):
            reason = f"since the name {column}{_FLAG} or {column}{_UNCERTAINTY} is taken"
        else:
            wanted.append(column)
            continue
        skipped.append({"table": table.name, "column": column, "reason": reason})
    return wanted


def _positions(database: Database) -> dict[str, np.ndarray]:
    fitted = fit_positions(database, NEVER + 1, _POSITIONS)
    return {
        name: fitted[name].standardise(placed).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
        for name, placed in place_rows(database, fitted).items()
    }


def _fill_table(
    database: Database,
    name: str,
    kinds: dict[str, Kind],
    wanted: list[str],
    positions: np.ndarray,
    seed: int,
) -> tuple[pa.Table, list[dict[str, Any]]]:
    table, links = database.tables[name], [link for link in database.links if link.child == name]
    data, report = table.data, []
    for column, (fills, how) in fill_columns(table, kinds, wanted, positions, links, seed).items():
        data = _with_filled(data, table, column, fills)
        about = {"table": name, "column": column, "kind": kinds[column]}
        report.append(about | {"filled": len(fills.values)} | how)
    return data, report


def _with_filled(data: pa.Table, table: Table, column: str, estimate: Estimate) -> pa.Table:
    """Observed cells are copied as they are stored, and the column keeps its type."""
    values = table.column(column)
    null = null_mask(values)
    if estimate.values.dtype == object:
        strings = to_strings(values, column)
        fills = values.take(pc.index_in(pa.array(estimate.values, strings.type), value_set=strings))
    else:
        whole = pa.types.is_integer(values.type)
        fills = pa.array(estimate.values.round() if whole else estimate.values)
        fills = fills.cast(values.type, safe=False)
    source = np.where(null, len(values) + null.cumsum() - 1, np.arange(len(values)))
    filled = pa.concat_arrays([values, fills]).take(source)
    if not pa.types.is_dictionary(stored := data[column].type):
        filled = filled.cast(stored)
    uncertainty = np.zeros(len(values))
    uncertainty[null] = estimate.uncertainty
    data = data.set_column(data.column_names.index(column), column, filled)
    data = data.append_column(column + _FLAG, pa.array(null))
    return data.append_column(column + _UNCERTAINTY, pa.array(uncertainty))
