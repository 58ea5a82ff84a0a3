"""Fills for a table's lost cells, from a mixture over each row, its position and its context."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import Self

import numpy as np
from scipy.special import ndtr

from rdl_pemix.data.columns import Column
from rdl_pemix.data.manifests import Strict
from rdl_pemix.data.tables import Database
from rdl_pemix.features.positions import FittedPositions, fit_positions, place_rows
from rdl_pemix.features.surroundings import Source, plan_sources, read_source
from rdl_pemix.features.variables import Variable, fit_variables, read_variables
from rdl_pemix.imputing.filler import Fill, Gaps, Scope
from rdl_pemix.imputing.mixture import FactorMixture
from rdl_pemix.imputing.native import is_lost, native_chance
from rdl_pemix.settings import FillSettings

_EM_ROWS = 4096
_MAX_EVIDENCE = 48
_POSITIONS = 8
_SMALL_GRAPH = 100_000  # rows; a larger one's positions take as long as a network's training
_ROWS_AT_ONCE = 200_000
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


class _TablePlan(Strict):
    variables: list[Variable]
    sources: list[Source] = []
    placed: bool = False
    kept: list[int] = []  # of the sources' variables; the position's coordinates follow
    means: list[float] = []  # of those
    scales: list[float] = []


class _Plan(Strict):
    tables: dict[str, _TablePlan]


@dataclass
class ContextFiller:
    scope: Scope
    plans: dict[str, _TablePlan]
    mixtures: dict[str, FactorMixture]
    positions: dict[str, FittedPositions]

    @classmethod
    def fit(cls, database: Database, scope: Scope, cut: int, settings: FillSettings) -> Self:
        """On each table's latest rows before `cut`."""
        rows = {n: database.tables[n].known_before(cut)[-_EM_ROWS:] for n in scope.columns}
        found = {n: fit_variables(database.tables[n], scope.columns[n], rows[n]) for n in rows}
        plans = {name: _TablePlan(variables=own) for name, own in found.items() if own}
        wanted = settings.fill_positions
        if wanted is None:
            wanted = (
                sum((t.known_from < cut).sum() for t in database.tables.values()) <= _SMALL_GRAPH
            )
        for name, plan in plans.items():
            plan.sources = plan_sources(database, name, plans) if settings.fill_context else []
            # A later row's position comes from rows of its own time, which a strict one cannot see.
            dated = database.tables[name].time is not None
            plan.placed = bool(wanted) and dated and name not in scope.strict
        placed = any(plan.placed for plan in plans.values())
        filler = cls(scope, plans, {}, fit_positions(database, cut, _POSITIONS) if placed else {})
        reader = _Reader(filler, database)
        for name, plan in plans.items():
            own = reader.variables(name)[rows[name]]
            around = reader.sources(name, rows[name])
            plan.kept = _most_telling(own, around)
            evidence = reader.evidence(name, rows[name], around)
            seen = np.ma.masked_invalid(evidence)
            plan.means = seen.mean(0).filled(0).tolist()
            plan.scales = seen.std(0).filled(1).clip(0.1).tolist()
            x = np.concatenate([own, (evidence - plan.means) / plan.scales], 1)
            filler.mixtures[name] = FactorMixture.fit(
                x, settings.fill_components, settings.fill_rank
            )
        return filler

    def columns(self) -> dict[str, list[str]]:
        return {
            name: list(dict.fromkeys(variable.column for variable in plan.variables))
            for name, plan in self.plans.items()
        }

    def fill(self, database: Database, gaps: Mapping[str, Gaps]) -> dict[str, dict[str, Fill]]:
        reader = _Reader(self, database)
        return {name: self._fill_table(reader, name, found) for name, found in gaps.items()}

    def state(self) -> dict[str, object]:
        state: dict[str, object] = {"plan": _Plan(tables=self.plans).model_dump(mode="json")}
        for sort, parts in ("mixture", self.mixtures), ("positions", self.positions):
            for name, part in parts.items():
                state |= {f"{sort}/{f.name}/{name}": getattr(part, f.name) for f in fields(part)}
        return state

    @classmethod
    def restore(cls, scope: Scope, state: Mapping[str, object]) -> Self:
        parts: dict[str, dict[str, dict]] = {"mixture": {}, "positions": {}}
        for key in state.keys() - {"plan"}:
            sort, field, name = key.split("/", 2)
            parts[sort].setdefault(name, {})[field] = state[key]
        return cls(
            scope,
            _Plan.model_validate(state["plan"]).tables,
            {name: FactorMixture(**own) for name, own in parts["mixture"].items()},
            {name: FittedPositions(**own) for name, own in parts["positions"].items()},
        )

    def _fill_table(self, reader: "_Reader", name: str, gaps: Gaps) -> dict[str, Fill]:
        plan = self.plans[name]
        rows = np.flatnonzero(np.any([gap.rates for gap in gaps.values()], 0))
        parts = []
        for part in np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1):
            cells = reader.variables(name)[part]
            for j, variable in enumerate(plan.variables):
                if variable.sort == "null" and variable.column in gaps:
                    cells[gaps[variable.column].rates[part] > 0, j] = (
                        np.nan
                    )  # native or not is the question
            evidence = reader.evidence(name, part, reader.sources(name, part))
            x = np.concatenate([cells, (evidence - plan.means) / plan.scales], 1)
            parts.append(self.mixtures[name].conditionals(x, cells.shape[1]))
        mean, variance = map(np.concatenate, zip(*parts, strict=True))
        fills = {}
        for column, (rates, usual) in gaps.items():
            own = {j: v for j, v in enumerate(plan.variables) if v.column == column}
            chances = {j: (v.share + v.deviation * mean[:, j]).clip(0, 1) for j, v in own.items()}
            flags = (j for j in own if own[j].sort == "null")
            native = next((native_chance(chances[j], own[j].share, usual) for j in flags), usual)
            lost = np.flatnonzero(is_lost(rates[rows], native))
            places = [j for j in own if own[j].sort != "null"]
            if own[first := places[0]].sort == "number":
                found = _number(own[first], mean[lost, first], variance[lost, first])
            else:
                odds = np.stack([chances[j][lost] for j in places], 1)
                found = np.array([own[j].code for j in places])[odds.argmax(1)], 1 - odds.max(1)
            fills[column] = Fill(rows[lost], *found)
        return fills


