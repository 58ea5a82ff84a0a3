"""GraphMSO (Marisca, Alippi and Bianchi, 2024): sines, mixed along paths of a random graph."""

import numpy as np

from rdl_pemix.homogeneous.data.graphs import Series

_NODES, _STEPS, _NEIGHBOURS, _MIXED = 100, 10_000, 3, 5


def graphmso() -> Series:
    nodes = np.arange(_NODES)
    rng, graph = np.random.default_rng(123), np.zeros((_NODES, _NODES))
    for node in nodes:
        graph[node, rng.choice(np.delete(nodes, node), _NEIGHBOURS, replace=False)] = 1

    mixing = graph + graph @ graph + graph @ graph @ graph > 0
    np.fill_diagonal(mixing, False)
    rng = np.random.default_rng(524)
    for row in mixing:
        if len(candidates := np.flatnonzero(row)) > _MIXED:
            row[rng.choice(candidates, len(candidates) - _MIXED, replace=False)] = False

    signals = np.sin(np.exp(-nodes / _NODES)[:, None] * np.arange(_STEPS))
    receivers, senders = graph.nonzero()
    return Series(
        values=(signals + mixing @ signals)[..., None],
        edge_index=np.stack([senders, receivers]),
        edge_weight=np.ones(len(senders)),
        window=72,
        horizon=36,
    )
