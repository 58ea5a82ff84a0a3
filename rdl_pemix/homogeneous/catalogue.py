"""From a name or a path to a graph: GraphMSO, the sensor sets, PyG's sets, or a user's files."""

from pathlib import Path

import numpy as np

from rdl_pemix.errors import InputError, listed
from rdl_pemix.homogeneous.graphs import AbsentData, Graph, Series
from rdl_pemix.homogeneous.own_files import from_arrays, load_own
from rdl_pemix.homogeneous.sensors import SENSOR_SETS, load_sensors

# The size of GraphMSO.
_NODES = 100
_STEPS = 10_000
_NEIGHBOURS = 3
_MIXED = 5

# Each name's class in torch_geometric.datasets, and the folder that this class keeps it in.
_PYG_SETS = {
    **{name.lower(): ("Planetoid", name) for name in ("Cora", "CiteSeer", "PubMed")},
    **{name: ("WebKB", name) for name in ("cornell", "texas", "wisconsin")},
    **{name: ("WikipediaNetwork", name) for name in ("chameleon", "squirrel")},
    **{
        name: ("HeterophilousGraphDataset", name.replace("-", "_"))
        for name in ("minesweeper", "tolokers", "roman-empire", "amazon-ratings", "questions")
    },
    "actor": ("Actor", "actor"),
}
NAMES = ("graphmso", *SENSOR_SETS, "tadpole", *_PYG_SETS)


def load_graph(data: str | Path, root: Path, download: bool) -> Graph:
    """The graph that `data` stands for: a name, a path, or a file somewhere under `root`."""
    name = data.lower() if isinstance(data, str) else ""
    if name == "graphmso":
        return graphmso()
    if name in SENSOR_SETS:
        return load_sensors(name, root, download)
    if name in _PYG_SETS:
        return _load_pyg(name, root, download)
    if name == "tadpole":
        for file in (root / "tadpole.npz", root / "tadpole.pt"):
            if file.exists():
                return load_own(file)
        raise AbsentData(
            "tadpole is absent, and its terms forbid redistribution. If you hold it, save its x, y "
            f"and edge_index as {root / 'tadpole.npz'} or as a PyG tadpole.pt."
        )
    path = Path(data).expanduser()
    if path.exists():
        return load_own(path)
    if not path.suffix:
        raise InputError(f"{data} is neither a path nor one of: {listed(NAMES)}.")
    matches = sorted(root.rglob(path.name)) if path.name == str(data) else []
    if not matches:
        raise AbsentData(f"{data} is absent: it is not here, nor anywhere under {root}.")
    return load_own(matches[0])


def graphmso() -> Series:
    """GraphMSO (Marisca, Alippi and Bianchi, 2024): sines, mixed along paths of a random graph."""
    nodes = np.arange(_NODES)
    rng = np.random.default_rng(123)
    graph = np.zeros((_NODES, _NODES))
    for node in nodes:
        graph[node, rng.choice(np.delete(nodes, node), _NEIGHBOURS, replace=False)] = 1

    mixing = graph + graph @ graph + graph @ graph @ graph > 0
    np.fill_diagonal(mixing, False)
    rng = np.random.default_rng(524)
    for row in mixing:
        candidates = np.flatnonzero(row)
        if len(candidates) > _MIXED:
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


def _load_pyg(name: str, root: Path, download: bool) -> Graph:
    from torch_geometric import datasets

    class_name, folder = _PYG_SETS[name]
    base = getattr(datasets, class_name)

    def fetch(dataset: object) -> None:
        if not download:
            raise AbsentData(f"{name} is absent from {root / folder}. Add --download.")
        try:
            base.download(dataset)
        except Exception as error:  # PyG raises the errors of several HTTP libraries
            raise AbsentData(f"{name} could not be fetched ({type(error).__name__}).") from error

    arguments = [str(root / folder)] if name == "actor" else [str(root), folder]
    try:
        dataset_class = type(class_name, (base,), {"download": fetch})
        return from_arrays(dataset_class(*arguments)[0].to_dict())
    except OSError as error:
        raise InputError(f"PyG cannot keep {name} in {root}: {error.strerror}.") from error
