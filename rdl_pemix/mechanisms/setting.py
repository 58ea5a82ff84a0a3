"""What a mechanism may look at."""

import math
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from rdl_pemix.errors import InputError
from rdl_pemix.mechanisms.neighbourhoods import ByEdges, ByGroups


@dataclass(frozen=True)
class Setting:
    features: np.ndarray  # [nodes, columns]; NaN where a value is already missing
    neighbours: ByEdges | ByGroups
    labels: np.ndarray | None = None  # a class for each node, or -1
    groups: np.ndarray | None = None  # S-MCAR reaches its rate within each group
    keep_one: bool = True  # some mechanisms give an emptied column or row one entry back
    hidden_degrees: np.ndarray | None = None  # each node's edges that nobody observes
    strength: float = 1.0
    complete_columns: int = 0  # that a MAR mechanism keeps; 0 lets the rate decide

    def __post_init__(self) -> None:
        if not math.isfinite(self.strength) or self.neighbours.hops < 1:
            raise InputError("A mechanism needs a finite strength, and one hop or more.")


def budget(rate: float, cells: int) -> int:
    """⌊rate * cells⌋ in decimal arithmetic.

    >>> budget(0.29, 100), int(0.29 * 100)
    (29, 28)
    """
    return int(Decimal(str(rate)) * cells)


def spare_one_in_each_column(mask: np.ndarray, rng: np.random.Generator) -> None:
    emptied = np.flatnonzero(mask.all(0))
    mask[rng.integers(len(mask), size=len(emptied)), emptied] = False
