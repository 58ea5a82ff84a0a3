import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_holds_the_whole_package_and_runs_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "rdl_pemix", source / "rdl_pemix", ignore=lambda *_: ["__pycache__"])
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    (source / "tasks").mkdir()
    (source / "tasks" / "__init__.py").touch()
    files = {str(f.relative_to(source)) for f in (source / "rdl_pemix").rglob("*") if f.is_file()}

    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == files
        wheel.extractall(site)

    demo = [sys.executable, "-m", "rdl_pemix", "demo", "--seeds=1", "--epochs=1"]
    environment = os.environ | {"PYTHONPATH": str(site)}
    result = subprocess.run(demo, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "context-pemix " in result.stdout, result.stderr
