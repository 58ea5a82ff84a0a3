"""A task on the tables of a data set: its checked manifest and its checked labels."""

import json
import shlex
from functools import cached_property, reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rdl_pemix.access import Access
from rdl_pemix.data.dataset import Dataset, Task
from rdl_pemix.data.files import content_of, read_parquet
from rdl_pemix.data.manifests import GIVEN_LABELS, SPLITS, TaskManifest
from rdl_pemix.data.provenance import refuse_leaks
from rdl_pemix.data.recording import Recording, recording_of
from rdl_pemix.data.tables import Database, Table, plain
from rdl_pemix.data.times import DAY, NEVER, format_moment, to_seconds
from rdl_pemix.errors import InputError, listed, require_known, warn
from rdl_pemix.migrations.tasks import corrected
from rdl_pemix.storage import validated
from rdl_pemix.tasks.autocomplete import CLASSES_FILE, ROW_NUMBER, autocomplete_table
from rdl_pemix.tasks.given_labels import given_split
from rdl_pemix.tasks.label_sql import label_times, run_label_sql, window_seconds
from rdl_pemix.tasks.labels import Coding, Labels, Target
from rdl_pemix.tasks.outcomes import Outcome, outcome_splits
from rdl_pemix.tasks.periods import events_end, split_times, were_recorded
from rdl_pemix.tasks.population import event_tables, label_tables
from rdl_pemix.tasks.task_types import TASK_TYPES, Recommendation, task_type_of

_RECOMMENDATION_FIELDS = {
    "entity_table": "src_entity_table",
    "entity_col": "src_entity_col",
    "target_col": "dst_entity_col",
    "item_table": "dst_entity_table",
    "top_k": "eval_k",
}
_DEFAULT_WINDOW = 30 * DAY


