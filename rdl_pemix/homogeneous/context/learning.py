"""From hidden cells and their evidence to the fills of the real gaps."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from rdl_pemix.imputing.imputer import hiding, screening
from rdl_pemix.imputing.imputer.columns import describe
from rdl_pemix.imputing.imputer.formulas import find_formulas
from rdl_pemix.imputing.imputer.numbers import Guide, NumberModel

MOST_CELLS = 24_000
_SAMPLE, _MIXED_FEATURES = 1500, 8


def learn(
    x: np.ndarray, y: np.ndarray, blocks: np.ndarray, rng: np.random.Generator
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from evidence to fills, chosen among trees, the mixture and the median.

    `x` is the evidence of hidden cells with the values `y`. Those of one of the `blocks` are either
    all trained on or all held out.
    """
    if not len(y):
        return lambda evidence: np.zeros(len(evidence))
    x, y = x.astype(float), y.astype(float)
    column = describe("", pa.array(y), "numerical", "")
    assert column
    parts = hiding.deal(blocks, MOST_CELLS, rng)
    some, targets = x[parts.train[:_SAMPLE]], y[parts.train[:_SAMPLE]]
    ranks = screening.as_targets(targets, False)[:, 0]
    strongest = screening.complementary(some, ranks, _MIXED_FEATURES)
    guide = Guide((), strongest, find_formulas(some, targets))
    model = NumberModel.fit(x, y, parts, guide, column.nearest_possible, gaps=x[:0])[0]
    return lambda evidence: column.nearest_possible(model.centre(evidence.astype(float)))
