"""A data set as a saved model's input: whom to predict for, when, and with which past labels."""

from contextlib import suppress
from datetime import date
from functools import cached_property

import numpy as np

from rdl_pemix.context.planning import check_database, readable
from rdl_pemix.data.dataset import Dataset, Task
from rdl_pemix.data.manifests import SPLITS, TaskManifest
from rdl_pemix.data.provenance import refuse_leaks
from rdl_pemix.data.tables import Database, Table, read_for_model
from rdl_pemix.data.times import DAY, NEVER, format_moment, null_mask, parse_moment
from rdl_pemix.data.visibility import Queries, ask, is_visible
from rdl_pemix.datasets.opening import DatasetLike, TaskLike, is_source, open_dataset, open_together
from rdl_pemix.errors import InputError, listed, require_known, warn
from rdl_pemix.migrations.tasks import corrected
from rdl_pemix.models.concealment import revealed
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.spec import ModelSpec
from rdl_pemix.settings import PROTOCOLS
from rdl_pemix.tasks.bound_task import BoundTask
from rdl_pemix.tasks.conditions import rows_that_meet
from rdl_pemix.tasks.labels import Coding, Labels
from rdl_pemix.tasks.outcomes import Outcome
from rdl_pemix.tasks.periods import prediction_time
from rdl_pemix.tasks.population import active_rows, event_tables

_NEWEST_ROWS = 2000


class ModelInput:
    """A data set that has been checked against a model. `task` says where its task has moved.

    Its own `spec` has the values that the model's conceals, as far as the data set holds them.
    """

    def __init__(self, spec: ModelSpec, dataset: DatasetLike, task: TaskLike | None = None) -> None:
        target = spec.target
        self._given_task = None
        if task is None or is_source(dataset):
            self.dataset = dataset = open_for(spec, dataset)
        if task is not None:
            self.dataset, self._given_task = open_together(dataset, task)
        self.whole = read_for_model(self.dataset)
        self.database = readable(self.whole, target, spec.preprocessor.schema.hidden_keys)
        check_database(self.database, spec.preprocessor.schema)
        for name in filter(None, (target.entity_table, target.item_table)):
            if self.database.tables[name].ids is None and not target.autocomplete:
                raise InputError(f"The entity table {name!r} has no pkey.")
        self.spec = revealed(spec, self.whole)

    @cached_property
    def task(self) -> BoundTask:
        """The model's task on this data set. Raises InputError if it predicts something else."""
        spec = self.spec
        task = BoundTask(self.dataset, self.whole, self._unbound_task(), not spec.remakes_labels)
        if task.target != spec.target:
            raise InputError(
                f"The model predicts {spec.target}, but {task.location} defines {task.target}."
            )
        sql = corrected(task.manifest).sql or ""
        if (
            task.window != spec.preprocessor.schema.window
            or (spec.sql or sql).split() != sql.split()
        ):
            warn(
                f"The task in {task.location} has another window or other SQL than the one that "
                "the model was trained on. Its labels may answer another question."
            )
        task.coding = Coding(classes=spec.task_type.classes, multi_hot=task.coding.multi_hot)
        task.warn_if_stale(task.read("val"))
        return task

    @property
    def has_task(self) -> bool:
        """Whether the task can be found. Newer tables need none to be predicted on."""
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
            if label_definition(stored.manifest) == label_definition(definition):
                return stored
        return Task(definition, {})

    def of_split(self, split: str, protocol: str = "rolling") -> tuple[Examples, Labels]:
        """The rows of the task's table, in its order."""
        require_known(split, SPLITS, "split")
        self.task.refuse_leaks()
        labels = self.task.labels(split)
        return self.examples(labels.rows, labels.times, protocol, split), labels

    def at(self, at: str | date | None, protocol: str = "rolling") -> Examples:
        """All entities that exist at a time or, to autocomplete, the rows whose cell is NULL."""
        label_time = self.spec.label_time or self.dataset.val_time
        rows, times = _open_rows(self.dataset, self.whole, self.spec, at, label_time)
        if at is not None and self.whole.is_dated and times.max() < self.whole.now():
            refuse_leaks(self.dataset.provenance, int(times.max()), ())
        return self.examples(rows, times, protocol)

    def population(
        self, examples: Examples, wanted: str | None, also_at: int | None
    ) -> tuple[Examples, np.ndarray]:
        """Those of the `examples` that are `wanted`, and whether the task is about each of those.

        It is about those too that were active `also_at` an earlier time.
        """
        queries = examples.queries
        inside = in_population(self.whole, self.spec, queries)
        if also_at is not None:
            earlier = queries._replace(times=np.full(len(inside), also_at - 1))
            inside |= in_population(self.whole, self.spec, earlier)
        if wanted == "all":
            warn_of_idle(self.spec, queries, inside)
        if wanted in ("all", "flag") or inside.all():
            return examples, inside
        if not inside.any():
            raise InputError(
                f"No row of {self.spec.target.entity_table} is active at that time. Choose another "
                "with --at."
            )
        return examples.only(inside), inside[inside]

    def usual(self, at: str | date | None) -> Examples:
        """Those that stand for all at that time: the task's population, or the newest rows."""
        if self.spec.target.autocomplete or self.spec.own_time:
            entities = self.whole.tables[self.spec.target.entity_table]
            return self.about(entities.known_before(NEVER)[-_NEWEST_ROWS:], None)
        examples = self.at(at)
        inside = in_population(self.whole, self.spec, examples.queries)
        return examples.only(inside) if inside.any() else examples

    def about(self, rows: np.ndarray, at: str | date | None) -> Examples:
        """Some entities, at the times that `at` would ask about them."""
        entities = self.whole.tables[self.spec.target.entity_table]
        if self.spec.target.autocomplete or self.spec.own_time:
            if at is not None:
                raise InputError("This model answers at each row's own time, so leave out --at.")
            times = np.full(len(rows), self.whole.now())
            times = times if entities.time is None else entities.time[rows]
        else:
            times = np.full(len(rows), self.at(at).queries.times[0])
        if entities.time is not None and ((entities.time[rows] > times) | (times == NEVER)).any():
            raise InputError(f"That row of {entities.name} does not exist yet at that time.")
        return self.examples(rows, times, "rolling")

    def new_labels(self) -> Labels:
        """Those that have come true since the end of the data that the model was trained on."""
        task = self.task
        spec = self.spec
        labels = task.read("val").followed_by(task.read("test"))
        if spec.data_until is None or spec.target.time_col is None:
            return labels.select(np.zeros(0, int))
        if task.has_query:
            step = int(np.gcd(task.window, DAY))  # the time of day stays that of training
            first = spec.data_until + ((spec.label_time or 0) - spec.data_until) % step
            times = task.closed_windows(first)
            if len(times):
                return task.labels_at(times)
            return labels.select(np.zeros(0, int))
        labels = task.every_label()
        return labels.select(labels.known & (labels.times > spec.data_until))

    def examples(
        self, rows: np.ndarray, times: np.ndarray, protocol: str, split: str | None = None
    ) -> Examples:
        """The entity `rows` at their `times`, with the past labels that they may read."""
        require_known(protocol, PROTOCOLS, "protocol")
        until = NEVER
        past = None
        if protocol == "frozen" and self.spec.target.time_col:
            dated = self.task if split else self.dataset
            until = dated.val_time if split == "val" else dated.test_time
        queries = ask(rows, times, until)
        if self.spec.preprocessor.schema.past_labels:
            last = int(queries.horizons.max())
            task = self.task
            past = _labels_before_split(task, split) if split else _labels_until(task, last)
        return Examples(self.spec.preprocessor, self.database, queries, past)


