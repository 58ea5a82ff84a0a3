"""The rows that a user's own ids name. Ids are compared as text, so that 7.0 finds 7."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rdl_pemix.data.tables import Table
from rdl_pemix.errors import InputError, listed
from rdl_pemix.sources.proposal import read_one_table
from rdl_pemix.sources.schema_file import SchemaFile

ID_FILES = (".csv", ".parquet", ".txt")


def id_texts(table: Table, rows: np.ndarray) -> list[str]:
    """The id of each of the `rows`. The parts of a composite one are joined by commas."""
    ids = table.ids.take(rows).to_pydict().values() if table.ids else [rows.tolist()]
    return list(map(id_text, zip(*ids, strict=True)))


def id_text(id: Any) -> str:
    """
    >>> id_text(7.0), id_text(("north", 3))
    ('7', 'north,3')
    """
    parts = id if isinstance(id, tuple) else (id,)
    return ",".join(str(int(p) if isinstance(p, float) and p % 1 == 0 else p) for p in parts)


def find_rows(table: Table, ids: Sequence[Any]) -> np.ndarray:
    """The row of each of the `ids`, or -1."""
    known = pd.Index(id_texts(table, np.arange(len(table))))
    return np.asarray(known.get_indexer(list(map(id_text, ids))))


def rows_of(table: Table, given: Any) -> np.ndarray:
    """Of one id, a list of them, or a DataFrame or the Path of a file with a column of them. A .txt
    file has one on each line.

    Raises InputError if there is none, or one that the table lacks.
    """
    if isinstance(given, Path) and given.suffix.lower() == ".txt":
        given = _lines(given)
    if isinstance(given, Path | pd.DataFrame):
        given = ids_in(table, read_frame(given, "--ids"), "--ids")
    ids = (
        list(given)
        if pd.api.types.is_list_like(given) and not isinstance(given, tuple)
        else [given]
    )
    if not ids:
        raise InputError("Give at least one id.")
    rows = find_rows(table, ids)
    if absent := [repr(id_text(ids[place])) for place in np.flatnonzero(rows < 0)]:
        raise InputError(
            f"{table.name} has no row with the id {listed(absent)}. Its ids are "
            f"like {id_texts(table, np.zeros(1, int))[0]!r}."
        )
    return rows


def _lines(file: Path) -> list[str]:
    try:
        return list(filter(None, map(str.strip, file.read_text("utf-8-sig").splitlines())))
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {file}: {error}.") from error


def read_frame(given: str | Path | pd.DataFrame, option: str) -> pd.DataFrame:
    """The DataFrame, or the CSV or Parquet file, that was `given` as `option`."""
    return read_one_table(given, option, SchemaFile()).to_pandas()


def id_columns(table: Table) -> list[str]:
    return table.ids.column_names if table.ids else []


def ids_in(table: Table, frame: pd.DataFrame, option: str) -> list[tuple[Any, ...]]:
    """From the columns of a `frame` that are named like the table's key, or from its only one."""
    names = list(frame) if frame.shape[1] == 1 else id_columns(table)
    if not names or not set(names) <= set(frame):
        raise InputError(
            f"{option} needs the ids of {table.name} under the name {' and '.join(names)}, but has "
            f"only: {listed(list(frame))}."
        )
    return list(frame[names].itertuples(index=False, name=None))
