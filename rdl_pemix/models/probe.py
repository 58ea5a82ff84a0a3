"""Quick trees that tell whether a column held the future of past examples.

Such a column holds each training example's future, and no future at the time of the export. So
the trees gain by it, and those with it and without it agree on average in the past but part at the
export. A column that was known in advance shows the gain without that gap.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.stats import rankdata

from rdl_pemix.context.cells import days_until
from rdl_pemix.context.planning import Outline, fit_schema
from rdl_pemix.data.recording import recording_of
from rdl_pemix.data.tables import Database
from rdl_pemix.data.visibility import Queries, ask
from rdl_pemix.models.estimators.trees import QUICK_TREES, load_lightgbm
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.settings import make_settings
from rdl_pemix.tasks.bound_task import BoundTask
from rdl_pemix.tasks.labels import Labels
from rdl_pemix.tasks.periods import prediction_time

_MOST_ROWS = 10_000
_FEWEST_ROWS = 100
_ROUNDS = 30
_OPTIONS = QUICK_TREES | {"learning_rate": 0.2, "min_data_in_leaf": 40, "feature_fraction": 0.5}
_PLAIN_GAP = 0.12
_OWN_SHARE = 0.4  # of a smaller gap, that the columns' own cells must account for
_PERIOD_ROWS = 200
_BEYOND_SEASONS = 1.5  # times the widest gap of any earlier period
_AHEAD = " (read in advance)"  # ends the source of a date's second feature
_SMALLEST_GAIN = 0.02  # a table's share of the trees' gains, for it to be tested


class _Evidence(NamedTuple):
    saving: float  # the share of the validation loss that some columns save
    gap: float  # by how many of the label's deviations they move the mean prediction at the export


_ACCUSING = _Evidence(0.01, 0.06)
_LINGERING = _Evidence(0.01, 0.02)  # among columns of which one is overwritten
_CLEARING = _Evidence(0.01, 0.04)  # a date that saves more, with less of a gap, is read in advance


class _Fit(NamedTuple):
    trees: Any
    val: np.ndarray
    periods: np.ndarray  # the mean prediction in each period of training and validation
    export: np.ndarray
    gains: dict[str, float]  # by TABLE.COLUMN, as shares


class Probe:
    """Quick trees on a sample, fitted without any set of columns, each named TABLE.COLUMN.

    The `steady` columns are taken not to follow seasons. Others are tested only if the examples at
    the `export` are `like_the_rest`. The entity's `dates` may be known ahead.
    """

    def __init__(
        self,
        train: Examples,
        val: Examples,
        export: Examples,
        steady: set[str],
        dates: Mapping[str, pa.Array],
        like_the_rest: bool,
    ) -> None:
        preprocessor = train.preprocessor
        self._task_type = preprocessor.task_type
        self._val_labels = val.labelled()
        self._train_values = train.labelled().values
        columns = map(preprocessor.column_of, preprocessor.example_features)
        sources = [
            f"{feature.table}.{column.name}" if column and not isinstance(feature, str) else ""
            for feature, column in zip(preprocessor.example_features, columns, strict=True)
        ]
        self._ahead = {name: name + _AHEAD for name in dates}
        self._sources = np.array([*sources, *self._ahead.values(), ""])
        self._steady = steady
        self._testable = set(sources) if like_the_rest else steady & set(sources)
        matrices = [_matrix(some, dates.values()) for some in (train, val, export)]
        self._past = np.concatenate(matrices[:2])
        self._export = matrices[2]
        times = np.append(train.queries.times, val.queries.times)
        starts = np.searchsorted(np.sort(times), times).clip(max=len(times) - _PERIOD_ROWS)
        self._periods = np.unique(starts // _PERIOD_ROWS, return_inverse=True)[1]
        values = train.labelled().followed_by(self._val_labels).values
        numbers = next(iter(self._task_type.as_numbers(values, self._task_type.classes).values()))
        ranks = rankdata(numbers)  # so that a few large labels decide nothing
        targets = (ranks - ranks.mean()) / (ranks.std() or 1)
        self._train_targets, self._val_targets = np.split(targets, [len(train)])
        self._dataset = load_lightgbm().Dataset(matrices[0], self._train_targets, params=_OPTIONS)
        self._fits: dict[frozenset[str], _Fit] = {}

    @classmethod
    def of(
        cls,
        task: BoundTask,
        database: Database,
        outline: Outline,
        labels: Mapping[str, Labels],
        dates: Mapping[str, pa.Array],
    ) -> "Probe | None":
        """None where there are too few examples to tell, or nothing lies in their future."""
        train = labels["train"]
        val = labels["val"].select(task.trainable(labels["val"]))
        too_few = min(len(train), len(val)) < _FEWEST_ROWS
        if too_few or task.target.autocomplete or not task.event_tables:
            return None
        own_time = task.asks_at_own_time(train)
        export, like_the_rest = _newest_rows(task), True
        if not own_time:
            export, like_the_rest = _at_the_export(task, labels["test"])
        if len(export.rows) < _FEWEST_ROWS:  # of so few entities, any column is an id
            return None
        settings = make_settings("default", text_dimensions=8, window_reach=1)
        # An entity's items would cost much, and say no more than their number does.
        target = task.target.model_copy(update={"item_table": None})
        schema = fit_schema(database, outline._replace(target=target), task.val_time, settings)
        task_type = task.task_type.fitted(train.values, task.coding, settings)
        preprocessor = Preprocessor.fit(
            database, schema, target, task_type, task.val_time, settings
        )
        parts = [
            Examples(preprocessor, database, ask(x.rows, x.times), None, x.values)
            for x in (train, val)
        ]
        parts.append(replace(parts[0], queries=export, values=None))
        # Events, and new rows, drift and follow seasons. The same entities asked again do not.
        steady = set(task.dataset.changing_columns)
        if not own_time:
            steady |= {(cell.table, cell.column or "") for cell in preprocessor.cells}
        past, recent, newest = (some.drawn(0, _MOST_ROWS) for some in parts)
        return cls(past, recent, newest, set(map(".".join, steady)), dates, like_the_rest)

    def search(self, suspects: Mapping[str, tuple[str, str]], known: set[str]) -> list[str]:
        """The overwritten among the `suspects`, beside those that are `known` to be.

        Leaks hide each other, so a table's columns are tested together, and then all columns are.
        """
        hidden = known | set(self._ahead.values())
        read = (suspects.keys() & self._testable) - known
        if not read:
            return []
        out = set(hidden)
        for kind in read & self._steady, read - self._steady:
            tables = sorted({suspects[name][0] for name in kind})
            groups = [{name for name in kind if suspects[name][0] == table} for table in tables]
            for group in [*groups, kind]:
                rest = group - out
                gains = self._fit(out).gains
                matters = sum(gains.get(name, 0) for name in rest) >= _SMALLEST_GAIN
                if matters and self._reaches(_ACCUSING, rest, out):
                    out |= self._narrow(rest, out)
        return sorted(out - hidden)

    def known_in_advance(self, overwritten: Collection[str]) -> list[str]:
        """Those of its dates that help when read before they have passed, and leave no gap."""
        out = {*overwritten, *self._ahead.values()}
        known = []
        for name, ahead in self._ahead.items():
            if name not in overwritten:
                self._steady.add(ahead)  # no season excuses a gap here
                saving, gap = self._weigh({ahead}, out - {ahead})
                if saving >= _CLEARING.saving and gap < _CLEARING.gap:
                    known.append(name)
        return known

    def seeming_score(self, overwritten: Collection[str]) -> str:
        """A sentence with the trees' validation scores with those columns and without."""
        task_type = self._task_type
        if task_type.is_vector or task_type.top_k:
            return ""
        scores = []
        for out in (), overwritten:
            predictions = self._fit({*out, *self._ahead.values()}).val
            if task_type.is_number:
                ordered = np.sort(self._train_targets), np.sort(self._train_values)
                predictions = np.interp(predictions, *ordered)
            scores.append(task_type.metric.score(self._val_labels, predictions) or 0.0)
        return (
            f" With them, quick trees would seem to reach {task_type.metric.title} {scores[0]:.3f} "
            f"on validation, against {scores[1]:.3f} without."
        )

    def _narrow(self, group: set[str], out: set[str]) -> set[str]:
        """Take out the most used column until the rest are harmless, then put back the harmless."""
        taken: list[str] = []
        while group - set(taken) and self._reaches(
            _LINGERING, group - set(taken), out | set(taken)
        ):
            gains = self._fit(out | set(taken)).gains
            taken.append(max(sorted(group - set(taken)), key=lambda name: gains.get(name, 0)))
        for name in list(taken):
            others = set(taken) - {name}
            if not self._reaches(_LINGERING, group - others, out | others):
                taken.remove(name)
        return set(taken)

    def _reaches(self, bar: _Evidence, columns: set[str], out: set[str]) -> bool:
        evidence = self._weigh(columns, out)
        return evidence.saving >= bar.saving and evidence.gap >= bar.gap

    def _weigh(self, columns: set[str], out: set[str]) -> _Evidence:
        """What the `columns` do for trees that lack those which are `out`."""
        fits = self._fit(out), self._fit(out | columns)
        loss, loss_without = (np.mean((fit.val - self._val_targets) ** 2) for fit in fits)
        moves = fits[0].export - fits[1].export
        if not moves.any():
            return _Evidence(0.0, 0.0)
        # A column that follows a drift parts the fits on validation too, but towards the labels.
        missed = np.mean(self._val_targets - fits[1].val)
        drift = np.clip(np.mean(fits[0].val - fits[1].val), min(missed, 0), max(missed, 0))
        gap = min(abs(moves.mean()), abs(moves.mean() - drift))
        is_chance = gap < 3 * moves.std() / len(moves) ** 0.5
        widest = np.abs(fits[0].periods - fits[1].periods).max()
        is_season = not columns <= self._steady and gap < _BEYOND_SEASONS * widest
        saving = 1 - loss / (loss_without or np.inf)
        # Two fits also part a little by noise, but then the cells themselves are as they were.
        is_noise = gap < _PLAIN_GAP and self._shift(fits[0], columns) / moves.mean() < _OWN_SHARE
        return _Evidence(saving, 0.0 if is_chance or is_season or is_noise else gap)

    def _shift(self, fit: _Fit, columns: set[str]) -> float:
        """How far today's cells move the mean prediction from where training's would put it."""
        rng = np.random.default_rng(0)
        places = np.isin(self._sources, list(columns))
        means = []
        for cells in self._export, self._past[: len(self._train_targets)]:
            mixed = self._export.copy()
            mixed[:, places] = rng.choice(cells[:, places], len(mixed))
            means.append(fit.trees.predict(mixed, num_threads=1).mean())
        return float(means[0] - means[1])

    def _fit(self, out: Collection[str]) -> _Fit:
        key = frozenset(out)
        if key not in self._fits:
            used = np.flatnonzero(~np.isin(self._sources, list(key)))
            options = _OPTIONS | {"interaction_constraints": [used.tolist()]}
            trees = load_lightgbm().train(options, self._dataset, _ROUNDS)
            past = trees.predict(self._past, num_threads=1)
            shares = trees.feature_importance("gain")
            shares /= shares.sum() or 1
            gains = {name: shares[self._sources == name].sum() for name in set(self._sources[used])}
            self._fits[key] = _Fit(
                trees=trees,
                val=past[len(self._train_targets) :],
                periods=np.bincount(self._periods, past) / np.bincount(self._periods),
                export=trees.predict(self._export, num_threads=1),
                gains=gains,
            )
        return self._fits[key]


