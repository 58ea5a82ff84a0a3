"""Dates that are stored as numbers."""

from rdl_pemix.database.importing import spellings
from rdl_pemix.database.sql import Workspace, quote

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


def numeric_date_format(space: Workspace, relation: str, column: str) -> str | None:
    """The format under which all of a column's numbers but 0 are plausible dates, if any."""
    number = f"nullif(TRY_CAST(c.{quote(column)} AS DOUBLE), 0)"
    low, high = space.row(f"SELECT min({number}), max({number}) FROM {relation} c")
    for format, (start, end) in _RANGES.items():
        if low is None or not start <= low <= high <= end:
            continue
        date = spellings.timestamp(f"{number}::BIGINT::VARCHAR", format)
        if space.value(f"SELECT count({date}) = count({number}) FROM {relation} c"):
            return format
    return None
