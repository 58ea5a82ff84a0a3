"""The models of all of a database's columns, fitted together and applied to its tables."""

import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple, Self

import numpy as np

from rdl_pemix.context.feature import Feature
from rdl_pemix.data.columns import Column
from rdl_pemix.data.personal import is_digest
from rdl_pemix.data.provenance import Provenance
from rdl_pemix.data.tables import Database
from rdl_pemix.data.times import format_moment, null_mask
from rdl_pemix.imputing.imputer import plan
from rdl_pemix.imputing.imputer.categories import EVEN_CHANCE
from rdl_pemix.imputing.imputer.column_fitting import ColumnFitter
from rdl_pemix.imputing.imputer.column_model import ColumnModel, Fills
from rdl_pemix.imputing.imputer.columns import describe
from rdl_pemix.imputing.imputer.encoding import EncodedTable, Memory, encode
from rdl_pemix.imputing.imputer.evidence import Evidence, is_adjacent, is_parent
from rdl_pemix.imputing.imputer.inequalities import Inequality, find_inequalities, keep_inequalities
from rdl_pemix.imputing.imputer.neighbours import Orderings
from rdl_pemix.imputing.imputer.screening import passed_over
from rdl_pemix.imputing.imputer.support import Support
from rdl_pemix.missingness.inapplicable import Rule
from rdl_pemix.storage import Stored

Filled = dict[str, dict[str, Fills]]  # by table and column

_MOSTLY_NULL = 3  # NULLs for each value
_FEWEST_OPTIONAL = 20  # NULLs in all
_LIKELY_WRONG = "since no fill is shown to be more likely right than wrong"
_OUT_OF_ORDER = "since no value would keep the order between its row's numbers"
_CONCEALED = "since their value was saved as a digest, and is not in these tables"


class Unfilled(NamedTuple):
    """Some NULLs of a column that has a model, which stay."""

    table: str
    column: str
    rows: int
    reason: str


class TableModel(Stored):
    """One table's columns, their models, and the rules and inequalities that fills keep."""

    columns: list[Column]
    models: dict[str, ColumnModel] = {}
    rules: dict[str, Rule] = {}
    inequalities: list[Inequality] = []
    null_shares: dict[str, float] = {}  # of the columns with a model, in the fitted rows
    skipped: dict[str, str] = {}  # with the reason
    unlearnt: list[str] = []  # had no NULL to fill, and so have only their median or mode


