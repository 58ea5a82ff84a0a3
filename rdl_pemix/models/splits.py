"""A task's labels, handed out as examples. Test labels stay here."""

import copy
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from rdl_pemix.context.candidate_plan import with_item_sources
from rdl_pemix.context.lags import label_query
from rdl_pemix.context.planning import (
    check_database,
    fit_schema,
    outline_of,
    readable,
    warn_of_gaps,
)
from rdl_pemix.context.schema import LabelQuery, Schema
from rdl_pemix.data.manifests import SPLITS
from rdl_pemix.data.tables import Database, read_for_model
from rdl_pemix.data.times import ALWAYS, NEVER
from rdl_pemix.data.visibility import ask
from rdl_pemix.datasets.opening import DatasetLike, TaskLike, open_together
from rdl_pemix.errors import InputError, warn
from rdl_pemix.missingness.feeds.damage import damaged
from rdl_pemix.missingness.feeds.outages import OF_CELLS, OF_ROWS, draw_breaks
from rdl_pemix.missingness.gamm import NEED_NEIGHBOURS
from rdl_pemix.missingness.injection import (
    Masks,
    draw_masks,
    masked,
    plan_injection,
    shares_reached,
)
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.overwritten import judge_columns
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.models.selection import with_chosen_features, with_records
from rdl_pemix.settings import Settings
from rdl_pemix.tasks.bound_task import BoundTask
from rdl_pemix.tasks.labels import Labels

_FEWEST_OUTCOMES = 5


