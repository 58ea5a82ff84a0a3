"""What a model reads of a database, as plain data that is saved with it."""

from typing import Literal, NamedTuple

from rdl_pemix.context.feature import PAST_LABELS
from rdl_pemix.data.columns import Column
from rdl_pemix.data.kinds import Kind
from rdl_pemix.data.manifests import TaskManifest
from rdl_pemix.data.paths import KeyPath
from rdl_pemix.storage import Strict
from rdl_pemix.tasks.labels import Coding

SourceKind = Literal[
    "latest", "habit", "related", "similar", "alike", "peers", "popular", "rising", "repeated"
]


class Relation(NamedTuple):
    """One type of edge: a direction of a foreign key. Messages flow from source to target."""

    source: str
    column: str
    target: str
    from_parent: bool


def relations_of(child: str, column: str, parent: str) -> tuple[Relation, Relation]:
    """A foreign key's two directions: from the parent, then from the child."""
    return Relation(parent, column, child, True), Relation(child, column, parent, False)


class ItemSource(NamedTuple):
    """One way to find a recommender's candidates. `item_sources.Moment` has each."""

    kind: SourceKind
    column: str = ""  # whose values items are `alike` in, or `peers` share
    share: float = 0.0  # of the candidates
    is_feature: bool = True  # whether the ranker reads its score and rank


class TableSpec(Strict):
    dated: bool
    columns: list[Column]


class LabelQuery(Strict):
    """All that is needed to make a forecast's labels at any time."""

    manifest: TaskManifest
    coding: Coding
    as_of: bool = False  # whether a window is labelled only from what was known when it closed
    tables_with_gaps: list[str] = []  # see `BoundTask`


class Schema(Strict):
    tables: dict[str, TableSpec]  # those of the graph
    links: list[tuple[str, str, str]]  # child, column, parent
    hidden_keys: list[tuple[str, str]] = []  # foreign keys that the task removes
    hides_future_dates: bool = False
    window: int  # seconds
    event_paths: list[KeyPath]  # from the entity to the rows that are aggregated
    far_paths: list[KeyPath] = []  # and on from those, among the task features
    event_columns: dict[str, list[Column]]
    past_labels: bool
    item_paths: list[KeyPath]  # from the entity to the items of a recommendation
    candidates: int
    item_sources: list[ItemSource] = []
    spent_paths: list[int] = []  # the places of those whose items an entity does not meet again
    task_features: bool = False
    label_query: LabelQuery | None = None  # for the lagged labels among those

    @property
    def columns(self) -> dict[str, list[Column]]:
        """Of every table that is read, ignored columns included."""
        return self.event_columns | {name: table.columns for name, table in self.tables.items()}

    @property
    def kinds(self) -> dict[str, dict[str, Kind]]:
        return {
            table: {column.name: column.kind for column in columns if not column.spread}
            for table, columns in self.columns.items()
        }

    @property
    def relations(self) -> list[Relation]:
        inner = (link for link in self.links if {link[0], link[2]} <= self.tables.keys())
        return [relation for link in inner for relation in relations_of(*link)]


def path_name(path: KeyPath, links: list[tuple[str, str, str]]) -> str:
    """Such as "latest results > team > standings". Children that have several of the `links` to
    the same parent are followed by the key's name."""
    words = []
    table = path.start
    for step in path.steps:
        if step.kind == "parent":
            words.append(step.key)
        elif step.table == PAST_LABELS:
            words.append("past labels")
        else:
            is_alone = sum((child, parent) == (step.table, table) for child, _, parent in links) < 2
            children = step.table if is_alone else f"{step.table} ({step.key})"
            words.append(f"latest {children}" if step.kind == "nearest" else children)
        table = step.table
    return " > ".join(words)
