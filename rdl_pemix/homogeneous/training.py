"""One run of one method on one graph."""

import copy
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rdl_pemix.homogeneous.inputs import network_inputs
from rdl_pemix.homogeneous.methods import METHODS, Settings
from rdl_pemix.homogeneous.networks import Network
from rdl_pemix.homogeneous.problems import Problem
from rdl_pemix.nn.mixture_conv import PEMixConv


def run_method(problem: Problem, name: str, settings: Settings, seed: int) -> dict[str, Any]:
    started, method = time.perf_counter(), METHODS[name]
    network: Callable[[Tensor], Tensor]
    if method.network == "constant":
        x, epochs = torch.from_numpy(problem.x), 0
        network = partial(_repeat, problem.constant_output())
    else:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            x = torch.from_numpy(network_inputs(problem, method, settings, seed))
            network = Network(problem.data, x.size(2), problem.outputs, method, settings)
            epochs = fit(network, x, problem, settings)
    test = _predict(network, x, problem, "test")
    return {
        "val": problem.score(_predict(network, x, problem, "val"), "val"),
        "test": problem.score(test, "test"),
        **problem.more_scores(test),
        "epochs": epochs,
        "seconds": round(time.perf_counter() - started, 2),
    }


def _repeat(constant: Tensor, x: Tensor) -> Tensor:
    return constant.expand(*x.shape[:2], -1)


def fit(network: Network, x: Tensor, problem: Problem, settings: Settings) -> int:
    """Stop early on the validation score, restore the best weights, and return the epochs run."""
    if isinstance(network.first, PEMixConv):
        nodes, samples = problem.mixture_rows()
        steering = None if network.steering is None else network.steering[nodes]
        network.first.initialize(x[nodes, samples], steering)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser = torch.optim.Adam(
        weights, settings.lr, weight_decay=settings.weight_decay, fused=True
    )
    best, best_epoch, kept = -torch.inf, 0, copy.deepcopy(network.state_dict())
    for epoch in range(1, settings.epochs + 1):
        network.train()
        for batch in problem.batches("train"):
            optimiser.zero_grad()
            problem.loss(network(x[:, batch]), batch).backward()
            torch.nn.utils.clip_grad_norm_(weights, problem.gradient_limit, error_if_nonfinite=True)
            optimiser.step()
        score = problem.sign * problem.score(_predict(network.eval(), x, problem, "val"), "val")
        if score > best:
            best, best_epoch, kept = score, epoch, copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= settings.patience:
            break
    network.load_state_dict(kept)
    return epoch


@torch.no_grad()
def _predict(
    network: Callable[[Tensor], Tensor], x: Tensor, problem: Problem, split: str
) -> Tensor:
    return torch.cat([network(x[:, batch]) for batch in problem.batches(split)], 1)
