"""What each method's network reads."""

from functools import lru_cache

import numpy as np
import pandas as pd

from rdl_pemix.homogeneous import imputers
from rdl_pemix.homogeneous.context.nodes import fill_nodes
from rdl_pemix.homogeneous.context.windows import fill_windows
from rdl_pemix.homogeneous.methods import Method, Settings
from rdl_pemix.homogeneous.problems import Forecast, Problem

_DIFFUSION_STEPS = 40


def network_inputs(problem: Problem, method: Method, settings: Settings, seed: int) -> np.ndarray:
    """[nodes, samples, columns]. Only the mixture methods keep their NaNs."""
    nodes, samples, _ = problem.x.shape
    parts = []
    if method.filling != "nothing":
        parts += [_filled(problem, method, settings, seed), problem.calendar[None]]
    if method.positions == "downstream" and method.filling != "gcnmf":
        parts.append(problem.data.positions(settings.positions)[:, None])
    wide = [np.broadcast_to(part, (nodes, samples, part.shape[2])) for part in parts]
    return np.concatenate(wide, 2, dtype=np.float32)


def _filled(problem: Problem, method: Method, settings: Settings, seed: int) -> np.ndarray:
    x, filling = problem.x, method.filling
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
    rng, (alpha, beta, gamma, steps) = np.random.default_rng(seed), problem.fisf

    def fill(sample: np.ndarray) -> np.ndarray:
        if filling == "fp":
            muted = problem.test_nodes if settings.mute_test_nodes else None
            return imputers.feature_propagation(sample, graph, _DIFFUSION_STEPS, muted)
        if filling == "pcfi":
            quirk = settings.first_column_distances
            return imputers.pcfi(sample, graph, steps=_DIFFUSION_STEPS, first_column_only=quirk)
        count = int(gamma * sample.shape[1])
        nodes, values = rng.integers(len(sample), size=count), rng.random(count)
        return imputers.fisf(sample, graph, nodes, values, alpha, beta, steps)

    return np.stack([fill(x[:, i]).astype(np.float32) for i in range(x.shape[1])], 1)


@lru_cache(1)  # the candidates of a search share it
def _from_context(problem: Problem, seed: int) -> np.ndarray:
    x, graph = problem.x, problem.data.symmetric_weights
    if not isinstance(problem, Forecast):
        return fill_nodes(x[:, 0], graph, seed)[:, None]
    windows = x.reshape(*x.shape[:2], problem.data.window, -1)
    return fill_windows(windows, graph, problem.samples["train"], seed).reshape(x.shape)
