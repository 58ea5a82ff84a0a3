"""A task's labels, dealt out as examples. Test labels stay here."""

import copy
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Literal, Self

import numpy as np

from rdl_pemix.data.manifests import SPLITS
from rdl_pemix.data.tables import read_for_model
from rdl_pemix.data.times import NEVER
from rdl_pemix.data.visibility import Queries, ask
from rdl_pemix.datasets.opening import DatasetLike, TaskLike, open_together
from rdl_pemix.errors import InputError, warn
from rdl_pemix.features.derived import Derived
from rdl_pemix.features.lags import label_query
from rdl_pemix.features.planning import (
    check_database,
    fit_schema,
    outline_of,
    readable,
    warn_of_gaps,
)
from rdl_pemix.features.schema import LabelQuery, Schema
from rdl_pemix.imputing.repair import Repair
from rdl_pemix.missingness.injection import (
    Masks,
    draw_masks,
    draw_outage,
    masked,
    plan_injection,
    shares_reached,
)
from rdl_pemix.models.examples import Examples
from rdl_pemix.models.inputs import Inputs
from rdl_pemix.models.preprocessor import Preprocessor
from rdl_pemix.settings import FillSettings, Settings
from rdl_pemix.tasks.bound_task import BoundTask
from rdl_pemix.tasks.labels import Labels
from rdl_pemix.tasks.metrics import METRICS, score
from rdl_pemix.tasks.task_types import Output

_FEWEST_OUTCOMES = 5


