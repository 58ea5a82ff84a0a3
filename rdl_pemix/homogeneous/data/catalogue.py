"""From a name or a path to a graph."""

from pathlib import Path

from rdl_pemix.errors import InputError, listed
from rdl_pemix.homogeneous.data.graphmso import graphmso
from rdl_pemix.homogeneous.data.graphs import AbsentData, Graph
from rdl_pemix.homogeneous.data.own_files import from_arrays, load_own
from rdl_pemix.homogeneous.data.sensors import SENSOR_SETS, load_sensors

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
    """A name, a path, or the name of a file somewhere under `root`."""
    name = data.lower() if isinstance(data, str) else ""
    if name == "graphmso":
        return graphmso()
    if name in SENSOR_SETS:
        return load_sensors(name, root, download)
    if name in _PYG_SETS:
        return _load_pyg(name, root, download)
    if name == "tadpole":
        for file in filter(Path.exists, (root / "tadpole.npz", root / "tadpole.pt")):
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
    below = sorted(root.rglob(path.name)) if path.name == str(data) else []
    if not below:
        raise AbsentData(f"{data} is absent: it is not here, nor anywhere under {root}.")
    return load_own(below[0])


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
        return from_arrays(type(class_name, (base,), {"download": fetch})(*arguments)[0].to_dict())
    except OSError as error:
        raise InputError(f"PyG cannot keep {name} in {root}: {error.strerror}.") from error
