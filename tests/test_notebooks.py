from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def kinds(cell):
    return [set(output.data) - {"text/plain"} for output in cell.outputs if "data" in output]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_what_is_stored_with_it(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # starting workers would take longer
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    stored = [kinds(cell) for cell in cells]

    NotebookClient(notebook, timeout=300).execute(cwd=tmp_path)

    assert [kinds(cell) for cell in cells] == stored and path.stat().st_size < 200_000
    pages = [o.get("data", {}).get("text/html", "") for cell in cells for o in cell.outputs]
    assert all(cell.outputs for cell in cells[1:])
    assert any("<img" in page for page in pages)
    assert not any("Failed runs" in page for page in pages)
