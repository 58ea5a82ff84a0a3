"""A data frame as a CSV or Parquet file."""

from pathlib import Path

import pandas as pd

from rdl_pemix.errors import InputError
from rdl_pemix.outputs import check_output, staged

# A spreadsheet would run such a cell as a formula. A signed number is not one.
_FORMULA = r"^([=@\t\r]|[+-](?!\d+\.?\d*$))"


def check_table_file(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: the output's name must end in .csv or .parquet.")
    check_output(path, overwrite)


def write_table_file(table: pd.DataFrame, path: Path, overwrite: bool) -> None:
    check_table_file(path, overwrite)
    with staged(path, overwrite) as draft:
        if path.suffix.lower() == ".parquet":
            table.to_parquet(draft, index=False)
        else:
            columns = [_as_text(column) for _, column in table.items()]
            header = _as_text(pd.Series(table.columns)).tolist()
            pd.concat(columns, axis=1).to_csv(draft, index=False, header=header)


def _as_text(column: pd.Series) -> pd.Series:
    if pd.api.types.infer_dtype(column) != "string":
        return column
    return column.astype(object).str.replace(_FORMULA, r"'\1", regex=True)
