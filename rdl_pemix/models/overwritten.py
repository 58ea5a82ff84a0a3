"""Finding the columns of an export that were overwritten after their row's time.

Such a column holds each training example's future, and no future at the time of the export. So
quick trees gain by it, and those with it and without it agree on average in the past but part at
the export. A column that was known in advance shows the gain without that gap.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from rdl_pemix.context.identities import running_totals
from rdl_pemix.context.planning import Outline, fit_schema, outline_of
from rdl_pemix.data.dataset import Task
from rdl_pemix.data.manifests import SPLITS
from rdl_pemix.data.tables import Database
from rdl_pemix.data.visibility import Queries, ask
from rdl_pemix.errors import InputError, listed, require_known, warn
from rdl_pemix.models.estimators.trees import load_lightgbm
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.settings import make_settings
from rdl_pemix.tasks.bound_task import BoundTask
from rdl_pemix.tasks.forecast import for_all_entities
from rdl_pemix.tasks.labels import Labels
from rdl_pemix.tasks.periods import prediction_time

_MOST_ROWS = 10_000
_FEWEST_ROWS = 100
_ROUNDS = 40
_OPTIONS = {
    "objective": "l2",
    "learning_rate": 0.15,
    "num_leaves": 15,
    "min_data_in_leaf": 40,
    "feature_fraction": 0.5,
    "max_bin": 31,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_SMALLEST_GAIN = 0.02  # a table's share of the trees' gains, for it to be tested


class _Evidence(NamedTuple):
    saving: float  # the share of the validation loss that some columns save
    gap: float  # by how many of the label's deviations they move the mean prediction at the export


_ACCUSING = _Evidence(0.01, 0.06)
_LINGERING = _Evidence(0.01, 0.04)  # among columns of which one is overwritten


class _Fit(NamedTuple):
    val: np.ndarray
    export: np.ndarray
    gains: dict[str, float]  # by TABLE.COLUMN, as shares


def find_overwritten(
    task: BoundTask,
    database: Database,
    labels: Mapping[str, Labels],
    outline: Outline,
    keep: Collection[str],
) -> list[str]:
    """Each overwritten TABLE.COLUMN of the `database` that methods get, but those to `keep`.

    It says what it found, and reads no test label. Raises InputError if such a column chooses the
    task's entities.
    """
    names = database.feature_names()
    for name in keep:
        require_known(name, names, "feature column", "--keep")
    if not (task.dataset.is_imported and task.target.time_col):
        return []
    suspects = {
        name: (table, column)
        for name, (table, column) in names.items()
        if name not in keep and column != database.tables[table].spec.time_col
    }
    _refuse_a_choice_by_the_future(task, database, suspects)
    suspects = {
        name: (table, column)
        for name, (table, column) in suspects.items()
        if outline.kinds[table].get(column) != "ignore"
    }
    totals = running_totals(database, set(suspects.values()))
    probe = _Probe.of(task, database, outline, labels) if suspects else None
    parting = probe.search(suspects, set(totals)) if probe else []
    found = sorted([*totals, *parting])
    if found:
        causes = [f"{name} follows {what}" for name, what in totals.items()]
        if parting:
            causes.append(f"{listed(parting)} foretold the past in a way that cannot hold today")
        seeming = probe.seeming_score(found) if probe else ""
        warn(
            f"Left out, since later changes put the future into past rows: {listed(found)}. "
            f"{'; '.join(causes)}.{seeming} If a column was known at its row's time, "
            "pass --keep TABLE.COLUMN."
        )
    return found


def _refuse_a_choice_by_the_future(
    task: BoundTask, database: Database, suspects: Mapping[str, tuple[str, str]]
) -> None:
    """Among the chosen entities such a column hardly varies, so it is tested on all of them."""
    if not task.manifest.entity_where or task.dataset.is_masked:
        return
    manifest, columns = for_all_entities(task.manifest, task.database)
    if not (columns := columns & suspects.keys()):
        return
    everyone = BoundTask(task.dataset, task.database, Task(manifest, {}))
    labels = {split: everyone.read(split) for split in SPLITS}
    labels["train"] = labels["train"].select(everyone.trainable(labels["train"]))
    outline = outline_of(everyone, {})
    for table, column in map(suspects.__getitem__, columns):
        if outline.kinds[table].get(column) == "ignore":  # hidden from models, yet it chooses
            del outline.kinds[table][column]
    found = set(running_totals(database, set(suspects.values())))
    if probe := _Probe.of(everyone, database, outline, labels):
        found.update(probe.search(suspects, found))
    if guilty := sorted(columns & found):
        raise InputError(
            f"--entity-where reads {listed(guilty)}, which is overwritten: today's value chooses "
            "whom the past is labelled for, so scores and predictions would be false. Choose by "
            "--active-days or by a column that never changes. If this one never does, pass --keep."
        )


class _Probe:
    """Quick trees on a sample, fitted without any set of columns."""

    def __init__(self, train: Examples, val: Examples, export: Examples) -> None:
        preprocessor = train.preprocessor
        self._task_type = preprocessor.task_type
        self._val_labels = val.labelled()
        self._train_values = train.labelled().values
        columns = map(preprocessor.column_of, preprocessor.example_features)
        self._sources = np.array(
            [
                f"{feature.table}.{column.name}" if column and not isinstance(feature, str) else ""
                for feature, column in zip(preprocessor.example_features, columns, strict=True)
            ]
        )
        # Averages of events drift and follow seasons, which would look like a gap at the export.
        self._cells = {f"{cell.table}.{cell.column}" for cell in preprocessor.cells}
        self._cells &= set(self._sources.tolist())
        self._train, self._val, self._export = (some.matrix() for some in (train, val, export))
        values = train.labelled().followed_by(self._val_labels).values
        numbers = next(iter(self._task_type.as_numbers(values, self._task_type.classes).values()))
        ranks = rankdata(numbers)  # so that a few large labels decide nothing
        targets = (ranks - ranks.mean()) / (ranks.std() or 1)
        self._train_targets, self._val_targets = np.split(targets, [len(train)])
        self._fits: dict[frozenset[str], _Fit] = {}

    @classmethod
    def of(
        cls, task: BoundTask, database: Database, outline: Outline, labels: Mapping[str, Labels]
    ) -> "_Probe | None":
        """None where there are too few examples to tell, or the task is no forecast."""
        train = labels["train"]
        val = labels["val"].select(task.trainable(labels["val"]))
        is_forecast = not (task.target.autocomplete or task.asks_at_own_time(train))
        if not (is_forecast and task.event_tables) or min(len(train), len(val)) < _FEWEST_ROWS:
            return None
        export = _at_the_export(task, labels["test"])
        if len(export.rows) < _FEWEST_ROWS:  # of so few entities, any column is an id
            return None
        settings = make_settings("default", text_dimensions=8)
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
        return cls(*(some.drawn(0, _MOST_ROWS) for some in parts))

    def search(self, suspects: Mapping[str, tuple[str, str]], known: set[str]) -> list[str]:
        """The overwritten among the `suspects`, beside those that are `known` to be.

        Leaks hide each other, so a table's columns are tested together, and then all columns are.
        """
        read = (suspects.keys() & self._cells) - known
        if not read or self._weigh(read, known).saving < _ACCUSING.saving:
            return []
        gains = self._fit(known).gains
        tables = sorted({suspects[name][0] for name in read})
        groups = [{name for name in read if suspects[name][0] == table} for table in tables]
        out = set(known)
        for group in [*groups, read]:
            rest = group - out
            matters = sum(gains.get(name, 0) for name in rest) >= _SMALLEST_GAIN
            if matters and self._reaches(_ACCUSING, rest, out):
                out |= self._narrow(rest, out)
        return sorted(out - known)

    def seeming_score(self, overwritten: Collection[str]) -> str:
        """A sentence with the trees' validation scores with those columns and without."""
        task_type = self._task_type
        if task_type.is_vector or task_type.top_k:
            return ""
        scores = []
        for out in (), overwritten:
            predictions = self._fit(out).val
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
            if not self._reaches(_LINGERING, {name}, out | set(taken) - {name}):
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
        # A column that follows a drift parts the fits on validation already.
        gap = min(abs(moves.mean()), abs(moves.mean() - np.mean(fits[0].val - fits[1].val)))
        is_chance = gap < 3 * moves.std() / len(moves) ** 0.5
        return _Evidence(1 - loss / (loss_without or np.inf), 0.0 if is_chance else gap)

    def _fit(self, out: Collection[str]) -> _Fit:
        key = frozenset(out)
        if key not in self._fits:
            lightgbm = load_lightgbm()
            used = np.flatnonzero(~np.isin(self._sources, list(key)))
            # One constant feature, for a task that has no other.
            train, val, export = (
                np.pad(matrix[:, used], [(0, 0), (0, 1)])
                for matrix in (self._train, self._val, self._export)
            )
            trees = lightgbm.train(_OPTIONS, lightgbm.Dataset(train, self._train_targets), _ROUNDS)
            shares = trees.feature_importance("gain")[:-1]
            shares /= shares.sum() or 1
            sources = self._sources[used]
            gains = {name: shares[sources == name].sum() for name in set(sources)}
            self._fits[key] = _Fit(
                val=trees.predict(val, num_threads=1),
                export=trees.predict(export, num_threads=1),
                gains=gains,
            )
        return self._fits[key]


def _at_the_export(task: BoundTask, test: Labels) -> Queries:
    """The examples that have no future yet. Of the `test`, only rows and times are read."""
    label_time = int(test.times.max(initial=task.test_time))
    moment = prediction_time(
        task.event_tables, task.entities, label_time, task.window, task.dataset.written_at
    )
    rows = task.query_at(np.array([moment])).rows if task.has_query else test.rows[:0]
    if len(rows) < _FEWEST_ROWS:  # who gets a label depends on the future
        rows = np.unique(test.rows[test.times > label_time - task.window])
    return ask(rows, np.full(len(rows), moment))
