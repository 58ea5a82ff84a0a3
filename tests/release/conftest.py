import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def enter_release(tmp_path, monkeypatch):
    """Call it with a commit, to work in a folder of what that release stored."""

    def enter(commit):
        with tarfile.open(Path(__file__).with_name(f"{commit}.tar.xz")) as archive:
            archive.extractall(tmp_path, filter="data")
        monkeypatch.chdir(tmp_path)

    return enter