class BoundTask:
    """A `task` on the tables of a `dataset`, which have been read as `database`.

    Labels known to be stale or false are made again, unless they are wanted `as_stored`: a model
    of an earlier release was scored on those.
    """

    def __init__(
        self, dataset: Dataset, database: Database, task: Task, as_stored: bool = False
    ) -> None:
        self.dataset = dataset
        self.database = database
        self.unbound = task
        self.location = task.location
        self._as_stored = as_stored
        reruns_sql = _reruns_sql(task, dataset) and not as_stored
        self._remakes_labels = reruns_sql or follows_imports(task, dataset)
        self.manifest = corrected(task.manifest) if reruns_sql else task.manifest
        self.target = _checked_target(self.manifest, database)
        self.entities = database.tables[self.target.entity_table]
        self.task_type = task_type_of(self.target)
        if self.task_type.is_number and self.manifest.forecast and self.manifest.forecast.adds_up:
            self.task_type.loss = "mean"
        self.items = database.tables.get(self.target.item_table or "")
        self.val_time = dataset.val_time
        self.test_time = dataset.test_time
        if self.target.time_col is None:
            self.val_time = self.test_time = database.now()
        elif self.manifest.outcome:
            self.val_time, self.test_time = self._outcome.split_times()
        elif self.has_query and not as_stored:
            self.val_time, self.test_time = split_times(dataset, self.event_tables, self.window)
        self._tables: dict[str, tuple[pa.Table, str]] = {}

    @property
    def hidden_columns(self) -> list[tuple[str, str]]:
        """Each table and column that would give the label away."""
        return self.manifest.hidden_columns

    @property
    def window(self) -> int:
        """The span that a label covers, or a month where it covers none."""
        return window_seconds(self.manifest) if self.manifest.timedelta else _DEFAULT_WINDOW

    @property
    def dates_its_labels(self) -> bool:
        """Whether it is certain when a label becomes known."""
        return bool(self.manifest.timedelta or self.target.autocomplete or not self.target.time_col)

    @property
    def has_query(self) -> bool:
        """Whether it is a forecast whose labels can be made at any time."""
        manifest = self.manifest
        target = self.target
        return (
            bool(manifest.sql and manifest.timedelta and target.time_col)
            and not target.autocomplete
        )

    @property
    def access(self) -> Access:
        """Who may read both its labels and its data set."""
        return self.dataset.access | self.unbound.access

    @cached_property
    def coding(self) -> Coding:
        """The classes of the training labels, if they have any."""
        return self.task_type.coding(self.target, *self.label_column("train"))

    def label_column(self, split: str) -> tuple[pa.Array, str]:
        """The split's labels as they were written, and a name for messages."""
        table, where = self._table(split)
        if split == "test" and self.target.target_col not in table.column_names:
            return pa.nulls(len(table)), where
        return _column(table, self.target.target_col, where)

    def read(self, split: str) -> Labels:
        """All rows of the split, in the order of its table."""
        return self._parse(*self._table(split), *self.label_column(split))

    def every_label(self) -> Labels:
        """Of all splits and, for an outcome, of the rows between them too."""
        if self.manifest.outcome:
            return self._parse_table(self._outcome_splits["all"], self.location)
        return reduce(Labels.followed_by, map(self.read, SPLITS))

    def labels_at(self, times: np.ndarray) -> Labels:
        """What the task's SQL gives on the whole database, at the `times` outside any gap."""
        return self.query_at(self._recorded(times))

    def query_at(self, times: np.ndarray) -> Labels:
        """The same at any `times`, even if the labels cannot be true."""
        table = run_label_sql(self.manifest, self.database, times, NEVER - 1)
        where = f"The result of the SQL of task {self.manifest.name!r}"
        labels = self._parse_table(table, where)
        return labels.select(np.lexsort((labels.rows, labels.times)))  # DuckDB's order varies

    @cached_property
    def event_tables(self) -> list[Table]:
        """The dated tables that its labels come from, as far as that is known."""
        return event_tables(
            self.database, self.entities.name, label_tables(self.manifest, self.database)
        )

    @cached_property
    def tables_with_gaps(self) -> list[Table]:
        """Those in whose gaps no label can be made. RelBench's own tasks are taken as they are."""
        is_users = self.dataset.is_imported or self.manifest.forecast is not None
        if self._as_stored or not (is_users and self.has_query):
            return []
        read = label_tables(self.manifest, self.database)
        return [t for t in self.event_tables if t.name in read and t is not self.entities]

    @cached_property
    def data_end(self) -> int:
        """When the events that labels come from stop."""
        if self.manifest.outcome:
            return self._outcome.end
        tables = [self.entities] if self.target.autocomplete else self.event_tables
        return events_end(tables, self.dataset.written_at)

    def closed_windows(self, first: int) -> np.ndarray:
        """The times from `first` on, a window apart, whose windows end before the events do."""
        return np.arange(first, max(first, self.data_end - self.window + 1), self.window)

    def asks_at_own_time(self, labels: Labels) -> bool:
        """Whether the `labels` are about new rows, each at the time at which it was made."""
        born = self.entities.time
        return born is not None and np.array_equal(born[labels.rows], labels.times)

    def may_overlap(self, labels: Labels) -> bool:
        """Whether an entity has several `labels`, and nobody has said how far each looks ahead. One
        may then give the next away."""
        manifest = self.manifest
        is_guess = GIVEN_LABELS in manifest.extra_files and not manifest.days_given
        is_unknown = is_guess or not self.dates_its_labels
        return is_unknown and len(np.unique(labels.rows)) < len(labels)

    def trainable(self, labels: Labels) -> np.ndarray:
        """A mask of the `labels` that a model can learn from."""
        return (
            labels.known & self.task_type.learnable(labels.values) & ~self._not_yet_created(labels)
        )

    def worth_storing(self, split: str, labels: Labels) -> np.ndarray:
        """Which of the `labels` of a `split` go into its file."""
        return self.trainable(labels) if split == "train" else labels.known

    def labels(self, split: str) -> Labels:
        """The split's rows, checked. Only training drops any."""
        labels = self.read(split)
        where = f"Task {self.manifest.name!r}, {split} split"
        if not len(labels):
            raise InputError(f"{where} has no rows. Check the task and the split dates.")
        if not labels.known.all() and (split != "test" or labels.known.any()):
            lost = (~labels.known).sum()
            warn(f"{where}: {lost:,} labels are NULL, empty or not finite, and are left out.")
        if early := self._not_yet_created(labels).sum():
            fate = "are left out" if split == "train" else "get a constant prediction"
            warn(f"{where}: {early:,} rows predate their entity's own row, and {fate}.")
        if not (self.dataset.hub_name or self.dataset.is_imported):
            _warn_of_false_zeros(self.manifest, self.database, labels.times, where)
        if split != "train":
            return labels
        if labels.times.max() > self.val_time:
            raise InputError(
                f"{where} has a row dated {format_moment(labels.times.max())}, after the data "
                "set's val_timestamp. Move that date, or regenerate the labels."
            )
        return labels.select(self.trainable(labels))

    def _not_yet_created(self, labels: Labels) -> np.ndarray:
        born = self.entities.time
        return np.zeros(len(labels), bool) if born is None else born[labels.rows] > labels.times

    def refuse_leaks(self) -> None:
        """Refuse a data set that was filled from what a model of this task must not see."""
        time = self.val_time if self.database.is_dated else None
        refuse_leaks(self.dataset.provenance, time, self.hidden_columns)

    def warn_if_stale(self, stored: Labels) -> None:
        """Compare the stored files with the database. `stored` holds the validation labels."""
        if self.dataset.hub_name or not self.unbound.stored("val"):
            return
        if self._remakes_labels:
            if not all(map(self._is_stored_as_made, list(self._tables))):
                warn(
                    f"The labels stored in {self.location} are not those that the task gives on "
                    "these tables, and were made again for this run. To store those, run "
                    f"{_renewal(self.unbound)}."
                )
        elif self.target.autocomplete:
            self._compare_with_cells(stored)
        # The labels of a masked or filled copy predate the change.
        elif self.manifest.sql and not (self.dataset.is_masked or self.dataset.provenance):
            self._compare_with_sql(stored)

    def _is_stored_as_made(self, split: str) -> bool:
        made = self.read(split)
        try:
            stored = self._parse_table(*self._read_stored(split))
        except InputError:
            return False
        return agree(*(x.select(self.worth_storing(split, x)) for x in (made, stored)))

    def _compare_with_cells(self, stored: Labels) -> None:
        if self.coding.classes and CLASSES_FILE not in self.unbound.files:
            return  # another writer may have numbered the classes in its own way
        cells = self.entities.column(self.target.target_col).take(stored.rows)
        values = self.task_type.read(cells, self.coding, None, self.target.target_col)
        fresh = Labels(stored.rows, stored.times, *values)
        if not agree(*(x.select(fresh.known & stored.known) for x in (fresh, stored))):
            warn(
                f"The labels stored in {self.location} differ from the column that they fill in. "
                "The stored ones are used; delete the .parquet files there to use the column."
            )

    def _compare_with_sql(self, stored: Labels) -> None:
        """Stored files win over SQL, so compare the two at the first validation time."""
        first = stored.times.min(keepdims=True)
        stored = stored.select(np.lexsort((stored.rows, stored.times)))
        stored = stored.select(stored.times == first)
        try:
            fresh = self._parse_table(*self._run_sql("val", first))
        except InputError as error:
            warn(f"{error}\nThe stored labels are used, unchecked.")
            return
        if not agree(fresh, stored):
            warn(
                f"The labels stored in {self.location} differ from what the task's SQL gives. The "
                "stored ones are used; delete the .parquet files there to use the SQL."
            )

    @cached_property
    def _outcome(self) -> Outcome:
        return Outcome.of(self.dataset, self.database, self.manifest)

    @cached_property
    def _outcome_splits(self) -> dict[str, pa.Table]:
        return outcome_splits(self._outcome, self.manifest)

    def _table(self, split: str) -> tuple[pa.Table, str]:
        if split not in self._tables:
            self._tables[split] = self._make_table(split)
        return self._tables[split]

    def _make_table(self, split: str) -> tuple[pa.Table, str]:
        """The split's table of labels, and a name for messages."""
        if self.unbound.stored(split) and not self._remakes_labels:
            _refuse_if_older_than_import(self.unbound, self.dataset, split)
            return self._read_stored(split)
        if self.target.autocomplete:
            table = autocomplete_table(self.target, self.dataset, self.entities, split)
            return table, f"Table {self.entities.name!r}"
        if self.manifest.outcome:
            return self._outcome_splits[split], f"The outcome of task {self.manifest.name!r}"
        if GIVEN_LABELS in self.manifest.extra_files:
            table = given_split(self.unbound, self.dataset, self.database, split)
            return table, f"The labels of task {self.manifest.name!r}"
        if self.manifest.sql:
            cuts = self.val_time, self.test_time
            times = label_times(self.manifest, split, cuts, self.database)
            return self._run_sql(split, self._recorded(times, split))
        raise InputError(f"{self.location} has neither {split}.parquet nor sql in its manifest.")

    def _recorded(self, times: np.ndarray, split: str | None = None) -> np.ndarray:
        """Without those in whose window the events were not being recorded."""
        tables = self.tables_with_gaps
        written_at = self.dataset.written_at
        covered = were_recorded(tables, times, self.window, written_at)
        if split and not covered.all():
            recording = recording_of(tables[0], written_at)
            _say_unrecorded(tables[0].name, recording, times, covered, self.window)
        return times[covered]

    def _read_stored(self, split: str) -> tuple[pa.Table, str]:
        file = self.unbound.stored(split)
        where = str(file) if isinstance(file, Path) else f"{self.location}, {split} split"
        if file is None:
            raise InputError(f"{where} is not stored.")
        return self._with_class_names(read_parquet(file), where), where

    def _with_class_names(self, table: pa.Table, where: str) -> pa.Table:
        """RelBench cannot load text labels, so an autocomplete task stores their codes."""
        file = self.unbound.files.get(CLASSES_FILE)
        name = self.target.target_col
        if not (self.target.autocomplete and file and name in table.column_names):
            return table
        try:
            names = pa.array(json.loads(content_of(file))).take(table[name])
        except (ValueError, TypeError, pa.ArrowException) as error:
            raise InputError(
                f"{CLASSES_FILE} does not list the classes of {where}: {error}"
            ) from error
        return table.set_column(table.column_names.index(name), name, names)

    def _run_sql(self, split: str, times: np.ndarray) -> tuple[pa.Table, str]:
        cut = self.test_time if self.has_query else self.dataset.test_time
        until = NEVER - 1 if split == "test" else cut
        table = run_label_sql(self.manifest, self.database, times, until)
        where = f"The result of the SQL of task {self.manifest.name!r}"
        rows, times = self._seeds(table, where)
        column, named = _column(table, self.target.target_col, where)
        ties: np.ndarray = np.zeros(len(rows))
        if not pa.types.is_nested(column.type):
            ties = np.argsort(pc.sort_indices(column).to_numpy())
        order = np.lexsort((ties, rows, times))
        # RelBench scores no entity or item newer than the test cut.
        if self.entities.time is not None:
            order = order[self.entities.time[rows[order]] <= cut]
        if self.items is not None and self.items.time is not None:
            item_lists, _ = self.task_type.read(column, Coding(), self.items, named)
            lists = [items[self.items.time[items] <= cut] for items in item_lists]
            offsets = np.cumsum([0, *map(len, lists)])
            assert self.items.keys is not None
            keys = self.items.keys.take(np.concatenate([np.empty(0, np.int64), *lists]))
            column = pa.LargeListArray.from_arrays(offsets, keys)
            table = table.drop_columns(self.target.target_col)
            table = table.append_column(self.target.target_col, column)
            order = order[np.diff(offsets)[order] > 0]
        return table.take(order), where

    def _seeds(self, table: pa.Table, where: str) -> tuple[np.ndarray, np.ndarray]:
        target = self.target
        rows = self.entities.rows_of(*_column(table, target.entity_col, where))
        if (rows < 0).any():
            example = table[target.entity_col][int(rows.argmin())].as_py()
            raise InputError(
                f"{where}: {(rows < 0).sum():,} rows name no row of {target.entity_table}, such "
                f"as {target.entity_col} = {example!r}. Remove them, or regenerate the labels."
            )
        if target.time_col is None:
            return rows, np.full(len(rows), self.val_time)
        times = to_seconds(*_column(table, target.time_col, where))
        if (times == NEVER).any():
            raise InputError(f"{where}: {target.time_col} has NULLs. Every label needs a time.")
        return rows, times

    def _parse_table(self, table: pa.Table, where: str) -> Labels:
        return self._parse(table, where, *_column(table, self.target.target_col, where))

    def _parse(self, table: pa.Table, where: str, column: pa.Array, named: str) -> Labels:
        seeds = self._seeds(table, where)
        return Labels(*seeds, *self.task_type.read(column, self.coding, self.items, named))


