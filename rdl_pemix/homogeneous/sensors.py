"""AQI, METR-LA, PEMS-BAY, PV-US and EngRAD, from the files that tsl and hdtts publish.

Their graphs follow the recipes of Marisca et al. (2024).
"""

import hashlib
import shutil
import urllib.request
import zipfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from sklearn.metrics.pairwise import haversine_distances

from rdl_pemix.errors import InputError
from rdl_pemix.homogeneous.graphs import AbsentData, Series
from rdl_pemix.outputs import scratch_folder, staged

_EARTH_KM = 6371.0088
_MIN_WEIGHT = 0.1  # a lighter edge is dropped
_BEIJING_STATIONS = 36
_BROKEN_PLANT = 485
_SWITCH = "https://drive.switch.ch/index.php/s/{}/download"


class _Download(NamedTuple):
    file: str
    url: str
    sha256: str
    read: Callable[[Path], Series]  # of the file, or of the folder that a zip unpacks to


def load_sensors(name: str, root: Path, download: bool) -> Series:
    """The set `name` from its verified file in `root`, which `download` allows to be fetched."""
    source = SENSOR_SETS[name]
    file = root / source.file
    if not (file.exists() or download):
        raise AbsentData(f"{name} is absent. Add --download, or save {source.url} as {file}.")
    if not find_spec("tables"):
        raise InputError(f"{name} needs this package's 'sensors' extra: pip install '.[sensors]'.")
    if file.exists():
        _verify(file, source, f"{file}")
    else:
        _fetch(name, source, file)
    if file.suffix != ".zip":
        return source.read(file)
    with scratch_folder() as folder, zipfile.ZipFile(file) as archive:
        archive.extractall(folder)
        return source.read(Path(folder))


def _fetch(name: str, source: _Download, file: Path) -> None:
    with staged(file, overwrite=False) as draft:
        try:
            with urllib.request.urlopen(source.url, timeout=60) as reply, draft.open("wb") as out:
                shutil.copyfileobj(reply, out)
        except OSError as error:
            raise AbsentData(f"{name} could not be fetched from {source.url}: {error}.") from error
        _verify(draft, source, f"The download of {name}")


def _verify(file: Path, source: _Download, what: str) -> None:
    """Before anything is opened: a pandas HDF5 file can hold pickles."""
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    if digest != source.sha256:
        raise InputError(f"{what} has the SHA-256 {digest}, not {source.sha256}. Fetch it again.")


def kilometres(latitudes_and_longitudes: np.ndarray) -> np.ndarray:
    """The great-circle distance between every two places, which are given in degrees."""
    return _EARTH_KM * haversine_distances(np.radians(latitudes_and_longitudes.astype(float)))


def road_distances(table: pd.DataFrame, sensors: list[int]) -> np.ndarray:
    """From rows of origin, destination and distance. An unlisted pair is infinitely far."""
    distances = np.full((len(sensors), len(sensors)), np.inf, np.float32)
    origins, ends = (pd.Index(sensors).get_indexer(table.iloc[:, i]) for i in (0, 1))
    listed = (origins >= 0) & (ends >= 0)
    distances[origins[listed], ends[listed]] = table.iloc[:, 2].to_numpy()[listed]
    return distances