class Splits:
    """`column_types` maps TABLE.COLUMN to a kind that overrides the guess. The `overwritten`
    columns are left out, unless they are among those to `keep`."""

    injection: str | None = None
    injected_share: dict[str, float | None] | None = None
    lost_columns: Sequence[str] = ()  # each TABLE.COLUMN that an outage touched

    def __init__(
        self,
        dataset: DatasetLike,
        task: TaskLike,
        column_types: Mapping[str, str] | None = None,
        keep: Collection[str] = (),
    ) -> None:
        started = time.perf_counter()
        dataset, task = open_together(dataset, task)
        self.task = BoundTask(dataset, read_for_model(dataset), task)
        self.task.refuse_leaks()
        self.metric = self.task.task_type.metric
        self.labels = {split: self.task.labels(split) for split in SPLITS}
        self._check_labels()
        self.task.warn_if_stale(self.labels["val"])
        kinds = dict(column_types or {})
        outline = outline_of(self.task, kinds)
        self.database = readable(self.task.database, self.task.target, outline.hidden_columns)
        judged = judge_columns(self.task, self.database, self.labels, outline, keep)
        self.overwritten = judged.overwritten
        kinds |= dict.fromkeys(self.overwritten, "ignore")
        self.outline = outline_of(self.task, kinds)._replace(in_advance=judged.in_advance)
        self._ignored = [name for name, kind in kinds.items() if kind == "ignore"]
        self._unmasked: Splits | None = None
        self.seconds = time.perf_counter() - started

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """The block's time counts as a run's preparation."""
        started = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - started

    @property
    def label_query(self) -> LabelQuery | None:
        """The task's query, if it can give lagged labels."""
        make = partial(label_query, self.task, self.labels["train"], self._ignored)
        return (
            self._unmasked.label_query if self._unmasked else self.database.memo.get("query", make)
        )

    @property
    def _left_out(self) -> list[tuple[str, str]]:
        """The columns that no method reads, and that no mask may give away."""
        names = self.database.feature_names()
        return [*self.task.hidden_columns, *(names[n] for n in self._ignored if n in names)]

    def check_injection(self, mechanism: str, rate: float) -> None:
        """Give the errors and warnings of an injection, which a job would not show."""
        plan_injection(self.database, mechanism, rate, self._left_out)
        if mechanism in NEED_NEIGHBOURS:
            self.masks(mechanism, rate, seed=0)

    def masks(self, mechanism: str, rate: float, seed: int, since: int = ALWAYS) -> Masks:
        asked = [self.task.target.entity_table]
        return draw_masks(
            self.database, mechanism, rate, seed, hidden=self._left_out, asked=asked, since=since
        )

    def injected(self, mechanism: str, rate: float, seed: int) -> Self:
        """The same task on fewer cells. Labels, links and column kinds stay as they were."""
        masks = self.masks(mechanism, rate, seed)
        twin = copy.copy(self)
        twin.injection = f"{mechanism}:{rate:g}"
        twin.injected_share = shares_reached(self.database, masks, self.task.dataset)
        twin.database = masked(self.database, masks)
        twin._unmasked = self
        return twin

    def after_outage(self, mechanism: str, rate: float, seed: int) -> Self:
        """The same task with damage from the validation cut on, to score a fitted method on."""
        database = self.database
        task = self.task
        twin = copy.copy(self)
        twin.injection = f"outage {mechanism}:{rate:g}"
        if mechanism in (*OF_CELLS, *OF_ROWS):
            asked = {task.target.entity_table, task.target.item_table or ""}
            breaks = draw_breaks(
                database, mechanism, rate, seed, task.val_time, self._left_out, asked
            )
            twin.database = damaged(database, breaks, dict.fromkeys(asked, np.zeros(0, int)), seed)
            twin.lost_columns = [
                each.name for each in breaks if mechanism != "keys" and not each.is_of_rows
            ]
            return twin
        masks = self.masks(mechanism, rate, seed, since=task.val_time)
        twin.injected_share = shares_reached(database, masks, task.dataset)
        twin.database = masked(database, masks)
        twin.lost_columns = [
            f"{t}.{c}" for t in masks for c, mask in masks[t].items() if mask.any()
        ]
        return twin

    def without_lost_columns(self) -> Self:
        """For a fit that reads no column which an outage touched."""
        twin = copy.copy(self)
        twin.database = Database(self.database.tables, self.database.links)  # with a new memo
        twin._ignored = [*self._ignored, *self.lost_columns]
        kinds = {table: dict(columns) for table, columns in self.outline.kinds.items()}
        for table, column in map(self.database.feature_names().__getitem__, self.lost_columns):
            kinds[table][column] = "ignore"
        twin.outline = self.outline._replace(kinds=kinds)
        return twin

    def schema(self, settings: Settings, cut: int) -> Schema:
        """What a run with these settings reads, fitted on the rows known before `cut`."""

        def fit() -> Schema:
            database = self.database
            outline = self.outline
            if self._unmasked:
                kinds = self._unmasked.schema(settings, cut).kinds
                outline = outline._replace(kinds=outline.kinds | kinds)
            schema = fit_schema(database, outline, cut, settings)
            if settings.task_features:
                schema.label_query = self.label_query
            check_database(database, schema)
            if outline.target.item_table:
                schema = with_item_sources(database, schema, outline.target, self.labels["train"])
            warn_of_gaps(database, schema, outline.target)
            return schema

        return self.database.memo.get(("schema", cut, *settings.reading().values()), fit)

    def for_fit(self, settings: Settings, to_the_end: bool = False) -> tuple[Examples, Examples]:
        """The labelled training and validation examples. The first hold all labels before the
        validation cut or, for a final fit, `to_the_end` of the data."""
        task = self.task
        train = self.labels["train"]
        val = self.labels["val"]
        cut = task.val_time
        staleness = np.zeros(1, np.int64)
        if to_the_end:
            later = self._labels_after_training()
            train = train.followed_by(later.select(task.trainable(later)))
            cut = task.database.now()
        if settings.protocol == "frozen" and not task.target.autocomplete:
            staleness = (val.times - task.val_time - 1).clip(0)  # as in validation
        preprocessor = Preprocessor.fit(
            self.database,
            self.schema(settings, cut),
            task.target,
            task.task_type.fitted(train.values, task.coding, settings),
            cut,
            settings,
        )
        queries = ask(train.rows, train.times)
        planned = Examples(
            preprocessor, self.database, queries, train, train.values, staleness, shared=True
        )
        has_records = bool(task.target.time_col) and not task.may_overlap(train)
        training = with_chosen_features(planned.drawn(0, len(train)), has_records)
        validation = self.examples("val", training.preprocessor, settings.protocol).only(val.known)
        return training, replace(validation, values=val.values[val.known], shared=True)

    def for_refit(self, train: Examples, val: Examples) -> Examples:
        """Those of `for_fit` as one, with the same features. It leaves out the validation labels
        whose windows may reach into the test."""
        task = self.task
        labels = val.labelled()
        kept = task.trainable(labels)
        if task.dates_its_labels and not task.target.autocomplete:
            kept &= labels.times + task.window <= self.labels["test"].times.min()
        if task.may_overlap(self.labels["train"]):
            kept &= ~np.isin(labels.rows, self.labels["test"].rows)
            warn(
                "Nothing says how far a label looks ahead, so the test is scored without learning "
                "its entities' validation labels. To learn more, define the task with --days."
            )
        both = train.followed_by(val, np.flatnonzero(kept))
        preprocessor = train.preprocessor
        later = task.task_type.fitted(both.labelled().values, task.coding, preprocessor.settings)
        task_type = preprocessor.task_type.model_copy(update={"low": later.low, "high": later.high})
        both = both.but(preprocessor=replace(preprocessor, task_type=task_type))
        if both.past is not None:
            both.past = both.past.followed_by(labels.select(kept))
        return with_records(both, preprocessor.track_records)

    def examples(self, split: str, preprocessor: Preprocessor, protocol: str) -> Examples:
        """A split's, in the order of its labels but without them. None reads a label of its own
        period."""
        labels = self.labels[split]
        cut = self.task.test_time if split == "test" else self.task.val_time
        queries = ask(labels.rows, labels.times, cut if protocol == "frozen" else NEVER)
        past = None
        if preprocessor.schema.past_labels:
            past = self.labels["train"]
            past = past.followed_by(self.labels["val"]) if split == "test" else past
        return Examples(preprocessor, self.database, queries, past, shared=True)

    def _labels_after_training(self) -> Labels:
        if self.task.manifest.outcome:
            labels = self.task.every_label()
            return labels.select(labels.times > self.labels["train"].times.max())
        if not self.task.has_query:
            return self.labels["val"].followed_by(self.labels["test"])
        times = self.task.closed_windows(self.task.val_time)
        return self.task.labels_at(times) if len(times) else self.labels["val"]

    def _check_labels(self) -> None:
        task = self.task
        for split in ("train", "val"):
            labels = self.labels[split]
            values = labels.values[labels.known]
            where = f"Task {task.manifest.name!r}: the {split} split has"
            fault = (
                task.task_type.sameness(values, task.coding.classes)
                if len(values)
                else "no usable label"
            )
            if fault:
                raise InputError(
                    f"{where} {fault}. Change the task, or the data set's split dates."
                )
            rarer = task.task_type.rarer_outcomes(values)
            if rarer is not None and rarer < _FEWEST_OUTCOMES:
                warn(
                    f"{where} only {rarer} labels of its rarer outcome, so scores will be mostly "
                    "chance."
                )
