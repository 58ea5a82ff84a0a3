"""GAMM's benchmark: hide entries of a complete graph, impute them, and score the test nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from sklearn.model_selection import train_test_split

from rdl_pemix.data.laplacian import from_edge_index
from rdl_pemix.errors import InputError
from rdl_pemix.homogeneous import imputers
from rdl_pemix.homogeneous.context import fill_nodes
from rdl_pemix.homogeneous.graphs import Graph, Labelled
from rdl_pemix.memory import free_memory
from rdl_pemix.missingness.gamm import NEED_HIDDEN_EDGES
from rdl_pemix.missingness.mechanisms import draw_mask
from rdl_pemix.missingness.neighbourhoods import ByEdges, Setting
from rdl_pemix.nn.encoders import MAX_DEVIATIONS, MIN_VARIANCE
from rdl_pemix.nn.mixture import Mixture, fit_em

_HIDDEN_EDGE_SHARE = 0.25
_COMPONENTS = 5
_POSITIONS = 8


def adjusted_homophily(data: Labelled) -> float:
    """Platonov et al. (2023), on the symmetrised graph without loops."""
    ends = data.labels[np.stack(data.adjacency.nonzero())]
    ends = ends[:, (ends >= 0).all(0)]
    chance = ((np.bincount(ends[0]) / ends.shape[1]) ** 2).sum()
    return float(((ends[0] == ends[1]).mean() - chance) / (1 - chance))


def as_benchmark(data: Graph) -> Labelled:
    """Columns scaled to [0, 1], without classes of under three nodes, and one component."""
    if not isinstance(data, Labelled) or np.isnan(data.values).any():
        raise InputError("The imputation benchmark needs a labelled graph with complete features.")
    low = data.values.min(0)
    span = np.ptp(data.values, axis=0)
    values = np.where(span > 0, (data.values - low) / np.where(span > 0, span, 1), data.values)
    labels = data.labels + 1
    nodes = np.flatnonzero((labels > 0) & (np.bincount(labels)[labels] >= 3))
    _, component = connected_components(data.adjacency[nodes][:, nodes])
    nodes = nodes[component == np.bincount(component, minlength=1).argmax()]
    if len(nodes) < 20:
        raise InputError(f"The graph's largest component has only {len(nodes)} labelled nodes.")
    edges = np.stack(data.adjacency[nodes][:, nodes].nonzero())
    weights = np.ones(edges.shape[1])
    return Labelled(
        values=values[nodes], labels=data.labels[nodes], edge_index=edges, edge_weight=weights
    )


@dataclass
class Case:
    """What an imputer is given."""

    x: np.ndarray
    data: Graph  # for its edges only
    train: np.ndarray
    steps: int | None  # fewer for ot-tab and griot, to try them out

    @property
    def column_means(self) -> np.ndarray:
        return np.nansum(self.x, 0) / (~np.isnan(self.x)).sum(0).clip(1)


def _median(case: Case) -> np.ndarray:
    return np.broadcast_to(pd.DataFrame(case.x).median().fillna(0).to_numpy(), case.x.shape)


def _neighbour_mean(case: Case) -> np.ndarray:
    sums = case.data.adjacency @ np.nan_to_num(case.x)
    counts = case.data.adjacency @ ~np.isnan(case.x)
    return np.where(counts > 0, sums / counts.clip(1), case.column_means)


def _fisf(case: Case) -> np.ndarray:
    count = int(0.7 * case.x.shape[1])
    nodes = torch.randint(len(case.x), (count,)).numpy()
    values = torch.rand(count).numpy()
    return imputers.fisf(case.x, case.data.adjacency, nodes, values)


@torch.no_grad()
def _mixture(positions: int, case: Case) -> np.ndarray:
    observed = ~np.isnan(case.x)
    centred = case.x - case.column_means
    deviations = np.sqrt(np.nansum(centred**2, 0) / observed.sum(0).clip(1))
    scores = centred / np.where(deviations > 0, deviations, 1)
    scores = scores.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    evidence = torch.from_numpy(np.hstack([scores, case.data.positions(_POSITIONS)[:, :positions]]))
    mixture = Mixture(_COMPONENTS, evidence.size(1), [], MIN_VARIANCE)
    no_codes = evidence[:, :0].long()
    fit_em(mixture, evidence, no_codes, starts=1, iterations=25)
    weights = mixture(evidence, no_codes).numpy()
    shifts = weights.T @ np.nan_to_num(centred) / (weights.T @ observed + 1)
    return case.column_means + weights @ shifts


IMPUTERS: dict[str, Callable[[Case], np.ndarray]] = {
    "mean": lambda case: np.broadcast_to(case.column_means, case.x.shape),
    "median": _median,
    "neighbour-mean": _neighbour_mean,
    "fp": lambda case: imputers.feature_propagation(case.x, case.data.adjacency),
    "pcfi": lambda case: imputers.pcfi(case.x, case.data.adjacency),
    "fisf": _fisf,
    "mixture": partial(_mixture, 0),
    "mixture-pe": partial(_mixture, _POSITIONS),
    "context": lambda case: fill_nodes(case.x, case.data.adjacency, torch.initial_seed()),
    "ot-tab": lambda case: imputers.ot_tab(case.x, case.steps or 2000),
    "griot": lambda case: imputers.griot(
        case.x, case.data.adjacency, case.train, case.steps or 4000
    ),
}


def check_fits(imputer: str, data: Graph, name: str) -> None:
    """Refuse an `imputer` that lacks the memory for the graph `name`, or an optional package."""
    nodes, columns = data.values.shape
    squares = {"griot": 3 * nodes**2, "pcfi": 8 * columns**2}  # hop distances; correlations
    needed = 100 * nodes * columns + squares.get(imputer, 0)
    free = free_memory()
    if needed > free:
        raise InputError(
            f"{imputer} would need about {needed / 2**30:.1f} GB for {name}, and "
            f"{free / 2**30:.1f} GB are free. Leave it out for this graph."
        )
    if imputer in ("ot-tab", "griot"):
        imputers.sinkhorn_divergence(0.1)  # raises if geomloss is not installed


class Trial:
    """One repeat's split and mask, which every imputer shares."""

    def __init__(
        self, data: Labelled, mechanism: str, rate: float, seed: int, strength: float, hops: int
    ) -> None:
        self.truth = data.values
        self.seed = seed
        # A class may have shrunk with the component; a single node cannot be stratified.
        class_sizes = np.bincount(data.labels)
        strata = np.where(class_sizes[data.labels] < 3, class_sizes.argmax(), data.labels)
        rest, test = train_test_split(
            np.arange(data.nodes), test_size=0.2, stratify=strata, random_state=seed
        )
        self.train, _ = train_test_split(
            rest, test_size=0.25, stratify=strata[rest], random_state=seed
        )
        self.shown: Graph = data
        hidden_degrees = None
        if mechanism in NEED_HIDDEN_EDGES:
            self.shown, hidden_degrees = _hide_edges(data, seed)
        neighbours = ByEdges(self.shown.adjacency, hops)
        setting = Setting(
            data.values, neighbours, data.labels, hidden_degrees=hidden_degrees, strength=strength
        )
        self.mask = draw_mask(mechanism, setting, rate, seed)
        self.scored = self.mask & np.isin(np.arange(data.nodes), test)[:, None]
        if not self.scored.any():
            raise InputError(f"{mechanism} at a rate of {rate:g} hides no entry of a test node.")

    def score(self, imputer: str, steps: int | None) -> dict[str, float]:
        """The MAE and RMSE on the test nodes' hidden entries, and the missing rate reached."""
        case = Case(np.where(self.mask, np.nan, self.truth), self.shown, self.train, steps)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.seed)
            errors = IMPUTERS[imputer](case)[self.scored].astype(float) - self.truth[self.scored]
        mae = np.abs(errors).mean()
        rmse = np.sqrt((errors**2).mean())
        return {"mae": float(mae), "rmse": float(rmse), "reached": float(self.mask.mean())}


def _hide_edges(data: Graph, seed: int) -> tuple[Graph, np.ndarray]:
    """The graph that imputers see, and each node's hidden edges. A spanning tree always stays."""
    rng = np.random.default_rng([seed, 1])
    edges = np.stack(sp.triu(data.adjacency).nonzero())
    lengths = sp.csr_array((1 + rng.random(edges.shape[1]), tuple(edges)), data.adjacency.shape)
    spare = minimum_spanning_tree(lengths)[edges[0], edges[1]] == 0
    hidden = spare & (rng.random(len(spare)) < _HIDDEN_EDGE_SHARE)
    shown = Graph(
        values=data.values, edge_index=edges[:, ~hidden], edge_weight=np.ones((~hidden).sum())
    )
    return shown, ByEdges(from_edge_index(edges[:, hidden], data.nodes)).sizes()
