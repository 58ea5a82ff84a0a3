"""Rows of a lone table that its imputer keeps, so that even one new row has neighbours."""

from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from rdl_pemix.imputing.imputer.sheets import Sheet
from rdl_pemix.imputing.imputer.stored import Array, Stored

_MOST_ROWS = 50_000


class Memory(Stored):
    rows: Array  # [rows, columns], encoded, and with the time last if there is one

    @classmethod
    def of(cls, sheet: Sheet) -> Self:
        """The last rows of `sheet`."""
        return cls(rows=_stacked(sheet)[-_MOST_ROWS:])

    def added_to(self, sheet: Sheet) -> Sheet:
        """`sheet`, followed by the remembered rows that it does not hold itself."""
        given = _stacked(sheet)
        new = ~np.isin(
            *(pd.util.hash_pandas_object(pd.DataFrame(r), index=False) for r in (self.rows, given))
        )
        columns = np.concatenate([given, self.rows[new]]).T.copy()
        return replace(
            sheet,
            size=columns.shape[1],
            cells=dict(zip(sheet.cells, columns, strict=False)),
            time=None if sheet.time is None else columns[-1],
        )


def _stacked(sheet: Sheet) -> np.ndarray:
    return np.column_stack([*sheet.cells.values(), *([] if sheet.time is None else [sheet.time])])
