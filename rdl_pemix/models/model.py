"""A trained model: its predictions, and its files."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rdl_pemix.access import Access
from rdl_pemix.data.dataset import Task
from rdl_pemix.data.times import format_moment
from rdl_pemix.datasets.opening import DatasetLike, TaskLike, open_dataset
from rdl_pemix.errors import InputError, require_known, warn
from rdl_pemix.models import evaluation, explanation
from rdl_pemix.models.concealment import revealed
from rdl_pemix.models.decisions import Decision
from rdl_pemix.models.delivery import Destination
from rdl_pemix.models.estimators.methods import NAMES, MethodLike, resolve_again
from rdl_pemix.models.estimators.protocol import Estimator, Resources, predict
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.files import StoredModel, read_model, write_model
from rdl_pemix.models.guard import Policy, Verdict, guard, inspect
from rdl_pemix.models.ids import rows_of
from rdl_pemix.models.model_input import ModelInput, in_population, open_for, warn_of_idle
from rdl_pemix.models.prediction_table import Extras, label_column, prediction_table
from rdl_pemix.models.reasons import Reasoner
from rdl_pemix.models.remedies import Fit
from rdl_pemix.models.spec import ModelSpec, Result
from rdl_pemix.report.feeds import FeedCheck
from rdl_pemix.report.models import Evaluation, Explanation, tree_note
from rdl_pemix.report.progress import Progress
from rdl_pemix.report.scores import run_html
from rdl_pemix.storage import as_json, checksum, pack


class Model:
    """A trained model, as `train` and `load` return it.

    It holds its task, and serves newer tables of the same schema.

    Example:
        >>> import rdl_pemix
        >>> shop = rdl_pemix.write_demo("shop", customers=200, overwrite=True)
        >>> model = rdl_pemix.train(shop, "customer-spend", method="lightgbm")
        >>> list(model.predict(shop, at="2023-10-01", interval=0.8))
        ['customer_id', 'timestamp', 'spend', 'spend_low', 'spend_high']
        >>> list(model.evaluate(shop).groups())[:6]
        ['by', 'group', 'rows', 'score', 'low', 'high']
        >>> sorted(model.explain(shop, entity=7).tables()["table"])
        ['customers', 'orders', 'stores']
    """

    def __init__(
        self,
        spec: ModelSpec,
        estimator: Estimator,
        access: Access,
        task: Task | None,
        first_fit: "Model | None" = None,
    ) -> None:
        self._spec = spec
        self._estimator = estimator
        self._access = access  # to the data that it was trained on
        self._task = task  # with its labels, if it has no folder to find them in
        self._first_fit = first_fit

    def __repr__(self) -> str:
        return f"<Model {self._spec.method} for {self._spec.task}>"

    def _repr_html_(self) -> str:
        return run_html(self.result.model_dump())

    @property
    def result(self) -> Result:
        """The scores and costs of the run that trained this model.

        `val`, `test_frozen` and `test_rolling` are its scores by `metric`. A test score is None
        where the labels allow none. `baselines` has the scores of the obvious rules, and `settings`
        those that differ from the preset. `model_dump()` gives all fields as a dict.
        """
        assert self._spec.result is not None
        return self._spec.result

    @property
    def name(self) -> str:
        """Its method and a digest of all that it has learnt, as in "blend-3f9c2a71"."""
        content, arrays = pack(self._estimator.get_state())
        return f"{self._spec.method}-{checksum(as_json(content).encode() + arrays)[:8]}"

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write a folder of safetensors and JSON, which `load` opens.

        Ids and personal values are in it as digests.

        Args:
            path: The folder to write.
            overwrite: Replace an earlier model. Other files in its folder stay, unless they are
                named `model.*`.
        """
        write_model(path, overwrite, self._stored(), self._access)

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
        population: str | None = None,
        remedy: str = "auto",
        accept: bool = False,
        max_age: float | None = None,
        ids: Any = None,
        reasons: int = 0,
        out: str | Path | None = None,
        table: str | None = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """Predict for the task's entities at a time, or for the rows of a split.

        A final model answers for a split that it has learned as it did when it was scored. Without
        a split, a broken feed is mended, or refused if it costs too much: see `check`.

        Args:
            dataset: The data set, as in `train`. It may be newer than the model.
            split: "train", "val" or "test", for the rows of the task's table, in its order.
            at: Instead, a date or an ISO 8601 time, for all entities that exist then. By default
                the first one after the latest event. To autocomplete, the rows are those whose cell
                is NULL. A question about each row at its own time is answered at that time.
            protocol: "rolling", or "frozen" to hide rows after the test cut, or after the
                validation cut for "val".
            task: The model's task, if it has moved, or if its labels are your own and not in
                `dataset`.
            probabilities: Add a column for each class of a multiclass or multilabel task.
            strict: Refuse any broken feed, even one that is mended or costs nothing.
            label: Add a split's true values, as NAME_true.
            interval: Add a regression's range of this level, at most 0.99, as NAME_low and
                NAME_high.
            population: By default, or with "only", the rows are those that the task is about by its
                `active_days`. "all" adds the others, and "flag" also marks them, in in_population.
            remedy: "auto" mends broken feeds for `blend` and `lightgbm`, and "none" does not.
            accept: Answer however much a broken feed costs.
            max_age: Refuse if the task's last event is more than that many days before now, or
                before `at`.
            ids: Answer only for these: a list, or a DataFrame or the `Path` of a file with a column
                of them.
            reasons: Add that many of each row's main reasons, in words, as reason_1 and so on.
            out: Also write the result: to a CSV or Parquet file, or to a table of a SQLite or
                DuckDB file or a Postgres URL.
            table: That table, by default "predictions". Its rows of the same time are replaced.
            overwrite: Replace an existing CSV or Parquet file.

        Returns:
            A DataFrame of the entity's id, the time and the prediction.
        """
        extras = Extras(probabilities, label, interval, population, ids, reasons)
        destination = None if out is None else Destination(out, table, overwrite)
        if destination:
            destination.check()
        opened = open_for(self._spec, dataset) if destination else dataset
        policy = Policy(strict, remedy, accept, max_age)
        _, parts = self._predict_in_chunks(opened, split, at, protocol, task, policy, extras)
        predictions = pd.concat(parts, ignore_index=True)
        if destination:
            self._deliver([predictions], destination, extras, open_dataset(opened).access)
        return predictions

    def check(
        self,
        dataset: DatasetLike,
        *,
        at: str | date | None = None,
        task: TaskLike | None = None,
        strict: bool = False,
        remedy: str = "auto",
        max_age: float | None = None,
    ) -> FeedCheck:
        """Find broken feeds, replay their damage on past labels, and say what `predict` would do.

        Args:
            dataset: The data set, as in `predict`.
            at: The time of the predictions, as in `predict`.
            task: As in `predict`.
            strict: As in `predict`.
            remedy: As in `predict`.
            max_age: As in `predict`.

        Returns:
            A `FeedCheck` of the findings, the score to expect under each remedy, and any refusal.
        """
        policy = Policy(strict, remedy, max_age=max_age)
        policy.check()
        data = self._input(dataset, task)
        examples = data.at(at)
        verdict = self._guard(data, examples, policy, at)
        content = {
            "dataset": data.dataset.manifest.name,
            "task": Path(data.spec.task).name,
            "time": format_moment(examples.queries.times.max()),
            **verdict.as_json(),
            "refusal": verdict.refusal,
            "traces": [each.trace and each.trace._asdict() for each in verdict.breaks],
        }
        return FeedCheck(content, self._access | data.dataset.access)

    def evaluate(
        self,
        dataset: DatasetLike,
        *,
        split: str | None = None,
        protocol: str = "rolling",
        task: TaskLike | None = None,
        by: str | None = None,
        versus: str | Path | pd.DataFrame | None = None,
        top: int | None = None,
        threshold: float | None = None,
    ) -> Evaluation:
        """Score the model beside the baselines, with intervals, overall and by group.

        On labels that the model has learned, the scores are those of an earlier fit.

        Args:
            dataset: The data set, as in `train`. It may be newer than the model.
            split: "val", "test", or "new" for the labels that have come true since the model's data
                ended. By default "new" if there are any, and otherwise "test".
            protocol: "rolling" or "frozen", as in `predict`.
            task: As in `predict`.
            by: A column of the entity, or TABLE.COLUMN of a parent, to break the score down by.
            versus: Your own score, to set beside the model's: a column of the entity, or a
                DataFrame or file of ids, perhaps dates, and one number.
            top: Show what the highest so many predictions of each time would catch and miss.
            threshold: Likewise for the predictions that reach this.

        Returns:
            An `Evaluation` of those scores, and of the model's calibration.
        """
        data = self._input(dataset, task)
        decision = Decision(by, versus, top, threshold)
        split, examples, labels = evaluation.labelled(data, split, protocol)
        if self._first_fit and evaluation.count_learned(self._spec, split, labels):
            options: dict[str, Any] = {"split": split, "protocol": protocol, "task": task}
            return self._first_fit.evaluate(data.dataset, **options, **decision._asdict())
        inspect(self._fit(data), data, examples, Policy()).announce(examples)
        content = evaluation.evaluate(data, split, examples, labels, self._predict, decision)
        return Evaluation(content, self._access | data.task.access)

    def explain(
        self,
        dataset: DatasetLike,
        *,
        entity: Any = None,
        at: str | date | None = None,
        task: TaskLike | None = None,
        progress: bool = False,
    ) -> Explanation:
        """Find the tables and columns that the model relies on.

        It changes one thing at a time, and measures how far the predictions move. For an `entity`,
        a model's trees give their own contributions instead, which is quicker. Either shows what
        the model uses, and not what causes the label.

        Args:
            dataset: The data set, as in `train`.
            entity: An id or a list of ids, to also get the reasons for what `predict` gives each.
            at: The time of those predictions, as in `predict`.
            task: As in `predict`.
            progress: Show progress on standard error.

        Returns:
            An `Explanation`.
        """
        data = self._input(dataset, task)
        usual, chosen = explanation.examples_to_explain(data, entity, at)
        predictions = None
        if chosen is not None:
            verdict = self._guard(data, chosen, Policy(accept=True), at)
            verdict.announce(chosen)
            predictions = verdict.predict(chosen)
            usual, chosen = map(verdict.as_mended, (usual, chosen))
        reasoner = Reasoner(self._estimator, self._predict, usual, by_trees=chosen is not None)
        content = explanation.explain(data, reasoner, chosen, predictions, Progress(progress))
        return Explanation(content, self._access | data.dataset.access)

    def _input(self, dataset: DatasetLike, task: TaskLike | None) -> ModelInput:
        return ModelInput(self._spec, dataset, task or self._task)

    def _stored(self) -> StoredModel:
        first_fit = self._first_fit._stored() if self._first_fit else None
        return StoredModel.of(self._spec, self._estimator.get_state(), first_fit)

    def _predict_in_chunks(
        self,
        dataset: DatasetLike,
        split: str | None,
        at: str | date | None,
        protocol: str,
        task: TaskLike | None,
        policy: Policy,
        extras: Extras,
    ) -> tuple[Verdict, Iterator[pd.DataFrame]]:
        """The verdict on the feeds, and the table of `predict` in parts, so that the command line
        need not hold all of it."""
        if split is not None and at is not None:
            raise InputError("Give a split or a time to predict at, not both.")
        if split is not None and policy.max_age is not None:
            raise InputError("--max-age is for today's predictions, and not for a --split.")
        policy.check()
        extras.check(self._spec, split)
        data = self._input(dataset, task)
        spec = data.spec
        labels = None
        if split is not None:
            examples, labels = data.of_split(split, protocol)
            if self._first_fit and evaluation.count_learned(spec, split, labels):
                return self._first_fit._predict_in_chunks(
                    data.dataset, split, at, protocol, task, policy, extras
                )
            if split != "train":
                evaluation.warn_if_learned(spec, split, labels)
            inside = np.ones(len(examples), bool)
            verdict = inspect(self._fit(data), data, examples, policy)
        elif extras.ids is not None:
            rows = rows_of(data.whole.tables[spec.target.entity_table], extras.ids)
            examples = data.about(pd.unique(rows), at)
            inside = in_population(data.whole, spec, examples.queries)
            warn_of_idle(spec, examples.queries, inside)
            verdict = self._guard(data, examples, policy, at)
        else:
            examples = data.at(at, protocol)
            verdict = self._guard(data, examples, policy, at)
        verdict.announce(examples)
        if split is None and extras.ids is None:
            hidden_since = verdict.hidden_since(examples)
            examples, inside = data.population(examples, extras.population, hidden_since)
        reasoner = None
        if extras.reasons:
            is_everyone = extras.ids is None and not (spec.own_time or spec.target.autocomplete)
            usual = verdict.as_mended(examples if is_everyone else data.usual(at))
            reasoner = Reasoner(self._estimator, self._predict, usual, by_trees=True)
            if reasoner.tree_share and reasoner.tree_share < 1:
                warn(tree_note(reasoner.tree_share))

        def parts() -> Iterator[pd.DataFrame]:
            for number, part in enumerate(examples.chunks()):
                places = slice(number * examples.chunk_size, (number + 1) * examples.chunk_size)
                predictions = verdict.predict(part)
                columns = [prediction_table(data.database, spec, part.queries, predictions, extras)]
                if extras.label and labels is not None:
                    truth = label_column(data.database, spec, labels.select(places))
                    columns.append(truth.rename(f"{truth.name}_true"))
                if extras.population == "flag":
                    columns.append(pd.Series(inside[places], name="in_population"))
                if reasoner:
                    columns.append(reasoner.columns(verdict.as_mended(part), extras.reasons))
                yield pd.concat(columns, axis=1)

        return verdict, parts()

    def _deliver(
        self,
        parts: Iterable[pd.DataFrame],
        destination: Destination,
        extras: Extras,
        access: Access,
    ) -> None:
        destination.write(
            parts, self._spec, self.name, extras.ids is not None, self._access | access
        )

    def _fit(self, data: ModelInput) -> Fit:
        return Fit(data.spec, self._predict, data.database)

    def _guard(
        self, data: ModelInput, examples: Examples, policy: Policy, at: str | date | None
    ) -> Verdict:
        fit = self._fit(data)

        def first_fit() -> Fit:
            first = self
            while first._first_fit:
                first = first._first_fit
            if first is self:
                return fit
            return Fit(revealed(first._spec, data.whole), first._predict, data.database)

        return guard(fit, first_fit, data, examples, policy, at is None)

    def _predict(self, examples: Examples) -> np.ndarray:
        predictions = predict(self._estimator, examples)
        calibration = self._spec.calibration
        return calibration.apply(predictions) if calibration else predictions


