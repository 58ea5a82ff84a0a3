"""A titled table with a note, and its forms for the terminal, Markdown and LaTeX."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rdl_pemix.errors import printable
from rdl_pemix.report.terminal import print_table, say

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


class Section(NamedTuple):
    title: str
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()


def print_sections(sections: Iterable[Section]) -> None:
    """Print `sections` on standard output."""
    for title, headers, rows, notes in sections:
        if title:
            say(title, style="bold")
        if rows:
            print_table(headers, rows)
        if notes:
            say("\n".join(notes) + "\n")


def markdown(title: str, sections: Iterable[Section]) -> str:
    """`sections` as a Markdown page under `title`."""

    def text(words: str) -> str:
        return re.sub(r"([\\`*<>\[\]|])", r"\\\1", printable(words)).replace("\n", " ")

    blocks = [f"# {text(title)}"]
    for heading, headers, rows, notes in sections:
        blocks += [f"## {text(heading)}"] * bool(heading)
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
    text = latex_text
    lines = ["% Needs \\usepackage{booktabs}", *first]
    for title, headers, rows, notes in (section for section in sections if section.rows):
        head, *body = (" & ".join(map(text, row)) + r" \\" for row in (headers, *rows))
        lines += [r"\begin{table}[ht]", r"\centering\small", rf"\caption{{{text(title)}}}"]
        lines += [rf"\begin{{tabular}}{{{'l' * len(headers)}}}", r"\toprule", head, r"\midrule"]
        lines += [*body, r"\bottomrule", r"\end{tabular}"]
        lines += [rf"\par\smallskip\footnotesize {text(' '.join(notes))}"] * bool(notes)
        lines += [r"\end{table}", ""]
    return "\n".join(lines)
