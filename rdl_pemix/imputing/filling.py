"""Estimates of one table's NULL numbers and categories, from a mixture fitted by likelihood."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from rdl_pemix.context.columns import category_codes, fit_columns, number_scores
from rdl_pemix.context.settings import InputSettings
from rdl_pemix.database.columns import Kind, to_numbers, to_strings
from rdl_pemix.database.tables import Table
from rdl_pemix.database.times import NEVER, null_mask
from rdl_pemix.nn.em import fit_em
from rdl_pemix.nn.encoders import MIN_VARIANCE
from rdl_pemix.nn.mixture import Mixture

_TRIMMED = 0.005
_EM_ROWS = 20_000
_CHUNK_ROWS = 20_000
_CANDIDATE_CATEGORIES = 1000  # only the commonest are ever filled in, which bounds the memory


class Estimate(NamedTuple):
    values: np.ndarray  # numbers, or the text of categories
    uncertainty: np.ndarray  # the posterior's standard deviation, or the chance of being wrong


def cell_values(table: Table, column: str, kind: Kind) -> np.ndarray:
    """Numbers with NaN, or text with None."""
    where = f"{table.name}.{column}"
    if kind == "numerical":
        return to_numbers(table.column(column), where)
    return to_strings(table.column(column), where).to_numpy(zero_copy_only=False)


class Filler:
    """A table as the mixture's evidence: its cells, its pattern of NULLs, and its positions.

    It never holds the values of the `hidden` cells, so those test it fairly.
    """

    def __init__(
        self,
        table: Table,
        kinds: dict[str, Kind],
        positions: np.ndarray,
        hidden: dict[str, np.ndarray],
    ) -> None:
        nulls = {column: null_mask(table.column(column)) for column in kinds}
        pattern = {column: null for column, null in nulls.items() if null.any()}
        table = table.without(hidden)
        self.values = {column: cell_values(table, column, kinds[column]) for column in pattern}
        ignored: dict[str, Kind] = dict.fromkeys(table.feature_columns, "ignore")
        columns = fit_columns(table, NEVER + 1, ignored | kinds, InputSettings(compress_tails=True))
        numerical = [column for column in columns if column.kind == "numerical"]
        categorical = [column for column in columns if column.kind == "categorical"]

        numbers = [number_scores(c, table.column(c.name), c.name) for c in numerical]
        codes = [category_codes(c, table.column(c.name), c.name) for c in categorical]
        none = np.empty((len(table), 0), np.float32)
        self._numbers = torch.from_numpy(np.column_stack([none, *numbers]))
        self._number_names = [column.name for column in numerical]
        self._codes = torch.from_numpy(np.column_stack([*codes, *pattern.values()])).long()
        self._code_names = [column.name for column in categorical] + list(pattern)
        self._sizes = [len(column.vocabulary) + 1 for column in categorical] + [2] * len(pattern)
        self._positions = torch.from_numpy(positions)
        count = min(len(table), _EM_ROWS)
        self._sample = table.time_order()[np.arange(count) * len(table) // count]

    def fit(self, components: int, positions: bool) -> Mixture:
        numbers = torch.cat([self._numbers, self._positions[:, : None if positions else 0]], 1)
        mixture = Mixture(components, numbers.size(1), self._sizes, MIN_VARIANCE)
        fit_em(mixture, numbers[self._sample], self._codes[self._sample], starts=1, iterations=25)
        return mixture

    @torch.no_grad()
    def posterior(self, mixture: Mixture, column: str) -> np.ndarray:
        """Every row's responsibilities, with the column's own value and NULL flag marginalised."""
        numbers = torch.cat([self._numbers, self._positions], 1)[:, : mixture.means.size(1)]
        codes = self._codes.clone()
        numbers[:, [i for i, name in enumerate(self._number_names) if name == column]] = torch.nan
        codes[:, [i for i, name in enumerate(self._code_names) if name == column]] = -1
        chunks = zip(numbers.split(_CHUNK_ROWS), codes.split(_CHUNK_ROWS), strict=True)
        return torch.cat([mixture(*chunk) for chunk in chunks]).numpy()


def estimate(
    values: np.ndarray, posterior: np.ndarray, rows: np.ndarray, families: np.ndarray
) -> Estimate:
    """Each component's distribution of the observed values, averaged under a row's posterior.

    Observed values in the row's family (-1 for none) update that, and it counts as one of them.
    """
    observed = np.flatnonzero(pd.notna(values))
    related = np.flatnonzero(families[observed] >= 0)
    shape = (families.max() + 2, len(observed))  # the last, for -1, stays empty
    members = sp.csr_array((np.ones(len(related)), (families[observed][related], related)), shape)
    solve = _likeliest_category if values.dtype == object else _expected_number
    known = values[observed]
    if solve is _expected_number and (posterior.shape[1] > 1 or len(related)):
        # One wild value would otherwise set the mean of its whole component or family.
        known = known.clip(*np.quantile(known, [_TRIMMED, 1 - _TRIMMED]))
    return solve(known, posterior[observed], posterior[rows], members, families[rows])


def _expected_number(
    values: np.ndarray,
    known: np.ndarray,
    asked: np.ndarray,
    members: sp.csr_array,
    family: np.ndarray,
) -> Estimate:
    centre = values.mean()
    x = values - centre
    counts = known.sum(0, dtype=np.float64) + 1  # one average row more in every component
    means, squares = x @ known / counts, (x**2 @ known + x.var()) / counts
    mean = asked @ means
    shift = (members @ (x - known @ means) / (members.sum(axis=1) + 1))[family]
    return Estimate(centre + mean + shift, np.sqrt((asked @ squares - mean**2).clip(0)))


def _likeliest_category(
    values: np.ndarray,
    known: np.ndarray,
    asked: np.ndarray,
    members: sp.csr_array,
    family: np.ndarray,
) -> Estimate:
    codes, names = pd.factorize(values, sort=True)
    frequency = np.bincount(codes)
    candidates = np.argsort(-frequency, kind="stable")[:_CANDIDATE_CATEGORIES]
    one_hot = sp.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))[:, candidates]
    counts = (one_hot.T @ known).T + frequency[candidates] / len(codes)
    shares = counts / (known.sum(0, dtype=np.float64) + 1)[:, None]
    votes, voters = members @ one_hot, members.sum(axis=1)
    best, chance = [], []
    for part in np.array_split(np.arange(len(asked)), 1 + len(asked) // _CHUNK_ROWS):
        scores = asked[part] @ shares + votes[family[part]].toarray()
        best.append(candidates[scores.argmax(1)])
        chance.append(scores.max(1) / (voters[family[part]] + 1))
    return Estimate(names[np.concatenate(best)], (1 - np.concatenate(chance)).clip(0))