def _matrix(examples: Examples, dates: Iterable[pa.Array]) -> np.ndarray:
    """The features, the days until each of the `dates`, and a constant in case that is all."""
    rows, times, _ = examples.queries
    ahead = (days_until(cells, rows, times) for cells in dates)
    return np.column_stack([examples.matrix(), *ahead, np.zeros(len(rows), np.float32)])


def _newest_rows(task: BoundTask) -> Queries:
    """Of a question about each row at its own time, those that have had the least future."""
    entities = task.entities
    end = recording_of(entities, task.dataset.written_at).last
    rows = entities.known_before(end + 1)[-_PERIOD_ROWS:]
    return ask(rows, entities.known_from[rows])


def _at_the_export(task: BoundTask, test: Labels) -> tuple[Queries, bool]:
    """The examples that have no future yet, and whether the task chose them as it does all others.

    Of the `test`, only rows and times are read.
    """
    label_time = int(test.times.max(initial=task.test_time))
    moment = prediction_time(
        task.event_tables, task.entities, label_time, task.window, task.dataset.written_at
    )
    rows = task.query_at(np.array([moment])).rows if task.has_query else test.rows[:0]
    is_chosen = len(rows) >= _FEWEST_ROWS
    if not is_chosen:  # who gets a label depends on the future
        rows = np.unique(test.rows[test.times > label_time - task.window])
    rows = rows[~task.entities.is_deleted[rows]]
    return ask(rows, np.full(len(rows), moment)), is_chosen
