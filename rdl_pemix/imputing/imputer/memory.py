"""Rows of a lone table that its imputer keeps, so that even one new row has neighbours."""

from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from rdl_pemix.imputing.imputer.sheets import EncodedTable
from rdl_pemix.imputing.imputer.stored import Array, Stored


class Memory(Stored):
    rows: Array  # [rows, columns], encoded, and with the time last if there is one

    @classmethod
    def of(cls, sheet: EncodedTable) -> Self:
        """All rows of `sheet`."""
        return cls(rows=_stacked(sheet))

    def around(self, sheet: EncodedTable) -> tuple[EncodedTable, np.ndarray]:
        """The remembered rows with the new ones of `sheet` as guests, and where each row of `sheet`
        is among those. So no row's fills depend on the rows that it comes with."""
        given = _stacked(sheet)
        hashes, firsts = np.unique(_hashes(self.rows), return_index=True)
        twins = pd.Index(hashes).get_indexer(_hashes(given))
        new = twins < 0
        columns = np.concatenate([given[new], self.rows]).T.copy()
        joined = replace(
            sheet,
            size=columns.shape[1],
            cells=dict(zip(sheet.cells, columns, strict=False)),
            time=None if sheet.time is None else columns[-1],
            guests=int(new.sum()),
        )
        return joined, np.where(new, new.cumsum() - 1, new.sum() + firsts[twins])


def _hashes(rows: np.ndarray) -> np.ndarray:
    alike = np.where(np.isnan(rows), np.nan, rows + 0.0)  # whatever the sign of a NaN or a zero
    return pd.util.hash_pandas_object(pd.DataFrame(alike), index=False).to_numpy()


def _stacked(sheet: EncodedTable) -> np.ndarray:
    return np.column_stack([*sheet.cells.values(), *([] if sheet.time is None else [sheet.time])])
