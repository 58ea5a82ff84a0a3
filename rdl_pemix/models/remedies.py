"""The ways in which a fitted model can answer although some feeds are broken."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rdl_pemix.data.tables import Database
from rdl_pemix.data.times import DAY
from rdl_pemix.data.visibility import ask
from rdl_pemix.imputing.repair import Repair
from rdl_pemix.missingness.feeds.breaks import Break
from rdl_pemix.missingness.feeds.damage import undone
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.models.spec import ModelSpec

_MENDED_METHODS = ("blend", "lightgbm")  # a named network keeps its meaning
_WEEK = 7 * DAY


@dataclass(frozen=True)
class Fit:
    """One fit of a model, with its `spec` revealed for today's `database`."""

    spec: ModelSpec
    predict: Callable[[Examples], np.ndarray]
    database: Database

    @property
    def can_be_mended(self) -> bool:
        return self.spec.method in _MENDED_METHODS

    @cached_property
    def plain(self) -> Preprocessor:
        """The one that mends nothing, unless the method is a repair or has learnt to read one."""
        preprocessor = self.spec.preprocessor
        if not self.can_be_mended or preprocessor.settings.outage_share:
            return preprocessor
        return replace(preprocessor, repair=None)

    def filling(self, since: int) -> Preprocessor:
        """The one with a repair: its own, or else one that is fitted on rows before `since`."""
        preprocessor = self.spec.preprocessor
        if preprocessor.repair:
            return preprocessor
        cut = min(preprocessor.cut or since, since)
        settings = preprocessor.settings.model_copy(update={"fill": "context"})
        arguments = self.database, preprocessor.schema, preprocessor.target, cut, settings
        key = "late repair", preprocessor.key
        repair = self.database.memo.get(key, lambda: Repair.fit(*arguments))
        return replace(preprocessor, repair=repair)


class Patient:
    """Some `examples` on a database with `breaks`, and how a `fit` reads them under each remedy.

    The database as it was `before` the breaks, if that is at hand, spares some work.
    """

    def __init__(
        self, fit: Fit, examples: Examples, breaks: Sequence[Break], before: Database | None = None
    ) -> None:
        self.fit = fit
        self._examples = replace(examples, preprocessor=fit.plain)
        self._breaks = breaks
        self._since = min(each.since for each in breaks)
        self._before = replace(self._examples, source=before or examples.source)
        self._inherit_labels(self._examples)

    def remedies(self) -> list[str]:
        """Those that could help, but for the refit, which builds on them."""
        spec = self.fit.spec
        if not self.fit.can_be_mended:
            return ["none"]
        names = ["none", "undo"]
        if all(each.is_exact for each in self._breaks):
            return names
        if any(self._can_be_filled(each) for each in self._breaks):
            names.append("fill")
        if not (spec.own_time or spec.target.autocomplete):
            names.append("earlier")
        return names

    def answers(self, remedies: Sequence[str]) -> Mapping[str, np.ndarray]:
        """The predictions under each of the `remedies`."""
        return {name: self._answer(name) for name in remedies}

    @cached_property
    def undone(self) -> Examples:
        """With all undone that can be."""
        examples = self._examples
        target = self.fit.spec.target
        asked = [target.entity_table, target.item_table or ""]
        columns = self.fit.plain.schema.columns
        breaks = tuple(self._breaks)
        # For the next chunk. What is kept holds the breaks, so that no others can take their ids.
        _, source = examples.source.memo.get(
            ("undone", self.fit.plain.key, *map(id, breaks)),
            lambda: (breaks, undone(examples.source, breaks, asked, columns)),
        )
        examples = replace(examples, source=source, lost=self._lost(self._breaks))
        self._inherit_labels(examples)
        return examples

    def _inherit_labels(self, examples: Examples) -> None:
        if query := self.fit.plain.schema.label_query:
            examples.label_history(query).inherit(self._before.label_history(query), self._since)

    def _answer(self, remedy: str) -> np.ndarray:
        predict = self.fit.predict
        if remedy == "none":
            return predict(self._examples)
        if remedy == "undo":
            return predict(self.undone)
        if remedy == "fill":
            lost = self._lost([each for each in self._breaks if not self._can_be_filled(each)])
            filling = self.fit.filling(self._since)
            return predict(replace(self.undone, preprocessor=filling, lost=lost))
        rows, times, _ = self._examples.queries
        window = self.fit.plain.schema.window
        step = _WEEK if window < _WEEK else DAY  # to the same weekday
        starts = np.array([each.since for each in self._breaks])
        since = starts[starts >= starts.max() - window].min()  # older breaks are lived with
        back = step * ((since - times).clip(max=0) // step)
        examples = self._before if since == self._since else self.undone
        earlier = replace(examples, queries=ask(rows, times + back))
        predictions = predict(earlier)
        if (is_new := earlier.not_yet_created).any():
            predictions[is_new] = predict(self.undone)[is_new]
        return predictions

    def _can_be_filled(self, each: Break) -> bool:
        kind = self.fit.plain.schema.kinds[each.table].get(each.column or "")
        return kind in ("numerical", "categorical") and not each.is_exact

    def _lost(self, breaks: Sequence[Break]) -> tuple[int, ...]:
        """Times in every window in which the labels would read what the `breaks` took."""
        schema = self.fit.plain.schema
        if not schema.label_query:
            return ()
        horizon = int(self._examples.queries.horizons.max())
        times: set[int] = set()
        for each in breaks:
            if (
                each.spoils(schema.label_query.manifest, self._examples.source)
                and not each.is_exact
            ):
                # A window that only touches the break keeps its label.
                margin = schema.window // 10
                first = each.since + margin
                last = min(each.until, horizon) - margin
                times.update(range(first, last, schema.window // 2), [last][: first < last])
        return tuple(sorted(times))
