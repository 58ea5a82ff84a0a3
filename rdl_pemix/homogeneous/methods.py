"""The methods on one graph, their settings, and what a search may try."""

from itertools import product
from typing import Any, Literal, NamedTuple

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from rdl_pemix.errors import require_known
from rdl_pemix.storage import Strict, validated


class GraphSettings(Strict):
    """The hyperparameters of one method on one graph."""

    model_config = ConfigDict(frozen=True)

    hidden: PositiveInt = 128
    dropout: float = Field(default=0.5, ge=0, le=0.9)
    lr: PositiveFloat = 0.01
    weight_decay: NonNegativeFloat = 0
    epochs: PositiveInt = 500
    patience: PositiveInt = 50
    components: PositiveInt = 5
    positions: PositiveInt = 8
    likelihood: Literal["gaussian", "legacy"] = "gaussian"
    # Quirks of the released classification code, which the paper's TADPOLE tables rest on.
    raw_adjacency: bool = False  # the mixture layer has no normalisation or self-loops
    mute_test_nodes: bool = False  # in FP, test nodes send nothing
    first_column_distances: bool = False  # PCFI uses column 0's distances for all columns


class GraphMethod(NamedTuple):
    """What a method does with missing values, where it uses positions, and its network."""

    filling: str  # how missing values are handled
    positions: Literal["mechanism", "downstream", "mixture"] | None = None
    network: Literal["gcn", "mlp", "linear", "constant"] = "gcn"
    frozen: bool = False


_DIFFUSIONS = ("fp", "pcfi", "fisf")
PAPER_METHODS = {
    "gnn-zero": GraphMethod("zero"),
    "gnn-median": GraphMethod("median"),
    "gnn-mi": GraphMethod("mean"),
    "gnn-mim": GraphMethod("indicator"),
    **{name: GraphMethod(name) for name in _DIFFUSIONS},
    "gcnmf": GraphMethod("gcnmf"),
    "pemix": GraphMethod("pemix", "mixture"),
}
METHODS = {
    "constant": GraphMethod("nothing", network="constant"),
    **PAPER_METHODS,
    "context-pemix": GraphMethod("context"),
    **{f"{name}-pe-mechanism": GraphMethod(name, "mechanism") for name in _DIFFUSIONS},
    **{
        f"{name}-pe-downstream": GraphMethod(name, "downstream") for name in (*_DIFFUSIONS, "gcnmf")
    },
    "pe-only-gcn": GraphMethod("nothing", "downstream"),
    "pe-only-mlp": GraphMethod("nothing", "downstream", "mlp"),
    "pe-only-linear": GraphMethod("nothing", "downstream", "linear"),
    "pemix-no-pe": GraphMethod("pemix"),
    "pemix-frozen": GraphMethod("pemix", "mixture", frozen=True),
}

# The paper's Table 26. The controls that see no feature follow PEMix.
_PATIENT = {"epochs": 1000, "patience": 40}
_DEFAULTS: dict[str, dict[str, Any]] = {
    **{name: {"hidden": 64, **_PATIENT} for name in (*_DIFFUSIONS, "context")},
    "gcnmf": {"hidden": 16, "dropout": 0, "likelihood": "legacy", **_PATIENT},
    **{name: {"hidden": 16, "dropout": 0, "lr": 0.005} for name in ("pemix", "nothing")},
}


def make_settings(method: str, overrides: dict[str, Any]) -> GraphSettings:
    """The paper's settings for `method`, with `overrides` checked and applied."""
    require_known(method, METHODS, "graph method")
    defaults = _DEFAULTS.get(METHODS[method].filling, {})
    return validated(GraphSettings, defaults | overrides, f"The settings of {method}")


def search_space(method: str) -> list[dict[str, Any]]:
    """Twelve candidates for every method that learns."""
    rates = (0.001, 0.003, 0.01)
    kind = METHODS[method]
    if kind.network == "constant":
        return [{}]
    if kind.positions == "mixture":
        sizes = [{"components": k, "positions": q} for k, q in product((2, 3, 5), (4, 8, 16))]
        return [*sizes, {"lr": 0.01, "dropout": 0.5}, {"lr": 0.001}, {"hidden": 32, "dropout": 0.3}]
    if kind.filling == "gcnmf":
        grid = product(rates, (0, 0.5), ("legacy", "gaussian"))
        return [{"lr": lr, "dropout": p, "likelihood": form} for lr, p, form in grid]
    return [{"lr": lr, "dropout": p} for lr, p in product(rates, (0, 0.1, 0.3, 0.5))]