class Splits:
    """`column_types` maps TABLE.COLUMN to a kind that overrides the guess."""

    injection: str | None = None
    injected_share: dict[str, float | None] | None = None

    def __init__(
        self, dataset: DatasetLike, task: TaskLike, column_types: Mapping[str, str] | None = None
    ) -> None:
        started = time.perf_counter()
        dataset, task = open_together(dataset, task)
        self.task = BoundTask(dataset, read_for_model(dataset), task)
        self.task.refuse_leaks()
        self.metric = METRICS[self.task.target.task_type]
        self.labels = {split: self.task.labels(split) for split in SPLITS}
        self._check_labels()
        self.task.warn_if_stale(self.labels["val"])
        self.outline = outline_of(self.task, column_types or {})
        self.data = Derived(
            readable(self.task.database, self.task.target, self.task.hidden_columns)
        )
        self._ignored = [name for name, kind in (column_types or {}).items() if kind == "ignore"]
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
        return self._unmasked.label_query if self._unmasked else self.data.keep("query", make)

    def check_injection(self, mechanism: str, rate: float) -> None:
        plan_injection(self.data.database, mechanism, rate, self.task.hidden_columns)

    def masks(self, mechanism: str, rate: float, seed: int) -> Masks:
        hidden = self.task.hidden_columns
        return draw_masks(self.data.database, mechanism, rate, seed, hidden=hidden)

    def injected(self, mechanism: str, rate: float, seed: int) -> Self:
        """The same task on fewer cells. Labels, links and column kinds stay as they were."""
        masks = self.masks(mechanism, rate, seed)
        twin = copy.copy(self)
        twin.injection = f"{mechanism}:{rate:g}"
        twin.injected_share = shares_reached(self.data.database, masks, self.task.dataset)
        twin.data = Derived(masked(self.data.database, masks))
        twin._unmasked = self
        return twin

    def after_outage(self, mechanism: str, rate: float, seed: int) -> Self:
        """The same task with cells gone from the validation cut on, to score a fitted method on."""
        database = self.data.database
        twin = copy.copy(self)
        task = self.task
        masks = draw_outage(database, mechanism, rate, seed, task.val_time, task.hidden_columns)
        twin.injection = f"outage {mechanism}:{rate:g}"
        twin.injected_share = shares_reached(database, masks, task.dataset)
        twin.data = Derived(masked(database, masks))
        return twin

    def schema(self, settings: Settings, cut: int) -> Schema:
        """What a run with these settings reads, fitted on the rows known before `cut`."""

        def fit() -> Schema:
            database = self.data.database
            outline = self.outline
            if self._unmasked:
                kinds = self._unmasked.schema(settings, cut).kinds
                outline = outline._replace(kinds=outline.kinds | kinds)
            schema = fit_schema(database, outline, cut, settings)
            if settings.task_features:
                schema.label_query = self.label_query
            check_database(database, schema)
            warn_of_gaps(database, schema, outline.target)
            return schema

        return self.data.keep(("schema", cut, *settings.reading().values()), fit)

    def for_fit(
        self, settings: Settings, until: Literal["val", "test", "end"] = "val"
    ) -> tuple[Examples, Examples]:
        """The labelled training and validation examples. The first hold all labels `until` a
        split's cut, or the end of the data."""
        task = self.task
        train = self.labels["train"]
        val = self.labels["val"]
        cut = task.val_time
        lags = np.zeros(1, np.int64)
        if until != "val":
            later = val
            cut = task.test_time
            if until == "end":
                later = self._labels_after_training()
                cut = task.database.now()
            train = train.followed_by(later.select(task.trainable(later)))
        if settings.protocol == "frozen" and not task.target.autocomplete:
            lags = (val.times - task.val_time - 1).clip(0)  # as stale as the validation examples
        output = Output.fit(train.values, task.target, task.coding, settings)
        schema = self.schema(settings, cut)
        repair = None
        if settings.fill != "none":
            fit = partial(Repair.fit, self.data.database, schema, task.target, cut, settings)
            how = settings.model_dump(include=set(FillSettings.model_fields))
            repair = self.data.keep(("repair", id(schema), *how.values()), fit)
            if settings.outage_share:  # otherwise training meets no spread to learn from
                schema = repair.with_spreads(schema)
        basis = Preprocessor(settings, task.target, schema, output, repair)
        asked = Queries(train.rows, train.times, train.times)
        training, _ = Inputs(self.data, basis, asked, train, cut, lags, True).drawn(0, len(train))
        validation = self.inputs("val", basis, settings.protocol)
        validation = replace(validation.select(val.known), kept=True)
        return Examples(training, train.values), Examples(validation, val.values[val.known])

    def inputs(self, split: str, basis: Preprocessor, protocol: str) -> Inputs:
        """A split's questions, in the order of its labels. None reads a label of its own period."""
        labels = self.labels[split]
        past = self.labels["train"]
        cut = self.task.test_time if split == "test" else self.task.val_time
        asked = ask(labels.rows, labels.times, cut if protocol == "frozen" else NEVER)
        past = past.followed_by(self.labels["val"]) if split == "test" else past
        return Inputs(
            self.data, basis, asked, past if basis.schema.past_labels else None, kept=True
        )

    def _labels_after_training(self) -> Labels:
        if not self.task.has_query:
            return self.labels["val"].followed_by(self.labels["test"])
        times = self.task.closed_windows(self.task.val_time)
        return self.task.labels_at(times) if len(times) else self.labels["val"]

    def _warn_if_rare(self, split: str, values: np.ndarray) -> None:
        if (rarer := int(min(values.sum(), (1 - values).sum()))) < _FEWEST_OUTCOMES:
            warn(
                f"Task {self.task.manifest.name!r}: the {split} split has only {rarer} labels of "
                "its rarer outcome, so scores will be mostly chance."
            )

    def _check_labels(self) -> None:
        for split in ("train", "val"):
            labels = self.labels[split]
            values = labels.values[labels.known]
            found = ""
            if not len(values):
                found = "no usable label"
            elif self.metric == "roc_auc" and score("roc_auc", labels, labels.values) is None:
                found = f"only the label {values[0]:g}" if values.ndim == 1 else "only one label"
            elif self.metric == "accuracy" and len(self.task.coding.classes) < 2:
                found = f"only the label {self.task.coding.classes[0]!r}"
            if not found and self.metric == "roc_auc" and values.ndim == 1:
                self._warn_if_rare(split, values)
            if found:
                raise InputError(
                    f"Task {self.task.manifest.name!r}: the {split} split has {found}. Change the "
                    "task, or the data set's split dates."
                )
