"""Sections for the terminal, or as HTML, Markdown or LaTeX. A user's names always stay text."""

import base64
import io
import re
import warnings
from collections.abc import Iterable
from typing import IO, Any

from rich import box
from rich.console import Console
from rich.table import Table

from rdl_pemix.errors import printable
from rdl_pemix.report.section import Plot, Section

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "\n": " ",
} | {character: "\\" + character for character in "&%$#_{}"}


def say(text: str, style: str | None = None, file: IO[str] | None = None) -> None:
    """Print `text` in a Rich `style`, by default on standard output."""
    _console(file).print(printable(text), style=style, soft_wrap=True)


def print_sections(sections: Iterable[Section], file: IO[str] | None = None) -> None:
    """Print `sections`, by default on standard output. One that is only a plot is left out."""
    for title, headers, rows, notes, plot in sections:
        if plot and not rows:
            continue
        if title:
            say(title, "bold", file)
        if rows:
            table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
            for header in headers:
                table.add_column(printable(header), overflow="fold")
            for row in rows:
                table.add_row(*map(printable, row))
            _console(file).print(table)
        if notes:
            say("\n".join(notes) + "\n", file=file)


def as_text(sections: Iterable[Section]) -> str:
    """What `print_sections` prints."""
    text = io.StringIO()
    print_sections(sections, text)
    return "\n".join(line.rstrip() for line in text.getvalue().rstrip().splitlines())


def as_html(title: str, sections: Iterable[Section], whole_page: bool = False) -> str:
    """A whole page, or a fragment for a notebook, with its plots inside."""
    drawn = [(section, section.plot and _picture(section.plot)) for section in sections]
    shown = [(section, svg) for section, svg in drawn if svg or section.rows or not section.plot]
    return render("page.html", title=title, sections=shown, whole_page=whole_page)


def render(template: str, **values: Any) -> str:
    """A `template` of this package, with every one of the `values` escaped."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("rdl_pemix.report")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return environment.get_template(template).render(**values)


def markdown(title: str, sections: Iterable[Section]) -> str:
    """`sections` as a Markdown page under `title`."""

    def text(words: str) -> str:
        return re.sub(r"([\\`*<>\[\]|])", r"\\\1", printable(words)).replace("\n", " ")

    blocks = [f"# {text(title)}"]
    for heading, headers, rows, notes, _ in sections:
        if heading:
            blocks.append(f"## {text(heading)}")
        if rows:
            lines = (headers, ["---"] * len(headers), *rows)
            blocks.append("\n".join(f"| {' | '.join(map(text, line))} |" for line in lines))
        blocks += map(text, notes)
    return "\n\n".join(blocks) + "\n"


def latex_text(words: str) -> str:
    """`words` with every character that LaTeX would act on spelt out."""
    return printable(words).translate(str.maketrans(_LATEX))


def latex(sections: Iterable[Section], first: Iterable[str] = ()) -> str:
    """Tables for a document that loads booktabs, after the lines of LaTeX in `first`."""
    lines = ["% Needs \\usepackage{booktabs}", *first]
    for title, headers, rows, notes, _ in sections:
        if not rows:
            continue
        head, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in (headers, *rows))
        lines += [r"\begin{table}[ht]", r"\centering\small", rf"\caption{{{latex_text(title)}}}"]
        lines += [rf"\begin{{tabular}}{{{'l' * len(headers)}}}", r"\toprule", head, r"\midrule"]
        lines += [*body, r"\bottomrule", r"\end{tabular}"]
        if notes:
            lines.append(rf"\par\smallskip\footnotesize {latex_text(' '.join(notes))}")
        lines += [r"\end{table}", ""]
    return "\n".join(lines)


def _console(file: IO[str] | None) -> Console:
    # In Jupyter, Rich would display the text itself and write nothing to the file.
    return Console(file=file, markup=False, highlight=False, emoji=False, force_jupyter=False)


def _picture(plot: Plot) -> str | None:
    """The plot as SVG in base 64, or None if it has nothing to show."""
    import matplotlib

    from rdl_pemix.report.figures import STYLE, picture

    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        figure = plot()
        if figure is None:
            return None
        svg = figure if isinstance(figure, str) else picture(figure, "svg").decode()
    # XML has no control characters: one in a name would blank its picture.
    return base64.b64encode(printable(svg).encode()).decode()
