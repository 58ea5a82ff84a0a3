"""One run of one method on one graph: its inputs, its two-layer network and its training."""

import copy
import time
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from rdl_pemix.homogeneous import imputers
from rdl_pemix.homogeneous.context import fill_nodes, fill_windows
from rdl_pemix.homogeneous.graphs import Graph
from rdl_pemix.homogeneous.methods import METHODS, GraphMethod, GraphSettings
from rdl_pemix.homogeneous.problems import ForecastProblem, GraphProblem
from rdl_pemix.nn.layers import dropout
from rdl_pemix.nn.mixture_conv import PEMixConv, Propagation

_DIFFUSION_STEPS = 40
_GCNMF_GAIN = 1.414


def run_method(
    problem: GraphProblem, name: str, settings: GraphSettings, seed: int
) -> dict[str, Any]:
    """Train the method `name`. Returns its validation and test scores, epochs and seconds."""
    started = time.perf_counter()
    method = METHODS[name]
    network: Callable[[Tensor], Tensor]
    if method.network == "constant":
        x = torch.from_numpy(problem.x)
        epochs = 0
        network = partial(_repeat, problem.constant_output())
    else:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            x = torch.from_numpy(network_inputs(problem, method, settings, seed))
            network = TwoLayerNetwork(problem.data, x.size(2), problem.outputs, method, settings)
            epochs = fit(network, x, problem, settings)
    test_outputs = _predict(network, x, problem, "test")
    return {
        "val": problem.score(_predict(network, x, problem, "val"), "val"),
        "test": problem.score(test_outputs, "test"),
        **problem.more_scores(test_outputs),
        "epochs": epochs,
        "seconds": round(time.perf_counter() - started, 2),
    }


def network_inputs(
    problem: GraphProblem, method: GraphMethod, settings: GraphSettings, seed: int
) -> np.ndarray:
    """What the network reads: [nodes, samples, columns]. Only the mixture methods keep NaNs."""
    nodes, samples, _ = problem.x.shape
    blocks = []
    if method.filling != "nothing":
        blocks += [_filled(problem, method, settings, seed), problem.calendar[None]]
    if method.positions == "downstream" and method.filling != "gcnmf":
        blocks.append(problem.data.positions(settings.positions)[:, None])
    wide = [np.broadcast_to(block, (nodes, samples, block.shape[2])) for block in blocks]
    return np.concatenate(wide, 2, dtype=np.float32)


def _filled(
    problem: GraphProblem, method: GraphMethod, settings: GraphSettings, seed: int
) -> np.ndarray:
    x = problem.x
    filling = method.filling
    if filling in ("gcnmf", "pemix"):
        return x
    if filling == "context":
        return _from_context(problem, seed)
    if filling == "zero":
        return np.nan_to_num(x)
    if filling == "indicator":
        return np.concatenate([np.nan_to_num(x), np.isnan(x)], 2)
    if filling in ("mean", "median"):
        typical = pd.DataFrame(problem.training_rows()).agg(filling).fillna(0).to_numpy("f4")
        return np.where(np.isnan(x), typical, x)

    graph = problem.data.symmetric_weights
    if method.positions == "mechanism":
        graph = imputers.weighted_by_position(graph, problem.data.positions(settings.positions))
    rng = np.random.default_rng(seed)
    alpha, beta, gamma, steps = problem.fisf

    def fill(sample: np.ndarray) -> np.ndarray:
        if filling == "fp":
            muted = problem.test_nodes if settings.mute_test_nodes else None
            return imputers.feature_propagation(sample, graph, _DIFFUSION_STEPS, muted)
        if filling == "pcfi":
            quirk = settings.first_column_distances
            return imputers.pcfi(sample, graph, steps=_DIFFUSION_STEPS, first_column_only=quirk)
        count = int(gamma * sample.shape[1])
        nodes = rng.integers(len(sample), size=count)
        values = rng.random(count)
        return imputers.fisf(sample, graph, nodes, values, alpha, beta, steps)

    return np.stack([fill(x[:, i]).astype(np.float32) for i in range(x.shape[1])], 1)


