"""Where predictions go: a file, or a table of a database."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from rdl_pemix.access import Access
from rdl_pemix.errors import InputError, is_address
from rdl_pemix.models.spec import ModelSpec
from rdl_pemix.report.database_tables import has_table, system_of, write_database_table
from rdl_pemix.report.table_files import check_table_file, write_table_file
from rdl_pemix.sources.source import MODEL_COLUMN

_USUAL_TABLE = "predictions"


class Destination(NamedTuple):
    out: str | Path
    table: str | None
    overwrite: bool  # a file; a table's rows of the same time are always replaced

    def __str__(self) -> str:
        """For a message, so without a password."""
        if not system_of(self.out):
            return str(self.out)
        database = "Postgres" if is_address(self.out) else self.out
        return f"the table {self.table or _USUAL_TABLE} of {database}"

    def check(self) -> None:
        """Refuse what cannot be written. Call it before the work."""
        if system_of(self.out):
            return
        if self.table is not None:
            raise InputError("--table goes with a database: .sqlite, .duckdb or a Postgres URL.")
        check_table_file(Path(self.out), self.overwrite, " For a database, .sqlite or .duckdb.")

    def exists(self) -> bool:
        if system_of(self.out):
            return has_table(self.out, self.table or _USUAL_TABLE)
        return Path(self.out).expanduser().exists()

    def is_a_file_in(self, source: object) -> bool:
        """Whether an import of the `source` would read it as one of its tables."""
        if system_of(self.out) or not isinstance(source, str | Path):
            return False
        return Path(self.out).expanduser().resolve().parent == Path(source).expanduser().resolve()

    def write(
        self, parts: Iterable[pd.DataFrame], spec: ModelSpec, model: str, some: bool, access: Access
    ) -> None:
        """The `parts` of a table of predictions by the `model` of that name and `spec`.

        If they are only for `some` ids, a database keeps the others' rows of the same time.
        """
        if not system_of(self.out):
            write_table_file(parts, Path(self.out), self.overwrite, access)
            return
        rows = pd.concat(parts, ignore_index=True)
        time = spec.target.time_col or "time"
        ids = list(rows)[: list(rows).index(time)]
        keys = [*ids, time] if some or spec.own_time or spec.target.autocomplete else [time]
        rows[MODEL_COLUMN] = model
        task = spec.result.task if spec.result else spec.task
        keys = keys if spec.target.time_col else ids
        write_database_table(rows, self.out, self.table or _USUAL_TABLE, keys, task, access)
