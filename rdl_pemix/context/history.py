"""Running totals of each row's events, as of any time, from DuckDB."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from rdl_pemix.database.sql import silence

# Values are summed as integers, so that no total depends on the order of summing.
_UNIT = 4096


class Events(NamedTuple):
    owners: np.ndarray  # -1 for none
    times: np.ndarray
    values: np.ndarray  # [events, columns], NaN for NULL


class Totals(NamedTuple):
    count: np.ndarray  # type: ignore[assignment]
    first: np.ndarray  # the times of the first and the latest event, or 0
    latest: np.ndarray
    sums: np.ndarray  # [rows, columns]
    observed: np.ndarray


class History:
    def __init__(self, connection: duckdb.DuckDBPyConnection, columns: int) -> None:
        self._connection, self._columns = connection, columns

    def until(self, owners: np.ndarray, times: np.ndarray) -> Totals:
        """Each owner's totals over its events up to and including a time."""
        asked = pa.table({"i": np.arange(len(owners)), "owner": owners, "time": times})
        self._connection.register("asked", asked)
        found = self._connection.sql(
            """SELECT a.i, s.* EXCLUDE (owner) FROM asked a
               ASOF JOIN steps s ON a.owner = s.owner AND a.time >= s.time"""
        ).fetchnumpy()
        totals, at = np.zeros((len(found) - 1, len(owners)), np.int64), found.pop("i")
        for row, column in zip(totals, found.values(), strict=True):
            row[at] = column
        (latest, first, count), sums, observed = np.split(totals, [3, 3 + self._columns])
        return Totals(count, first, latest, sums.T / _UNIT, observed.T)


@cache
def _engine(threads: int | None) -> duckdb.DuckDBPyConnection:
    """Starting one takes longer than most histories do."""
    limit = {"threads": threads} if threads else {}
    return duckdb.connect(config={"enable_external_access": False, **limit})


@contextmanager
def history(events: Events, owners: np.ndarray, threads: int | None) -> Iterator[History]:
    """The history of some owners, computed on that many threads, or on all."""
    kept = np.isin(events.owners, owners[owners >= 0])
    columns = {"owner": events.owners[kept], "time": events.times[kept]}
    for j, values in enumerate(events.values.T):
        whole = (np.nan_to_num(values[kept]) * _UNIT).round().astype(np.int32)
        columns[f"v{j}"] = pa.array(whole, mask=np.isnan(values[kept]))
    names = list(columns)[2:]
    steps = [
        "count(*)",
        *(f"coalesce(sum({n}), 0)" for n in names),
        *(f"count({n})" for n in names),
    ]
    running = ", ".join(f"(sum({s}::BIGINT) OVER w)::BIGINT AS t{j}" for j, s in enumerate(steps))
    with _engine(threads).cursor() as connection:
        silence(connection).register("events", pa.table(columns))
        connection.execute(
            f"""CREATE TEMP TABLE steps AS
                SELECT owner, time, min(time) OVER w AS first, {running}
                FROM events GROUP BY owner, time
                WINDOW w AS (PARTITION BY owner ORDER BY time ROWS UNBOUNDED PRECEDING)"""
        )
        yield History(connection, len(names))
