"""The look of a figure, and its bytes as a file, which are the same for the same figure."""

import io
import re
from collections.abc import Iterable
from itertools import chain, count
from typing import Any

import matplotlib
from matplotlib.figure import Figure

_DPI = 200
_MOST_PIXELS = 16_000  # in height, for a figure of very many panels
_LONGEST_STEM = 60
_PAPER_FORMS = ("pdf", "png")
STYLE: Any = {
    "text.parse_math": False,  # a $ in a column's name is a $
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "rdl-pemix",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
WIDTH = 9
BLUE = "#2b6ca3"
ORANGE = "#d1651b"
GREY = "#8a8f98"


def shortened(name: str, length: int = 44) -> str:
    """`name`, without its middle if it is longer than `length`."""
    return name if len(name) <= length else f"{name[: length // 2]}…{name[-length // 2 + 1 :]}"


def new_figure(height: float) -> Figure:
    """As wide as a page, and `height` inches high."""
    return Figure(figsize=(WIDTH, height), layout="constrained")


def picture(figure: Figure, form: str, dpi: int = _DPI) -> bytes:
    """The `figure` as "svg", "png" or "pdf"."""
    dpi = min(dpi, int(_MOST_PIXELS / figure.get_figheight()))
    undated = {"CreationDate" if form == "pdf" else "Date": None}
    content = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, Type 3
        figure.savefig(content, format=form, dpi=dpi, metadata=undated)
    figure.set_layout_engine("none")  # laid out once, for all its forms
    return content.getvalue()


def file_stems(names: Iterable[str]) -> list[str]:
    """The `names` as distinct parts of file names.

    >>> file_stems(["a/b", "c", "A b"])
    ['a-b', 'c', 'A-b-2']
    """
    stems: list[str] = []
    for name in names:
        plain = re.sub(r"\W+", "-", name)[-_LONGEST_STEM:]
        options = chain([plain], (f"{plain}-{number}" for number in count(2)))
        stems.append(next(stem for stem in options if stem.lower() not in map(str.lower, stems)))
    return stems


def picture_files(name: str, figure: Figure | None) -> dict[str, str | bytes | None]:
    """NAME.pdf and NAME.png. Without a `figure` they are None, which removes earlier ones."""
    return {f"{name}.{form}": picture(figure, form) if figure else None for form in _PAPER_FORMS}
