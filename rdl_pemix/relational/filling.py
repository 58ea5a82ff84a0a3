"""Estimates of one table's NULL numbers and categories, from a mixture fitted by likelihood."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import torch
from torch_frame import stype

from rdl_pemix.database.columns import Kind, to_numbers, to_strings
from rdl_pemix.database.tables import Table
from rdl_pemix.database.times import NEVER
from rdl_pemix.nn.em import fit_em
from rdl_pemix.nn.encoders import MIN_VARIANCE
from rdl_pemix.nn.mixture import Mixture
from rdl_pemix.relational.features import fit_columns, make_frame
from rdl_pemix.relational.settings import make_settings

_EM_ROWS = 20_000
_CHUNK_ROWS = 50_000


class Choice(NamedTuple):
    components: int
    positions: bool


class Estimate(NamedTuple):
    values: np.ndarray  # numbers, or the text of categories
    uncertainty: np.ndarray  # the posterior's standard deviation, or the chance of being wrong


def cell_values(table: Table, column: str, kind: Kind) -> np.ndarray:
    """Numbers with NaN, or text with None."""
    where = f"{table.name}.{column}"
    if kind == "numerical":
        return to_numbers(table.column(column), where)
    return to_strings(table.column(column), where).to_numpy(zero_copy_only=False)


def with_cells_hidden(table: Table, hidden: dict[str, np.ndarray]) -> Table:
    data = table.data
    for column, mask in hidden.items():
        blanked = pc.if_else(mask, None, table.column(column))
        data = data.set_column(data.column_names.index(column), column, blanked)
    copy = replace(table, data=data)
    copy.known_from = table.known_from
    return copy


class Filler:
    """Sees only the cells of the table that it is given, so hidden cells test it fairly."""

    def __init__(self, table: Table, kinds: dict[str, Kind], positions: np.ndarray) -> None:
        self.table, self.kinds = table, kinds
        ignored: dict[str, Kind] = dict.fromkeys(table.feature_columns, "ignore")
        columns = fit_columns(table, NEVER + 1, ignored | kinds, make_settings("default"))
        self.categorical = [column for column in columns if column.kind == "categorical"]
        features = make_frame(table, columns, None).feat_dict
        self.numbers = features.get(stype.numerical, torch.empty(len(table), 0))
        self.codes = features.get(stype.categorical, torch.empty(len(table), 0, dtype=torch.long))
        self.positions = torch.from_numpy(positions).float()

    def responsibilities(self, choice: Choice) -> np.ndarray:
        numbers = torch.cat([self.numbers, self.positions], 1) if choice.positions else self.numbers
        sizes = [len(column.vocabulary) + 1 for column in self.categorical]
        mixture = Mixture(choice.components, numbers.size(1), sizes, MIN_VARIANCE)
        count = min(len(numbers), _EM_ROWS)
        sample = torch.from_numpy(self.table.time_order()[np.arange(count) * len(numbers) // count])
        fit_em(mixture, numbers[sample], self.codes[sample], starts=1)
        with torch.no_grad():
            chunks = zip(numbers.split(_CHUNK_ROWS), self.codes.split(_CHUNK_ROWS), strict=True)
            return torch.cat([mixture(*chunk) for chunk in chunks]).numpy()

    def estimate(self, column: str, responsibilities: np.ndarray, rows: np.ndarray) -> Estimate:
        """Each component's distribution of the raw values, averaged under each row's posterior."""
        values = cell_values(self.table, column, self.kinds[column])
        if self.kinds[column] == "numerical":
            return _expected_number(values, responsibilities, rows)
        return _likeliest_category(values, responsibilities, rows)


def _expected_number(
    values: np.ndarray, responsibilities: np.ndarray, rows: np.ndarray
) -> Estimate:
    observed = ~np.isnan(values)
    centre = values[observed].mean()
    x, weights = values[observed] - centre, responsibilities[observed].T
    counts = weights.sum(1, dtype=np.float64) + 1  # one average row more in every component
    means, squares = weights @ x / counts, (weights @ x**2 + x.var()) / counts
    mean = responsibilities[rows] @ means
    return Estimate(centre + mean, np.sqrt((responsibilities[rows] @ squares - mean**2).clip(0)))


def _likeliest_category(
    values: np.ndarray, responsibilities: np.ndarray, rows: np.ndarray
) -> Estimate:
    codes, names = pd.factorize(values, sort=True)
    observed = codes >= 0
    overall = np.bincount(codes[observed]) / observed.sum()
    counts = (
        np.stack([np.bincount(codes[observed], w) for w in responsibilities[observed].T]) + overall
    )
    shares = counts / counts.sum(1, keepdims=True)
    # Only a category that leads in some component is a likely winner; that bounds the memory.
    leading = np.unique(np.argsort(-shares, axis=1, kind="stable")[:, :5])
    chances = responsibilities[rows] @ shares[:, leading]
    return Estimate(names[leading[chances.argmax(1)]], (1 - chances.max(1)).clip(0))
