"""The models of all of a database's columns, fitted together and applied to its tables."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Literal, Self

import numpy as np

from rdl_pemix.auditing.inapplicable import Rule
from rdl_pemix.database.tables import Database
from rdl_pemix.database.times import null_mask
from rdl_pemix.imputing.imputer import plan
from rdl_pemix.imputing.imputer.column_fitting import ColumnFitter
from rdl_pemix.imputing.imputer.column_model import ColumnModel, Fills
from rdl_pemix.imputing.imputer.columns import Column, describe
from rdl_pemix.imputing.imputer.evidence import Evidence
from rdl_pemix.imputing.imputer.neighbours import Lines
from rdl_pemix.imputing.imputer.sheets import Sheet, encode
from rdl_pemix.imputing.imputer.shortlist import passed_over
from rdl_pemix.imputing.imputer.stored import Stored

Filled = dict[str, dict[str, Fills]]  # by table and column


class TableModel(Stored):
    columns: list[Column]
    models: dict[str, ColumnModel] = {}
    rules: dict[str, Rule] = {}
    skipped: dict[str, str] = {}  # with the reason
    unlearnt: list[str] = []  # had no NULL to fill, and so have only their median or mode


class DatabaseModel(Stored):
    tables: dict[str, TableModel]
    past_only: bool
    in_order: bool

    @classmethod
    def fit(
        cls,
        database: Database,
        request: plan.Request,
        complete: Literal["none", "plain", "full"] = "none",
        advance: Callable[[str], None] = lambda name: None,
    ) -> Self:
        """Learn the incomplete columns, and tell `advance` of each.

        A column without NULLs gets no model, the `plain` median or mode, or a `full` model.
        """
        known = {n: np.flatnonzero(t.known_from < request.cut) for n, t in database.tables.items()}
        tables = {name: _describe(database, name, known[name], request) for name in known}
        fitted = cls(tables=tables, past_only=request.past_only, in_order=request.in_order)
        sheets = fitted.encode(database)
        for name, model in tables.items():
            table, lines = database.tables[name], fitted._lines(sheets, name)
            wanted = [column for column in model.columns if column.name not in model.skipped]
            model.rules = plan.rules_of(
                database, name, [c.name for c in wanted], known[name], request
            )
            features = lines.evidence.features()
            shown = [c.name for c in model.columns if not request.is_secret((name, c.name))]
            weak = passed_over(sheets[name], shown, known[name])
            for column in wanted:
                target, null = (name, column.name), null_mask(table.column(column.name))
                if not null.any() and complete == "none":
                    continue
                offered = [
                    f
                    for f in features
                    if (source := (f.route.table, f.column or "")) != target
                    or f.route.sort == "parent"
                    if f.route.sort != "own" or f.column not in weak.get(column.name, ())
                    if request.may_inform(source, target)
                ]
                rows, rule = known[name], model.rules.get(column.name)
                gaps = null & ~plan.ruled_out(database, name, rule, request.past_only)
                observed = rows[~np.isnan(sheets[name].cells[column.name][rows])]
                rng = _generator(request.seed, *target)
                fitter = ColumnFitter(lines, column, observed, rows[gaps[rows]], rng)
                in_full = gaps.any() or complete == "full" or request.columns is not None
                model.models[column.name] = fitter.fit(offered if in_full else None)
                model.unlearnt += [column.name] * (not in_full)
                advance(".".join(target))
        return fitted

    def encode(self, database: Database) -> dict[str, Sheet]:
        """The tables of `database`, read as they were at fitting."""
        return encode(database, {n: t.columns for n, t in self.tables.items()}, self.past_only)

    def fill(
        self,
        database: Database,
        sheets: Mapping[str, Sheet] | None = None,
        draw: tuple[int, int] | None = None,
    ) -> Filled:
        """The best fills or, for a `draw` of a seed and a number, plausible ones.

        `sheets` are the encoded tables, if they end in further rows that serve as neighbours.
        """
        sheets = dict(sheets or self.encode(database))
        filled: Filled = {name: {} for name in self.tables}
        for name in self.tables:
            # Each draw is evidence for the table's later ones, so a row's values fit each other.
            own = replace(sheets[name], cells=dict(sheets[name].cells))
            lines = self._lines(sheets | {name: own}, name)
            for column, rows in self._gaps(database, name):
                rng = _generator(draw[0], name, column.name, str(draw[1])) if draw else None
                fills = self.tables[name].models[column.name].fill(lines, column, rows, rng)
                filled[name][column.name] = fills
                if draw:
                    own.cells[column.name] = own.cells[column.name].copy()
                    own.cells[column.name][rows] = fills.values
        return filled

    def _gaps(self, database: Database, name: str) -> Iterator[tuple[Column, np.ndarray]]:
        model = self.tables[name]
        for column in (column for column in model.columns if column.name in model.models):
            null = null_mask(database.tables[name].column(column.name))
            left = plan.ruled_out(database, name, model.rules.get(column.name), self.past_only)
            if len(rows := np.flatnonzero(null & ~left)):
                yield column, rows

    def _lines(self, sheets: Mapping[str, Sheet], name: str) -> Lines:
        return Lines(Evidence(sheets, name, self.past_only), self.in_order)


def _describe(database: Database, name: str, rows: np.ndarray, request: plan.Request) -> TableModel:
    table, model = database.tables[name], TableModel(columns=[])
    for title in table.feature_columns:
        column = None
        if title != table.spec.time_col:
            declared = request.kinds.get(name, {}).get(title)
            column = describe(title, table.column(title).take(rows), declared, f"{name}.{title}")
        if column:
            model.columns.append(column)
        if reason := plan.refusal((name, title), column, request):
            model.skipped[title] = reason
    return model


def _generator(seed: int, *names: str) -> np.random.Generator:
    """By name, so that no column's result depends on which others are filled."""
    return np.random.default_rng([seed, *(zlib.crc32(name.encode()) for name in names)])
