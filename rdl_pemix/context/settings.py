"""The settings that decide what any method reads of a database."""

from pydantic import ConfigDict, Field, PositiveInt

from rdl_pemix.database.manifests import Strict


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
    task_features: bool = False  # lagged labels, the season, extremes, trends and NULL shares
    candidates: PositiveInt = 100  # items that a recommender ranks

    def reading(self) -> dict[str, object]:
        """What decides a `Schema`. Of the fan-outs, only their number does."""
        fields = {name: getattr(self, name) for name in InputSettings.model_fields}
        return fields | {"fanouts": len(self.fanouts)}
