"""A database in memory, with its keys joined by value and its times in one unit."""

import copy
import gc
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from rdl_pemix.cache import Memo, digest
from rdl_pemix.data.dataset import Dataset
from rdl_pemix.data.files import read_parquet, size_in_memory
from rdl_pemix.data.laplacian import undirected
from rdl_pemix.data.manifests import ORIGINAL, RESTORED, TableManifest
from rdl_pemix.data.times import ALWAYS, NEVER, is_text, null_mask, to_seconds
from rdl_pemix.errors import InputError, require_known, warn
from rdl_pemix.memory import require_memory

# What a run holds for each row and each foreign key, beside the cells. See docs/speed.md.
_ROW_BYTES = 100
_LINK_BYTES = 40
MAX_HOPS = 3
_SMALL_ROWS = 2_000_000


@dataclass(frozen=True)
class Link:
    """One foreign-key column."""

    child: str
    column: str
    parent: str
    parent_rows: np.ndarray  # for each child row; -1 where the key is NULL or dangling


@dataclass
class Table:
    """One table's cells, with its primary keys and its times in seconds, if it has them."""

    name: str
    data: pa.Table
    spec: TableManifest
    keys: pa.Array | None
    time: np.ndarray | None
    # When each row became known: its own time or, in a timeless table, one from its links.
    known_from: np.ndarray = field(init=False)
    memo: Memo = field(init=False, default_factory=Memo)  # of what depends on this table alone

    @classmethod
    def of_times(cls, name: str, size: int, time: np.ndarray | None) -> "Table":
        """Rows without keys or cells, which are known from their `time`."""
        table = cls(name, pa.table({"": pa.nulls(size)}), TableManifest(), None, time)
        table.known_from = np.zeros(size, np.int64) if time is None else time
        return table

    def __len__(self) -> int:
        return int(self.data.num_rows)

    def column(self, name: str) -> pa.Array:
        """A column as one plain array."""
        return plain(self.data[name])

    @property
    def feature_columns(self) -> list[str]:
        """The names of all columns but the keys."""
        keys = {self.spec.pkey, *self.spec.fkeys, RESTORED}
        return [n for n in self.data.column_names if n not in keys and not n.endswith(ORIGINAL)]

    @property
    def is_deleted(self) -> np.ndarray:
        """A mask of the rows that only their events still named at the export."""
        if RESTORED not in self.data.column_names:
            return np.zeros(len(self), bool)
        return self.column(RESTORED).to_numpy(zero_copy_only=False)

    @property
    def keys_or_numbers(self) -> pa.Array:
        """Each row's primary key or, without one, its number."""
        return pa.array(np.arange(len(self))) if self.keys is None else self.keys

    @cached_property
    def ids(self) -> pa.Table | None:
        """What identifies a row from one import to the next: its original key, else its key."""
        names = [name for name in self.data.column_names if name.endswith(ORIGINAL)]
        if names:
            return pa.table({name.removesuffix(ORIGINAL): self.column(name) for name in names})
        return None if self.keys is None else pa.table({self.spec.pkey: self.keys})

    def holding(self, data: pa.Table) -> "Table":
        """A copy with other cells in the same rows."""
        twin = copy.copy(self)
        twin.data = data
        twin.memo = Memo()
        return twin

    def without(self, cells: Mapping[str, np.ndarray]) -> "Table":
        """A copy in which the marked cells of some columns are NULL."""
        twin = self.holding(self.data)
        for name, mask in cells.items():
            # Chunk by chunk, since one array of plain text cannot pass 2 GiB.
            chunks = self.data[name].chunks
            masks = np.split(mask, np.cumsum([len(chunk) for chunk in chunks], dtype=int))
            taken = [
                chunk.take(pa.array(np.arange(len(chunk)), mask=hidden))
                for chunk, hidden in zip(chunks, masks, strict=False)
            ]
            blanked = pa.chunked_array(taken, self.data[name].type)
            twin.data = twin.data.set_column(self.data.column_names.index(name), name, blanked)
        return twin

    def rows_of(self, keys: pa.Array, where: str) -> np.ndarray:
        """The row that each key names, or -1."""
        known = self.keys_or_numbers
        present = pc.if_else(null_mask(keys), None, keys)
        try:
            rows = pc.index_in(present.cast(known.type), value_set=known)
        except pa.ArrowException as error:
            raise InputError(
                f"{where} ({keys.type}) cannot be matched with the key "
                f"{self.name}.{self.spec.pkey} ({known.type}). Give both the same type."
            ) from error
        return rows.fill_null(-1).to_numpy().astype(np.int64)

    def time_order(self) -> np.ndarray:
        """Rows from oldest to newest. Keys break ties, so that file order does not matter."""
        return self._time_order.copy()

    @cached_property
    def _time_order(self) -> np.ndarray:
        by_key = np.arange(len(self))
        if self.ids is not None:
            keys = [(name, "ascending") for name in self.ids.column_names]
            by_key = pc.sort_indices(self.ids, keys).to_numpy().astype(np.int64)
        return by_key[np.argsort(self.known_from[by_key], kind="stable")]

    def known_before(self, cut: int) -> np.ndarray:
        """The rows that anything may be fitted on, oldest first."""
        return self._time_order[: np.count_nonzero(self.known_from < cut)].copy()


