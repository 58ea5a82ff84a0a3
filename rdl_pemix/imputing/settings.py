"""The settings of the repair of an outage."""

from typing import Literal

from pydantic import Field, PositiveInt

from rdl_pemix.context.settings import SettingGroup


class FillSettings(SettingGroup):
    fill: Literal["none", "context", "carry"] = "none"  # what stands in for a lost cell
    fill_components: PositiveInt = 2
    fill_rank: int = Field(default=20, ge=0, le=64)  # 0 makes the components diagonal
    fill_context: bool = True
    fill_positions: bool | None = None  # None: where the graph is small, and they cost little
