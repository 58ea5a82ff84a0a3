"""What is fitted before any estimator is, and every example is then read through."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from rdl_pemix.cache import digest
from rdl_pemix.context.aggregates import plan_aggregates, plan_item_aggregates
from rdl_pemix.context.candidates import pair_names
from rdl_pemix.context.cells import cell_features, paths_around
from rdl_pemix.context.feature import PAST_LABELS, Feature
from rdl_pemix.context.lags import lag_names, season_names
from rdl_pemix.context.records import RECORD_WORDS, TrackRecord
from rdl_pemix.context.reductions import describe
from rdl_pemix.context.schema import Schema, path_name
from rdl_pemix.data.columns import DATE_PARTS, Column
from rdl_pemix.data.paths import KeyPath
from rdl_pemix.data.tables import Database
from rdl_pemix.imputing.repair import Repair
from rdl_pemix.settings import FillSettings, Settings
from rdl_pemix.tasks.labels import Target
from rdl_pemix.tasks.task_types import StoredTaskType, TaskType

# Raise it with any change to what all methods read or to how they are scored, so that stored runs
# are redone. A change to one estimator raises its own `revision`.
FEATURES_REVISION = 4


@dataclass(frozen=True)
class Preprocessor:
    """A model's columns, features, label encoding and repair. It is saved with the model.

    An example's features come in this order: `aggregates`, `season`, `lags`, `track_records`,
    `cells` and, for each candidate item of a recommendation, `pairs` and `item_cells`.
    """

    settings: Settings  # of the whole run
    target: Target
    schema: Schema
    task_type: StoredTaskType
    aggregates: list[Feature]
    repair: Repair | None = None
    cut: int = 0  # only rows known before it are fitted on
    track_records: list[Feature] = field(default_factory=list)
    records: list[TrackRecord] = field(default_factory=list)  # that those are read from
    item_aggregates: list[Feature] = field(default_factory=list)  # the last of the `pairs`
    text_vectors: bool = True  # among the `cells`; the track records of words may replace them

    @classmethod
    def fit(
        cls,
        database: Database,
        schema: Schema,
        target: Target,
        task_type: TaskType,
        cut: int,
        settings: Settings,
    ) -> Self:
        """`schema` and `task_type` are fitted already, on the rows and labels before `cut`."""
        repair = None
        if settings.fill != "none":
            how = settings.model_dump_json(include=set(FillSettings.model_fields))
            repair = database.memo.get(
                ("repair", cut, how, *settings.reading().values()),
                lambda: Repair.fit(database, schema, target, cut, settings),
            )
            if settings.outage_share:  # otherwise training meets no spread to learn from
                schema = repair.with_spreads(schema)
        families = plan_aggregates(schema, len(task_type.feature_names()))
        aggregates = [feature for family in families.values() for feature in family]
        item = target.item_table
        of_items = plan_item_aggregates(schema, item) if item and schema.task_features else []
        fitted = settings, target, schema, task_type, aggregates, repair, cut
        return cls(*fitted, item_aggregates=of_items)

    @cached_property
    def key(self) -> str:
        """Equal for two that give the same features of one database."""
        parts = [self.schema, self.target]
        return digest(
            [
                *(part.model_dump_json() for part in parts),
                self.task_type.model_dump_json(include={"prior", "spread"}),
                self.settings.model_dump_json(include={"text_model", "own_row"}),
                repr(self.aggregates),
            ]
        )

    @cached_property
    def season(self) -> list[str]:
        is_forecast = self.target.time_col and not self.target.autocomplete
        return season_names(self.schema.window) if self.schema.task_features and is_forecast else []

    @cached_property
    def lags(self) -> list[str]:
        """A recommender has the same in its pairs."""
        if self.schema.label_query is None or self.target.item_table:
            return []
        task_type = self.task_type
        return lag_names(self.schema.window, task_type.feature_names(), task_type.is_number)

    @property
    def history_width(self) -> int:
        """Of `Examples.history`."""
        return len(self.aggregates) + len(self.season) + len(self.lags) + len(self.track_records)

    @cached_property
    def cells(self) -> list[Feature]:
        """Of the entity and its parents."""
        paths = paths_around(self.schema, self.target.entity_table)
        cells = [feature for path in paths for feature in cell_features(self.schema, path)]
        is_text = {key for key, column in self._columns.items() if column.kind == "text"}
        return [f for f in cells if self.text_vectors or (f.table, f.column) not in is_text]

    @cached_property
    def pairs(self) -> list[Feature | str]:
        return [*pair_names(self.schema), *self.item_aggregates] if self.target.item_table else []

    @cached_property
    def item_cells(self) -> list[Feature]:
        item = self.target.item_table
        return cell_features(self.schema, KeyPath(item)) if item else []

    @cached_property
    def features(self) -> list[Feature | str]:
        """All of them. Those that are not read from a column or a table are just names."""
        return [*self.example_features, *self.candidate_features]

    @property
    def example_features(self) -> list[Feature | str]:
        return [*self.aggregates, *self.season, *self.lags, *self.track_records, *self.cells]

    @property
    def candidate_features(self) -> list[Feature | str]:
        return [*self.pairs, *self.item_cells]

    def column_of(self, feature: Feature | str) -> Column | None:
        """The one that a feature reads, if any."""
        return (
            None if isinstance(feature, str) else self._columns.get((feature.table, feature.column))
        )

    def holds_codes(self, feature: Feature | str) -> bool:
        """Whether its values are places in its column's vocabulary."""
        if isinstance(feature, str) or feature.reduction != "value":
            return False
        return self._columns[feature.table, feature.column].kind == "categorical"

    def name_of(self, feature: Feature | str) -> str:
        """Such as "orders.amount: mean, all time". A category with a `part` is named by it."""
        if isinstance(feature, str):
            return feature
        way = path_name(feature.path, self.schema.links)
        if feature.reduction in RECORD_WORDS:
            value = "" if feature.part is None else self.task_type.feature_names()[feature.part]
            cell = feature.column and f"{feature.table}.{feature.column}"
            shared = " > ".join(filter(None, [way, cell]))
            return f"same {shared}: {RECORD_WORDS[feature.reduction]}{value}"
        if feature.table == PAST_LABELS and feature.part is not None:
            return f"{way}{self.task_type.feature_names()[feature.part]}: {describe(feature)}"
        column = self.column_of(feature)
        if column is None:
            return f"{way}: {describe(feature)}"
        cell = column.name
        if feature.part is not None and column.kind == "categorical":
            cell = column.name_of(feature.part)
        elif feature.part is not None and column.kind == "timestamp":
            cell += f": {DATE_PARTS[feature.part]}"
        elif feature.part is not None:
            cell += f": text vector {feature.part}"
        if feature.path.leads_to_many:
            return f"{way}.{cell}: {describe(feature)}"
        return " > ".join(filter(None, [way, f"{feature.table}.{cell}"]))

    def item_name_of(self, feature: Feature | str) -> str:
        """As `name_of`, for one of `candidate_features`."""
        return feature if isinstance(feature, str) else f"item > {self.name_of(feature)}"

    @cached_property
    def _columns(self) -> dict[tuple[str, str | None], Column]:
        tables = [*self.schema.event_columns.items(), *self.schema.columns.items()]
        return {(table, column.name): column for table, columns in tables for column in columns}
