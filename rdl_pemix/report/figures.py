"""A Matplotlib figure as the bytes of a file, the same for the same figure."""

import io
import re
from collections.abc import Iterable
from itertools import chain, count

import matplotlib
from matplotlib.figure import Figure

_DPI = 200
_MOST_PIXELS = 16_000  # in height, for a figure of very many panels
_LONGEST_STEM = 60
_PAPER_FORMS = ("pdf", "png")


def picture(figure: Figure, form: str, dpi: int = _DPI) -> bytes:
    """The `figure` as "svg", "png" or "pdf"."""
    dpi = min(dpi, int(_MOST_PIXELS / figure.get_figheight()))
    undated = {"CreationDate" if form == "pdf" else "Date": None}
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, Type 3
        figure.savefig(content := io.BytesIO(), format=form, dpi=dpi, metadata=undated)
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
