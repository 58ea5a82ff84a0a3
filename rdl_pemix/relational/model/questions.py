"""What a saved model can be asked about a data set, as the inputs that its method reads."""

from dataclasses import replace
from datetime import date
from functools import cached_property

import numpy as np

from rdl_pemix.context.derived import Derived
from rdl_pemix.context.planning import check_database, readable
from rdl_pemix.context.visibility import ask
from rdl_pemix.database.filled import refuse_leaks
from rdl_pemix.database.folder import DatasetLike, TaskLike, open_folder
from rdl_pemix.database.labels import SPLITS, Coding, Labels
from rdl_pemix.database.tables import read_for_model
from rdl_pemix.database.tasks import Task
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
        self._reference = task
        target = spec.target
        self.folder = open_folder(dataset, task)
        self.whole = read_for_model(self.folder)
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
    def task(self) -> Task:
        spec = self.spec
        task = Task(self.folder, self.whole, self.folder.find_task(self._reference or spec.task))
        if task.target != spec.target:
            raise InputError(
                f"The model predicts {spec.target}, but {task.path} defines {task.target}."
            )
        sql = corrected(task.manifest).sql or ""
        if task.window != spec.database.window or (spec.sql or sql).split() != sql.split():
            warn(
                f"The task in {task.path} has another window or other SQL than the one that the "
                "model was trained on. Its labels may answer another question."
            )
        task.coding = Coding(classes=spec.output.classes, multi_hot=task.coding.multi_hot)
        task.warn_if_stale(task.read("val"))
        return task

    @property
    def has_task(self) -> bool:
        """Newer tables need none to be predicted on."""
        try:
            return bool(self._reference or self.folder.find_task(self.spec.task))
        except InputError:
            return False

    def of_split(self, split: str, protocol: str = "rolling") -> tuple[Inputs, Labels]:
        """The rows of the task's table, in its order."""
        require_known(split, SPLITS, "split")
        self.task.refuse_leaks()
        labels = self.task.labels(split)
        return self.inputs(labels.rows, labels.times, protocol, split), labels

    def at(self, at: str | date | None, protocol: str = "rolling") -> Inputs:
        """All entities that exist at a time or, to autocomplete, the rows whose cell is NULL."""
        label_time = self.spec.label_time or self.folder.val_time
        rows, times = open_rows(self.whole, self.spec, at, label_time)
        if at is not None and self.whole.is_dated and times.max() < self.whole.now():
            refuse_leaks(self.folder.path, int(times.max()), ())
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
            until = self.folder.val_time if split == "val" else self.folder.test_time
        asked = ask(rows, times, until)
        if self.spec.database.past_labels:
            last = int(asked.horizons.max())
            past = labels_before_split(self.task, split) if split else labels_until(self.task, last)
        return Inputs(self._data, self._basis, asked, past)
