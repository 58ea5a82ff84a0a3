"""A user's own graph: a .npz or PyG .pt file, or a folder of CSV files."""

import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch_geometric.data.data import Data, DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import GlobalStorage

from rdl_pemix.data.sql import workspace
from rdl_pemix.errors import InputError, require_known
from rdl_pemix.homogeneous.graphs import Graph, Labelled, Series
from rdl_pemix.sources.column_types import check_conversions, propose_column_types, typed_view
from rdl_pemix.sources.csv_file import read_csv
from rdl_pemix.sources.schema_file import ColumnSchema, SchemaFile
from rdl_pemix.sources.source import Source

_YEAR_1971 = np.datetime64("1971-01-01", "ns")


def load_own(path: Path) -> Graph:
    """The graph in a file or folder. An error names the `path`."""
    try:
        return _from_csv(path) if path.is_dir() else from_arrays(_arrays(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def from_arrays(content: Mapping[str, Any]) -> Graph:
    """A `Series` if `content` has `values`, and otherwise a `Labelled` graph from `x` and `y`."""

    def array(name: str) -> np.ndarray:
        require_known(name, content, "array")
        entries = np.asarray(content[name])
        if entries.dtype.kind not in "biufM" and name != "y":
            raise InputError(f"{name} holds {entries.dtype}, not numbers.")
        return entries

    edges = array("edge_index")
    weights = array("edge_weight") if "edge_weight" in content else np.ones(edges.shape[-1:])
    hidden = array("hidden_edge_index") if "hidden_edge_index" in content else None
    graph: dict[str, Any] = {
        "edge_index": edges,
        "edge_weight": weights,
        "hidden_edge_index": hidden,
    }
    if "values" not in content:
        labels = _classes(pd.Series(array("y").ravel()))
        return Labelled(values=array("x"), labels=labels, **graph)
    values = array("values")
    observed = array("observed") if "observed" in content else np.ones(values.shape, bool)
    if values.ndim not in (2, 3) or observed.shape != values.shape:
        raise InputError("values and observed must be [steps, nodes] or [steps, nodes, channels].")
    values = np.atleast_3d(np.where(observed, values, np.nan)).transpose(1, 0, 2)
    times = array("timestamps").astype("datetime64[ns]") if "timestamps" in content else None
    if times is not None and array("timestamps").dtype.kind != "M" and (times < _YEAR_1971).all():
        raise InputError("timestamps must be datetime64, or nanoseconds since 1970, not seconds.")
    return Series(values=values, times=times, **graph)


def _arrays(path: Path) -> Mapping[str, Any]:
    require_known(path.suffix, (".npz", ".pt"), "graph file type")
    try:
        if path.suffix == ".npz":
            return dict(np.load(path))
        with torch.serialization.safe_globals([Data, DataEdgeAttr, DataTensorAttr, GlobalStorage]):
            content = torch.load(path, map_location="cpu", weights_only=True)
        return content if isinstance(content, dict) else content.to_dict()
    except (OSError, ValueError, TypeError, EOFError, AttributeError, RuntimeError) as error:
        raise InputError(f"it cannot be read as plain arrays ({error}).") from error
    except (zipfile.BadZipFile, pickle.UnpicklingError) as error:
        raise InputError("it is damaged, or holds more than plain arrays.") from error


def _classes(labels: pd.Series) -> np.ndarray:
    if pd.api.types.is_float_dtype(labels) and (labels.dropna() % 1).any():
        raise InputError("the labels are fractions, but node tasks are classifications.")
    return pd.factorize(labels.mask(labels.isin([-1, "-1"])), sort=True)[0]


def _from_csv(folder: Path) -> Graph:
    edges = _read(folder, "edges", text=("source", "target"))
    for column in edges:
        require_known(column, ("source", "target", "weight"), "edge column", "edges.csv")
    if (folder / "series.csv").exists():
        table = _read(folder, "series", text=())
        times = table.iloc[:, 0]
        table = table.iloc[:, 1:]
        if not pd.api.types.is_datetime64_dtype(times):
            raise InputError(f"the first column of series.csv, {times.name!r}, must hold times.")
        graph = _edges(edges, table.columns)
        return Series(values=_numbers(table).T[..., None], times=times.to_numpy(), **graph)
    table = _read(folder, "nodes", text=("id",))
    require_known("label", table.columns, "column", "nodes.csv")
    flawed = table["id"].duplicated() | table["id"].isna()
    if flawed.any():
        raise InputError(f"nodes.csv has an empty or repeated id: {table['id'][flawed].iloc[0]!r}.")
    features = _numbers(table.drop(columns=["id", "label"]))
    graph = _edges(edges, pd.Index(table["id"]))
    return Labelled(values=features, labels=_classes(table["label"]), standardise=True, **graph)


def _read(folder: Path, name: str, text: tuple[str, ...]) -> pd.DataFrame:
    """With the importer's reader, so that the same spellings are understood."""
    with workspace() as space:
        source = Source(folder.name, space, SchemaFile())
        schema = source.schema.table(name)
        schema.skip_lines = None if text else 0  # the names of sensors may be numbers
        table = read_csv(source, name, folder / f"{name}.csv")
        source.tables[name] = table
        for column in text:
            require_known(column, list(space.types(table.relation)), "column", f"{name}.csv")
        schema.columns = {column: ColumnSchema(type="string", nulls=[]) for column in text}
        propose_column_types(source, name)
        check_conversions(source, name)
        return space.connection.sql(f"FROM {typed_view(source, name)}").to_arrow_table().to_pandas()


def _numbers(table: pd.DataFrame) -> np.ndarray:
    for name, column in table.items():
        numeric = pd.api.types.infer_dtype(column) in ("integer", "floating", "boolean")
        if not numeric and column.count():
            raise InputError(
                f"column {name!r} holds {column.dropna().iloc[0]!r}, not only numbers."
            )
    return table.astype(float).to_numpy()


def _edges(edges: pd.DataFrame, nodes: pd.Index) -> dict[str, Any]:
    """Each line links its two nodes both ways."""
    ends = np.stack([nodes.get_indexer(edges[end]) for end in ("source", "target")])
    if (ends < 0).any():
        unknown = edges[["source", "target"]].to_numpy().T[ends < 0][0]
        raise InputError(f"edges.csv names {unknown!r}, which is not a node.")
    weights = _numbers(edges[["weight"]])[:, 0] if "weight" in edges else np.ones(len(edges))
    edge_index, first = np.unique(np.hstack([ends, ends[::-1]]), axis=1, return_index=True)
    return {"edge_index": edge_index, "edge_weight": np.tile(weights, 2)[first]}
