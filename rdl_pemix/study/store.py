"""Finished runs, kept under the content of everything that decided them."""

import hashlib
import json
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rdl_pemix.errors import InputError
from rdl_pemix.outputs import staged

_FORMAT_VERSION = 1
_MARKER = "study.json"
_LIBRARIES = ("rdl-pemix", "torch", "numpy", "scikit-learn")


class Store:
    """In a folder, so that a study resumes; without one, in memory."""

    def __init__(self, folder: str | Path | None) -> None:
        self.folder = None if folder is None else Path(folder).expanduser()
        self._known: dict[str, dict[str, Any]] = {}
        self._versions = {name: version(name) for name in _LIBRARIES}
        if self.folder is None or (self.folder / _MARKER).exists():
            return
        if self.folder.exists() and (self.folder.is_file() or any(self.folder.iterdir())):
            raise InputError(f"{folder} exists and holds no study. Choose another output.")
        self.write(_MARKER, json.dumps({"format_version": _FORMAT_VERSION}))

    def result(
        self, inputs: dict[str, Any], compute: Callable[[], dict[str, Any]]
    ) -> dict[str, Any]:
        key = hashlib.sha256(
            json.dumps([inputs, self._versions], sort_keys=True).encode()
        ).hexdigest()
        name = f"runs/{key[:32]}.json"
        if key not in self._known and self.folder and (self.folder / name).exists():
            self._known[key] = json.loads((self.folder / name).read_bytes())["result"]
        if key not in self._known:
            self._known[key] = compute()
            record = {"inputs": inputs, "versions": self._versions, "result": self._known[key]}
            self.write(name, json.dumps({"format_version": _FORMAT_VERSION, **record}))
        return self._known[key]

    def write(self, name: str, content: str | bytes) -> None:
        if self.folder:
            with staged(self.folder / name, overwrite=True) as draft:
                draft.write_bytes(content.encode() if isinstance(content, str) else content)