class _Reader:
    """Reads each table's variables once."""

    def __init__(self, filler: ContextFiller, database: Database) -> None:
        self._filler = filler
        self._database = database
        self.variables = cache(self._variables)
        self._placed = cache(lambda: place_rows(database, filler.positions))

    def _variables(self, name: str) -> np.ndarray:
        columns: list[Column] = self._filler.scope.columns[name]
        return read_variables(
            self._database.tables[name], columns, self._filler.plans[name].variables
        )

    def sources(self, name: str, rows: np.ndarray) -> np.ndarray:
        """All of the sources' numbers and categories. Their NULL flags would show the outage."""
        horizons = self._filler.scope.horizons(self._database.tables[name])[rows]
        parts = [np.empty((len(rows), 0), np.float32)]
        for source in self._filler.plans[name].sources:
            cells = [v.sort != "null" for v in self._filler.plans[source.table].variables]
            values = self.variables(source.table)
            parts.append(
                read_source(self._database, name, source, values, rows, horizons)[:, cells]
            )
        return np.concatenate(parts, 1, dtype=np.float32)

    def evidence(self, name: str, rows: np.ndarray, sources: np.ndarray) -> np.ndarray:
        plan = self._filler.plans[name]
        kept = sources[:, self._filler.plans[name].kept]
        if not plan.placed:
            return kept
        position = self._filler.positions[name].standardise(self._placed()[name][rows])
        return np.concatenate([kept, position.clip(-4, 4)], 1)


def _most_telling(own: np.ndarray, around: np.ndarray) -> list[int]:
    """The columns of `around` that correlate best with some column of `own`, taken in turn."""
    centred = [np.ma.masked_invalid(part) for part in (own, around)]
    a, b = ((part - part.mean(0)).filled(0).astype(float) for part in centred)
    strength = np.abs(a.T @ b) / np.outer(*(np.linalg.norm(p, axis=0) + 1e-9 for p in (a, b)))
    ranked = np.argsort(-strength.round(6), axis=1, kind="stable")
    telling = np.take_along_axis(strength, ranked, 1) > max(0.1, 3 / np.sqrt(len(own)))
    return sorted(list(dict.fromkeys(ranked.T[telling.T].tolist()))[:_MAX_EVIDENCE])


def _number(
    variable: Variable, mean: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation of a number's score, from those of its Gaussianised rank."""
    ranks = ndtr(mean[:, None] + np.sqrt(variance)[:, None] * _NODES)
    scores = np.interp(ranks, np.linspace(0, 1, len(variable.quantiles)), variable.quantiles)
    expected = scores @ _WEIGHTS / _WEIGHTS.sum()
    return expected, np.sqrt((scores - expected[:, None]) ** 2 @ _WEIGHTS / _WEIGHTS.sum())
