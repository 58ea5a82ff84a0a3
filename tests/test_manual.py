"""The manual's links and commands lead somewhere. benchmarks/tutorials.py runs its tutorials."""

import inspect
import re
from pathlib import Path

from typer.main import get_command

import rdl_pemix
from docs import reference
from rdl_pemix.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    assert not [p.name for p in PAGES if p.name != index.name and f"({p.name}" not in prose(index)]


def test_every_command_shown_has_the_options_shown():
    commands = get_command(app).commands
    shown = [
        (name, option)
        for page in PAGES
        for name, rest in re.findall(r"rdl-pemix +([a-z]+) ((?:\\\n|[^\n`#])*)", page.read_text())
        for option in re.findall(r"--[a-z-]+", rest)
    ]
    known = {
        (n, o) for n, c in commands.items() for p in c.params for o in p.opts + p.secondary_opts
    }
    assert shown and not set(shown) - known


def test_the_reference_is_what_the_docstrings_give():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "Run `make reference`."


def test_the_reference_describes_every_argument_and_has_an_example_of_every_name():
    shown = dict(entry for group in reference.GROUPS for entry in reference.entries(group).items())
    assert not [name for name in rdl_pemix.__all__ if ">>> " not in shown[name].__doc__]
    for name, thing in shown.items():
        section = inspect.cleandoc(thing.__doc__).partition("\nArgs:\n")[2].partition("\n\n")[0]
        described = re.findall(r"^    \**(\w+): \S", section, re.M)
        signature = reference.signature(name, thing)
        assert described == list(signature.parameters if signature else ()), name
