"""The plain rival: a lost cell takes the last value that was observed under the same parent."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rdl_pemix.data.tables import Database, Link, Table
from rdl_pemix.data.visibility import count_visible
from rdl_pemix.features.variables import cell_codes
from rdl_pemix.imputing.filler import Fill, Gaps, Scope
from rdl_pemix.imputing.native import is_lost
from rdl_pemix.settings import FillSettings

_JUDGED_ROWS = 4096


@dataclass
class CarryFiller:
    scope: Scope
    choices: dict[str, dict[str, str]]  # for each table and column, the key to follow

    @classmethod
    def fit(cls, database: Database, scope: Scope, cut: int, settings: FillSettings) -> Self:
        """Each column follows the key whose last values fit its latest rows before `cut` best."""
        choices: dict[str, dict[str, str]] = {}
        for name, columns in scope.columns.items():
            table = database.tables[name]
            links = [x for x in database.links if x.child == name]
            rows = table.known_before(cut)[-_JUDGED_ROWS:]
            if table.time is None or not links or not len(rows):
                continue
            for column in (c for c in columns if c.kind in ("numerical", "categorical")):
                cells = cell_codes(table, column)
                errors = {}
                for link in links:  # where nothing is carried, the error is that of a mean fill
                    carried = _last_observed(table, link, cells)[rows]
                    gaps = np.abs(np.nan_to_num(carried) - cells[rows])
                    wrong = gaps if column.kind == "numerical" else carried != cells[rows]
                    errors[link.column] = wrong[~np.isnan(cells[rows])].sum()
                choices.setdefault(name, {})[column.name] = min(errors, key=errors.__getitem__)
        return cls(scope, choices)

    def columns(self) -> dict[str, list[str]]:
        return {name: list(own) for name, own in self.choices.items()}

    def fill(self, database: Database, gaps: Mapping[str, Gaps]) -> dict[str, dict[str, Fill]]:
        links = {(x.child, x.column): x for x in database.links}
        fills: dict[str, dict[str, Fill]] = {}
        for name, found in gaps.items():
            table = database.tables[name]
            fills[name] = {}
            for column in (c for c in self.scope.columns[name] if c.name in found):
                key = self.choices[name][column.name]
                carried = _last_observed(table, links[name, key], cell_codes(table, column))
                rows = np.flatnonzero(is_lost(*found[column.name]) & ~np.isnan(carried))
                fills[name][column.name] = Fill(rows, carried[rows], np.zeros(len(rows)))
        return fills

    def state(self) -> dict[str, object]:
        return {"choices": self.choices}

    @classmethod
    def restore(cls, scope: Scope, state: Mapping[str, Any]) -> Self:
        return cls(scope, state["choices"])


def _last_observed(table: Table, link: Link, cells: np.ndarray) -> np.ndarray:
    """For each row, the latest cell that is not NULL among its strictly earlier siblings."""
    order = table.time_order()
    size = len(table) + 1
    ranks = np.flatnonzero(~np.isnan(cells[order]) & (link.parent_rows[order] >= 0))
    keys = np.sort(np.append(link.parent_rows[order[ranks]] * size + ranks, -1))
    earlier = count_visible(table.known_from[order], table.known_from)
    found = keys[np.searchsorted(keys, link.parent_rows * size + earlier) - 1]
    same = (found // size == link.parent_rows) & (link.parent_rows >= 0)
    return np.where(same, np.append(cells[order], np.nan)[found % size], np.nan)
