"""Finished runs, kept under the content of everything that decided them."""

import hashlib
import json
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rdl_pemix.errors import InputError
from rdl_pemix.outputs import staged

_FORMAT_VERSION = 1
_MARKER = "study.json"
_LIBRARIES = (
    "rdl-pemix",
    "torch",
    "torch-geometric",
    "pytorch-frame",
    "relbench",
    "numpy",
    "scipy",
    "scikit-learn",
    "duckdb",
)


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


def check_store(folder: str | Path | None) -> None:
    path = Path(folder or "").expanduser()
    if folder is None or not path.exists() or (path / _MARKER).exists():
        return
    if path.is_file() or any(not entry.name.startswith(".rdl-pemix-") for entry in path.iterdir()):
        raise InputError(f"{folder} exists and holds no study. Choose another output.")


class Store:
    """In a folder, so that a study resumes; without one, in memory."""

    def __init__(self, folder: str | Path | None) -> None:
        check_store(folder)
        self.folder = None if folder is None else Path(folder).expanduser()
        self.versions = library_versions()
        self._known: dict[str, dict[str, Any]] = {}
        if self.folder and not (self.folder / _MARKER).exists():
            self.write(_MARKER, json.dumps({"format_version": _FORMAT_VERSION}))

    def key(self, inputs: dict[str, Any]) -> str:
        content = json.dumps([_FORMAT_VERSION, inputs, self.versions], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:32]

    def get(self, inputs: dict[str, Any]) -> dict[str, Any] | None:
        """A damaged record counts as absent, and its run is repeated."""
        key = self.key(inputs)
        if key not in self._known and self.folder:
            with suppress(OSError, ValueError, KeyError, TypeError):
                record = json.loads((self.folder / "runs" / f"{key}.json").read_bytes())
                self._known[key] = record["result"]
        return self._known.get(key)

    def put(self, inputs: dict[str, Any], result: dict[str, Any]) -> None:
        record = {"inputs": inputs, "versions": self.versions, "result": result}
        text = json.dumps({"format_version": _FORMAT_VERSION, **record})
        self.write(f"runs/{self.key(inputs)}.json", text)
        self._known[self.key(inputs)] = json.loads(text)["result"]

    def write(self, name: str, content: str | bytes | None) -> None:
        """None removes what an earlier study left under that name."""
        if self.folder and content is None:
            (self.folder / name).unlink(missing_ok=True)
        elif self.folder and content is not None:
            with staged(self.folder / name, overwrite=True) as draft:
                draft.write_bytes(content.encode() if isinstance(content, str) else content)
