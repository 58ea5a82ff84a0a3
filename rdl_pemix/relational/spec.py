"""Everything about a trained model that is not a tensor. Saved as model.json."""

from typing import Any

from pydantic import PositiveInt

from rdl_pemix.database.columns import Kind
from rdl_pemix.database.labels import Target
from rdl_pemix.database.manifests import Strict
from rdl_pemix.relational.features import Column
from rdl_pemix.relational.metrics import Metric
from rdl_pemix.relational.output import Output
from rdl_pemix.relational.sampler import Relation, relations_of
from rdl_pemix.relational.settings import Settings

FORMAT_VERSION = 1


class TableSpec(Strict):
    dated: bool
    columns: list[Column]


class Route(Strict):
    """From the entity, through its `latest` child and to a `parent` if given, to some events."""

    latest: tuple[str, str] | None  # a table and its foreign key
    parent: str | None  # a foreign key
    events: tuple[str, str] | None  # None for past labels


class Schema(Strict):
    """The part of a database that a model reads."""

    tables: dict[str, TableSpec]  # those of the graph
    links: list[tuple[str, str, str]]  # child, column, parent
    hidden_keys: list[tuple[str, str]] = []  # foreign keys that the task removes
    window: int  # seconds
    routes: list[Route]
    event_columns: dict[str, list[Column]]
    past_labels: bool
    item_paths: list[list[Relation]]
    candidates: int

    @property
    def kinds(self) -> dict[str, dict[str, Kind]]:
        columns = self.event_columns | {name: table.columns for name, table in self.tables.items()}
        return {name: {c.name: c.kind for c in found} for name, found in columns.items()}

    @property
    def relations(self) -> list[Relation]:
        inner = (link for link in self.links if {link[0], link[2]} <= self.tables.keys())
        return [relation for link in inner for relation in relations_of(*link)]


class Result(Strict):
    """One run's scores and costs. A test score is None where the labels allow none."""

    dataset: str
    task: str
    method: str
    preset: str
    seed: int
    metric: Metric
    protocol: str  # of validation
    val: float
    test_frozen: float | None
    test_rolling: float | None
    nmae: dict[str, float | None] | None  # the three scores over the training labels' deviation
    settings: dict[str, Any]  # those that differ from the preset
    best_epoch: int
    val_by_epoch: list[float]
    prepare_s: float
    train_epoch_s: float
    peak_rss_mb: int
    column_types: dict[str, dict[str, str]]
    lost_columns: list[str]
    position_share: dict[str, float] | None
    injection: str | None = None
    injected_share: dict[str, float | None] | None = None


class ModelSpec(Strict):
    format_version: int = FORMAT_VERSION
    method: str
    settings: Settings
    task: str  # a name in the data set, or a folder
    target: Target
    database: Schema
    output: Output
    members: PositiveInt
    aggregate_width: int
    pair_width: int
    result: Result | None = None
