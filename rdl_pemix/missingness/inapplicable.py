"""NULLs that mean "does not apply", because another column decides them."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
from scipy.special import bdtrc, chdtrc  # scipy.stats would take a second to import

from rdl_pemix.data.kinds import is_number, to_numbers, to_strings
from rdl_pemix.data.names import names_a_code
from rdl_pemix.data.times import is_moment
from rdl_pemix.storage import Strict

SAMPLE_ROWS = 50_000
MOST_VALUES = 200
_FEW_NUMBERS = 12
_BINS = 32
_NULL_INSIDE = 0.9  # the least NULL share of each value that a rule names
_NULL_OUTSIDE = 0.7  # the most among the other rows
_EXPLAINED = 0.5  # the least share of the NULLs that a rule covers
_EXPLAINED_BY_A_BOUND = 0.8
_CHANCE = 1e-6  # many columns and values are tried
_PARENTS_A_VALUE = 10  # with fewer, a value only names the parents whose feed is down
_COMMON_VALUES = 20
_VALUES_SHOWN = 5


class Decider(NamedTuple):
    """A column that may decide: the table's own, or a parent's."""

    table: str
    column: str
    values: pa.Array  # one for each row of `table`
    key: str | None = None  # the foreign key that leads to a parent
    rows: np.ndarray | None = None  # each row's parent, or -1

    def aligned(self) -> pa.Array:
        """The value for each row of the table that is decided."""
        if self.rows is None:
            return self.values
        return self.values.take(pa.array(self.rows, mask=self.rows < 0))


class Rule(Strict):
    """A column does not apply where `column` is among `values`, or beyond a bound."""

    table: str
    column: str
    key: str | None = None
    values: list[str] = []
    unless: bool = False  # `values` are instead the only ones for which it does apply
    below: float | None = None
    above: float | None = None

    def covers(self, values: pa.Array) -> np.ndarray:
        """For each of the deciding column's `values`, whether the other column does not apply."""
        if self.below is not None:
            return to_numbers(values, self.column) < self.below
        if self.above is not None:
            return to_numbers(values, self.column) > self.above
        text = to_strings(values, self.column).to_pandas()
        return np.asarray(text.notna() & (text.isin(self.values) != self.unless))

    def __str__(self) -> str:
        name = f"{self.table}.{self.column}" if self.key else self.column
        if not self.values:
            side, bound = ("below", self.below) if self.above is None else ("above", self.above)
            return f"does not apply when {name} is {side} {bound:.10g}"
        shown = [repr(value) for value in self.values[:_VALUES_SHOWN]]
        more = len(self.values) - len(shown)
        if more:
            shown.append(f"{more} other {'values' if more > 1 else 'value'}")
        choices = " or ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
        return f"does not apply {'unless' if self.unless else 'when'} {name} is {choices}"


class _Bins(NamedTuple):
    decider: Decider
    codes: np.ndarray  # -1 for NULL
    labels: list[str] | None  # of the codes, if a rule may name values
    numbers: np.ndarray | None  # if a rule may set a bound


def find_rules(
    nulls: Mapping[str, np.ndarray],
    deciders: Sequence[Decider],
    times: np.ndarray | None,
    allowed: Callable[[str, Decider], bool] = lambda column, decider: True,
) -> dict[str, Rule]:
    """For each column whose `nulls` one of the `deciders` explains, the rule that explains most.

    NULLs that only mark a period of the rows' `times` are a late start or an outage, not a rule.
    """
    if not nulls:
        return {}
    binned = [bins for bins in map(_binned, deciders) if bins]
    if not binned:
        return {}
    # One product counts every column's NULLs under every value, so few pairs need a closer look.
    members = sp.vstack([_members(bins.codes) for bins in binned], format="csr")
    owner = np.repeat(np.arange(len(binned)), [bins.codes.max() + 1 for bins in binned])
    counts = members @ np.column_stack(list(nulls.values())).astype(np.float32)
    pure = counts * (counts >= _NULL_INSIDE * members.sum(axis=1)[:, None])
    rules = {}
    for j, (column, null) in enumerate(nulls.items()):
        share = np.bincount(owner, pure[:, j]) / np.bincount(owner, counts[:, j]).clip(1)
        most_explained = 0
        for bins in (binned[i] for i in np.flatnonzero(share >= _EXPLAINED)):
            itself = bins.decider.key is None and bins.decider.column == column
            if itself or not allowed(column, bins.decider):
                continue
            for rule in [*_bounds(bins, null), *_value_sets(bins, null)]:
                inside = rule.covers(bins.decider.aligned())
                explained = (inside & null).sum()
                if (
                    most_explained
                ):  # to replace a rule, another pays for each value that contradicts it
                    explained -= 10 * (inside & ~null).sum()
                if explained > most_explained and _holds(rule, bins, inside, null, times):
                    rules[column] = rule
                    most_explained = max(explained, 1)
    return rules


