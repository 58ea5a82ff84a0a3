"""The look of the pictures in an HTML page."""

from typing import Any

from matplotlib.figure import Figure

STYLE: Any = {
    "text.parse_math": False,  # a $ in a column's name is a $
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "rdl-pemix",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
WIDTH = 9
BLUE, ORANGE, GREY = "#2b6ca3", "#d1651b", "#8a8f98"


def shortened(name: str, length: int = 44) -> str:
    """`name`, without its middle if it is longer than `length`."""
    return name if len(name) <= length else f"{name[: length // 2]}…{name[-length // 2 + 1 :]}"


def new_figure(height: float) -> Figure:
    """As wide as a page, and `height` inches high."""
    return Figure(figsize=(WIDTH, height), layout="constrained")
