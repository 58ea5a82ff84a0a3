"""Write reference.md, beside this file, from the docstrings of the API. Run `make reference`."""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """# Python API

Each name is an attribute of `rdl_pemix`, apart from those of the returned objects. The
[manual](README.md) explains the subjects, and the [glossary](glossary.md) the terms. Every example
runs as a test, and some write into the current folder. `make reference` writes this page from the
docstrings."""
# A name is followed by the members that are shown. One that is not exported has its module.
GROUPS = {
    "Bring in data": "import_database define_task write_demo",
    "Train and predict": """train Model/result,name,save,predict,check,evaluate,explain load
        refresh features""",
    "Find, fill and inject NULLs": """audit impute
        Imputer/fit,fit_transform,transform,draw,uncertainty,report_,save,load inject""",
    "Compare methods": "compare run_study",
    "Bring your own method": """RDL/fit,predict Predictor/fit,predict
        Examples/labels,task_type,classes,rows,times,features,candidates,graph
        check_predictor attach""",
    "Work on one graph": """run_graph missing_mask InjectMissing laplacian_positions
        PEMixConv/initialize,forward""",
    "Errors and warnings": "InputError DataWarning",
    "Returned objects": """datasets.summaries.ImportRecord datasets.summaries.TaskSummary/labels
        report.report.Report/to_dict,save_html missingness.audit.AuditReport/findings,columns
        study.comparison.Comparison/summary,differences,recoveries,runs,failures
        report.models.Evaluation/score,groups report.models.Explanation/columns,tables,reasons
        report.feeds.FeedCheck/findings,refusal report.history.History/runs
        report.filling.ImputationReport missingness.masked_dataset.MaskedDataset/get_db,save""",
}
BUILT_BY_USERS = ("Imputer", "RDL", "InjectMissing", "PEMixConv")


def entries(group: str) -> dict[str, Any]:
    """What a group shows, by name. A member is named Class.member."""
    found = {}
    for entry in GROUPS[group].split():
        path, _, members = entry.partition("/")
        name = path.rpartition(".")[2]
        found[name] = resolve_name(f"rdl_pemix.{path}")
        found |= {f"{name}.{m}": getattr(found[name], m) for m in members.split(",") if m}
    return found


def signature(name: str, thing: Any) -> inspect.Signature | None:
    """Without `self` and annotations. None for what a user does not call."""
    if not (inspect.isroutine(thing) or name in BUILT_BY_USERS):
        return None
    given = inspect.signature(thing).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in given if p.name != "self"])


def markdown(block: str) -> str:
    """One paragraph or section of a docstring."""
    title, _, rest = block.partition(":\n    ")
    body = rest.replace("\n    ", "\n")
    if title == "Example":
        return f"```pycon\n{body}\n```"
    if title in ("Args", "Attributes", "Raises"):
        items = re.sub(r"^(\S+):", r"- `\1`:", body.replace("\n    ", "\n  "), flags=re.M)
        return f"**{title.replace('Args', 'Arguments')}**\n\n{items}"
    return f"**Returns:** {body}" if title == "Returns" else block


def section(name: str, thing: Any) -> str:
    parts = [f"{'####' if '.' in name else '###'} `{name}`"]
    if (arguments := signature(name, thing)) is not None:
        call = f"{name}{arguments}".replace("'", '"')
        lines = re.findall(r"(.{1,88}(?:,|$))(?: |$)", call)
        parts.append("```python\n" + "\n    ".join(lines) + "\n```")
    return "\n\n".join([*parts, *map(markdown, inspect.cleandoc(thing.__doc__).split("\n\n"))])


def page() -> str:
    contents = ["| Use | Names |", "|---|---|"]
    parts = []
    for group in GROUPS:
        shown = entries(group)
        links = (f"[`{name}`](#{name.lower()})" for name in shown if "." not in name)
        contents.append(f"| {group} | {', '.join(links)} |")
        parts += [f"## {group}", *(section(*entry) for entry in shown.items())]
    return "\n\n".join([INTRODUCTION, "\n".join(contents), *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
