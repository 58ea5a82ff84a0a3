"""The rows that trees read: one for each example or, in a recommendation, for each candidate."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rdl_pemix.context.feature import Feature
from rdl_pemix.mapped import new_array
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.preprocessor import Preprocessor

_CELLS_AT_ONCE = 2**23


class LabelledRows(NamedTuple):
    features: np.ndarray
    targets: np.ndarray  # a column for each booster
    groups: np.ndarray | None = None  # of a recommendation: how many rows each example has


def places_to_read(preprocessor: Preprocessor) -> list[int] | None:
    """Among the preprocessor's features, or None for all.

    A ranker repeats an entity's features for each candidate, so it leaves out the wide ones: text
    vectors and the means of events. Words reach it through the likeness of items.
    """

    def is_narrow(feature: Feature | str) -> bool:
        column = preprocessor.column_of(feature)
        if feature in preprocessor.item_aggregates:
            return True
        if isinstance(feature, str) or column is None:
            return isinstance(feature, str) or len(feature.path.steps) == 1
        return feature.reduction == "value" and column.kind != "text"

    if not preprocessor.target.item_table:
        return None
    return [place for place, feature in enumerate(preprocessor.features) if is_narrow(feature)]


def example_rows(examples: Examples) -> np.ndarray:
    features = examples.matrix()
    return features if features.shape[1] else np.ones((len(features), 1), np.float32)


def candidate_rows(
    examples: Examples, items: np.ndarray, places: list[int] | None
) -> Iterator[np.ndarray]:
    """In blocks, the features in those `places` for each of the `items` that is not -1."""
    preprocessor = examples.preprocessor
    read = np.arange(len(preprocessor.features)) if places is None else np.array(places)
    first_pair = len(preprocessor.example_features)
    first_cell = first_pair + len(preprocessor.pairs)
    item_cells = [preprocessor.item_cells[j] for j in read[read >= first_cell] - first_cell]
    _, pairs = examples.candidate_items()
    step = max(_CELLS_AT_ONCE // (len(read) * items.shape[1]), 1)
    for start in range(0, len(examples), step):
        block = slice(start, start + step)
        some = examples[block]
        owners, of_pairs = some.pair_matrix(items[block], pairs[block], item_cells)
        if len(owners):
            yield np.concatenate([some.matrix()[:, read[read < first_pair]][owners], of_pairs], 1)


def labelled_rows(examples: Examples) -> LabelledRows:
    shape = len(examples), max(len(examples.preprocessor.features), 1)
    features = _stacked(map(example_rows, examples.chunks()), shape)
    targets = examples.labelled().values.reshape(len(examples), -1).astype(float)
    return LabelledRows(features, targets)


def labelled_candidates(examples: Examples, places: list[int], wrong_share: float) -> LabelledRows:
    """All the right candidates, and that share of the wrong ones. An example without a right one
    teaches no order, and is left out."""
    task_type = examples.preprocessor.task_type
    rng = np.random.default_rng(0)
    targets = []
    groups = []

    def blocks() -> Iterator[np.ndarray]:
        for chunk in examples.chunks():
            items, _ = chunk.candidate_items()
            is_right = task_type.network_targets(chunk.labelled().values, items)
            kept = (items >= 0) & (is_right | (rng.random(items.shape) < wrong_share))
            if is_right.any():
                kept &= is_right.any(1, keepdims=True)
            targets.append(is_right[kept])
            groups.append(kept.sum(1)[kept.any(1)])
            yield from candidate_rows(chunk, np.where(kept, items, -1), places)

    shape = len(examples) * examples.preprocessor.schema.candidates, len(places)
    features = _stacked(blocks(), shape)
    return LabelledRows(features, np.concatenate(targets)[:, None] * 1.0, np.concatenate(groups))


def _stacked(blocks: Iterator[np.ndarray], largest_shape: tuple[int, int]) -> np.ndarray:
    table = new_array(largest_shape, np.float32)
    filled = 0
    for block in blocks:
        table[filled : filled + len(block)] = block
        filled += len(block)
    return table[:filled]
