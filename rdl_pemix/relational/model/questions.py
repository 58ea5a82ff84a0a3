"""What a saved model can be asked about a data set, as the inputs that its method reads."""

from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import cached_property

import numpy as np

from rdl_pemix.context.derived import Derived
from rdl_pemix.context.planning import check_database, readable
from rdl_pemix.context.visibility import ask
from rdl_pemix.database.bound_task import BoundTask
from rdl_pemix.database.filled import refuse_leaks
from rdl_pemix.database.labels import Coding, Labels
from rdl_pemix.database.manifests import SPLITS, TaskManifest
from rdl_pemix.database.opening import DatasetLike, TaskLike, open_dataset, open_together
from rdl_pemix.database.tables import read_for_model
from rdl_pemix.database.task import Task
from rdl_pemix.database.times import DAY, NEVER
from rdl_pemix.database.written_forecast import corrected
from rdl_pemix.errors import InputError, require_known, warn
from rdl_pemix.imputing.repair import Repair
from rdl_pemix.relational.inputs import Inputs
from rdl_pemix.relational.model.concealment import revealed
from rdl_pemix.relational.model.open_rows import open_rows
from rdl_pemix.relational.model.past_labels import labels_before_split, labels_until
from rdl_pemix.relational.model.spec import ModelSpec
from rdl_pemix.relational.settings import PROTOCOLS


class Questioner:
    """A data set that has been checked against a model. `task` says where its task has moved.

    Its own `spec` has the values that the model's conceals, as far as the data set holds them.
    """

    def __init__(
        self,
        spec: ModelSpec,
        repair: Repair | None,
        dataset: DatasetLike,
        task: TaskLike | None = None,
    ) -> None:
        target = spec.target
        self._given_task = None
        if task is None:
            self.dataset = open_dataset(dataset, spec.split_times)
        else:
            self.dataset, self._given_task = open_together(dataset, task)
        self.whole = read_for_model(self.dataset)
        self.database = readable(self.whole, target, spec.database.hidden_keys)
        check_database(self.database, spec.database)
        for name in filter(None, (target.entity_table, target.item_table)):
            if self.database.tables[name].ids is None and not target.autocomplete:
                raise InputError(f"The entity table {name!r} has no pkey.")
        self._data = Derived(self.database)
        self.spec = revealed(spec, self.whole)
        if repair:  # it reads and writes categories by name
            repair = Repair.restore(repair.state(), self.spec.database, target, spec.settings.fill)
        self._basis = replace(self.spec.basis, repair=repair)

    @cached_property
    def task(self) -> BoundTask:
        spec = self.spec
        task = BoundTask(self.dataset, self.whole, self._unbound_task())
        if task.target != spec.target:
            raise InputError(
                f"The model predicts {spec.target}, but {task.location} defines {task.target}."
            )
        sql = corrected(task.manifest).sql or ""
        if task.window != spec.database.window or (spec.sql or sql).split() != sql.split():
            warn(
                f"The task in {task.location} has another window or other SQL than the one that "
                "the model was trained on. Its labels may answer another question."
            )
        task.coding = Coding(classes=spec.output.classes, multi_hot=task.coding.multi_hot)
        task.warn_if_stale(task.read("val"))
        return task

    @property
    def has_task(self) -> bool:
        """Newer tables need none to be predicted on."""
        try:
            return bool(self._unbound_task())
        except InputError:
            return False

    def _unbound_task(self) -> Task:
        """The one that was given, or else the model's own: with the labels that the data set stores
        for it, if it does."""
        if self._given_task:
            return self._given_task
        definition = self.spec.definition
        # A user's own labels are not saved with a model, and masked cells would make false ones.
        if not definition or not definition.labels_follow_from_tables or self.dataset.is_masked:
            return self.dataset.find_task(self.spec.task)
        with suppress(InputError):
            stored = self.dataset.find_task(self.spec.task)
            if _question(stored.manifest) == _question(definition):
                return stored
        return Task(definition, {})

    def of_split(self, split: str, protocol: str = "rolling") -> tuple[Inputs, Labels]:
        """The rows of the task's table, in its order."""
        require_known(split, SPLITS, "split")
        self.task.refuse_leaks()
        labels = self.task.labels(split)
        return self.inputs(labels.rows, labels.times, protocol, split), labels

    def at(self, at: str | date | None, protocol: str = "rolling") -> Inputs:
        """All entities that exist at a time or, to autocomplete, the rows whose cell is NULL."""
        label_time = self.spec.label_time or self.dataset.val_time
        rows, times = open_rows(self.whole, self.spec, at, label_time, self.dataset.written_at)
        if at is not None and self.whole.is_dated and times.max() < self.whole.now():
            refuse_leaks(self.dataset.provenance, int(times.max()), ())
        return self.inputs(rows, times, protocol)

    def about(self, rows: np.ndarray, at: str | date | None) -> Inputs:
        """Some entities, at the times that `at` would ask about them."""
        entities = self.whole.tables[self.spec.target.entity_table]
        if self.spec.target.autocomplete:
            if at is not None:
                raise InputError("A cell is filled in as of its own row's time, so leave out --at.")
            times = np.full(len(rows), self.whole.now())
            times = times if entities.time is None else entities.time[rows]
        else:
            times = np.full(len(rows), self.at(at).asked.times[0])
        if entities.time is not None and ((entities.time[rows] > times) | (times == NEVER)).any():
            raise InputError(f"That row of {entities.name} does not exist yet at that time.")
        return self.inputs(rows, times, "rolling")

    def new_labels(self) -> Labels:
        """Those that have come true since the end of the data that the model was trained on."""
        task, spec = self.task, self.spec
        labels = task.read("val").followed_by(task.read("test"))
        if spec.data_until is None or spec.target.time_col is None:
            return labels.select(np.zeros(0, int))
        if task.has_query:
            step = int(np.gcd(task.window, DAY))  # the time of day stays that of training
            first = spec.data_until + ((spec.label_time or 0) - spec.data_until) % step
            if len(times := task.closed_windows(first)):
                return task.labels_at(times)
            return labels.select(np.zeros(0, int))
        labels = task.read("train").followed_by(labels)
        return labels.select(labels.known & (labels.times > spec.data_until))

    def inputs(
        self, rows: np.ndarray, times: np.ndarray, protocol: str, split: str | None = None
    ) -> Inputs:
        require_known(protocol, PROTOCOLS, "protocol")
        until, past = NEVER, None
        if protocol == "frozen" and self.spec.target.time_col:
            until = self.dataset.val_time if split == "val" else self.dataset.test_time
        asked = ask(rows, times, until)
        if self.spec.database.past_labels:
            last = int(asked.horizons.max())
            past = labels_before_split(self.task, split) if split else labels_until(self.task, last)
        return Inputs(self._data, self._basis, asked, past)


def _question(manifest: TaskManifest) -> tuple[object, ...]:
    """What decides a task's labels."""
    sql = (corrected(manifest).sql or "").split()
    return manifest.kind, manifest.entity_table, manifest.target_col, manifest.timedelta, sql
