"""Data frames as a CSV or Parquet file."""

import json
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from rdl_pemix.access import Access
from rdl_pemix.errors import InputError
from rdl_pemix.outputs import check_output, staged

if TYPE_CHECKING:  # pandas is slow to import, and a wrong name is refused at once
    import pandas as pd

# A spreadsheet would run such a cell as a formula. A signed number is not one.
_FORMULA = r"^([=@\t\r]|[+-](?!\d+\.?\d*$))"


def check_table_file(path: Path, overwrite: bool, hint: str = "") -> None:
    """Refuse a `path` that `write_table_file` could not write. Call it before the work."""
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: the output's name must end in .csv or .parquet.{hint}")
    check_output(path, overwrite)


def write_table_file(
    parts: Iterable["pd.DataFrame"], path: Path, overwrite: bool, access: Access
) -> None:
    """Write the `parts` one after another to one file. Only one is in memory at a time."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    check_table_file(path, overwrite)
    with (
        staged(path, overwrite, access=access) as draft,
        draft.open("wb") as file,
        ExitStack() as stack,
    ):
        for number, part in enumerate(parts):
            if path.suffix.lower() == ".csv":
                file.write(csv_text(part, header=number == 0).encode())
                continue
            table = pa.Table.from_pandas(part, preserve_index=False)
            if number == 0:
                writer = stack.enter_context(pq.ParquetWriter(file, table.schema))
            writer.write_table(table.cast(writer.schema))


def csv_text(table: "pd.DataFrame", header: bool = True) -> str:
    """The `table` as CSV, with lists as JSON and no cell that a spreadsheet would run."""
    import pandas as pd

    columns = [_as_text(column) for _, column in table.items()]
    names = _as_text(pd.Series(table.columns)).tolist() if header else False
    # Left to itself, pandas would drop the time of day from a part that has only midnights.
    return pd.concat(columns, axis=1).to_csv(
        index=False, header=names, date_format="%Y-%m-%d %H:%M:%S"
    )


def _as_text(column: "pd.Series") -> "pd.Series":
    import pandas as pd

    if len(column) and isinstance(column.iloc[0], list):
        return column.map(lambda cell: json.dumps(cell, default=str, ensure_ascii=False))
    if pd.api.types.infer_dtype(column) != "string":
        return column
    return column.astype(object).str.replace(_FORMULA, r"'\1", regex=True)