def agree(one: Labels, other: Labels) -> bool:
    """Whether they hold the same labels in the same order."""
    if not (np.array_equal(one.rows, other.rows) and np.array_equal(one.times, other.times)):
        return False
    if one.values.dtype == object:
        return all(map(np.array_equal, one.values, other.values))
    return np.allclose(one.values, other.values, equal_nan=True)


def check_hidden_columns(task: TaskManifest, database: Database) -> None:
    """Refuse a hidden column that `database` lacks: a misspelt name would hide nothing."""
    where = f"The hidden columns of task {task.name!r}"
    for table, column in task.remove_columns:
        require_known(table, database.tables, "table", where)
        require_known(column, database.tables[table].data.column_names, f"column of {table}", where)


def follows_imports(task: Task, dataset: Dataset) -> bool:
    """Whether the labels of a `task` are made afresh, even if some are stored with it.

    Stored labels name rows by number, and an import renews only those inside its data set.
    """
    return task.manifest.can_make_labels and _misses_imports(task, dataset)


def _checked_target(task: TaskManifest, database: Database) -> Target:
    """What the `task` predicts. Raises InputError if it names something that `database` lacks."""
    tables = database.tables
    where = f"The manifest of task {task.name!r}"
    names = {name: name for name in ("entity_table", "entity_col", "time_col", "target_col")}
    require_known(task.task_type, TASK_TYPES, "task type", where)
    if issubclass(TASK_TYPES[task.task_type], Recommendation):
        names |= _RECOMMENDATION_FIELDS
    fields = {name: getattr(task, in_manifest) for name, in_manifest in names.items()}
    optional = {"entity_col", "time_col"} if task.kind == "autocomplete" else set()
    # Without a time every row is visible, which would show a forecast its own answer.
    if task.kind == "external" and not database.is_dated:
        optional = {"time_col"}
    if missing := [names[n] for n in names if fields[n] is None and n not in optional]:
        raise InputError(f"{where} lacks {', '.join(missing)}.")
    require_known(fields["entity_table"], tables, "table", where)
    if task.kind == "autocomplete":
        entities = tables[fields["entity_table"]]
        what = f"feature column of {entities.name}"
        require_known(fields["target_col"], entities.feature_columns, what, where)
        if fields["target_col"] == entities.spec.time_col:
            raise InputError(f"{where}: a table's time column cannot be predicted.")
        fields |= {
            "autocomplete": True,
            "entity_col": entities.spec.pkey or ROW_NUMBER,
            "time_col": entities.spec.time_col,
        }
    for name in filter(None, (fields["entity_table"], fields.get("item_table"))):
        require_known(name, tables, "table", where)
        if tables[name].keys is None and task.kind != "autocomplete":
            raise InputError(f"{where}: the entity table {name!r} has no pkey.")
    check_hidden_columns(task, database)
    return validated(Target, fields | {"task_type": task.task_type}, where)


