"""Orders between the numbers of a row, such as shipped <= ordered, which fills must keep too."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rdl_pemix.imputing.imputer.column_model import Fills
from rdl_pemix.imputing.imputer.encoding import EncodedTable

_FEWEST_ROWS = 20  # with both cells, or the order may hold by chance
_SCREENED_ROWS = 200


class Inequality(NamedTuple):
    """Two columns of one table, of which the first is never above the second."""

    smaller: str
    larger: str
    strict: bool


def find_inequalities(
    table: EncodedTable,
    rows: np.ndarray,
    filled: Collection[str],
    allowed: Callable[[str, str], bool],
) -> list[Inequality]:
    """Those that hold in all `rows`, bear on a `filled` column, and do not follow from the ranges.

    `allowed` says whether two columns may inform each other.
    """
    columns = [
        c for c in table.columns.values() if c.kind == "numerical" and len(c.domain.levels) > 1
    ]
    if not columns:
        return []
    screened = rows[:: 1 + len(rows) // _SCREENED_ROWS]
    sample = np.stack([table.cells[column.name][screened] for column in columns])
    inequalities = []
    for smaller, cells in zip(columns, sample, strict=True):
        for larger in (columns[j] for j in np.flatnonzero(~(cells > sample).any(1))):
            names = smaller.name, larger.name
            if smaller is larger or smaller.domain.levels[-1] < larger.domain.levels[0]:
                continue
            if not any(name in filled for name in names) or not allowed(*names):
                continue
            margins = table.cells[larger.name][rows] - table.cells[smaller.name][rows]
            margins = margins[~np.isnan(margins)]
            if len(margins) >= _FEWEST_ROWS and margins.min() >= 0:
                inequalities.append(Inequality(*names, strict=bool(margins.min() > 0)))
    return inequalities


def keep_inequalities(
    inequalities: Sequence[Inequality],
    table: EncodedTable,
    filled: Mapping[str, Fills],
    force: bool,
) -> dict[str, Fills]:
    """The `filled` cells, each moved no further than the rest of its row demands.

    Later columns give way to earlier ones. A cell is left out if no value that its column could
    hold will do. With `force`, it then leaves the column's range or list instead.
    """
    named = {name for inequality in inequalities for name in inequality[:2]}
    bounded = [name for name in filled if name in named]
    floors = {name: table.cells[name].copy() for name in named}
    ceilings = {name: table.cells[name].copy() for name in named}
    # An observed cell also bounds a fill by way of another fill.
    for name in 2 * bounded:
        rows = filled[name].rows
        floor, ceiling = _bounds(inequalities, floors, ceilings, filled[name])
        floors[name][rows] = floor
        ceilings[name][rows] = ceiling
    kept = dict(filled)
    for name in bounded:
        fills = filled[name]
        floor, ceiling = _bounds(inequalities, floors, ceilings, fills)
        low, high = fills.column.domain.between(floor, ceiling)
        if force:
            beyond = fills.column.domain.unbounded().between(floor, ceiling)
            low, high = np.where(low <= high, (low, high), beyond)
        # The interval is not narrowed, since another fill may be what is wrong.
        values = fills.values.clip(low, high)
        fills = fills._replace(
            values=values, low=np.minimum(fills.low, values), high=np.maximum(fills.high, values)
        )
        fits = force | (low <= high)
        kept[name] = fills.select(fits)
        floors[name][fills.rows] = ceilings[name][fills.rows] = np.where(fits, fills.values, np.nan)
    return kept


def _bounds(
    inequalities: Sequence[Inequality],
    floors: Mapping[str, np.ndarray],
    ceilings: Mapping[str, np.ndarray],
    fills: Fills,
) -> tuple[np.ndarray, np.ndarray]:
    """The floor and ceiling of each of the `fills`, from those of the other cells in its row."""
    floor = np.full(len(fills.rows), -np.inf)
    ceiling = np.full(len(fills.rows), np.inf)
    least_step = fills.column.domain.least_step
    for smaller, larger, strict in inequalities:
        if larger == fills.column.name:
            other = floors[smaller][fills.rows]
            floor = np.fmax(floor, other + least_step(other) if strict else other)
        if smaller == fills.column.name:
            other = ceilings[larger][fills.rows]
            ceiling = np.fmin(ceiling, other - least_step(other) if strict else other)
    return floor, ceiling