class DatabaseModel(Stored):
    """A fitted imputer: `fit` learns it, `fill` gives the best values and `draw` plausible ones."""

    tables: dict[str, TableModel]
    past_only: bool
    in_order: bool
    selective: bool = False  # whether a cell that cannot be known stays NULL
    learnt_before: str | None = None  # with `past_only`, when the rows that were learnt from end
    dated: bool = True
    secret: list[plan.Name] = []  # columns that informed only those that are hidden with them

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
        fitted = cls(
            tables={name: _describe(database, name, known[name], request) for name in known},
            past_only=request.past_only,
            in_order=request.in_order,
            selective=request.selective,
            dated=database.is_dated,
            secret=sorted({name for secret in request.secrets for name in secret}),
        )
        if request.past_only and database.is_dated:
            fitted.learnt_before = format_moment(min(request.cut, database.now()))
        encoded = fitted.encode(database)
        for name, rows in known.items():
            orderings = fitted._orderings(encoded, name)
            for column in fitted._fit_table(database, orderings, rows, request, complete):
                advance(f"{name}.{column}")
        return fitted

    def encode(self, database: Database) -> dict[str, EncodedTable]:
        """The tables of `database`, read as they were at fitting."""
        return encode(database, {n: t.columns for n, t in self.tables.items()}, self.past_only)

    def fill(
        self, database: Database, memory: Memory | None = None
    ) -> tuple[Filled, list[Unfilled]]:
        """The best fills, and the NULLs that stay though their column has a model.

        With the `memory` of a lone table, a row's neighbours are the remembered rows alone.
        """
        encoded = self.encode(database)
        filled: Filled = {}
        unfilled = []
        for name in self.tables:
            table, places = _with_neighbours(encoded[name], memory)
            orderings = self._orderings(encoded | {name: table}, name)
            best = {}
            for column, rows in self._gaps(database, name):
                fills, reasons = self._fill_column(orderings, column, rows, places)
                unfilled += [Unfilled(name, column.name, n, why) for why, n in reasons.items()]
                best[column.name] = fills
            kept = self._in_order(name, encoded[name], best)
            for column_name, fills in best.items():
                lost = len(fills.rows) - len(kept[column_name].rows)
                unfilled.append(Unfilled(name, column_name, lost, _OUT_OF_ORDER))
            filled[name] = {c: kept[c] for c in best if len(kept[c].rows)}
        return filled, [cells for cells in unfilled if cells.rows]

    def draw(
        self,
        database: Database,
        filled: Filled,
        seed: int,
        number: int,
        memory: Memory | None = None,
    ) -> Filled:
        """Plausible values for the cells that are `filled`, as the `number`th draw of a `seed`."""
        encoded = self.encode(database)
        drawn: Filled = {}
        for name, model in self.tables.items():
            # Each draw is evidence for the table's later ones, so a row's values fit each other.
            table, places = _with_neighbours(encoded[name], memory)
            table = replace(table, cells=dict(table.cells))
            orderings = self._orderings(encoded | {name: table}, name)
            draws = {}
            for column, best in filled[name].items():
                rng = _generator(seed, name, column, str(number))
                fills = model.models[column].fill(orderings, best.column, places[best.rows], rng)
                values = np.where(_is_concealed(fills), best.values, fills.values)
                table.cells[column] = table.cells[column].copy()
                table.cells[column][fills.rows] = values
                draws[column] = fills._replace(rows=best.rows, values=values)
            kept = self._in_order(name, encoded[name], draws)
            drawn[name] = {column: kept[column] for column in draws if len(kept[column].rows)}
        return drawn

    def provenance(self, filled: Filled) -> Provenance | None:
        """What the `filled` cells were made from, if there are any."""
        models = [self.tables[name].models[column] for name in filled for column in filled[name]]
        if not models:
            return None
        read = {(f.table, f.column) for model in models for f in model.evidence()}
        return Provenance(
            past_only=self.past_only,
            learnt_before=self.learnt_before,
            dated=self.dated,
            columns_read=sorted({column for _, column in read - set(self.secret) if column}),
        )

    def _fit_table(
        self,
        database: Database,
        orderings: Orderings,
        rows: np.ndarray,
        request: plan.Request,
        complete: str,
    ) -> Iterator[str]:
        """Learn from some `rows` of one table, and yield each column's name once it has a model."""
        name = orderings.evidence.name
        table = orderings.evidence.table
        model = self.tables[name]
        wanted = [column for column in model.columns if column.name not in model.skipped]
        model.rules = plan.rules_of(database, name, [c.name for c in wanted], rows, request)
        features = orderings.evidence.features()
        shown = [c.name for c in model.columns if not request.is_secret((name, c.name))]
        weak = passed_over(table, shown, rows)
        gaps_by_column = {}
        for column in wanted:
            target = name, column.name
            null = null_mask(database.tables[name].column(column.name))
            if not null.any() and complete == "none":
                continue
            offered = [
                feature
                for feature in features
                if _may_inform(feature, target, weak.get(column.name, ()), request)
            ]
            rule = model.rules.get(column.name)
            gaps = null & ~plan.ruled_out(database, name, rule, request.past_only)
            in_full = gaps.any() or complete == "full" or request.columns is not None
            observed = rows[~np.isnan(table.cells[column.name][rows])]
            model.null_shares[column.name] = 1 - len(observed) / max(len(rows), 1)
            to_fill = rows[gaps[rows]]
            support = Support()
            if request.selective and gaps.any():
                rng = _generator(request.seed, *target, "support")
                ruled_out = int(null[rows].sum()) - len(to_fill)
                support = Support.fit(orderings, column, offered, observed, to_fill, ruled_out, rng)
            to_fill = to_fill[support.covers(orderings, to_fill)]
            gaps_by_column[column.name] = len(to_fill)
            rng = _generator(request.seed, *target)
            supported = support.covers(orderings, observed)
            fitter = ColumnFitter(
                orderings, column, observed, to_fill, rng, supported, self.selective
            )
            in_vain = (
                complete == "none" and not support.covers(orderings, np.flatnonzero(gaps)).any()
            )
            fitted = fitter.fit(offered if in_full and not in_vain else None)
            model.models[column.name] = fitted.model_copy(update={"support": support})
            if not in_full:
                model.unlearnt.append(column.name)
            yield column.name
        if request.selective:
            self._mark_optional(name, table, rows, gaps_by_column)

        def allowed(a: str, b: str) -> bool:
            forwards = request.may_inform((name, a), (name, b))
            return forwards and request.may_inform((name, b), (name, a))

        model.inequalities = find_inequalities(table, rows, model.models, allowed)

    def _mark_optional(
        self, name: str, table: EncodedTable, rows: np.ndarray, gaps: Mapping[str, int]
    ) -> None:
        """A column that is mostly NULL, and that nothing predicts, is likely an optional one, such
        as a coupon. So is any that is NULL in the same `rows`, such as its discount."""
        models = self.tables[name].models
        nulls = {column: np.isnan(table.cells[column][rows]) for column in models}
        patterns = {
            null.tobytes()
            for column, null in nulls.items()
            if models[column].model.method in ("median", "mode")
            and gaps[column] > max(_MOSTLY_NULL * (~null).sum(), _FEWEST_OPTIONAL)
        }
        for column, null in nulls.items():
            models[column].support.optional = null.tobytes() in patterns

    def _fill_column(
        self, orderings: Orderings, column: Column, rows: np.ndarray, places: np.ndarray
    ) -> tuple[Fills, dict[str, int]]:
        """The fills of those `rows` that can be known, and the others' count by reason."""
        model = self.tables[orderings.evidence.name].models[column.name]
        reasons = {}
        left = np.zeros(len(rows), bool)
        for reason, mask in model.support.unsupported(orderings, places[rows]).items():
            reasons[reason] = int((mask & ~left).sum())
            left |= mask
        fills = model.fill(orderings, column, places[rows[~left]], None)._replace(rows=rows[~left])
        if self.selective and column.kind == "categorical":
            wrong = (1 - fills.uncertainty < EVEN_CHANCE) | (not model.is_mostly_right())
            reasons[_LIKELY_WRONG] = int(wrong.sum())
            fills = fills.select(~wrong)
        concealed = _is_concealed(fills)
        reasons[_CONCEALED] = int(concealed.sum())
        return fills.select(~concealed), reasons

    def _in_order(
        self, name: str, table: EncodedTable, filled: dict[str, Fills]
    ) -> dict[str, Fills]:
        model = self.tables[name]

        def doubt(column: str) -> tuple[float, float]:
            """A sparse column's fills are guesses, whatever its error on the cells that it has."""
            sparseness = round(model.null_shares.get(column, 0.0), 1)
            return sparseness, model.models[column].scores.mae or 0

        ranked = {column: filled[column] for column in sorted(filled, key=doubt)}
        return keep_inequalities(model.inequalities, table, ranked, force=not self.selective)

    def _gaps(self, database: Database, name: str) -> Iterator[tuple[Column, np.ndarray]]:
        model = self.tables[name]
        for column in model.columns:
            if column.name not in model.models:
                continue
            null = null_mask(database.tables[name].column(column.name))
            rule = model.rules.get(column.name)
            rows = np.flatnonzero(null & ~plan.ruled_out(database, name, rule, self.past_only))
            if len(rows):
                yield column, rows

    def _orderings(self, encoded: Mapping[str, EncodedTable], name: str) -> Orderings:
        return Orderings(Evidence(encoded, name, self.past_only), self.in_order)


