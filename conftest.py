import pytest


@pytest.fixture(autouse=True)
def doctest_folder(request):
    """A doctest writes its files, and its cache, in a temporary folder."""
    if isinstance(request.node, pytest.DoctestItem):
        folder = request.getfixturevalue("tmp_path")
        patch = request.getfixturevalue("monkeypatch")
        patch.chdir(folder)
        patch.setenv("RDL_PEMIX_CACHE", str(folder / "cache"))
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
