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

    code = (
        "import rdl_pemix; shop = rdl_pemix.write_demo('shop', customers=60);"
        "rdl_pemix.audit(shop).save_html('nulls.html'); print(rdl_pemix.__file__)"
    )
    environment = os.environ | {"PYTHONPATH": str(site)}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    assert str(site).encode() in printed and "<img" in (tmp_path / "nulls.html").read_text()
