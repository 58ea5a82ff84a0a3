"""The rows in which a column has values at all, since no fill can be known outside them.

A classification tree tells the column's NULLs from its values. It splits only beyond chance, and
counts rows that lose their values together, with one parent or in one period, as one. So a feed
that was down leaves no mark, and "only the best eight have a seed" does.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.special import chdtri, xlogy

from rdl_pemix.context.feature import Feature
from rdl_pemix.data.columns import Column
from rdl_pemix.data.times import format_moment
from rdl_pemix.imputing.imputer.columns import is_identifier
from rdl_pemix.imputing.imputer.evidence import MOST_KEYS, Evidence, is_adjacent, is_own
from rdl_pemix.imputing.imputer.neighbours import Ordering, Orderings
from rdl_pemix.storage import Stored

_SAMPLE = 1500  # NULLs, and as many values, to grow the tree on
_CHANCE = 1e-3  # of a split in a column whose NULLs fall at random
_CHANCE_AGAIN = 0.02  # of a further split by the same number, which is a single test
_DEPTH = 6
_TRIED_SPLITS = 5
_RANKED_COLUMNS = 2
_PERIODS = 20
_UNKNOWN = 2  # the child for rows without a value to split by
_FEWEST_ROWS = 5
_FEWEST_OF_A_LABEL = 3
_FEW_VALUES = 30
_NEVER = 0.05  # rows with a smaller share of values are taken to have none
_MEANS_NONE = 0.7  # the share of a column's NULLs in such rows, from which NULL means "none" in it
_SHORT_TAIL = 0.6  # of the distance between the quartiles; a normal tail is over twice as long
_LOSS_ODDS = 2  # times the odds of a NULL where values are usual, up to which it is still a loss
_EXCEPTIONS = 0.02  # NULLs so rare, beside both values and those that mean "none", are no loss
_FEW_PARENTS = 20  # so few are the kinds of a row, as a category's labels are
_LEAST_SHARE = 0.05  # of the rows, for a period or a leaf to be worth a closer look
_LONGEST_OUTAGE = 0.5  # of the time in which it was, beyond which it has ended


class Rank(NamedTuple):
    """A row's place among its siblings, in one of their orders."""

    order: Ordering
    counted: Literal["up", "down", "share"]


SplitVariable = Feature | Rank


class SupportNode(Stored):
    """A leaf, or a split into the rows at or below a bound, those above, and those without."""

    decider: SplitVariable | None = None
    bound: float = 0
    labels: list[int] | None = None  # for a category, the places of those that count as above
    children: list["SupportNode"] = []
    supported: bool = True

    def branches(self, values: np.ndarray) -> np.ndarray:
        """The child of each row, from its `values` of the feature or rank."""
        above = values > self.bound if self.labels is None else np.isin(values, self.labels)
        return np.where(np.isnan(values), _UNKNOWN, above)

    def leaves(
        self, orderings: Orderings, rows: np.ndarray, above: SplitVariable | None = None
    ) -> Iterator[tuple["SupportNode", np.ndarray, SplitVariable | None]]:
        """Each leaf, with those of the `rows` that fall in it, and what the last split read."""
        if not self.decider:
            yield self, rows, above
            return
        branches = self.branches(_read(orderings, self.decider, rows))
        for branch, child in enumerate(self.children):
            yield from child.leaves(orderings, rows[branches == branch], self.decider)

    def graft(self, tree: "SupportNode") -> None:
        """Make this leaf the root of a `tree`."""
        for field, value in tree:
            setattr(self, field, value)

    def deciders(self) -> list[SplitVariable]:
        """What the splits above any unsupported leaf read, from the top."""
        below = [decider for child in self.children for decider in child.deciders()]
        if self.decider and (below or not all(child.supported for child in self.children)):
            return [self.decider, *below]
        return []


