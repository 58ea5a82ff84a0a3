"""A trained model: its predictions, and its files."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rdl_pemix.context.derived import Derived
from rdl_pemix.context.planning import check_database, readable
from rdl_pemix.context.visibility import ask
from rdl_pemix.database.folder import DatasetLike, Folder, TaskLike, open_folder
from rdl_pemix.database.labels import SPLITS, Coding
from rdl_pemix.database.tables import Database, read_database
from rdl_pemix.database.tasks import Task
from rdl_pemix.database.times import NEVER
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.imputing.repair import Repair
from rdl_pemix.relational.examples import Examples
from rdl_pemix.relational.inputs import Inputs
from rdl_pemix.relational.model.files import read_model, write_model
from rdl_pemix.relational.model.guard import guard
from rdl_pemix.relational.model.open_rows import open_rows
from rdl_pemix.relational.model.past_labels import labels_before_split, labels_until
from rdl_pemix.relational.model.prediction_table import prediction_table
from rdl_pemix.relational.model.spec import ModelSpec, Result
from rdl_pemix.relational.predictors.method import Method, Resources
from rdl_pemix.relational.predictors.named import NAMES, MethodLike, resolve_again
from rdl_pemix.relational.settings import PROTOCOLS
from rdl_pemix.report.scores import run_html

_REPAIR = "repair/"


class Model:
    """A trained model, as `train` and `load` return it."""

    def __init__(self, spec: ModelSpec, method: Method, repair: Repair | None) -> None:
        self._spec, self._method = spec, method
        self._basis = replace(spec.basis, repair=repair)

    def __repr__(self) -> str:
        return f"<Model {self._spec.method} for {self._spec.task}>"

    def _repr_html_(self) -> str:
        return run_html(self.result.model_dump())

    @property
    def result(self) -> Result:
        """The scores and costs of the run that trained this model."""
        assert self._spec.result is not None
        return self._spec.result

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write a folder of safetensors and JSON."""
        repair = self._basis.repair.state() if self._basis.repair else {}
        state = self._method.state() | {_REPAIR + name: value for name, value in repair.items()}
        write_model(path, overwrite, self._spec, state)

    def predict(
        self,
        dataset: DatasetLike,
        *,
        split: str | None = None,
        at: str | date | None = None,
        protocol: str = "rolling",
        task: TaskLike | None = None,
        probabilities: bool = False,
        strict: bool = False,
    ) -> pd.DataFrame:
        """A table of entity, time and prediction. `probabilities` adds a column for each class.

        With `split`, the rows are those of the task's table, in its order; `task` says where that
        is if it has moved. Otherwise they are all entities that exist `at` a time, by default the
        first one after the latest event or, to autocomplete, the rows whose cell is NULL.
        The `frozen` protocol hides rows after the test cut, or after the validation cut for `val`.
        A column that has drifted since training is warned of, or with `strict` refused.
        """
        parts = self._tables(dataset, split, at, protocol, task, probabilities, strict)
        return pd.concat(parts, ignore_index=True)

    def _tables(
        self,
        dataset: DatasetLike,
        split: str | None,
        at: str | date | None,
        protocol: str,
        reference: TaskLike | None,
        probabilities: bool,
        strict: bool,
    ) -> Iterator[pd.DataFrame]:
        """The predictions, a chunk at a time."""
        spec, target = self._spec, self._spec.target
        require_known(protocol, PROTOCOLS, "protocol")
        if split is not None and at is not None:
            raise InputError("Give a split or a time to predict at, not both.")
        if split is not None:
            require_known(split, SPLITS, "split")
        if probabilities and not spec.output.classes:
            raise InputError("--probabilities is for tasks with named classes.")
        folder = open_folder(dataset, reference)
        whole = read_database(folder)
        database = readable(whole, target, spec.database.hidden_keys)
        check_database(database, spec.database)
        for name in filter(None, (target.entity_table, target.item_table)):
            if database.tables[name].ids is None and not target.autocomplete:
                raise InputError(f"The entity table {name!r} has no pkey.")

        if split or spec.database.past_labels:
            task = self._task(folder, whole, reference)
        if split:
            labels = task.labels(split)
            rows, times = labels.rows, labels.times
        else:
            rows, times = open_rows(whole, spec, at, spec.label_time or folder.val_time)
        until, past = NEVER, None
        if protocol == "frozen" and target.time_col:
            until = folder.val_time if split == "val" else folder.test_time
        asked = ask(rows, times, until)
        if spec.database.past_labels:
            last = int(asked.horizons.max())
            past = labels_before_split(task, split) if split else labels_until(task, last)
        everything = Inputs(Derived(database), self._basis, asked, past)
        guard(spec, everything, strict)
        for inputs in everything.chunks():
            found = self._method.predict(Examples(inputs))
            if not np.isfinite(found).all():
                raise InputError(
                    "The model predicts NaN, so it is damaged. Copy or train it again."
                )
            found = spec.calibration.apply(found) if spec.calibration else found
            yield prediction_table(database, spec, inputs.asked, found, probabilities)

    def _task(self, folder: Folder, database: Database, reference: TaskLike | None) -> Task:
        task = Task(folder, database, folder.find_task(reference or self._spec.task))
        if task.target != self._spec.target:
            raise InputError(
                f"The model predicts {self._spec.target}, but {task.path} defines {task.target}."
            )
        task.coding = Coding(classes=self._spec.output.classes, multi_hot=task.coding.multi_hot)
        task.warn_if_stale(task.read("val"))
        return task


def load(path: str | Path, *, device: str = "auto", method: MethodLike | None = None) -> Model:
    """Open a model that `Model.save` or `rdl-pemix train --out` wrote.

    Loading runs no code from the folder or named in it. So if the model was trained with a class
    of your own, pass that `method` again, as you passed it to `train`.
    """
    spec, state = read_model(path)
    if method is None and (
        own := [name for name in _code_names(spec.method, spec.options) if ":" in name]
    ):
        raise InputError(
            f"{path} was trained with {' and '.join(own)}, and loading a model imports no code by "
            "itself. Name the method again: --method, or method= in Python."
        )
    if method is None:
        require_known(spec.method, NAMES, "method", str(path))
    template = resolve_again(spec.method if method is None else method, spec.options)
    fitted = template.fresh(Resources(device))
    try:
        then, now = (
            _code_names(spec.method, spec.options),
            _code_names(template.name, template.options),
        )
        if list(map(_bare, then)) != list(map(_bare, now)):
            raise ValueError(f"it is of {' with '.join(then)}, not of {' with '.join(now)}")
        of_repair = {
            name.removeprefix(_REPAIR): state.pop(name)
            for name in list(state)
            if name.startswith(_REPAIR)
        }
        fill = spec.settings.fill
        repair = (
            None if fill == "none" else Repair.restore(of_repair, spec.database, spec.target, fill)
        )
        fitted.restore(state, spec.basis)
    except InputError:
        raise
    except (KeyError, ValueError) as error:
        raise InputError(f"The weights in {path} do not belong to its method: {error}.") from error
    return Model(spec, fitted, repair)


def _code_names(method: str, options: dict[str, Any]) -> list[str]:
    """A user's class or, for one of ours, its name and those of its parts."""
    return [method] if ":" in method else [method, *map(str, options.values())]


def _bare(name: str) -> str:
    """A class may have moved to another module since, as from a script's __main__."""
    return name.rpartition(":")[2]