def _binned(decider: Decider) -> _Bins | None:
    stored = decider.values.type
    if is_moment(stored) or pa.types.is_nested(stored) or pa.types.is_null(stored):
        return None
    values = decider.aligned()
    numbers = None
    if is_number(stored) and not names_a_code(decider.column):
        numbers = to_numbers(values, decider.column)
        if len(np.unique(numbers[~np.isnan(numbers)])) > _FEW_NUMBERS:
            edges = np.unique(np.nanquantile(numbers, np.linspace(0, 1, _BINS + 1)))
            codes = np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers))
            return None if decider.key else _Bins(decider, codes, None, numbers)
    codes, labels = pd.factorize(to_strings(values, decider.column).to_pandas())
    most = MOST_VALUES
    if decider.rows is not None:
        most = min(most, len(np.unique(decider.rows)) // _PARENTS_A_VALUE)
    return _Bins(decider, codes, list(labels), numbers) if 2 <= len(labels) <= most else None


def _members(codes: np.ndarray) -> sp.csr_array:
    rows = np.flatnonzero(codes >= 0)
    shape = codes.max() + 1, len(codes)
    return sp.csr_array((np.ones(len(rows), np.float32), (codes[rows], rows)), shape)


def _bare_rule(decider: Decider) -> Rule:
    return Rule(table=decider.table, column=decider.column, key=decider.key)


def _bounds(bins: _Bins, null: np.ndarray) -> list[Rule]:
    if bins.numbers is None:
        return []
    seen = bins.numbers[~null & (bins.codes >= 0)]
    if not len(seen):
        return []
    ends = {"below": float(seen.min())}, {"above": float(seen.max())}
    return [_bare_rule(bins.decider).model_copy(update=end) for end in ends]


def _value_sets(bins: _Bins, null: np.ndarray) -> list[Rule]:
    if bins.labels is None:
        return []
    known = bins.codes >= 0
    rows = np.bincount(bins.codes[known])
    gaps = np.bincount(bins.codes[known], null[known])
    # Among many small values, some are all NULL by chance, or name a source whose feed is down.
    spread = np.sort(rows)[:-_COMMON_VALUES].sum() > 0.3 * rows.sum()
    overall = gaps.sum() / rows.sum()
    scatter = ((gaps - rows * overall) ** 2 / rows).sum() / max(overall * (1 - overall), 1e-9)
    if spread or chdtrc(len(rows) - 1, scatter) > _CHANCE:
        return []
    named = gaps >= _NULL_INSIDE * rows
    elsewhere = (gaps[~named].sum() + 1) / (rows[~named].sum() + 2)
    # A rare value may be NULL by chance.
    named &= bdtrc(gaps - 1, rows.astype(int), elsewhere) < 0.05
    if named.all() or not named.any():
        return []
    unless = bool(named.mean() > 0.75)
    values = [bins.labels[i] for i in np.argsort(-rows, kind="stable") if named[i] != unless]
    return [_bare_rule(bins.decider).model_copy(update={"values": values, "unless": unless})]


def _holds(
    rule: Rule, bins: _Bins, inside: np.ndarray, null: np.ndarray, times: np.ndarray | None
) -> bool:
    known = bins.codes >= 0
    outside = known & ~inside
    if not inside.any() or not outside.any() or null[outside].mean() > _NULL_OUTSIDE:
        return False
    least_share = _EXPLAINED if rule.values else _EXPLAINED_BY_A_BOUND
    if null[inside].sum() < least_share * null[known].sum():
        return False
    # Rows of one parent lose their values together, so they count once.
    parents = bins.decider.rows
    cases = inside.sum() if parents is None else len(np.unique(parents[inside]))
    if bdtrc(int(cases * null[inside].mean()) - 1, cases, null[known].mean()) > _CHANCE:
        return False
    if times is None:
        return True
    ranks = pd.Series(times[known]).rank().to_numpy() / known.sum()
    distance = abs(ranks[inside[known]].mean() - ranks[outside[known]].mean())
    return bool(distance < 0.48)  # at 0.5, the two groups do not overlap in time