def _may_inform(
    feature: Feature, target: plan.Name, weak: Collection[str], request: plan.Request
) -> bool:
    """`weak` are columns of the target's own table that say too little about it."""
    source = feature.table, feature.column or ""
    if source == target and not is_parent(feature.path):
        return False
    is_of_its_table = len(feature.path.steps) == (1 if is_adjacent(feature) else 0)
    return request.may_inform(source, target) and not (is_of_its_table and feature.column in weak)


def _with_neighbours(table: EncodedTable, memory: Memory | None) -> tuple[EncodedTable, np.ndarray]:
    return memory.around(table) if memory else (table, np.arange(table.size))


def _is_concealed(fills: Fills) -> np.ndarray:
    concealed = [place for place, label in enumerate(fills.column.vocabulary) if is_digest(label)]
    return np.isin(fills.values, concealed)


def _describe(database: Database, name: str, rows: np.ndarray, request: plan.Request) -> TableModel:
    table = database.tables[name]
    model = TableModel(columns=[])
    for column_name in table.feature_columns:
        column = None
        if column_name != table.spec.time_col:
            declared = request.kinds.get(name, {}).get(column_name)
            values = table.column(column_name).take(rows)
            listed = (name, column_name) in request.listed
            column = describe(column_name, values, declared, f"{name}.{column_name}", listed)
        if column:
            model.columns.append(column)
        if reason := plan.refusal((name, column_name), column, request):
            model.skipped[column_name] = reason
    return model


def _generator(seed: int, *names: str) -> np.random.Generator:
    """By name, so that no column's result depends on which others are filled."""
    return np.random.default_rng([seed, *(zlib.crc32(name.encode()) for name in names)])
