"""Why each example gets its prediction: the effects of what a model reads, and those in words."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from rdl_pemix.context.feature import Feature
from rdl_pemix.data.paths import KeyPath
from rdl_pemix.data.visibility import Queries
from rdl_pemix.models.alterations import Alterations, Cause, causes_of
from rdl_pemix.models.estimators.protocol import Estimator
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.facts import Facts
from rdl_pemix.report.progress import Progress

_SAMPLE = 500
_NEGLIGIBLE = 0.02  # of an example's largest effect


class Reason(NamedTuple):
    cause: Cause
    effect: float
    fact: str


class _Source(NamedTuple):
    """A cause along one path. Trees tell the time since its latest row from the number of rows."""

    cause: Cause
    path: KeyPath | None
    is_recency: bool | None = None


class Effects(NamedTuple):
    """[examples, sources] each: how far each source moves a prediction, and how far up."""

    sizes: np.ndarray
    lifts: np.ndarray


class Reasoner:
    """For an `estimator` that answers by `predict`, beside a sample of the `usual` examples.

    With `by_trees`, its trees' contributions serve if it has any. Otherwise each cause is made
    typical in turn, which costs a prediction for each.
    """

    def __init__(
        self,
        estimator: Estimator,
        predict: Callable[[Examples], np.ndarray],
        usual: Examples,
        by_trees: bool,
    ) -> None:
        self.usual = usual.only(np.sort(np.random.default_rng(0).permutation(len(usual))[:_SAMPLE]))
        self._predict = predict
        preprocessor = usual.preprocessor
        read = list(map(_source_of, causes_of(preprocessor), preprocessor.example_features))
        part = (
            estimator.tree_part()
            if by_trees and read and not preprocessor.target.item_table
            else None
        )
        self.tree_share = part[1] if part else None  # of the predictions, that the effects cover
        self.sources = list(dict.fromkeys(read))
        if part:
            groups = np.array(list(map(self.sources.index, read)))
            of_level = (
                groups[read.index(_Source(Cause("labels"), None))] if preprocessor.lags else 0
            )
            self._by_trees = part[0].effects(self.usual, groups, of_level)
        else:
            self._alterations = Alterations(self.usual)
            nearest = {cause: path for cause, path, _ in reversed(read)}
            nearest |= {cause: path for cause, path, _ in read if path and not path.steps}
            self.sources = [_Source(c, nearest.get(c)) for c in self._alterations.causes()]

    def effects(self, examples: Examples, progress: Progress | None = None) -> Effects:
        if self.tree_share is not None:
            lifts = self.tree_share * self._by_trees(examples)
            return Effects(np.abs(lifts), lifts)
        predictions = self._predict(examples)
        moves = []
        display = progress or Progress(False)
        with display.bar("Changing one column at a time", len(self.sources)) as advance:
            for cause, _, _ in self.sources:
                other = self._predict(self._alterations.apply(cause, examples))
                moves.append(examples.preprocessor.task_type.moves(predictions, other))
                advance("")
        return Effects(*np.transpose(moves, (1, 2, 0)))

    def beside_usual(self, examples: Examples) -> Examples:
        """The usual examples and then these, so that each altered database is prepared once."""
        pairs = zip(self.usual.queries, examples.queries, strict=True)
        queries = Queries(*map(np.concatenate, pairs))
        return replace(examples, queries=queries)

    def reasons(self, examples: Examples, lifts: np.ndarray, most: int) -> Iterator[list[Reason]]:
        """For each example, the `most` with the largest `lifts` in which it is not as usual."""
        facts = Facts(examples, self.usual)
        lifts = np.where([cause.kind != "table" for cause, _, _ in self.sources], lifts, 0)
        for place, effects in enumerate(lifts):
            least = max(_NEGLIGIBLE * np.abs(effects).max(), 1e-7)
            found: list[Reason] = []
            for source in np.argsort(-np.abs(effects), kind="stable"):
                if len(found) == most or abs(effects[source]) <= least:
                    break
                if fact := facts.about(place, *self.sources[source]):
                    found.append(Reason(self.sources[source].cause, float(effects[source]), fact))
            yield found

    def columns(self, examples: Examples, count: int) -> pd.DataFrame:
        """reason_1 to reason_`count` for each example, with NULL where it has fewer."""
        is_ranking = bool(examples.preprocessor.task_type.top_k)
        rows = [
            [
                fact if is_ranking else f"{fact}: {'raises' if effect > 0 else 'lowers'} it"
                for _, effect, fact in reasons
            ]
            + [None] * (count - len(reasons))
            for reasons in self.reasons(examples, self.effects(examples).lifts, count)
        ]
        return pd.DataFrame(rows, columns=[f"reason_{n + 1}" for n in range(count)], dtype="string")


def _source_of(cause: Cause, feature: Feature | str) -> _Source:
    if isinstance(feature, str) or cause.kind == "labels":
        return _Source(cause, None)
    return _Source(cause, feature.path, feature.reduction == "recency")
