"""Everything that a run can vary, grouped by the part that reads it, and the presets."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt

from rdl_pemix.errors import require_known, warn
from rdl_pemix.storage import Strict, validated

# The five methods that are presets of RDL.
ENCODER_OF = {
    "rdl-stock": "stock",
    "rdl": "mean",
    "rdl-mim": "mim",
    "rdl-gmm": "gmm",
    "rdl-pemix": "pemix",
}
PROTOCOLS = ("frozen", "rolling")


class SettingGroup(Strict):
    """Defaults are RelBench's published setting."""

    model_config = ConfigDict(frozen=True)


class InputSettings(SettingGroup):
    text_model: str | None = None
    text_dimensions: PositiveInt = 300
    use_names: bool = True  # text columns whose values are a word or two
    use_calendar: bool = True  # a table's time column as a feature, beside the row's age
    compress_tails: bool = False
    hide_future_dates: bool = False  # a date cell is NULL until it has passed

    fanouts: tuple[PositiveInt, ...] = Field(default=(128, 64), min_length=1)
    window_reach: int = Field(default=0, ge=0, le=2)  # 1: the entity's; 2: its parents' too
    past_labels: bool = False
    task_features: bool = False  # lagged labels, the season, and the wider families of aggregates
    candidates: PositiveInt = 100  # items that a recommender ranks

    def reading(self) -> dict[str, object]:
        """What decides a `Schema`. Of the fan-outs, only their number does."""
        fields = {name: getattr(self, name) for name in InputSettings.model_fields}
        return fields | {"fanouts": len(self.fanouts)}


class FillSettings(SettingGroup):
    fill: Literal["none", "context", "carry"] = "none"  # what stands in for a lost cell
    fill_components: PositiveInt = 2
    fill_rank: int = Field(default=20, ge=0, le=64)  # 0 makes the components diagonal
    fill_context: bool = True
    fill_positions: bool | None = None  # None: where the graph is small, and they cost little


class RunSettings(SettingGroup):
    """Read by the harness, for every method."""

    protocol: Literal["frozen", "rolling"] = "rolling"  # what training and validation imitate
    own_row: bool = True  # a forecast may read an entity whose row is dated at its very time
    refit: bool = False
    calibrate: bool = False  # probabilities, on validation
    outage_share: float = Field(0, ge=0, le=0.9)  # of training, on simulated outages
    threads: PositiveInt | None = None  # all; the last digits of a network's result depend on it


class OutputSettings(SettingGroup):
    start_at_prior: bool = False  # the head starts at the labels' median or base rate
    clip_percent: float = Field(2, ge=0, lt=50)  # of the training labels, at each end
    loss: Literal["median", "mean", "poisson"] | None = None  # None: what the task aims at


class NetworkSettings(SettingGroup):
    sampling: Literal["uniform", "latest"] = "uniform"
    channels: PositiveInt = Field(128, multiple_of=2)
    blocks: PositiveInt = 4
    layers: int | None = Field(None, ge=1, le=16)  # of the backbone; None: one for each hop
    heads: int | None = Field(None, ge=1, le=64)  # of attention; None: 4, and 1 in RelGNN
    dropout: float = Field(0.2, ge=0, le=0.9)
    aggregation: Literal["sum", "mean"] = "sum"
    log_age: bool = False
    use_degrees: bool = False
    category_scale: PositiveFloat = 1.0  # of the first embeddings; numbers start at 0.01
    window_dropout: float = Field(0.2, ge=0, le=0.9)

    components: PositiveInt = 5
    positions: PositiveInt = 8
    expected_relu: bool = False  # the paper's analytic first layer


class TrainingSettings(SettingGroup):
    epochs: PositiveInt = 10
    batch_size: PositiveInt = 512
    min_steps: PositiveInt = 1  # batches shrink until an epoch has this many
    max_steps: PositiveInt = 2000
    network_rows: PositiveInt | None = None  # examples that it learns from, and stops by; None: all
    learning_rate: PositiveFloat = 0.005
    decay_learning_rate: bool = False
    weight_decay: float = Field(0, ge=0)
    keep_best_epoch: bool = True
    patience: PositiveInt | None = None  # epochs without a gain, after which a network stops
    ensemble: PositiveInt | None = 1  # None: three for a small task, else one
    bfloat16: bool = False  # inside the large matrix products of training


class TreeSettings(SettingGroup):
    tree_rate: PositiveFloat | None = 0.03  # None: higher where labels are many
    leaves: int | None = Field(None, ge=2, le=4096)  # None: 31, and 12 for a ranker
    leaf_rows: PositiveInt = 40
    tree_features: float = Field(0.5, gt=0, le=1)
    relative: bool | None = None  # to each entity's own level; None lets validation choose
    tree_rows: PositiveInt = 5_000_000  # examples, or pairs of example and candidate


class BlendSettings(SettingGroup):
    # Of a short network that must add to the trees. None: no trial, and it trains as `rdl` does.
    trial_steps: PositiveInt | None = None


class Settings(
    BlendSettings,
    FillSettings,
    TreeSettings,
    RunSettings,
    OutputSettings,
    TrainingSettings,
    NetworkSettings,
    InputSettings,
):
    """All groups under their flat names, as `--set` takes them and a model stores them."""

    def preprocessing(self) -> dict[str, object]:
        """Those that the harness acts on before an estimator is fitted."""
        groups = OutputSettings, FillSettings, RunSettings
        names = {name for group in groups for name in group.model_fields} - {"threads"}
        return self.reading() | self.model_dump(include=names)


PRESETS: dict[str, dict[str, Any]] = {
    "default": {
        "use_names": False,
        "use_calendar": False,
        "compress_tails": True,
        "hide_future_dates": True,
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


def make_settings(preset: str, /, **changes: Any) -> Settings:
    """A preset with some settings changed. None is a value where a setting can take it."""
    require_known(preset, PRESETS, "preset")
    fields = Settings.model_fields
    optional = {name for name in fields if type(None) in get_args(fields[name].annotation)}
    given = {n: value for n, value in changes.items() if value is not None or n in optional}
    return validated(Settings, PRESETS[preset] | given, "Invalid setting")


def given_settings(settings: Mapping[str, Any] | None, **named: Any) -> dict[str, Any]:
    """A caller's `settings`, under those that have an argument of their own and are not None."""
    settings = dict(settings or {})
    named = {n: v for n, v in named.items() if v is not None}
    for name, value in named.items():
        if str(settings.get(name, value)).lower() != str(value).lower():
            warn(
                f"{name} is given twice: as {value} by its own option, which is used, and as "
                f"{settings[name]} among the settings."
            )
    return settings | named


def changed_settings(
    settings: Settings, preset: str, defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """Those that differ from the preset, as JSON values.

    A method's `defaults` are part of the default preset, but no part of a published one.
    """
    defaults = defaults if preset == "default" else {}
    usual = make_settings(preset, **defaults).model_dump(mode="json")
    return {n: value for n, value in settings.model_dump(mode="json").items() if value != usual[n]}
