"""Dates that are stored as numbers."""

from collections.abc import Sequence

from rdl_pemix.database.importing import spellings
from rdl_pemix.database.sql import Workspace, stacked

_NUMBER = "nullif(TRY_CAST(v AS DOUBLE), 0)"
# The ranges do not overlap. Unix times run from 1973 to 2100.
_RANGES = {
    "julian": (2_378_496, 2_524_594),
    "%Y%m%d": (1800_01_01, 2200_01_01),
    "unix_s": (1e8, 4.2e9),
    "unix_ms": (1e11, 4.2e12),
    "%Y%m%d%H%M%S": (1800e10, 2200e10),
    "unix_us": (1e14, 4.2e15),
    "unix_ns": (1e17, 4.2e18),
}


def numeric_date_formats(
    space: Workspace, relation: str, columns: Sequence[str]
) -> dict[str, str | None]:
    """For each of the `columns` that has a value: the format under which all its numbers but 0 are
    plausible dates, if any. The columns are of one type."""
    ends = space.by_column(columns, f"min({_NUMBER}), max({_NUMBER})", stacked(relation, columns))
    return {c: _format(space, stacked(relation, [c]), *ends[c]) for c in ends}


def _format(space: Workspace, cells: str, low: float | None, high: float) -> str | None:
    for format, (start, end) in _RANGES.items():
        if low is None or not start <= low <= high <= end:
            continue
        date = spellings.timestamp(f"{_NUMBER}::BIGINT::VARCHAR", format)
        if space.value(f"SELECT count({date}) = count({_NUMBER}) FROM {cells}"):
            return format
    return None
