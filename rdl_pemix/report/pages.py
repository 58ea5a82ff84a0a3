"""Reports as HTML: a whole page, or a fragment that a notebook shows."""

import base64
from collections.abc import Iterable
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from rdl_pemix.report.sections import Section


class Record(dict[str, Any]):
    """A result that is a dict. A subclass adds the form in which a notebook shows it."""


# PyYAML takes no subclass for a dict, and users' scripts save these results.
for _dumper in (yaml.SafeDumper, yaml.Dumper):
    _dumper.add_multi_representer(Record, yaml.SafeDumper.represent_dict)


def render(template: str, **values: Any) -> str:
    """A `template` of this package, with every one of the `values` escaped."""
    environment = Environment(
        loader=PackageLoader("rdl_pemix.report"), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template(template).render(**values)


def sections_html(
    title: str, sections: Iterable[tuple[Section, bytes | None]], whole_page: bool = False
) -> str:
    """Each of the `sections`, under its picture in SVG if it has one."""
    shown = [(section, svg and base64.b64encode(svg).decode()) for section, svg in sections]
    return render("sections.html", title=title, sections=shown, whole_page=whole_page)