def open_for(spec: ModelSpec, dataset: DatasetLike) -> Dataset:
    """A raw source is read as the one that the model was trained on."""
    return open_dataset(dataset, spec.split_times, spec.import_schema)


def in_population(database: Database, spec: ModelSpec, queries: Queries) -> np.ndarray:
    """Whether the task would label each of some open rows, as far as that is known beforehand."""
    if spec.activity is None or spec.own_time:
        return np.ones(len(queries.rows), bool)
    return active_rows(spec.activity, database, int(queries.times[0]))[queries.rows]


def warn_of_idle(spec: ModelSpec, queries: Queries, inside: np.ndarray) -> None:
    """Warn of the `queries` that are not `inside` the task's population."""
    idle = (~inside).sum()
    if spec.activity and idle:
        warn(
            f"{idle:,} of the {len(inside):,} rows of {spec.target.entity_table} were not active "
            f"in the {spec.activity.days} days before {format_moment(queries.times[0])}. The model "
            "was trained and scored on active ones only, so disregard their predictions."
        )


def _labels_before_split(task: BoundTask, split: str) -> Labels:
    """A split that is scored reads no label of its own period."""
    train = task.labels("train")
    return train.followed_by(task.labels("val")) if split == "test" else train


def _labels_until(task: BoundTask, moment: int) -> Labels:
    """For a prediction in earnest: all that are known by `moment`, also after validation."""
    past = _labels_before_split(task, "test")
    if task.target.autocomplete or not task.manifest.sql or not task.target.time_col:
        past = past.followed_by(task.read("test"))
    else:
        times = np.arange(past.times.max() + task.window, moment - task.window, task.window)
        if len(times):
            return past.followed_by(task.labels_at(times))
    last = past.times[past.known].max()
    if not task.target.autocomplete and moment - last > 2 * task.window:
        warn(
            f"The model reads past labels, and those in {task.location} stop at "
            f"{format_moment(last)}. Add newer ones, or it will take the recent past for empty."
        )
    return past


