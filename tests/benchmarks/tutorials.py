"""Run the tutorials and notebooks as written, and store what they print and draw in their files.

Example: tutorials.py docs/tutorial-nulls.md
Each runs in an empty folder, with the `python` and `rdl-pemix` that are first on the PATH.
"""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

DOCS = Path(__file__).parents[2] / "docs"
# A block whose first line is `# NAME.EXT` is a file to save. Any other is run, and a `text` block
# right after it shows its standard output: all, or what a comment's regular expression matches.
BLOCK = re.compile(
    r"```(?P<kind>bash|python|yaml)\n(?P<code>(?:# (?P<file>\w+\.\w+)\n)?.*?)```\n"
    r"(?:\n(?:<!-- shows (?P<part>[^\n]*) -->\n)?```text\n(?P<shown>.*?)```\n)?",
    re.S,
)


def run(block, folder, script):
    """The `block` with its output renewed. Python blocks are run after those in `script`."""
    if block["file"]:
        (folder / block["file"]).write_text(block["code"])
        return block[0]
    if block["kind"] == "python":
        script.append(block["code"])
        command = ["python", "-c", "\n".join(script)]
    else:
        command = ["bash", "-euc", block["code"]]
    narrow = os.environ | {"COLUMNS": "100"}
    printed = subprocess.check_output(command, cwd=folder, env=narrow, text=True)
    print(printed, flush=True)
    if block["shown"] is None:
        return block[0]
    printed = re.sub(r" +$", "", printed, flags=re.M)
    part = re.search(block["part"] or ".*", printed, re.S)[0].strip("\n")
    return f"{block.string[block.start() : block.start('shown')]}{part}\n```\n"


def renew_page(page, folder):
    script = []
    page.write_text(BLOCK.sub(lambda block: run(block, folder, script), page.read_text()))
    for name in re.findall(r"\]\(pictures/(.*?)\)", page.read_text()):
        (drawn,) = folder.rglob(name)
        shutil.copyfile(drawn, DOCS / "pictures" / name)


def renew_notebook(path, folder):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, record_timing=False).execute(cwd=folder)
    nbformat.write(tidied(notebook), path)


def tidied(notebook):
    """Without what names this machine's paths: tqdm's plea, a warning's origin, a report's repr."""
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [o for o in cell.outputs if "TqdmWarning" not in o.get("text", "")]
        for output in (o for o in cell.outputs if o.get("name") == "stderr"):
            output.text = re.sub(
                r"(?m)^/.*?:\d+: (\w+Warning: .*\n)(?:  .*\n)?", r"\1", output.text
            )
        for output in (o for o in cell.outputs if "text/html" in o.get("data", ())):
            output.data.pop("text/plain", None)
    return notebook


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    every = [*DOCS.glob("tutorial-*.md"), *DOCS.parent.glob("notebooks/*.ipynb")]
    parser.add_argument("pages", nargs="*", type=Path, default=sorted(every))
    parser.add_argument("--keep", type=Path, help="A folder that keeps what they write.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for page in args.pages:
            (folder := Path(args.keep or scratch) / page.stem).mkdir(parents=True)
            (renew_page if page.suffix == ".md" else renew_notebook)(page, folder)


if __name__ == "__main__":
    main()
