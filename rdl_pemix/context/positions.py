"""Each row's position in the foreign-key graph, with nothing taken from its future."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from rdl_pemix.data.kinds import to_strings
from rdl_pemix.data.laplacian import node_positions, undirected
from rdl_pemix.data.personal import digests
from rdl_pemix.data.tables import Database, RowGraph, Table, plain
from rdl_pemix.data.visibility import is_visible

_AVERAGING_ROUNDS = 8
_SOLVED_ROWS = 5_000_000
_ROWS_AT_ONCE = 500_000


@dataclass(frozen=True)
class FittedPositions:
    """One table's solved rows, by key so that row numbers may change."""

    keys: np.ndarray  # as `key_matrix` gives them
    values: np.ndarray  # [rows, q]
    mean: np.ndarray
    scale: np.ndarray

    def standardise(self, positions: np.ndarray) -> np.ndarray:
        """The `positions` on the scale at which the solved rows have mean 0 and deviation 1."""
        return ((positions - self.mean) / self.scale).astype(np.float32)


def fit_positions(database: Database, cut: int, count: int) -> dict[str, FittedPositions]:
    """Each table's positions of `count` coordinates, solved on the rows known before `cut`.

    Of a large database only the latest rows and their ancestors are solved.
    """
    graph = RowGraph(database)
    # In time order, so that the solver's input does not depend on the order of the files.
    fitted = np.concatenate([graph.of(t)[t.known_before(cut)] for t in database.tables.values()])
    if len(fitted) > _SOLVED_ROWS:
        fitted = fitted[_latest_with_ancestors(graph, fitted, len(database.links))[fitted]]
    nodes = np.full(len(graph.known_from), -1, graph.children.dtype)
    nodes[fitted] = np.arange(len(fitted))
    ends = nodes[np.stack([graph.children, graph.parents])]
    children, parents = ends[:, (ends >= 0).all(0)]
    adjacency = undirected(children, parents, len(fitted))
    solved = np.full((len(graph.known_from), count), np.nan, np.float32)
    solved[fitted] = node_positions(adjacency, count)

    by_table = {}
    for name, table in database.tables.items():
        values = solved[graph.of(table)]
        placed = np.flatnonzero(~np.isnan(values[:, 0]))
        sample = values[placed].astype(np.float64) if len(placed) else np.zeros((1, count))
        mean = sample.mean(0)
        scale = sample.std(0)
        scale[scale < 1e-10] = 1
        # Without a key a row cannot be found again; it takes its parents' average instead.
        stored = placed[:0] if table.ids is None else placed
        keys = key_matrix(key_digests(table, stored))
        by_table[name] = FittedPositions(keys, values[stored], mean, scale)
    return by_table


def place_rows(database: Database, fitted: dict[str, FittedPositions]) -> dict[str, np.ndarray]:
    """Unscaled positions of all rows: stored ones by key, the others from their neighbours.

    A row averages only neighbours known at or before its own time, so the result for one date is
    the same whatever comes later. Repeating that reaches through link rows of the same date.
    """
    graph = RowGraph(database)
    count = len(next(iter(fitted.values())).mean)
    positions = np.full((len(graph.known_from), count), np.nan, np.float32)
    for name in fitted.keys() & database.tables.keys():
        table = database.tables[name]
        stored = fitted[name]
        if len(stored.keys) and table.ids is not None:
            keys = stored.keys.view(f"S{stored.keys.shape[1]}").ravel().tolist()
            places = pc.index_in(key_digests(table), value_set=pa.array(keys, pa.large_string()))
            places = places.fill_null(-1).to_numpy()
            positions[graph.of(table)[places >= 0]] = stored.values[places[places >= 0]]

    outside = np.flatnonzero(np.isnan(positions[:, 0]))
    blocks = np.array_split(outside, len(outside) // _ROWS_AT_ONCE + 1)
    earlier = [_earlier_neighbours(graph, block) for block in blocks]
    for _ in range(_AVERAGING_ROUNDS):
        # The last column counts the neighbours that have a position.
        known = np.ones((len(positions), count + 1))
        known[:, :-1] = positions
        known[np.isnan(positions[:, 0])] = 0
        for block, neighbours in zip(blocks, earlier, strict=True):
            sums, placed = np.split(neighbours @ known, [count], 1)
            positions[block] = sums / np.where(placed, placed, np.nan)
        del known
    return {name: positions[graph.of(table)] for name, table in database.tables.items()}


def key_digests(table: Table, rows: np.ndarray | None = None) -> pa.Array:
    """A digest of the lasting id of all rows or of some, since an id may be an e-mail address.

    A table without a key has none at all.
    """
    if table.ids is None:
        return pa.array([], pa.large_string())
    ids = table.ids if rows is None else table.ids.take(rows)
    texts = [to_strings(plain(column), f"The key of {table.name}") for column in ids.columns]
    separator = pa.scalar("\x1f", pa.large_string())
    return digests(pc.binary_join_element_wise(*texts, separator))


def key_matrix(keys: pa.Array) -> np.ndarray:
    """Digests as [keys, bytes] of ASCII, which a file of tensors can hold."""
    texts = np.array(keys.to_pylist(), dtype=bytes)
    return texts.view(np.uint8).reshape(len(texts), texts.itemsize)


def _latest_with_ancestors(graph: RowGraph, among: np.ndarray, generations: int) -> np.ndarray:
    chosen = np.zeros(len(graph.known_from), bool)
    chosen[among[np.argsort(graph.known_from[among], kind="stable")[-_SOLVED_ROWS:]]] = True
    for _ in range(generations):
        chosen[graph.parents[chosen[graph.children]]] = True
    return chosen


def _earlier_neighbours(graph: RowGraph, block: np.ndarray) -> sp.csr_array:
    edges = graph.adjacency[block].tocoo()
    past = is_visible(graph.known_from[edges.col], graph.known_from[block[edges.row]] + 1)
    return sp.csr_array((edges.data[past], (edges.row[past], edges.col[past])), edges.shape)