def _open_rows(
    dataset: Dataset, database: Database, spec: ModelSpec, at: str | date | None, label_time: int
) -> tuple[np.ndarray, np.ndarray]:
    """The entity rows and their times: all that exist at a time, or whose cell or outcome is open.

    `label_time` is any time that the task had labels at.
    """
    written_at = dataset.written_at
    target = spec.target
    entities = database.tables[spec.target.entity_table]
    if at is not None and target.time_col is None:
        raise InputError("The model's task has no time, so --at does not apply.")
    own_time = target.autocomplete or spec.own_time
    forecast = bool(target.time_col) and not own_time
    if at is not None:
        moment = parse_moment(at, "--at")
    else:
        moment = _next_time(database, spec, label_time, written_at) if forecast else database.now()
    wanted = np.ones(len(entities), bool)
    lacking = "row"
    if target.autocomplete and target.target_col in entities.data.column_names:
        wanted = null_mask(entities.column(target.target_col))
        lacking = f"NULL in {target.target_col}"
    if spec.entity_where:
        wanted = rows_that_meet(database, entities.name, spec.entity_where)
        lacking = f"row where {' and '.join(spec.entity_where)}"
    if spec.definition and spec.definition.outcome:
        outcome = Outcome.of(dataset, database, spec.definition)
        wanted = outcome.open_rows(spec.definition, moment)
        lacking = "row whose outcome is open"
    wanted = wanted & ~entities.is_deleted
    if entities.time is not None:
        undated = (wanted & (entities.time == NEVER)).sum()
        if own_time and undated:
            warn(f"{undated:,} rows of {entities.name} have no time, and get no prediction.")
        wanted &= entities.time <= moment
    if not wanted.any():
        advice = f" by {at}. Choose a later time." if at else ", so there is nothing to predict."
        raise InputError(f"{entities.name} has no {lacking}{advice}")
    rows = np.flatnonzero(wanted)
    if forecast:
        _check_moment(database, spec, moment)
    if own_time and entities.time is not None:
        return rows, entities.time[rows]
    return rows, np.full(len(rows), moment)


def _event_tables(database: Database, spec: ModelSpec) -> list[Table]:
    return event_tables(database, spec.target.entity_table, spec.label_tables)


def _dates(table: Table) -> np.ndarray:
    assert table.time is not None
    return table.time[table.time != NEVER]


def _next_time(database: Database, spec: ModelSpec, label_time: int, written_at: float) -> int:
    """The `prediction_time`. It says which rows come later."""
    tables = _event_tables(database, spec)
    if not tables:
        return database.now()
    entities = database.tables[spec.target.entity_table]
    window = spec.preprocessor.schema.window
    moment = prediction_time(tables, entities, label_time, window, written_at)
    unseen = {
        name: (_dates(table) > moment + DAY).sum()
        for name, table in database.tables.items()
        if table.time is not None
    }
    later = [f"{count:,} of {name}" for name, count in unseen.items() if count]
    if later:
        warn(
            f"Predicting for {format_moment(moment)}, where the rows of "
            f"{listed([table.name for table in tables])} end. Later ones are not seen: "
            f"{listed(later)}. To choose the time, use --at."
        )
    return moment


def _check_moment(database: Database, spec: ModelSpec, moment: int) -> None:
    tables = _event_tables(database, spec)
    when = format_moment(moment)
    item = spec.target.item_table
    if item and not is_visible(database.tables[item].known_from, moment).any():
        raise InputError(f"No row of {item} is known before {when}. Choose a later time.")
    if tables:
        dates = np.concatenate([_dates(t) for t in tables])
        names = listed([t.name for t in tables])
        if not is_visible(dates, moment).any():
            warn(f"{when} is before the first row of {names}, so no prediction sees an event.")
        elif moment - dates.max() > max(spec.preprocessor.schema.window, DAY):
            warn(
                f"The last row of {names} is of {format_moment(dates.max())}, so at {when} every "
                "entity seems to have gone quiet."
            )


def label_definition(manifest: TaskManifest) -> tuple[object, ...]:
    """What decides a task's labels."""
    sql = (corrected(manifest).sql or "").split()
    question = manifest.timedelta, manifest.outcome, sql
    return manifest.kind, manifest.entity_table, manifest.target_col, question
