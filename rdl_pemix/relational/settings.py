"""The methods, the presets, and everything else that a run can vary."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt

from rdl_pemix.database.manifests import Strict, validated
from rdl_pemix.errors import require_known

METHODS = ("rdl-stock", "rdl", "rdl-mim", "rdl-gmm", "rdl-pemix")
YARDSTICKS = ("constant", "lightgbm")
PROTOCOLS = ("frozen", "rolling")


class Settings(Strict):
    """The defaults here are RelBench's published setting; `PRESETS` lists what differs."""

    model_config = ConfigDict(frozen=True)

    # Features
    text_model: str | None = None
    text_dimensions: PositiveInt = 300
    use_names: bool = True  # text columns whose values are a word or two
    use_calendar: bool = True  # a table's time column as a feature, beside the row's age
    compress_tails: bool = False

    # Neighbourhood
    fanouts: tuple[PositiveInt, ...] = Field((128, 64), min_length=1)
    sampling: Literal["uniform", "latest"] = "uniform"

    # Backbone
    channels: PositiveInt = Field(128, multiple_of=2)
    blocks: PositiveInt = 4
    dropout: float = Field(0.2, ge=0, le=0.9)
    aggregation: Literal["sum", "mean"] = "sum"
    log_age: bool = False
    use_degrees: bool = False
    category_scale: PositiveFloat = 1.0  # of the first embeddings; numbers start at 0.01

    # Beside the backbone
    window_reach: int = Field(0, ge=0, le=2)  # 1: the entity's events; 2: also its parents'
    window_dropout: float = Field(0.2, ge=0, le=0.9)
    past_labels: bool = False
    candidates: PositiveInt = 100  # items that a recommender ranks

    # Mixture
    components: PositiveInt = 5
    positions: PositiveInt = 8
    expected_relu: bool = False  # the paper's analytic first layer

    # Training
    epochs: PositiveInt = 10
    batch_size: PositiveInt = 512
    min_steps: PositiveInt = 1  # batches shrink until an epoch has this many
    max_steps: PositiveInt = 2000
    learning_rate: PositiveFloat = 0.005
    decay_learning_rate: bool = False
    start_at_prior: bool = False  # the head starts at the labels' median or base rate
    clip_percent: float = Field(2, ge=0, lt=50)  # of the training labels, at each end
    weight_decay: float = Field(0, ge=0)
    keep_best_epoch: bool = True
    protocol: Literal["frozen", "rolling"] = "rolling"  # what training and validation imitate
    ensemble: PositiveInt | None = 1  # None: three for a small task, else one
    refit: bool = False
    bfloat16: bool = False  # inside the large matrix products of training
    threads: PositiveInt | None = None  # all; the last digits of a result depend on it

    # The LightGBM yardstick
    tree_rate: PositiveFloat = 0.03
    leaves: int = Field(31, ge=2, le=4096)
    leaf_rows: PositiveInt = 40
    tree_features: float = Field(0.5, gt=0, le=1)


PRESETS: dict[str, dict[str, Any]] = {
    "default": {
        "use_names": False,
        "use_calendar": False,
        "compress_tails": True,
        "fanouts": (8, 8),
        "sampling": "latest",
        "channels": 64,
        "blocks": 1,
        "category_scale": 0.1,
        "aggregation": "mean",
        "log_age": True,
        "use_degrees": True,
        "min_steps": 16,
        "learning_rate": 0.001,
        "decay_learning_rate": True,
        "start_at_prior": True,
        "clip_percent": 0,
        "window_reach": 2,
        "ensemble": None,
        "threads": 1,
    },
    "paper": {},
}


def make_settings(preset: str, /, **overrides: Any) -> Settings:
    require_known(preset, PRESETS, "preset")
    given = {name: value for name, value in overrides.items() if value is not None}
    return validated(Settings, PRESETS[preset] | given, "Invalid setting")


def given_settings(settings: Mapping[str, Any] | None, **named: Any) -> dict[str, Any]:
    """A caller's `settings` together with those that have an argument of their own."""
    return dict(settings or {}) | {name: v for name, v in named.items() if v is not None}


def changed_settings(settings: Settings, preset: str) -> dict[str, Any]:
    usual = make_settings(preset).model_dump(mode="json")
    return {n: value for n, value in settings.model_dump(mode="json").items() if value != usual[n]}