def _renewal(task: Task) -> str:
    """The command that writes a `task` again, for a message."""
    path = str(task.path or "TASK")
    options = [task.manifest.name, "--manifest", path, "--out", path, "--force"]
    return f"`rdl-pemix task DATASET {shlex.join(options)}`"


def _refuse_if_older_than_import(task: Task, dataset: Dataset, split: str) -> None:
    """For labels that cannot be made again, where their file's age is the only evidence."""
    file = task.stored(split)
    if not (isinstance(file, Path) and _misses_imports(task, dataset)):
        return
    if file.stat().st_mtime < dataset.written_at:
        raise InputError(
            f"The labels in {task.path} are older than the last import of "
            f"{dataset.path or 'these tables'}, which numbered its rows anew, so they may name the "
            "wrong rows. Write them again, or give them under your own ids with `task --labels`."
        )


def _misses_imports(task: Task, dataset: Dataset) -> bool:
    return dataset.is_imported and not (dataset.is_masked or dataset.holds(task))


def _reruns_sql(task: Task, dataset: Dataset) -> bool:
    """Whether a task's SQL wins over its stored labels. Those of a masked or filled copy were made
    from the true cells, and RelBench's own are the benchmark."""
    if dataset.is_masked or (dataset.provenance and task.stored("train") and dataset.holds(task)):
        return False
    manifest = task.manifest
    return bool(manifest.sql) and (dataset.is_imported or corrected(manifest) != manifest)


