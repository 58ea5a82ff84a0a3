"""DuckDB with bounded memory, and quoting that keeps a user's text as text."""

import glob
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from rdl_pemix.errors import InputError
from rdl_pemix.outputs import scratch_folder

_MEMORY_LIMIT = "1GB"  # larger joins and sorts spill to the scratch folder
_MAX_THREADS = 2  # each holds row groups that cannot spill, so more would exhaust that memory
_USUAL_LINE_BYTES = 2**22
WINDOW_MARK = "{timedelta}"  # RelBench replaces it anywhere in the SQL, in names and text too


def quote(name: str) -> str:
    """A table's or column's `name` as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def sql_name(name: str) -> str:
    """A table's or column's `name`, quoted for task SQL. DuckDB ignores the case of names."""
    return quote(name.replace(WINDOW_MARK, WINDOW_MARK.upper()))


def literal(text: str) -> str:
    """`text` as an SQL constant."""
    return "'" + text.replace("'", "''") + "'"


def literals(texts: Iterable[str]) -> str:
    """The `texts` as SQL constants, with commas between them."""
    return ", ".join(map(literal, texts))


def stacked(relation: str, columns: Sequence[str]) -> str:
    """SQL for the cells `v` of `columns` of one type, each with its column's place `k`, and without
    NULLs. One query of it does for a wide table what a query for each column would."""
    cells = ", ".join(f"c.{quote(column)}" for column in columns)
    pairs = f"unnest(range({len(columns)})) AS k, unnest([{cells}]) AS v"
    if len(columns) == 1:
        pairs = f"0 AS k, {cells} AS v"
    return f"(FROM (SELECT {pairs} FROM {relation} c) WHERE v IS NOT NULL)"


def alike(columns: Iterable[str], key: Callable[[str], Hashable]) -> list[list[str]]:
    """The `columns` in groups of equal `key`."""
    groups: dict[Hashable, list[str]] = {}
    for column in columns:
        groups.setdefault(key(column), []).append(column)
    return list(groups.values())


def parquet_scan(path: Path) -> str:
    """SQL that reads one Parquet file."""
    # Parquet statistics leave NaN out. Without can_have_nan, DuckDB concludes that there is none.
    options = "hive_partitioning = false, can_have_nan = true"
    return f"read_parquet({literal(glob.escape(str(path)))}, {options})"


def parquet_parts_scan(files: list[Path], partitioned: bool) -> str:
    """SQL that reads files as one table. If `partitioned`, NAME=VALUE folders are text columns."""
    paths = literals(glob.escape(str(file)) for file in files)
    hive = "true, hive_types_autocast = false" if partitioned else "false"
    options = f"union_by_name = true, can_have_nan = true, hive_partitioning = {hive}"
    return f"read_parquet([{paths}], {options})"


def csv_scan(path: Path, width: int, longest: int, delimiter: str, mark: str, escape: str) -> str:
    """SQL that reads a headless file as the text columns c0, c1, ..., and guesses nothing.

    `longest` bounds a row's bytes. `mark` is the quote character, or empty if there is none.
    """
    columns = ", ".join(f"'c{i}': 'VARCHAR'" for i in range(width))
    size = max(longest + 2, _USUAL_LINE_BYTES)
    return f"""read_csv({literal(glob.escape(str(path)))}, auto_detect = false, header = false,
        delim = {literal(delimiter)}, quote = {literal(mark)}, escape = {literal(escape)},
        new_line = '\\n', columns = {{{columns}}}, allow_quoted_nulls = false, strict_mode = true,
        max_line_size = {size}, buffer_size = {2 * size})"""


def is_float(kind: str) -> bool:
    """Whether the DuckDB type `kind` is a floating-point number."""
    return kind in ("FLOAT", "DOUBLE")


def is_integer(kind: str) -> bool:
    """Whether the DuckDB type `kind` is an integer of any width."""
    return kind.endswith(("INT", "INTEGER"))


def is_numeric(kind: str) -> bool:
    """Whether the DuckDB type `kind` is a float, an integer or a decimal."""
    return is_float(kind) or is_integer(kind) or (kind.startswith("DECIMAL") and kind[-1] == ")")


def is_datetime(kind: str) -> bool:
    """Whether the DuckDB type `kind` is a date or a timestamp."""
    return kind.startswith(("TIMESTAMP", "DATE")) and not kind.endswith("]")


def silence(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    """The `connection`, with its progress bar switched off."""
    # In a notebook without ipywidgets DuckDB draws no bar, and refuses to be told so.
    with suppress(duckdb.InvalidInputException):
        connection.execute("SET enable_progress_bar = false")
    return connection


class Workspace:
    """A scratch DuckDB database on disk."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, folder: Path) -> None:
        self.connection = connection
        self.folder = folder
        self._relations = 0
        threads = min(self.value("SELECT current_setting('threads')"), _MAX_THREADS)
        connection.execute(f"SET threads = {threads}")

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def arrow(self, sql: str) -> Any:
        """The result as a PyArrow table."""
        return self.connection.sql(sql).to_arrow_table()

    def row(self, sql: str) -> tuple[Any, ...]:
        (only,) = self.rows(sql)
        return only

    def value(self, sql: str) -> Any:
        return self.row(sql)[0]

    def by_column(self, columns: Sequence[str], aggregates: str, cells: str) -> dict[str, Any]:
        """The `aggregates` of each column that has any of the `stacked` `cells`, as a list."""
        rows = self.rows(f"SELECT k, {aggregates} FROM {cells} GROUP BY k")
        return {columns[place]: values for place, *values in rows}

    def create(self, sort: str, query: str) -> str:
        """Create a TABLE or VIEW under a name of our own, and return that name."""
        self._relations += 1
        name = f"relation_{self._relations}"
        self.connection.execute(f"CREATE {sort} {name} AS {query}")
        return name

    def types(self, relation: str) -> dict[str, str]:
        """DuckDB's type for each column of a `relation`, in their order."""
        return {row[0]: row[1] for row in self.rows(f"DESCRIBE SELECT * FROM {relation}")}


@contextmanager
def workspace() -> Iterator[Workspace]:
    """Yield an empty Workspace. DuckDB's errors about the data or memory become InputErrors."""
    with scratch_folder() as scratch:
        settings: dict[str, Any] = {
            "memory_limit": _MEMORY_LIMIT,
            "autoinstall_known_extensions": False,
        }
        with duckdb.connect(Path(scratch) / "scratch.duckdb", config=settings) as connection:
            silence(connection).execute("SET TimeZone = 'UTC'")
            try:
                yield Workspace(connection, Path(scratch))
            except (duckdb.IOException, duckdb.InvalidInputException) as error:
                raise InputError(f"DuckDB cannot read the data: {error}") from error
            except duckdb.OutOfMemoryException as error:
                raise InputError(
                    f"DuckDB ran out of memory or scratch space: {str(error).splitlines()[0]}. "
                    "Drop columns with very long values in the schema file, or point TMPDIR at a "
                    "larger disk."
                ) from error
