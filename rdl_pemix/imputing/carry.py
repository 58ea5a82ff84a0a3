"""The plain rival: a lost cell takes the last value that was observed under the same parent."""

from typing import Self

import numpy as np

from rdl_pemix.context.cells import ScoredCells
from rdl_pemix.context.engine import Context
from rdl_pemix.context.feature import Feature
from rdl_pemix.data.paths import KeyPath, Step, sibling_steps
from rdl_pemix.data.tables import Database
from rdl_pemix.imputing.filler import Fill, Gaps, Scope
from rdl_pemix.missingness.drift import is_lost
from rdl_pemix.settings import FillSettings
from rdl_pemix.storage import Stored

_JUDGED_ROWS = 4096


class CarryFiller(Stored):
    choices: dict[str, dict[str, str]]  # for each table and column, the key to follow

    @classmethod
    def fit(cls, database: Database, scope: Scope, cut: int, settings: FillSettings) -> Self:
        """Each column follows the key whose last values fit its latest rows before `cut` best."""
        context = Context(database, ScoredCells(database, scope.columns))
        choices: dict[str, dict[str, str]] = {}
        for name, columns in scope.columns.items():
            table = database.tables[name]
            keys = [step.key for step in sibling_steps(database, name)]
            rows = table.known_before(cut)[-_JUDGED_ROWS:]
            if table.time is None or not keys or not len(rows):
                continue
            for column in (c for c in columns if c.kind in ("numerical", "categorical")):
                features = [_last_observed(name, key, column.name) for key in keys]
                truth = column.scores_in(table, rows)
                known = ~np.isnan(truth)
                carried = context.read(features, scope.queries(table, rows[known])).T
                if column.kind == "numerical":  # where nothing is carried, the mean is
                    errors = np.abs(np.nan_to_num(carried) - truth[known])
                else:
                    errors = carried != truth[known]
                choices.setdefault(name, {})[column.name] = keys[errors.sum(1).argmin()]
        return cls(choices=choices)

    def columns(self) -> dict[str, list[str]]:
        """Those that it can fill, by table."""
        return {name: list(keys) for name, keys in self.choices.items()}

    def fill(
        self, database: Database, scope: Scope, gaps: dict[str, Gaps]
    ) -> dict[str, dict[str, Fill]]:
        """By table and column, the fills of the cells that it takes for lost."""
        context = Context(database, ScoredCells(database, scope.columns))
        fills: dict[str, dict[str, Fill]] = {name: {} for name in gaps}
        for name, of_table in gaps.items():
            for column, gap in of_table.items():
                rows = np.flatnonzero(is_lost(*gap))
                feature = _last_observed(name, self.choices[name][column], column)
                (carried,) = context.read([feature], scope.queries(database.tables[name], rows)).T
                known = ~np.isnan(carried)
                fills[name][column] = Fill(rows[known], carried[known], np.zeros(known.sum()))
        return fills


def _last_observed(table: str, key: str, column: str) -> Feature:
    siblings = KeyPath(table, (Step("all", table, (key,), (key,)),))
    return Feature(siblings, column, "last observed")
