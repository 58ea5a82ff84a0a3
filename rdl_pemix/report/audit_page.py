"""An audit as HTML, with its pictures inside."""

import base64
import warnings
from typing import Any

from rdl_pemix.errors import printable
from rdl_pemix.report.audit_plots import draw_all
from rdl_pemix.report.audit_sections import Section, headline, sections
from rdl_pemix.report.pages import render


def audit_html(audit: dict[str, Any], whole_page: bool) -> str:
    """An `audit` as a whole page, or as a fragment for a notebook."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        # XML has no control characters: one in a name would blank its picture.
        pictures = {key: printable(svg) for key, svg in draw_all(audit).items()}
    shown = sections(audit)
    if "time" in pictures:
        note = "Each step holds about as many rows. Dotted lines mark the two cuts."
        shown.insert(2, Section("time", "NULL share over time", note, [], []))
    return render(
        "audit.html",
        whole_page=whole_page,
        name=audit["name"],
        headline=headline(audit),
        findings=audit["findings"],
        sections=shown,
        pictures={key: base64.b64encode(svg.encode()).decode() for key, svg in pictures.items()},
    )
