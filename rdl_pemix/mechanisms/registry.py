"""The mechanisms by name."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rdl_pemix.errors import InputError, require_known
from rdl_pemix.mechanisms import gamm, informative, transmission, uniform
from rdl_pemix.mechanisms.neighbourhoods import ByEdges
from rdl_pemix.mechanisms.setting import Setting
from rdl_pemix.structure.laplacian import from_edge_index

MECHANISMS: dict[str, Callable[[Setting, float, np.random.Generator], np.ndarray]] = {
    "u-mcar": uniform.u_mcar,
    "u-mcar-fixed": uniform.u_mcar_fixed,
    "s-mcar": uniform.s_mcar,
    "rt": transmission.recursive_transmission,
    "ld-mcar": informative.ld_mcar,
    "fd-mnar": informative.fd_mnar,
    "cd-mnar": informative.cd_mnar,
    "mcar": gamm.mcar,
    **{
        f"{letter}-{sort}": partial(gamm.gamm, drivers, sort == "mar")
        for letter, drivers in gamm.DRIVERS.items()
        for sort in ("mar", "mnar")
    },
}


def check_mechanism(name: str, rate: float) -> None:
    require_known(name, MECHANISMS, "mechanism")
    if not 0 <= rate <= 1:
        raise InputError(f"A missing rate lies between 0 and 1, but one is {rate:g}.")


def draw_mask(name: str, setting: Setting, rate: float, seed: int) -> np.ndarray:
    check_mechanism(name, rate)
    return MECHANISMS[name](setting, float(rate), np.random.default_rng(seed))


def missing_mask(
    mechanism: str,
    x: Any,
    edge_index: Any,
    rate: float,
    *,
    seed: int = 0,
    y: Any = None,
    strength: float = 1.0,
    hops: int = 1,
    hidden_edges: Any = None,
) -> np.ndarray:
    """A boolean array like `x`, True where the mechanism removes a value.

    `strength`, `hops` and `hidden_edges` apply to the mechanisms of GAMM.

    >>> path = [[0, 1, 2], [1, 2, 3]]
    >>> int(missing_mask("rt", np.ones((4, 3)), path, 0.5).sum())
    6
    """
    features = np.asarray(x, dtype=float)
    if features.ndim != 2 or not features.size:
        raise InputError(f"x must have the shape [nodes, columns], not {list(features.shape)}.")
    labels = None if y is None else np.asarray(y).ravel()
    neighbours, hidden = ByEdges(from_edge_index(edge_index, len(features)), hops), None
    if hidden_edges is not None:
        hidden = ByEdges(from_edge_index(hidden_edges, len(features)), hops).sizes()
    setting = Setting(features, neighbours, labels, hidden_degrees=hidden, strength=strength)
    return draw_mask(mechanism, setting, rate, seed)
