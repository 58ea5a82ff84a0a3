"""Small graphs for tests."""

import numpy as np


def random_edges(nodes, seed, extra=None):
    """Connected: a random tree and some more edges, each stored one way."""
    rng = np.random.default_rng(seed)
    tree = np.stack([np.arange(1, nodes), rng.integers(np.arange(1, nodes))])
    more = rng.integers(nodes, size=(2, nodes if extra is None else extra))
    return np.unique(np.hstack([tree, more[:, more[0] != more[1]]]), axis=1)


def communities(nodes=150, features=4, classes=3, seed=0):
    """Arrays of a graph whose classes show in both its features and its edges."""
    rng = np.random.default_rng(seed)
    y = np.arange(nodes) % classes
    linked = rng.random((nodes, nodes)) < np.where(y[:, None] == y, 12, 0.3) / nodes
    x = 2 * np.eye(features)[y] + rng.normal(size=(nodes, features))
    return {"x": x, "y": y, "edge_index": np.stack((linked | linked.T).nonzero())}


def waves(steps=400, nodes=12, channels=2, seed=0):
    """Arrays of an hourly series with a daily cycle and some native gaps."""
    rng = np.random.default_rng(seed)
    cycle = np.sin(2 * np.pi * np.arange(steps) / 24)[:, None, None]
    values = (
        50 + 10 * cycle * np.arange(1, channels + 1) + rng.normal(size=(steps, nodes, channels))
    )
    edges = random_edges(nodes, seed)
    return {
        "values": values,
        "observed": rng.random(values.shape) > 0.1,
        "timestamps": np.datetime64("2021-01-04", "ns") + np.arange(steps).astype("m8[h]"),
        "edge_index": np.hstack([edges, edges[::-1]]),
    }
