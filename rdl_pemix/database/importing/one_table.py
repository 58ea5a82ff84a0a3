"""One table from a file or from memory, with its types read as `import` reads them."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from rdl_pemix.database.importing.conversions import check_conversions, typed_view
from rdl_pemix.database.importing.proposal import propose_types
from rdl_pemix.database.schema_file import Schema
from rdl_pemix.database.sources.opening import open_source
from rdl_pemix.database.sql import workspace
from rdl_pemix.errors import InputError, listed


def read_one_table(given: str | Path | pd.DataFrame, option: str, schema: Schema) -> pa.Table:
    """The DataFrame, or the CSV or Parquet file, that was `given` as `option`, read by `schema`."""
    with workspace() as space:
        tables = given if isinstance(given, str | Path) else {option.strip("-"): given}
        source = open_source(tables, space, schema)
        if len(source.tables) != 1:
            raise InputError(f"{option} takes one table, but got {listed(source.tables)}.")
        (name,) = source.tables
        propose_types(source)
        view = typed_view(source, name)
        check_conversions(source, name)
        return space.connection.sql(f"FROM {view}").to_arrow_table()