def kernel_graph(
    distances: np.ndarray, width: float, nearest: int | None = None, join: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Edges and weights of a Gaussian kernel. Row i of `distances` is the receiver."""
    kernel = np.exp(-((distances / width) ** 2))
    np.fill_diagonal(kernel, 0)
    weights = kernel.copy()
    if nearest is not None and nearest < len(kernel):
        np.put_along_axis(weights, np.argpartition(kernel, -nearest)[:, :-nearest], 0, axis=1)
        weights = np.maximum(weights, weights.T)
    weights[weights < _MIN_WEIGHT] = 0
    if join:
        while bridges := _bridges(kernel, weights):
            for i, j in bridges:
                weights[i, j] = weights[j, i] = _MIN_WEIGHT
    receivers, senders = weights.nonzero()
    return np.stack([senders, receivers]), weights[receivers, senders]


def _bridges(kernel: np.ndarray, weights: np.ndarray) -> list[tuple[int, int]]:
    """Each component's closest tie to the outside, unless the kernel is 0 there."""
    count, component = connected_components(weights, directed=False)
    bridges = []
    for members in (np.flatnonzero(component == number) for number in range(count)):
        outward = kernel[members] * (component != component[members[0]])
        if outward.any():
            member, other = divmod(int(outward.argmax()), len(kernel))
            bridges.append((int(members[member]), other))
    return bridges


def _series(
    frame: pd.DataFrame, graph: tuple[np.ndarray, np.ndarray], nodes: int, **more: Any
) -> Series:
    """`frame` has a column for each node and channel, in that order."""
    values = frame.to_numpy(np.float32).reshape(len(frame), nodes, -1).transpose(1, 0, 2)
    times = pd.DatetimeIndex(frame.index)
    times = times.tz_convert(None) if times.tz else times
    return Series(
        values=values, edge_index=graph[0], edge_weight=graph[1], times=times.to_numpy(), **more
    )


def _aqi(folder: Path) -> Series:
    frame = pd.read_hdf(folder / "full437.h5", "pm25")
    stations = pd.read_hdf(folder / "full437.h5", "stations")
    distances = kilometres(stations.loc[frame.columns, ["latitude", "longitude"]].to_numpy())
    width = distances[:_BEIJING_STATIONS, :_BEIJING_STATIONS].std()
    return _series(frame, kernel_graph(distances, width, join=True), len(distances))


def _traffic(speeds: str, roads: str, folder: Path) -> Series:
    frame = pd.read_hdf(folder / speeds).sort_index().asfreq("5min")
    table = pd.read_csv(folder / roads, header=None).apply(pd.to_numeric, errors="coerce").dropna()
    distances = road_distances(table, [int(sensor) for sensor in frame.columns])
    graph = kernel_graph(distances, distances[np.isfinite(distances)].std())
    return _series(frame.mask(frame == 0), graph, len(distances), horizon=12)


def _pv_us(file: Path) -> Series:
    power = pd.read_hdf(file, "actual")
    plants = pd.read_hdf(file, "metadata").sort_index()
    power.columns = power.columns.get_level_values(0)
    pacific = plants.state.str.lower().isin(["california", "washington"])
    # Local standard time to UTC, by each state's offset.
    zones = [
        power[plants.index[chosen]].shift(hours, freq="h")
        for chosen, hours in ((pacific, 8), (~pacific, 7))
    ]
    plants = plants.drop(plants.index[_BROKEN_PLANT : _BROKEN_PLANT + 1])
    frame = pd.concat(zones, axis=1, sort=True)[plants.index].resample("20min").mean()
    graph = kernel_graph(kilometres(plants[["lat", "lon"]].to_numpy()), 150, nearest=8, join=True)
    return _series(frame.where(frame > 0), graph, len(plants), window=72, weekdays=False)


def _engrad(file: Path) -> Series:
    frame = pd.read_hdf(file, "data")
    places = pd.read_hdf(file, "metadata")
    nodes = frame.columns.unique(0)
    channels = frame.columns.unique(1)
    frame = frame[pd.MultiIndex.from_product([nodes, channels])]
    frame = frame / np.tile(np.where(channels == "precipitation", 10, 1), len(nodes))  # mm to cm
    graph = kernel_graph(kilometres(places.loc[nodes, ["lat", "lon"]].to_numpy()), 50, 8, join=True)
    cuts = tuple(int((frame.index < day).sum()) for day in ("2019-10-01", "2020-01-01"))
    return _series(frame, graph, len(nodes), weekdays=False, cuts=cuts)


SENSOR_SETS = {
    "aqi": _Download(
        "aqi.zip",
        _SWITCH.format("W0fRqotjHxIndPj"),
        "95d3c5cab14fc007f43c57b745a93e5f88201cbb92a755644ca9777848343317",
        _aqi,
    ),
    "metr-la": _Download(
        "metr-la.zip",
        _SWITCH.format("Z8cKHAVyiDqkzaG"),
        "cc249982e8ac42c8c0e21f2a1233a621eada95cee14131aaa3adce99e2efc30b",
        partial(_traffic, "metr_la.h5", "distances_la.csv"),
    ),
    "pems-bay": _Download(
        "pems-bay.zip",
        _SWITCH.format("5NPcgGFAIJ4oFcT"),
        "f59f810b3ed12e40514dbe30aeb916996415c442818992e0071baf7b51f84845",
        partial(_traffic, "pems_bay.h5", "distances_bay.csv"),
    ),
    "pv-us": _Download(
        "pv-us.h5",
        _SWITCH.format("HRPNJdeAzeQLA1f"),
        "524fa2247f80a1f1f371488761e2378730b29b1ca4d68604d3102634e234ee26",
        _pv_us,
    ),
    "engrad": _Download(
        "engrad.h5",
        "https://zenodo.org/api/records/12760772/files/data.h5/content",
        "def91d72907ea6a594af00f45c676c07ce5db48dcc1685fc41348c0a675f3d59",
        _engrad,
    ),
}