@dataclass
class Database:
    """Tables by name, and the foreign keys between them."""

    tables: dict[str, Table]
    links: list[Link]
    memo: Memo = field(init=False, default_factory=Memo)  # so that runs can share their work

    def __post_init__(self) -> None:
        # What a memo holds refers to its database, so only the collector frees an earlier variant.
        if not self.is_small:
            gc.collect()

    @property
    def is_small(self) -> bool:
        """Whether memory is no concern."""
        return sum(map(len, self.tables.values())) <= _SMALL_ROWS

    def link(self, child: str, column: str) -> Link:
        """The foreign key in a `column` of the table `child`."""
        return next(link for link in self.links if (link.child, link.column) == (child, column))

    @cached_property
    def digest(self) -> str:
        """What tells this database from any other."""
        parts: list[Any] = []
        for name, table in self.tables.items():
            parts += [name, table.spec.model_dump_json(), table.data, table.known_from]
        for link in self.links:
            parts += [link.child, link.column, link.parent, link.parent_rows]
        return digest(parts)

    @property
    def is_dated(self) -> bool:
        """Whether any row has a time."""
        return any(t.time is not None and (t.time != NEVER).any() for t in self.tables.values())

    def time_span(self) -> tuple[int, int]:
        """The times of the first and the last dated row."""
        if not self.is_dated:
            raise InputError("The database has no dated row. Declare a time_col for some table.")
        times = [t.time[t.time != NEVER] for t in self.tables.values() if t.time is not None]
        joined = np.concatenate(times)
        return int(joined.min()), int(joined.max())

    def now(self) -> int:
        """The first moment at which every row is in the past."""
        return self.time_span()[1] + 1 if self.is_dated else 0

    def reached_from(self) -> dict[str, np.ndarray]:
        """By table, when each row is known or, if timeless, a known row first leads to it."""
        reached = {name: table.known_from.copy() for name, table in self.tables.items()}
        upward = [link for link in self.links if self.tables[link.parent].time is None]
        for _ in {link.parent for link in upward}:  # no chain of timeless tables is longer
            for link in upward:
                rows = np.flatnonzero(link.parent_rows >= 0)
                np.minimum.at(
                    reached[link.parent], link.parent_rows[rows], reached[link.child][rows]
                )
        return reached

    def readable_from(self, asked: Collection[str]) -> dict[str, np.ndarray]:
        """By table, when a query may first read each row. A timeless one is always readable as a
        parent, and in the tables that are `asked` about."""
        born = _births(self.tables, self.links)
        for name in {*asked, *(link.parent for link in self.links)} & born.keys():
            if self.tables[name].time is None:
                del born[name]
        return {n: np.minimum(born.get(n, ALWAYS), t.known_from) for n, t in self.tables.items()}

    def feature_names(self) -> dict[str, tuple[str, str]]:
        """TABLE.COLUMN, as users write it, to the pair. Either part may hold a dot."""
        return {f"{n}.{c}": (n, c) for n, t in self.tables.items() for c in t.feature_columns}

    def without_keys(self, columns: Collection[tuple[str, str]]) -> "Database":
        """Without the links of those of these (table, column) pairs that are foreign keys."""
        links = [x for x in self.links if (x.child, x.column) not in columns]
        if len(links) == len(self.links):
            return self
        return linked({name: replace(table) for name, table in self.tables.items()}, links)

    def within_hops(self, start: str, hops: int) -> list[str]:
        """The tables that are at most `hops` links from `start`, in either direction."""
        reached = {start}
        for _ in range(hops):
            touching = [(x.child, x.parent) for x in self.links if {x.child, x.parent} & reached]
            reached.update(*touching)
        return [name for name in self.tables if name in reached]


