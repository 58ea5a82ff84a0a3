"""The examples that a method is fitted on, or predicts for."""

from itertools import chain, count
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rdl_pemix.data.columns import Column
from rdl_pemix.data.times import to_datetimes
from rdl_pemix.errors import InputError
from rdl_pemix.features.cells import Place, coded_columns, places_around
from rdl_pemix.features.schema import Feature
from rdl_pemix.models.inputs import Inputs
from rdl_pemix.tasks.labels import Labels

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_INDICATORS = 20


class Examples:
    """Rows of the task's entity table, each at a time. The harness makes them for a method.

    `len` counts them, and a slice, a mask or an array of places selects some.
    """

    def __init__(self, inputs: Inputs, labels: np.ndarray | None = None) -> None:
        self._inputs = inputs
        self._labels = labels

    def __len__(self) -> int:
        return len(self._inputs)

    def __getitem__(self, index: Any) -> "Examples":
        places = np.atleast_1d(np.arange(len(self))[index])
        labels = None if self._labels is None else self._labels[places]
        return Examples(self._inputs.select(places), labels)

    def __repr__(self) -> str:
        return f"<{len(self):,} Examples of {self._inputs.basis.target.entity_table}>"

    @property
    def labels(self) -> np.ndarray | None:
        """For `fit`, each example's number, 0 or 1, place among `classes`, 0/1 vector over
        `classes`, or array of item rows. None in `predict`."""
        return None if self._labels is None else self._labels.copy()

    @property
    def task_type(self) -> str:
        """RelBench's name for it, such as "regression" or "binary_classification"."""
        return self._inputs.basis.target.task_type

    @property
    def classes(self) -> list[Any]:
        """The names of a multiclass or multilabel task's classes, in the order of predictions."""
        return list(self._inputs.basis.output.classes)

    @property
    def rows(self) -> np.ndarray:
        """Each example's row number in the entity table."""
        return self._inputs.asked.rows.copy()

    @property
    def times(self) -> np.ndarray:
        """Each example's time, as datetime64 in UTC."""
        return to_datetimes(self._inputs.asked.times)

    def features(self) -> pd.DataFrame:
        """One row of named numbers for each example, as of its time, with NaN for NULL.

        They are the window aggregates, then the cells of the entity and its parents. Numbers are
        standardised, and each of a column's 20 commonest categories is a 0/1 column.
        """
        inputs = self._inputs
        basis = self._inputs.basis
        places = places_around(basis.schema, basis.target.entity_table)
        coded = [column for place in places for column in coded_columns(basis.schema, place)]
        values = np.concatenate([inputs.aggregates(), inputs.cells()], 1)
        return _named(values, [*basis.aggregates, *basis.cells], coded)

    def candidates(self) -> pd.DataFrame:
        """For a recommendation, the features of each example's candidate items.

        The index holds the example's place and the item's row number.
        """
        basis = self._inputs.basis
        if not basis.target.item_table:
            raise InputError("Only a recommendation's examples have candidates.")
        items, pairs = self._inputs.candidates()
        owners, values = self._inputs.pairs(items, pairs)
        coded = coded_columns(basis.schema, Place(basis.target.item_table))
        index = pd.MultiIndex.from_arrays([owners, items[items >= 0]], names=["example", "item"])
        return _named(values, [*basis.pairs, *basis.item_cells], coded).set_axis(index)

    def graph(self) -> "HeteroData":
        """The database as PyG's `HeteroData`, up to the last of the examples' horizons.

        Each table has its cells in `tf`, their `col_stats`, each row's number in `n_id`, and in
        `time` the second from which each row is known. The entity table also has `example_index`,
        `example_time` and `example_horizon`. **An example may read only its own row, and rows
        whose `time` is below its horizon**; `check_predictor` tests that.
        """
        from rdl_pemix.models.network.hetero import hetero_data

        return hetero_data(self._inputs)


def unpack(examples: Examples) -> tuple[Inputs, Labels]:
    """The inputs and labels of examples that were given to `fit`, for our own methods."""
    inputs = examples._inputs
    values = examples._labels
    if values is None:
        raise InputError("These examples have no labels, so nothing can be fitted on them.")
    return inputs, Labels(*inputs.asked[:2], values, np.ones(len(values), bool))


def inputs_of(examples: Examples) -> Inputs:
    """What our own methods read of any examples."""
    return examples._inputs


def _named(values: np.ndarray, features: list[Feature], coded: list[Column | None]) -> pd.DataFrame:
    """`coded` describes the last of the features."""
    names = []
    parts = [np.empty(len(values), np.float32)]
    coded = [None] * (len(features) - len(coded)) + coded
    for feature, column, cells in zip(features, coded, values.T, strict=True):
        if column is None:
            names.append(feature.name)
            parts.append(cells)
            continue
        for code in range(min(max(len(column.vocabulary), 1), _INDICATORS)):
            names.append(feature.name.removesuffix(column.name) + column.name_of(code))
            parts.append(np.where(np.isnan(cells), cells, cells == code))
    return pd.DataFrame(np.stack(parts, 1)[:, 1:].astype(np.float64), columns=distinct(names))


def distinct(names: list[str]) -> list[str]:
    """`names`, numbered until they differ even to LightGBM, which reads a space as `_`.

    >>> distinct(["a", "a #2", "a", "on hold", "on_hold"])
    ['a', 'a #2', 'a #3', 'on hold', 'on_hold #2']
    """
    taken: dict[str, str] = {}
    for name in names:
        numbered = chain([name], (f"{name} #{number}" for number in count(2)))
        free = next(n for n in numbered if n.replace(" ", "_") not in taken)
        taken[free.replace(" ", "_")] = free
    return list(taken.values())
