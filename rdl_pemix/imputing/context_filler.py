"""Fills for a table's lost cells, from a mixture over each row, its position and its context."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Self

import numpy as np
from scipy.special import ndtr

from rdl_pemix.cache import Memo
from rdl_pemix.context.engine import CellReader, Context
from rdl_pemix.context.events import WholeColumn
from rdl_pemix.context.feature import Feature, Window
from rdl_pemix.context.positions import FittedPositions, fit_positions, place_rows
from rdl_pemix.data.paths import KeyPath, parent_steps, relative_steps, sibling_steps
from rdl_pemix.data.tables import Database
from rdl_pemix.imputing.filler import Fill, Gaps, Scope
from rdl_pemix.imputing.mixture import FactorMixture
from rdl_pemix.imputing.variables import Variable, fit_variables, read_variables
from rdl_pemix.missingness.drift import is_lost, native_chance
from rdl_pemix.settings import FillSettings
from rdl_pemix.storage import Stored

_EM_ROWS = 4096
_MAX_KEYS = 4
_MAX_RELATIVES = 6
_SIBLING_MOMENTS = (1, 6)
_MAX_EVIDENCE = 48
_POSITIONS = 8
_SMALL_GRAPH = 100_000  # rows; a larger one's positions take as long as a network's training
_ROWS_AT_ONCE = 200_000
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


class _TablePlan(Stored):
    variables: list[Variable]
    evidence: list[Feature] = []  # each one's `part` is a place among its table's variables
    placed: bool = False  # whether the coordinates of the row's position follow those
    means: list[float] = []  # of both
    scales: list[float] = []


class ContextFiller(Stored):
    plans: dict[str, _TablePlan]
    mixtures: dict[str, FactorMixture] = {}
    positions: dict[str, FittedPositions] = {}

    @classmethod
    def fit(cls, database: Database, scope: Scope, cut: int, settings: FillSettings) -> Self:
        """On each table's latest rows before `cut`."""
        rows = {name: database.tables[name].known_before(cut)[-_EM_ROWS:] for name in scope.columns}
        filler = cls(plans={})
        for name, columns in scope.columns.items():
            if variables := fit_variables(database.tables[name], columns, rows[name]):
                filler.plans[name] = _TablePlan(variables=variables)
        filler._fit_positions(database, scope, cut, settings.fill_positions)
        reader = _Reader(filler, database, scope)
        for name, plan in filler.plans.items():
            cells = reader.variables(name)[rows[name]]
            offered = filler._features(database, name) if settings.fill_context else []
            around = reader.read(name, offered, rows[name])
            kept = _most_correlated(cells, around)
            plan.evidence = [offered[place] for place in kept]
            evidence = reader.with_position(name, rows[name], around[:, kept])
            observed = np.ma.masked_invalid(evidence)
            plan.means = observed.mean(0).filled(0).tolist()
            plan.scales = observed.std(0).filled(1).clip(0.1).tolist()
            x = np.concatenate([cells, (evidence - plan.means) / plan.scales], 1)
            mixture = FactorMixture.fit(x, settings.fill_components, settings.fill_rank)
            filler.mixtures[name] = mixture
        return filler

    def columns(self) -> dict[str, list[str]]:
        """Those that it can fill, by table."""
        return {
            name: list(dict.fromkeys(variable.column for variable in plan.variables))
            for name, plan in self.plans.items()
        }

    def fill(
        self, database: Database, scope: Scope, gaps: dict[str, Gaps]
    ) -> dict[str, dict[str, Fill]]:
        """By table and column, the fills of the cells that it takes for lost."""
        reader = _Reader(self, database, scope)
        return {name: self._fill_table(reader, name, gaps[name]) for name in gaps}

    def _fit_positions(
        self, database: Database, scope: Scope, cut: int, wanted: bool | None
    ) -> None:
        if wanted is None:
            size = sum((table.known_from < cut).sum() for table in database.tables.values())
            wanted = bool(size <= _SMALL_GRAPH)
        for name, plan in self.plans.items():
            # A later row's position comes from rows of its own time, which a strict one cannot see.
            is_dated = database.tables[name].time is not None
            plan.placed = wanted and is_dated and name not in scope.strict
        if any(plan.placed for plan in self.plans.values()):
            self.positions = fit_positions(database, cut, _POSITIONS)

    def _features(self, database: Database, name: str) -> list[Feature]:
        """All numbers and categories around a row. NULL flags would show the outage."""
        return [
            Feature(path, variable.column, "mean" if path.leads_to_many else "value", window, part)
            for path, window in _surroundings(database, name, self.plans)
            for part, variable in enumerate(self.plans[path.end].variables)
            if variable.kind != "null"
        ]

    def _fill_table(self, reader: "_Reader", name: str, gaps: Gaps) -> dict[str, Fill]:
        variables = self.plans[name].variables
        rows = np.flatnonzero(np.any([gap.rates for gap in gaps.values()], 0))
        chunks = np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1)
        moments = [self._conditionals(reader, name, gaps, chunk) for chunk in chunks]
        mean, variance = map(np.concatenate, zip(*moments, strict=True))
        fills = {}
        for column, gap in gaps.items():
            of_column = {j: v for j, v in enumerate(variables) if v.column == column}
            chances = {j: v.chance(mean[:, j]) for j, v in of_column.items()}
            native: np.ndarray | float = gap.usual
            for j, variable in of_column.items():
                if variable.kind == "null":
                    native = native_chance(chances[j], variable.share, gap.usual)
            lost = np.flatnonzero(is_lost(gap.rates[rows], native))
            places = [j for j, variable in of_column.items() if variable.kind != "null"]
            first = places[0]
            if variables[first].kind == "number":
                values, spreads = _number(
                    variables[first], mean[lost, first], variance[lost, first]
                )
            else:
                odds = np.stack([chances[j][lost] for j in places], 1)
                values = np.array([variables[j].code for j in places])[odds.argmax(1)]
                spreads = 1 - odds.max(1)
            fills[column] = Fill(rows[lost], values, spreads)
        return fills

    def _conditionals(
        self, reader: "_Reader", name: str, gaps: Gaps, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each variable of some rows, given all that is observed."""
        plan = self.plans[name]
        cells = reader.variables(name)[rows]
        for j, variable in enumerate(plan.variables):
            if variable.kind == "null" and variable.column in gaps:
                in_question = gaps[variable.column].rates[rows] > 0  # native or not
                cells[in_question, j] = np.nan
        evidence = reader.with_position(name, rows, reader.read(name, plan.evidence, rows))
        x = np.concatenate([cells, (evidence - plan.means) / plan.scales], 1)
        return self.mixtures[name].conditionals(x, cells.shape[1])


class _Reader(CellReader):
    """A database as the filler's variables. Each table's are made once."""

    def __init__(self, filler: ContextFiller, database: Database, scope: Scope) -> None:
        self._filler = filler
        self._database = database
        self._scope = scope
        self._memo = Memo()

    def variables(self, name: str) -> np.ndarray:
        table = self._database.tables[name]
        variables = self._filler.plans[name].variables
        read = partial(read_variables, table, self._scope.columns[name], variables)
        return self._memo.get(("variables", name), read)

    def columns(self, features: Sequence[Feature]) -> list[WholeColumn]:
        return [WholeColumn(self.variables(f.table)[:, f.part]) for f in features]

    def read(self, name: str, features: list[Feature], rows: np.ndarray) -> np.ndarray:
        queries = self._scope.queries(self._database.tables[name], rows)
        out = np.empty((len(rows), len(features)), np.float32)
        return Context(self._database, self).read(features, queries, out)

    def with_position(self, name: str, rows: np.ndarray, evidence: np.ndarray) -> np.ndarray:
        if not self._filler.plans[name].placed:
            return evidence
        positions = self._filler.positions
        placed = self._memo.get("positions", partial(place_rows, self._database, positions))
        position = positions[name].standardise(placed[name][rows])
        return np.concatenate([evidence, position.clip(-4, 4)], 1)


def _surroundings(
    database: Database, name: str, usable: Collection[str]
) -> list[tuple[KeyPath, Window]]:
    """A row's parents, its earlier siblings, and the latest rows of other tables with its parents.

    Only tables in `usable` are read. A timeless row may be read at any time, so it gets timeless
    parents alone.
    """
    row = KeyPath(name)
    dated = {table for table in usable if database.tables[table].time is not None}
    parents = [step for step in parent_steps(database, name)[:_MAX_KEYS] if step.table in usable]
    if name not in dated:
        return [(row.then(step), Window()) for step in parents if step.table not in dated]
    siblings = sibling_steps(database, name)[:_MAX_KEYS]
    relatives = [step for step in relative_steps(database, name) if step.table in dated]
    return [
        *((row.then(step), Window()) for step in parents),
        *((row.then(step), Window(moments=n)) for step in siblings for n in _SIBLING_MOMENTS),
        *((row.then(step), Window(moments=1)) for step in relatives[:_MAX_RELATIVES]),
    ]


def _most_correlated(cells: np.ndarray, around: np.ndarray) -> list[int]:
    """The columns of `around` that correlate best with some column of `cells`, taken in turn."""
    masked = [np.ma.masked_invalid(values) for values in (cells, around)]
    a, b = ((values - values.mean(0)).filled(0).astype(float) for values in masked)
    strength = np.abs(a.T @ b) / np.outer(*(np.linalg.norm(p, axis=0) + 1e-9 for p in (a, b)))
    ranked = np.argsort(-strength.round(6), axis=1, kind="stable")
    is_clear = np.take_along_axis(strength, ranked, 1) > max(0.1, 3 / np.sqrt(len(cells)))
    return sorted(list(dict.fromkeys(ranked.T[is_clear.T].tolist()))[:_MAX_EVIDENCE])


def _number(
    variable: Variable, mean: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation of a number's score, from those of its Gaussianised rank."""
    ranks = ndtr(mean[:, None] + np.sqrt(variance)[:, None] * _NODES)
    scores = np.interp(ranks, np.linspace(0, 1, len(variable.quantiles)), variable.quantiles)
    expected = scores @ _WEIGHTS / _WEIGHTS.sum()
    return expected, np.sqrt((scores - expected[:, None]) ** 2 @ _WEIGHTS / _WEIGHTS.sum())
