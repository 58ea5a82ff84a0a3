"""What a model reads of a database, as plain data that is saved with it."""

from typing import NamedTuple

from rdl_pemix.data.columns import Column
from rdl_pemix.data.kinds import Kind
from rdl_pemix.data.manifests import Strict, TaskManifest
from rdl_pemix.tasks.labels import Coding


class Relation(NamedTuple):
    """One direction of a foreign key. Messages flow from source to target."""

    source: str
    column: str
    target: str
    from_parent: bool


def relations_of(child: str, column: str, parent: str) -> tuple[Relation, Relation]:
    """A foreign key's two directions: from the parent, then from the child."""
    return Relation(parent, column, child, True), Relation(child, column, parent, False)


class TableSpec(Strict):
    dated: bool
    columns: list[Column]


class Route(Strict):
    """From the entity, through its `latest` child and to a `parent` if given, to some events."""

    latest: tuple[str, str] | None  # a table and its foreign key
    parent: str | None  # a foreign key
    events: tuple[str, str] | None  # None for past labels


class Feature(Strict):
    """One number that a method reads for each example, and where it comes from."""

    name: str
    table: str | None  # None for past labels and the season
    column: str | None = None  # None for a count or an age


class LabelQuery(Strict):
    """All that is needed to make a forecast's labels at any time."""

    manifest: TaskManifest
    coding: Coding
    as_of: bool = False  # whether a window is labelled only from what was known when it closed


class Schema(Strict):
    tables: dict[str, TableSpec]  # those of the graph
    links: list[tuple[str, str, str]]  # child, column, parent
    hidden_keys: list[tuple[str, str]] = []  # foreign keys that the task removes
    hides_future_dates: bool = False
    window: int  # seconds
    routes: list[Route]
    event_columns: dict[str, list[Column]]
    past_labels: bool
    item_paths: list[list[Relation]]
    candidates: int
    task_features: bool = False
    label_query: LabelQuery | None = None  # for the lagged labels among those

    @property
    def columns(self) -> dict[str, list[Column]]:
        """Of every table that is read, ignored columns included."""
        return self.event_columns | {name: table.columns for name, table in self.tables.items()}

    @property
    def kinds(self) -> dict[str, dict[str, Kind]]:
        return {
            name: {c.name: c.kind for c in found if not c.spread}
            for name, found in self.columns.items()
        }

    @property
    def relations(self) -> list[Relation]:
        inner = (link for link in self.links if {link[0], link[2]} <= self.tables.keys())
        return [relation for link in inner for relation in relations_of(*link)]