class Support(Stored):
    """Where a column's values can be known: in which period, and in which leaves of a tree."""

    tree: SupportNode = SupportNode()
    first: float | None = None  # when the column began to be recorded, if that was late
    last: float | None = None  # when it ended, if that was long ago
    too_few: bool = False
    optional: bool = False  # it is mostly NULL, with no sign that values were lost

    @classmethod
    def fit(
        cls,
        orderings: Orderings,
        column: Column,
        offered: Sequence[Feature],
        observed: np.ndarray,
        nulls: np.ndarray,
        ruled_out: int,
        rng: np.random.Generator,
    ) -> Self:
        """From the rows in which a `column` is `observed` and those that are its `nulls`, apart
        from those that are `ruled_out` already, since it does not apply to them."""
        support = cls()
        if not len(nulls) or not len(observed):
            return support
        time = orderings.evidence.table.time
        if time is not None:
            support._find_period(time[observed], time[nulls])
            nulls = nulls[~np.logical_or(*support._outside(time[nulls]))]
        if len(nulls) >= _FEWEST_ROWS:
            support.tree = _grown(orderings, offered, observed, nulls, rng, ruled_out > 0)
        _judge_leaves(support.tree, orderings, column, observed, nulls, ruled_out)
        many = max(len(observed) / 2, _FEWEST_ROWS)
        support.too_few = len(observed) < _FEW_VALUES and len(nulls) >= many
        return support

    def unsupported(self, orderings: Orderings, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Masks of the `rows` in which no value can be known, each under its reason."""
        masks = {}
        time = orderings.evidence.table.time
        if time is not None:
            early, late = self._outside(time[rows])
            if self.first is not None:
                masks[f"from before its first value, on {format_moment(int(self.first))}"] = early
            if self.last is not None:
                masks[f"from after its last value, on {format_moment(int(self.last))}"] = late
        leaves = self.tree.leaves(orderings, rows)
        outside = [leaf_rows for leaf, leaf_rows, _ in leaves if not leaf.supported]
        if outside:
            names = dict.fromkeys(_name(d) for d in self.tree.deciders())
            reason = "since NULL seems to mean 'none' in it"
            if names:
                reason = "since rows like them seldom or never have a value, going by "
                reason += ", ".join(list(names)[:3])
            masks[reason] = np.isin(rows, np.concatenate(outside))
        if self.too_few:
            masks["since it has few values to go by, and many NULLs"] = np.ones(len(rows), bool)
        if self.optional:
            masks["since it is mostly NULL, and may be optional"] = np.ones(len(rows), bool)
        return masks

    def covers(self, orderings: Orderings, rows: np.ndarray) -> np.ndarray:
        """Whether a value can be known, for each of the `rows`."""
        return ~np.any([np.zeros(len(rows), bool), *self.unsupported(orderings, rows).values()], 0)

    def _find_period(self, observed: np.ndarray, nulls: np.ndarray) -> None:
        """From the times of the observed rows and of the NULLs."""
        if np.isnan(observed).all():
            return
        first = np.nanmin(observed)
        last = np.nanmax(observed)
        within = ((first <= nulls) & (nulls <= last)).sum()
        null_share = (within + 1) / (within + len(observed) + 2)
        fewest = max(
            np.log(_CHANCE) / np.log(null_share), _LEAST_SHARE * len(observed), _FEWEST_ROWS
        )
        if (nulls < first).sum() >= fewest:
            self.first = float(first)
        later = nulls[nulls > last]
        longest_outage = _LONGEST_OUTAGE * (last - first)
        if len(later) >= fewest and np.quantile(later, 0.95) - last > longest_outage:
            self.last = float(last)

    def _outside(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first = -np.inf if self.first is None else self.first
        last = np.inf if self.last is None else self.last
        return time < first, time > last


def _grown(
    orderings: Orderings,
    offered: Sequence[Feature],
    observed: np.ndarray,
    nulls: np.ndarray,
    rng: np.random.Generator,
    has_rule: bool,
    above: SplitVariable | None = None,
) -> SupportNode:
    """The tree of a sample of these rows, which lie below a split by `above`, if any."""
    some_observed = rng.permutation(observed)[:_SAMPLE]
    some_nulls = rng.permutation(nulls)[:_SAMPLE]
    tree = _Grower(orderings, offered, some_observed, some_nulls, has_rule).grow_below(above)
    if above or len(observed) <= _SAMPLE:
        return tree
    # Where values are rare the sample has too few to show whether they run out, so look again.
    pairs = zip(tree.leaves(orderings, observed), tree.leaves(orderings, nulls), strict=True)
    for (leaf, values, decider), (_, gaps, _) in list(pairs):
        if decider and len(values) and len(gaps) > max(len(values), _LEAST_SHARE * len(nulls)):
            leaf.graft(_grown(orderings, offered, values, gaps, rng, has_rule, decider))
    return tree


def _judge_leaves(
    tree: SupportNode,
    orderings: Orderings,
    column: Column,
    observed: np.ndarray,
    nulls: np.ndarray,
    ruled_out: int,
) -> None:
    """Mark the leaves that are not supported, by all their rows."""
    leaves, seen, _ = zip(*tree.leaves(orderings, observed), strict=True)
    values = np.array([len(rows) for rows in seen])
    gaps = np.array([len(rows) for _, rows, _ in tree.leaves(orderings, nulls)])
    unsupported = (values < _NEVER * (values + gaps)) & (gaps >= _FEWEST_ROWS)
    means_none = gaps[unsupported].sum() + ruled_out > _MEANS_NONE * (gaps.sum() + ruled_out)
    cut_off = False
    if unsupported.any() and column.kind == "numerical":
        cells = orderings.evidence.table.cells[column.name]
        at_the_edge = [rows for rows, count in zip(seen, gaps, strict=True) if count > len(rows)]
        cut_off = _is_cut_off(cells[np.concatenate(at_the_edge)], cells[observed])
    if means_none or cut_off:
        # If values are lost about as often everywhere, any further NULLs are more of those that
        # cannot be known (Elkan and Noto, 2008, on learning from positive and unlabelled data).
        odds = (gaps + 0.5) / (values + 0.5)
        usual = np.quantile(odds, 0.5, weights=values, method="inverted_cdf")
        unsupported |= odds > _LOSS_ODDS * usual
        beside = np.sqrt((gaps.sum() + ruled_out) * values[~unsupported].sum())
        if means_none and gaps[~unsupported].sum() < _EXCEPTIONS * beside:
            unsupported |= gaps > 0
    for leaf, is_unsupported, rows in zip(leaves, unsupported, values + gaps, strict=True):
        leaf.supported = not (is_unsupported and rows)


def _is_cut_off(edge: np.ndarray, everywhere: np.ndarray) -> bool:
    """Whether the values in rows that mostly have none crowd against a limit, past which the rest
    then lie. Values that were lost for another reason thin out in a tail."""
    if len(edge) < _FEW_VALUES:
        return False
    outwards = edge if np.median(edge) > np.median(everywhere) else -edge
    low, high, end = np.quantile(outwards, [0.25, 0.75, 1])
    return bool(end - high < _SHORT_TAIL * (high - low))


class _Grower:
    """Grows the tree on a sample of `observed` rows and one of `nulls`.

    With `has_rule`, the rows to which the column does not apply have been taken out.
    """

    def __init__(
        self,
        orderings: Orderings,
        offered: Sequence[Feature],
        observed: np.ndarray,
        nulls: np.ndarray,
        has_rule: bool,
    ) -> None:
        self.has_rule = has_rule
        evidence = orderings.evidence
        rows = np.concatenate([observed, nulls])
        self.null = np.arange(len(rows)) >= len(observed)
        self.clusters = _clusters(evidence, rows)
        # In a table without times, an outage is a run of rows with values on both sides.
        middle = np.quantile(nulls, [0.1, 0.9])
        is_inside = observed.min() < middle[0] and middle[1] < observed.max()
        if orderings.in_order and evidence.table.time is None and is_inside:
            self.clusters.append(rows * _PERIODS // evidence.table.size)
        features = [
            f for f in offered if not is_adjacent(f) and (f.column or f.reduction != "value")
        ]
        x = evidence.read(features, rows)
        ranks = _ranks(orderings, features, _best_cuts(x, self.null)[0])
        self.deciders: list[SplitVariable] = [*features, *ranks]
        self.x = np.column_stack([x, *(_read(orderings, rank, rows) for rank in ranks)])
        # A row's own cells are few and the likeliest cause, so they get half of the chance.
        in_row = np.array([isinstance(d, Feature) and is_own(d) for d in self.deciders])
        self.chances = _CHANCE / 2 / np.where(in_row, in_row.sum(), len(in_row))
        self.categories = [j for j, f in enumerate(features) if evidence.is_category(f)]

    def grow_below(self, above: SplitVariable | None) -> SupportNode:
        """The tree of the whole sample, which lies below a split by `above`, if any."""
        path = [(self.deciders.index(above), 0)] if above in self.deciders else []
        return self.grow(np.arange(len(self.x)), path)

    def grow(self, rows: np.ndarray, path: Sequence[tuple[int, int]] = ()) -> SupportNode:
        """The tree of some `rows` of the sample, below a `path` of deciders and their branches."""
        null = self.null[rows]
        if len(path) == _DEPTH or not self.deciders or null.sum() < _FEWEST_ROWS or null.all():
            return SupportNode()
        x = self.x[rows]
        freedom = np.ones(x.shape[1])
        for j in self.categories:
            x[:, j], freedom[j] = _null_shares(x[:, j], null)
        chances = self.chances.copy()
        if path and path[-1][0] not in self.categories:
            chances[path[-1][0]] = _CHANCE_AGAIN
        critical = chdtri(freedom, chances)
        # Cells that vanish together say nothing of each other, unlike those that exclude each
        # other. But in rows that lack what a rule or a split above reads, any NULL is a clue to it.
        absent = np.isnan(x)
        if not (self.has_rule or any(branch == _UNKNOWN for _, branch in path)):
            absent &= absent[null].mean(0) < absent[~null].mean(0)
        x = np.column_stack([x, absent])
        critical = np.concatenate([critical, chdtri(1, self.chances)])
        statistics, bounds = _best_cuts(x, null)
        tried = np.argsort(critical - statistics, kind="stable")[:_TRIED_SPLITS]
        margins = {
            j: statistics[j] / self._design_effect(rows, x[:, j], bounds[j]) - critical[j]
            for j in tried.tolist()
            if statistics[j] > critical[j]
        }
        if max(margins.values(), default=0) <= 0:
            return SupportNode()
        by_null, best = divmod(max(margins, key=margins.__getitem__), len(self.deciders))
        node = SupportNode(decider=self.deciders[best])
        if by_null:
            node.bound = np.inf  # which parts the rows that have a value from the others
        elif best in self.categories:
            labels = np.unique(self.x[rows, best][x[:, best] > bounds[best]])
            node.labels = labels.astype(int).tolist()
        else:
            node.bound = float(bounds[best])
        branches = node.branches(self.x[rows, best])
        node.children = [self.grow(rows[branches == b], [*path, (best, b)]) for b in range(3)]
        return node

    def _design_effect(self, rows: np.ndarray, values: np.ndarray, bound: float) -> float:
        """By what factor a split's statistic is too large, since rows share a parent or a period
        (Moulton, 1990)."""
        known = ~np.isnan(values)
        side = 1.0 * (values[known] > bound)
        side -= side.mean()
        null = self.null[rows[known]] - self.null[rows[known]].mean()
        effects = [1.0]
        for cluster in self.clusters:
            groups = cluster[rows[known]]
            pairs = (np.bincount(groups) ** 2).sum() - len(groups)
            covariance = ((np.bincount(groups, null) ** 2).sum() - null @ null) / max(pairs, 1)
            correlation = np.clip(covariance / null.var(), 0, 1)
            size = (np.bincount(groups, side) ** 2).sum() / (side @ side)
            effects.append(1 + correlation * (size - 1))
        return max(effects)


def _best_cuts(x: np.ndarray, null: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each feature, the chi-square statistic of the bound that best parts the `null` rows from
    the others, and that bound. Rows without the feature take no part."""
    columns = np.ascontiguousarray(x.T)
    order = np.argsort(columns, 1)  # NaN last
    ordered = np.take_along_axis(columns, order, 1)
    known = ~np.isnan(ordered)
    nulls_below = np.cumsum(null[order] & known, 1)
    count = known.sum(1, keepdims=True)
    nulls = nulls_below[:, -1:]
    below = np.arange(1, len(null) + 1)
    excess = nulls_below - below * nulls / count.clip(1)
    variance = below * (count - below) * (nulls * (count - nulls) / count.clip(1) ** 3.0)
    can_cut = (np.diff(ordered, axis=1, append=np.nan) > 0) & (variance > 0)
    # Not by a row or two, which Pearson's statistic overrates.
    can_cut &= np.minimum(below, count - below) >= _FEWEST_ROWS
    pearson = np.where(can_cut, excess**2 / variance.clip(1e-12), 0)
    features = np.arange(len(columns))
    best = pearson.argmax(1)
    low = nulls_below[features, best], best + 1
    whole = nulls[:, 0], count[:, 0]
    high = whole[0] - low[0], (whole[1] - low[1]).clip(0)
    ratio = 2 * (_log_likelihood(*low) + _log_likelihood(*high) - _log_likelihood(*whole))
    after = ordered[features, (best + 1).clip(max=len(null) - 1)]
    return np.minimum(pearson[features, best], ratio), (ordered[features, best] + after) / 2


def _log_likelihood(nulls: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return xlogy(nulls, nulls) + xlogy(rows - nulls, rows - nulls) - xlogy(rows, rows)


def _null_shares(codes: np.ndarray, null: np.ndarray) -> tuple[np.ndarray, int]:
    """For each row, the share of NULLs under its label, and the degrees of freedom of that."""
    known = ~np.isnan(codes)
    places = np.where(known, codes, 0).astype(int)
    rows = np.bincount(places, known)
    common = rows >= _FEWEST_OF_A_LABEL
    shares = np.where(common, np.bincount(places, null & known) / rows.clip(1), null.mean())
    return np.where(known, shares[places], np.nan), max(common.sum() - common.all(), 1)


def _identifiers(evidence: Evidence) -> list[str]:
    """Columns that may be keys to a table that is not there."""
    columns = evidence.table.columns.values()
    return [c.name for c in columns if is_identifier(c) and c.domain.informative][:MOST_KEYS]


def _clusters(evidence: Evidence, rows: np.ndarray) -> list[np.ndarray]:
    """Ways to group the `rows` by what may lose its values at once: a parent, or a period."""
    table = evidence.table
    keys = [parent.parent_rows[rows] for parent in table.parents.values()]
    keys += [np.nan_to_num(table.cells[name][rows], nan=-1) for name in _identifiers(evidence)]
    keys = [key for key in keys if len(np.unique(key)) > _FEW_PARENTS]
    if table.time is not None:
        time = table.time[rows]
        keys.append(np.searchsorted(np.sort(time), time) * _PERIODS // len(rows))
    alone = -1 - np.arange(len(rows))
    return [np.unique(np.where(key < 0, alone, key), return_inverse=True)[1] for key in keys]


def _ranks(orderings: Orderings, features: Sequence[Feature], merits: np.ndarray) -> list[Rank]:
    """Places among siblings: in time, and by the row's numbers of most merit."""
    evidence = orderings.evidence
    if evidence.past_only and evidence.table.time is None:
        return []
    ranked = [features[j] for j in np.argsort(-merits, kind="stable")]
    cells = [f for f in ranked if is_own(f) and f.column]
    numbers = [f for f in cells if not evidence.is_category(f)][:_RANKED_COLUMNS]
    groups = [Ordering((key,)) for key in evidence.table.parents]
    groups += [Ordering(alike=(f,)) for f in cells if f.column in _identifiers(evidence)]
    groups = groups[:MOST_KEYS]
    ranks = [
        Rank(group._replace(by=number), counted)
        for group in groups
        for number in numbers
        for counted in ("up", "down", "share")
    ]
    if evidence.table.time is not None:
        ranks += [Rank(group, "up") for group in groups]
        ranks += [Rank(group, "down") for group in groups if not evidence.past_only]
    return ranks


def _read(orderings: Orderings, decider: SplitVariable, rows: np.ndarray) -> np.ndarray:
    if isinstance(decider, Feature):
        return orderings.evidence.read([decider], rows)[:, 0]
    ordered = orderings.laid_out(decider.order)
    groups = ordered.groups[rows]
    sorted_groups = ordered.groups[ordered.rows]
    start = np.searchsorted(sorted_groups, groups, "left")
    end = np.searchsorted(sorted_groups, groups, "right")
    places = {
        "up": ordered.places[rows] - start,
        "down": end - ordered.places[rows],
        "share": (ordered.places[rows] - start) / (end - start),
    }
    return np.where(groups < 0, np.nan, places[decider.counted])


def _name(decider: SplitVariable) -> str:
    """What a split reads, in a user's words."""
    if isinstance(decider, Rank):
        order = decider.order
        group = order.keys[0] if order.keys else order.alike[0].column
        return f"the rank of {order.by.column if order.by else 'its time'} within {group}"
    if is_own(decider):
        return decider.column or f"the {decider.reduction}"
    return f"{decider.table}.{decider.column}" if decider.column else f"its rows of {decider.table}"
