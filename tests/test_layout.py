"""Imports point one way, and what needs no torch loads none."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import rdl_pemix

PACKAGE = Path(__file__).parents[1] / "rdl_pemix"
# A module may import only from its own stage and those before it.
STAGES = """
errors access outputs memory mapped cache storage settings data migrations.tasks sources tasks
report datasets context missingness migrations.imputers imputing migrations.models nn models
homogeneous study cli
""".split()  # noqa: SIM905
WITHOUT_TORCH = STAGES[: STAGES.index("nn")]


def stage_of(module):
    (stage,) = (s for s in STAGES if f"{module}.".startswith(f"rdl_pemix.{s}."))
    return stage


def imports():
    for file in PACKAGE.rglob("[!_]*.py"):
        stage = stage_of(".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts))
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from ((file.name, stage, f"{node.module}.{a.name}") for a in node.names)
            elif isinstance(node, ast.Import):
                yield from ((file.name, stage, alias.name) for alias in node.names)


def test_imports_point_to_earlier_stages():
    ours = [
        (file, stage, stage_of(name)) for file, stage, name in imports() if "rdl_pemix." in name
    ]
    assert len(ours) > 500
    assert not [row for row in ours if STAGES.index(row[2]) > STAGES.index(row[1])]
    assert not [row for row in ours if row[1] == "homogeneous" and "relational" in row[2]]


def test_no_modules_import_each_other_in_a_circle():
    """Lazy imports count, and so do those for type checking."""
    files = {
        ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts): file
        for file in PACKAGE.rglob("[!_]*.py")
    }
    graph = {module: set() for module in files}
    for module, file in files.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                named = {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
                graph[module] |= named & files.keys()
    assert sum(map(len, graph.values())) > 500
    TopologicalSorter(graph).prepare()  # raises CycleError, which names the modules


def test_the_early_stages_import_no_torch():
    """A task type's loss does, but only once a network trains."""
    early = {row[0] for row in imports() if row[1] in WITHOUT_TORCH and row[2].startswith("torch")}
    assert early == {"task_types.py"}


def test_lightgbm_trains_predicts_and_compares_without_torch_or_matplotlib(shop_folder, tmp_path):
    code = """
import sys
from rdl_pemix.cli.main import app
shop = sys.argv[1]
for words in (
    ["train", shop, "buys", "--method=lightgbm", "--out=model"],
    ["predict", "model", shop, "--out=found.csv"],
    ["compare", shop, "buys", "--methods=constant,lightgbm", "--seeds=1", "--jobs=1"],
):
    assert not app(words, standalone_mode=False)
sys.exit("torch" in sys.modules or "matplotlib" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", code, shop_folder], cwd=tmp_path, check=True)
    assert len((tmp_path / "found.csv").read_text().splitlines()) == 41


def test_no_module_hides_a_public_name():
    assert not {path.stem for path in PACKAGE.iterdir()} & set(rdl_pemix.__all__)


def test_no_class_name_has_two_meanings():
    trees = (ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py"))
    names = [node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    assert [name for name, count in Counter(names).items() if count > 1] == []


def test_the_help_waits_for_no_numerical_library():
    code = "import sys, rdl_pemix.cli.main; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