class RowGraph:
    """The rows of all tables, numbered as the nodes of one graph."""

    def __init__(self, database: Database) -> None:
        sizes = [len(table) for table in database.tables.values()]
        self._starts = dict(zip(database.tables, np.cumsum([0, *sizes]), strict=False))
        self.known_from = np.concatenate([table.known_from for table in database.tables.values()])
        children = [np.empty(0, np.int64)]
        parents = [np.empty(0, np.int64)]
        for link in database.links:
            rows = np.flatnonzero(link.parent_rows >= 0)
            children.append(self._starts[link.child] + rows)
            parents.append(self._starts[link.parent] + link.parent_rows[rows])
        dtype = "int32" if sum(sizes) < 2**31 else "int64"
        self.children = np.concatenate(children, dtype=dtype)
        self.parents = np.concatenate(parents, dtype=dtype)

    @cached_property
    def adjacency(self) -> sp.csr_array:
        """[nodes, nodes], with an edge each way between a row and its parent."""
        return undirected(self.children, self.parents, len(self.known_from))

    def of(self, table: Table) -> np.ndarray:
        """The node of each row of a `table`."""
        return self._starts[table.name] + np.arange(len(table))


def read_database(dataset: Dataset, only: Collection[str] | None = None) -> Database:
    """Read and join the tables of `dataset`, or those named in `only`, without links to others."""
    specs = dataset.manifest.tables
    if only is not None:
        specs = {name: spec.model_copy() for name, spec in specs.items() if name in only}
        for spec in specs.values():
            spec.fkeys = {key: parent for key, parent in spec.fkeys.items() if parent in only}
    return join_tables({name: _read_table(dataset, name, False) for name in specs}, specs)


def read_for_model(dataset: Dataset) -> Database:
    """All tables, with their large columns of text on disk. Raises InputError, before it reads
    them, if the rest would not leave a model room to work."""
    specs = dataset.manifest.tables
    needs = {}
    for name, spec in specs.items():
        rows, size = size_in_memory(dataset.tables[name])
        needs[f"the table {name}"] = size + rows * (_ROW_BYTES + _LINK_BYTES * len(spec.fkeys))
    require_memory(
        f"The data set {dataset.manifest.name!r}",
        needs,
        "Leave out tables, columns or the oldest rows, or use a machine with more memory.",
    )
    return join_tables({name: _read_table(dataset, name, True) for name in specs}, specs)


def join_tables(data: Mapping[str, pa.Table], specs: Mapping[str, TableManifest]) -> Database:
    """The tables in `data`, checked and linked by the keys and times of their `specs`."""
    tables = {name: _make_table(name, data[name], spec) for name, spec in specs.items()}
    links = [
        _make_link(table, column, parent, tables)
        for table in tables.values()
        for column, parent in table.spec.fkeys.items()
    ]
    return linked(tables, links)


