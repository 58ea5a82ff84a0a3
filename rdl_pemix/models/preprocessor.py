"""What the harness fits before any method does, and every example is then read through."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from rdl_pemix.features.aggregates import aggregate_features
from rdl_pemix.features.candidates import pair_features
from rdl_pemix.features.cells import Place, cell_features, places_around
from rdl_pemix.features.lags import lag_features, season_features
from rdl_pemix.features.ranges import range_features
from rdl_pemix.features.schema import Feature, Schema
from rdl_pemix.imputing.repair import Repair
from rdl_pemix.settings import Settings
from rdl_pemix.tasks.labels import Target
from rdl_pemix.tasks.task_types import Output

# Raise it with any change to what all methods read or to how they are scored, so that stored runs
# are redone. A change to one method raises its `Method.revision`.
FEATURES_REVISION = 1


@dataclass(frozen=True)
class Preprocessor:
    settings: Settings
    target: Target
    schema: Schema
    output: Output
    repair: Repair | None = None

    @cached_property
    def key(self) -> str:
        """Equal for two bases that give the same features."""
        labels = self.output.model_dump_json(include={"prior", "spread"})
        reading = self.settings.model_dump_json(include={"text_model", "own_row"})
        content = f"{self.schema.model_dump_json()} {labels} {reading}"
        return hashlib.sha256(content.encode()).hexdigest()

    @cached_property
    def aggregates(self) -> list[Feature]:
        """Window aggregates and, after them, any task features."""
        schema = self.schema
        labels = self.output.scaled_names()
        features = aggregate_features(schema, labels)
        if schema.task_features:
            features += range_features(schema)
            features += season_features(schema.window) if self.is_forecast else []
        if self.reads_lags:
            features += lag_features(schema.window, labels, self.target.task_type == "regression")
        return features

    @property
    def is_forecast(self) -> bool:
        return bool(self.target.time_col) and not self.target.autocomplete

    @property
    def reads_lags(self) -> bool:
        """A recommender has the same in its pairs."""
        return self.schema.label_query is not None and not self.target.item_table

    @cached_property
    def cells(self) -> list[Feature]:
        """Of the entity and its parents."""
        places = places_around(self.schema, self.target.entity_table)
        return [feature for place in places for feature in cell_features(self.schema, place)]

    @cached_property
    def pairs(self) -> list[Feature]:
        """Of an entity and a candidate item."""
        item = self.target.item_table
        return pair_features(self.schema, item) if item else []

    @cached_property
    def item_cells(self) -> list[Feature]:
        item = self.target.item_table
        return cell_features(self.schema, Place(item), "item") if item else []

    @property
    def features(self) -> list[Feature]:
        return [*self.aggregates, *self.cells, *self.pairs, *self.item_cells]