@lru_cache(1)  # the candidates of a search share it
def _from_context(problem: GraphProblem, seed: int) -> np.ndarray:
    x = problem.x
    graph = problem.data.symmetric_weights
    if not isinstance(problem, ForecastProblem):
        return fill_nodes(x[:, 0], graph, seed)[:, None]
    windows = x.reshape(*x.shape[:2], problem.data.window, -1)
    return fill_windows(windows, graph, problem.samples["train"], seed).reshape(x.shape)


class TwoLayerNetwork(nn.Module):
    """A method's network, from [nodes, samples, inputs] to [nodes, samples, outputs]."""

    def __init__(
        self, data: Graph, inputs: int, outputs: int, method: GraphMethod, settings: GraphSettings
    ) -> None:
        super().__init__()
        edges = torch.from_numpy(data.edge_index), torch.from_numpy(data.edge_weight), data.nodes
        graph = Propagation.of_gcn(*edges) if method.network == "gcn" else None
        self.rate = settings.dropout
        self.steering = None
        self.fused = None
        self.first: PEMixConv | _Layer | None = None
        width = settings.hidden
        if method.filling in ("gcnmf", "pemix"):
            count = settings.positions if method.positions == "mixture" else 0
            self.first = PEMixConv(inputs, width, settings.components, count, settings.likelihood)
            if method.filling == "gcnmf":
                self.first.weight.data *= _GCNMF_GAIN
            self.first.mixture.requires_grad_(not method.frozen)
            self.first_graph = Propagation(*edges) if settings.raw_adjacency else graph
            if method.positions == "mixture":
                self.steering = torch.from_numpy(data.positions(count))
            elif method.positions == "downstream":  # after the mixture, which it cannot affect
                self.fused = torch.from_numpy(data.positions(settings.positions)).unsqueeze(1)
                width += settings.positions
        elif method.network == "linear":
            width = inputs
        else:
            self.first = _Layer(inputs, width, graph)
        self.last = _Layer(width, outputs, graph)

    def forward(self, x: Tensor) -> Tensor:
        if self.first is not None:
            if isinstance(self.first, PEMixConv):
                x = self.first(x, self.first_graph, self.steering)
            else:
                x = self.first(x).relu()
            x = dropout(x, self.rate if self.training else 0)
        if self.fused is not None:
            x = torch.cat([x, self.fused.expand(-1, x.size(1), -1)], 2)
        return self.last(x)


class _Layer(nn.Module):
    """PyG's GCNConv on a prepared graph, or a linear layer without one."""

    def __init__(self, inputs: int, outputs: int, graph: Propagation | None) -> None:
        super().__init__()
        self.graph = graph
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        product = self.graph.linear(x, self.weight) if self.graph else x @ self.weight
        return product + self.bias


def fit(network: TwoLayerNetwork, x: Tensor, problem: GraphProblem, settings: GraphSettings) -> int:
    """Stop early on the validation score, restore the best weights, and return the epochs run."""
    if isinstance(network.first, PEMixConv):
        nodes, samples = problem.mixture_rows()
        steering = None if network.steering is None else network.steering[nodes]
        network.first.initialize(x[nodes, samples], steering)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser = torch.optim.Adam(
        weights, settings.lr, weight_decay=settings.weight_decay, fused=True
    )
    best_score = -torch.inf
    best_epoch = 0
    best_state = copy.deepcopy(network.state_dict())
    for epoch in range(1, settings.epochs + 1):
        network.train()
        for batch in problem.batches("train"):
            optimiser.zero_grad()
            problem.loss(network(x[:, batch]), batch).backward()
            torch.nn.utils.clip_grad_norm_(weights, problem.gradient_limit, error_if_nonfinite=True)
            optimiser.step()
        score = problem.sign * problem.score(_predict(network.eval(), x, problem, "val"), "val")
        if score > best_score:
            best_score = score
            best_epoch = epoch
            best_state = copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= settings.patience:
            break
    network.load_state_dict(best_state)
    return epoch


@torch.no_grad()
def _predict(
    network: Callable[[Tensor], Tensor], x: Tensor, problem: GraphProblem, split: str
) -> Tensor:
    return torch.cat([network(x[:, batch]) for batch in problem.batches(split)], 1)


def _repeat(constant: Tensor, x: Tensor) -> Tensor:
    return constant.expand(*x.shape[:2], -1)
