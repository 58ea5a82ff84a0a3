"""A trained model: its predictions, and its files."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rdl_pemix.access import Access
from rdl_pemix.data.dataset import Task
from rdl_pemix.datasets.opening import DatasetLike, TaskLike
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.imputing.repair import Repair
from rdl_pemix.models import evaluation, explanation
from rdl_pemix.models.estimators.methods import NAMES, MethodLike, resolve_again
from rdl_pemix.models.estimators.protocol import Method, Resources, State
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.files import read_model, write_model
from rdl_pemix.models.guard import guard
from rdl_pemix.models.inputs import Inputs
from rdl_pemix.models.model_input import ModelInput, in_population, warn_of_idle
from rdl_pemix.models.prediction_table import Extras, label_column, prediction_table
from rdl_pemix.models.spec import ModelSpec, Result
from rdl_pemix.report.models import Evaluation, Explanation
from rdl_pemix.report.progress import Progress
from rdl_pemix.report.scores import run_html

_REPAIR = "repair/"
_FIRST_FIT = "first fit/"


class Model:
    """A trained model, as `train` and `load` return it."""

    def __init__(
        self,
        spec: ModelSpec,
        method: Method,
        repair: Repair | None,
        access: Access,
        task: Task | None,
        first_fit: "Model | None" = None,
    ) -> None:
        self._spec = spec
        self._method = method
        self._repair = repair
        self._access = access  # to the data that it was trained on
        self._task = task  # with its labels, if it has no folder to find them in
        self._first_fit = first_fit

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
        """Write a folder of safetensors and JSON. Ids and personal values are in it as digests."""
        first_fit = self._first_fit._spec if self._first_fit else None
        spec = self._spec.model_copy(update={"first_fit": first_fit})
        write_model(path, overwrite, spec, self._state(), self._access)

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
        label: bool = False,
        interval: float | None = None,
        population: str = "all",
    ) -> pd.DataFrame:
        """A table of entity, time and prediction. `probabilities` adds a column for each class.

        With `split`, the rows are those of the task's table, in its order; `task` says where that
        is if it has moved. Otherwise they are all entities that exist `at` a time, by default the
        first one after the latest event or, to autocomplete, the rows whose cell is NULL.
        A final model answers for a split that it has learned as it did when it was scored.
        The `frozen` protocol hides rows after the test cut, or after the validation cut for `val`.
        A column that has drifted since training is warned of, or with `strict` refused.

        `label` adds a split's true values, and `interval` a regression's range of that level.
        `population` can `flag` the entities that the task is about, or keep `only` those.
        """
        extras = Extras(probabilities, label, interval, population)
        parts = self._tables(dataset, split, at, protocol, task, strict, extras)
        return pd.concat(parts, ignore_index=True)

    def evaluate(
        self,
        dataset: DatasetLike,
        *,
        split: str | None = None,
        protocol: str = "rolling",
        task: TaskLike | None = None,
    ) -> Evaluation:
        """Scores with intervals beside the baselines, overall and by group, and calibration.

        `split` is "val", "test", or "new" for the labels that have come true since the model's
        data ended. The default is "new" if there are any, and otherwise "test". On labels that a
        final model has learned, the scores are those of its first fit.
        """
        questioner = self._questioner(dataset, task)
        split, inputs, labels = evaluation.labelled(questioner, split, protocol)
        if self._first_fit and evaluation.count_learned(self._spec, split, labels):
            return self._first_fit.evaluate(dataset, split=split, protocol=protocol, task=task)
        guard(questioner.spec, inputs, strict=False)
        content = evaluation.evaluate(questioner, split, inputs, labels, self._predict)
        return Evaluation(content, self._access | questioner.task.access)

    def explain(
        self,
        dataset: DatasetLike,
        *,
        entity: Any = None,
        at: str | date | None = None,
        task: TaskLike | None = None,
        progress: bool = False,
    ) -> Explanation:
        """The tables and columns that the model relies on.

        For an `entity`, given as an id or a list of ids, also the reasons for what `predict` gives
        it `at` that time.
        """
        questioner = self._questioner(dataset, task)
        usual, chosen = explanation.questions(questioner, entity, at)
        found = explanation.explain(questioner, usual, chosen, self._predict, Progress(progress))
        return Explanation(found, self._access | questioner.dataset.access)

    def _questioner(self, dataset: DatasetLike, task: TaskLike | None) -> ModelInput:
        return ModelInput(self._spec, self._repair, dataset, task or self._task)

    def _state(self) -> State:
        repair = self._repair.state() if self._repair else {}
        first_fit = self._first_fit._state() if self._first_fit else {}
        return (
            self._method.state()
            | {_REPAIR + name: value for name, value in repair.items()}
            | {_FIRST_FIT + name: value for name, value in first_fit.items()}
        )

    def _tables(
        self,
        dataset: DatasetLike,
        split: str | None,
        at: str | date | None,
        protocol: str,
        task: TaskLike | None,
        strict: bool,
        extras: Extras,
    ) -> Iterator[pd.DataFrame]:
        """The predictions, a chunk at a time."""
        if split is not None and at is not None:
            raise InputError("Give a split or a time to predict at, not both.")
        extras.check(self._spec, split)
        questioner = self._questioner(dataset, task)
        spec = questioner.spec
        if split is not None:
            inputs, labels = questioner.of_split(split, protocol)
            if self._first_fit and evaluation.count_learned(spec, split, labels):
                yield from self._first_fit._tables(
                    dataset, split, at, protocol, task, strict, extras
                )
                return
            if split != "train":
                evaluation.warn_if_learned(spec, split, labels)
            inside = np.ones(len(inputs), bool)
        else:
            inputs = questioner.at(at, protocol)
            inside = in_population(questioner.whole, spec, inputs.asked)
        if extras.population == "all":
            warn_of_idle(spec, inputs.asked, inside)
        elif extras.population == "only":
            if not inside.any():
                raise InputError(f"No row of {spec.target.entity_table} is active at that time.")
            inputs = inputs.select(inside)
        guard(spec, inputs, strict)
        database = questioner.database
        for number, part in enumerate(inputs.chunks()):
            own = slice(number * inputs.chunk, (number + 1) * inputs.chunk)
            columns = [prediction_table(database, spec, part.asked, self._predict(part), extras)]
            if extras.label:
                truth = label_column(database, spec, labels.select(own))
                columns.append(truth.rename(f"{truth.name}_true"))
            if extras.population == "flag":
                columns.append(pd.Series(inside[own], name="in_population"))
            yield pd.concat(columns, axis=1)

    def _predict(self, inputs: Inputs) -> np.ndarray:
        found = np.concatenate([self._method.predict(Examples(part)) for part in inputs.chunks()])
        if not np.isfinite(found).all():
            raise InputError("The model predicts NaN, so it is damaged. Copy or train it again.")
        return self._spec.calibration.apply(found) if self._spec.calibration else found


def load(path: str | Path, *, device: str = "auto", method: MethodLike | None = None) -> Model:
    """Open a model that `Model.save` or `rdl-pemix train --out` wrote.

    Loading runs no code from the folder or named in it. So if the model was trained with a class
    of your own, pass that `method` again, as you passed it to `train`.
    """
    spec, state = read_model(path)
    access = Access.of(Path(path).expanduser().glob("model.*"))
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
    try:
        then = _code_names(spec.method, spec.options)
        now = _code_names(template.name, template.options)
        if list(map(_bare, then)) != list(map(_bare, now)):
            raise ValueError(f"it is of {' with '.join(then)}, not of {' with '.join(now)}")
        return _restored(spec, state, template, device, access)
    except InputError:
        raise
    except (KeyError, ValueError) as error:
        raise InputError(f"The weights in {path} do not belong to its method: {error}.") from error


def _restored(
    spec: ModelSpec, state: State, template: Method, device: str, access: Access
) -> Model:
    """The inverse of `Model._state`. Raises KeyError or ValueError for another method's."""
    first_fit = None
    if spec.first_fit:
        first_fit = _restored(spec.first_fit, _taken(state, _FIRST_FIT), template, device, access)
    repair = None
    if (fill := spec.settings.fill) != "none":
        repair = Repair.restore(_taken(state, _REPAIR), spec.database, spec.target, fill)
    method = template.fresh(Resources(device))
    method.restore(state, spec.basis)
    return Model(
        spec.model_copy(update={"first_fit": None}), method, repair, access, None, first_fit
    )


def _taken(state: State, prefix: str) -> State:
    """Removes the entries under `prefix` from `state`, and returns them without it."""
    names = [name for name in state if name.startswith(prefix)]
    return {name.removeprefix(prefix): state.pop(name) for name in names}


def _code_names(method: str, options: dict[str, Any]) -> list[str]:
    """A user's class or, for one of ours, its name and those of its parts."""
    return [method] if ":" in method else [method, *map(str, options.values())]


def _bare(name: str) -> str:
    """A class may have moved to another module since, as from a script's __main__."""
    return name.rpartition(":")[2]