def load(path: str | Path, *, device: str = "auto", method: MethodLike | None = None) -> Model:
    """Open a model that `Model.save` or `rdl-pemix train --out` wrote.

    Loading runs no code from the folder or named in it.

    Args:
        path: The model's folder.
        device: Where it predicts: "auto", "cpu", "cuda" or "cuda:N".
        method: If the model was trained with a class of your own, that method again, as you passed
            it to `train`.

    Returns:
        The `Model`.

    Example:
        >>> import rdl_pemix
        >>> shop = rdl_pemix.write_demo("shop", customers=200, overwrite=True)
        >>> model = rdl_pemix.train(shop, "customer-spend", method="lightgbm")
        >>> model.save("model", overwrite=True)
        >>> rdl_pemix.load("model").predict(shop).equals(model.predict(shop))
        True
    """
    stored = read_model(path)
    trained_with = _code_names(stored.method, stored.options)
    if method is None:
        if users := [name for name in trained_with if ":" in name]:
            raise InputError(
                f"{path} was trained with {' and '.join(users)}, and loading a model imports no "
                "code by itself. Name the method again: --method, or method= in Python."
            )
        require_known(stored.method, NAMES, "method", str(path))
    template = resolve_again(stored.method if method is None else method, stored.options)
    given = _code_names(template.name, template.options)
    try:
        if list(map(_bare, trained_with)) != list(map(_bare, given)):
            raise ValueError(
                f"it is of {' with '.join(trained_with)}, not of {' with '.join(given)}"
            )
        access = Access.of(Path(path).expanduser().glob("model.*"))
        return _restored(stored, template, Resources(device), access)
    except InputError:
        raise
    except (KeyError, ValueError) as error:
        raise InputError(f"The weights in {path} do not belong to its method: {error}.") from error


def _restored(
    stored: StoredModel, template: Estimator, resources: Resources, access: Access
) -> Model:
    """The inverse of `Model._stored`. Raises KeyError or ValueError for another method's."""
    estimator = template.for_run(stored.preprocessor.settings, resources)
    estimator.set_state(stored.state, stored.preprocessor)
    first_fit = None
    if stored.first_fit:
        first_fit = _restored(stored.first_fit, template, resources, access)
    return Model(stored.spec(), estimator, access, None, first_fit)


def _code_names(method: str, options: Mapping[str, Any]) -> list[str]:
    """A user's class or, for one of ours, its name and those of its parts."""
    return [method] if ":" in method else [method, *map(str, options.values())]


def _bare(name: str) -> str:
    """A class may have moved to another module since, as from a script's __main__."""
    return name.rpartition(":")[2]