def _say_unrecorded(
    table: str, recording: Recording, times: np.ndarray, covered: np.ndarray, window: int
) -> None:
    """Name the gaps in which a split's windows are not `covered`. Refuses it if none is."""
    starts = times[~covered]
    gaps = [
        f"from {format_moment(start)} to {format_moment(end)}"
        for start, end in recording.gaps
        if ((starts < end) & (starts + window > start)).any()
    ]
    if not covered.any():
        span = f"from {format_moment(recording.first)} to {format_moment(recording.last)}"
        raise InputError(
            f"The rows of {table} run {span}{f', with a gap {listed(gaps)}' if gaps else ''}, so "
            f"no window from {format_moment(starts[0])} to {format_moment(starts[-1] + window)} "
            "can be labelled. Move the split dates in the schema file."
        )
    if gaps:
        warn(
            f"{table} has no row {listed(gaps)}, which is far longer than its usual pauses. That "
            f"is taken for a gap in the records, and {len(starts):,} windows get no label."
        )


def _warn_of_false_zeros(
    manifest: TaskManifest, database: Database, times: np.ndarray, where: str
) -> None:
    """Count the labels, at `times`, whose windows lie where no event was recorded."""
    if not (manifest.sql and manifest.timedelta):
        return
    entity_tables = (manifest.entity_table, manifest.src_entity_table)
    names = [name for name in label_tables(manifest, database) if name not in entity_tables]
    table_times = (database.tables[name].time for name in names)
    dated = [time[time != NEVER] for time in table_times if time is not None]
    if not any(map(len, dated)):
        return
    moments = np.concatenate(dated)
    first = moments.min()
    last = moments.max()
    if outside := ((times + window_seconds(manifest) < first) | (times > last)).sum():
        warn(
            f"{where}: {outside:,} of {len(times):,} labels have a window outside the dates of "
            f"{listed(names)}, {format_moment(first)} to {format_moment(last)}, so they say only "
            "that nothing was recorded. Limit the times in the task's SQL, or move the split dates."
        )


def _column(table: pa.Table, name: str, where: str) -> tuple[pa.Array, str]:
    require_known(name, table.column_names, "column", where)
    return plain(table[name]), f"{where}: column {name!r}"
