"""What a mechanism may look at."""

from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import scipy.sparse as sp


@dataclass(frozen=True)
class Setting:
    features: np.ndarray  # [nodes, columns]; NaN where a value is already missing
    adjacency: sp.csr_array  # symmetric, 0/1, without loops
    labels: np.ndarray | None = None  # a class for each node, or -1
    groups: np.ndarray | None = None  # S-MCAR reaches its rate within each group
    keep_one: bool = True  # some mechanisms give an emptied column or row one entry back


def budget(rate: float, cells: int) -> int:
    """⌊rate * cells⌋ in decimal arithmetic.

    >>> budget(0.29, 100), int(0.29 * 100)
    (29, 28)
    """
    return int(Decimal(str(rate)) * cells)


def spare_one_in_each_column(mask: np.ndarray, rng: np.random.Generator) -> None:
    emptied = np.flatnonzero(mask.all(0))
    mask[rng.integers(len(mask), size=len(emptied)), emptied] = False
