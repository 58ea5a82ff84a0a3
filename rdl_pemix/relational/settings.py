"""The methods, the presets, and everything else that a run can vary."""

from typing import Any, Literal

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt

from rdl_pemix.database.manifests import Strict, validated
from rdl_pemix.errors import require_known

METHODS = ("rdl-stock", "rdl", "rdl-mim", "rdl-gmm", "rdl-pemix")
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

    # Mixture
    components: PositiveInt = 5
    positions: PositiveInt = 8

    # Training
    epochs: PositiveInt = 10
    batch_size: PositiveInt = 512
    min_steps: PositiveInt = 1  # batches shrink until an epoch has this many
    max_steps: PositiveInt = 2000
    learning_rate: PositiveFloat = 0.005
    decay_learning_rate: bool = False
    start_at_prior: bool = False  # the head starts at the labels' median or base rate
    clip_percent: float = Field(2, ge=0, lt=50)  # of the training labels, at each end
    keep_best_epoch: bool = True


PRESETS: dict[str, dict[str, Any]] = {
    "default": {
        "use_names": False,
        "use_calendar": False,
        "compress_tails": True,
        "fanouts": (8, 8),
        "sampling": "latest",
        "channels": 64,
        "blocks": 2,
        "category_scale": 0.1,
        "aggregation": "mean",
        "log_age": True,
        "use_degrees": True,
        "min_steps": 16,
        "learning_rate": 0.003,
        "decay_learning_rate": True,
        "start_at_prior": True,
        "clip_percent": 0,
    },
    "paper": {},
}


def make_settings(preset: str, **overrides: Any) -> Settings:
    require_known(preset, PRESETS, "preset")
    given = {name: value for name, value in overrides.items() if value is not None}
    return validated(Settings, PRESETS[preset] | given, "Invalid setting")