def linked(tables: dict[str, Table], links: list[Link]) -> Database:
    """The database of these `tables` and `links`. It sets each table's `known_from`.

    A timeless row is known once all its parents exist, or once a dated row refers to it.
    """
    born = _births(tables, links)
    for name, table in tables.items():
        if table.time is not None:
            table.known_from = table.time
            continue
        referring = [x for x in links if x.parent == name and tables[x.child].time is not None]
        first = np.full(len(table), NEVER if referring or name in born else ALWAYS)
        if name in born:
            first = np.where(born[name] == ALWAYS, first, born[name])
        for link in referring:
            time = tables[link.child].time
            assert time is not None
            has_parent = link.parent_rows >= 0
            np.minimum.at(first, link.parent_rows[has_parent], time[has_parent])
        table.known_from = first
    return Database(tables, links)


def plain(values: pa.ChunkedArray) -> pa.Array:
    """One array, without the dictionary or extension wrapping that a writer may have chosen."""
    if isinstance(values.type, pa.BaseExtensionType):
        values = pa.chunked_array([c.storage for c in values.chunks], values.type.storage_type)
    values = values.cast(_widened(values.type))
    array = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _read_table(dataset: Dataset, name: str, text_on_disk: bool) -> pa.Table:
    data = read_parquet(dataset.tables[name], text_on_disk)
    # pandas saves a filtered frame's row labels as a column; they are not data.
    return data.select([c for c in data.column_names if not c.startswith("__index_level_")])


def _make_table(name: str, data: pa.Table, spec: TableManifest) -> Table:
    for column in (spec.pkey, spec.time_col, *spec.fkeys):
        if column is not None:
            require_known(column, data.column_names, "column", f"Table {name!r}")
    keys = None
    time = None
    if spec.pkey is not None:
        keys = plain(data[spec.pkey])
        _check_primary_key(keys, f"{name}.{spec.pkey}")
    if spec.time_col is not None:
        where = f"The time column {name}.{spec.time_col}"
        time = to_seconds(plain(data[spec.time_col]), where)
        if undated := int((time == NEVER).sum()):
            warn(f"{where} is NULL in {undated:,} rows. No prediction sees those rows.")
    return Table(name, data, spec, keys, time)


def _check_primary_key(keys: pa.Array, where: str) -> None:
    if nulls := int(null_mask(keys).sum()):
        raise InputError(f"The primary key {where} is NULL in {nulls:,} rows. Give each a key.")
    if len(keys.unique()) < len(keys):
        counts = keys.value_counts()
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        raise InputError(
            f"The primary key {where} repeats {len(repeated):,} values, such as "
            f"{repeated[0].as_py()!r}. Remove the duplicates, or declare another key."
        )


def _make_link(child: Table, column: str, parent: str, tables: Mapping[str, Table]) -> Link:
    where = f"The foreign key {child.name}.{column}"
    require_known(parent, tables, "table", where)
    if tables[parent].keys is None:
        raise InputError(f"{where} refers to {parent!r}, which has no pkey. Declare one.")
    values = child.column(column)
    rows = tables[parent].rows_of(values, where)
    if dangling := int(((rows < 0) & ~null_mask(values)).sum()):
        warn(f"{where} names no row of {parent} in {dangling:,} rows. They are read as NULL.")
    return Link(child.name, column, parent, rows)


def _births(tables: Mapping[str, Table], links: list[Link]) -> dict[str, np.ndarray]:
    """Each row's time or its latest dated ancestor's, for tables that have either. Else ALWAYS."""
    born = {name: table.time for name, table in tables.items() if table.time is not None}
    upward = [x for x in links if x.child not in born and x.child != x.parent]
    for _ in {x.child for x in upward}:  # no chain of timeless tables is longer
        for link in (x for x in upward if x.parent in born):
            inherited = np.append(born[link.parent], ALWAYS)[link.parent_rows]
            born[link.child] = np.maximum(born.get(link.child, ALWAYS), inherited)
    return born


def _widened(dtype: pa.DataType) -> pa.DataType:
    """The type with 64-bit offsets, without which one array holds at most 2 GiB."""
    if pa.types.is_dictionary(dtype):
        return pa.dictionary(pa.int32(), _widened(dtype.value_type))
    if pa.types.is_list(dtype) and is_text(dtype.value_type):
        return pa.list_(pa.large_string())
    if pa.types.is_binary(dtype):
        return pa.large_binary()
    return pa.large_string() if is_text(dtype) else dtype
