"""Finished runs, kept under the content of everything that decided them.

`why_not_reused` says why a stored run cannot stand in for one that is asked for.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rdl_pemix.access import OPEN
from rdl_pemix.errors import InputError, warn
from rdl_pemix.outputs import staged

_FORMAT_VERSION = 1
_MARKER = "study.json"
_RECORDS = ("comparison.json", "results.json")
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
_IDENTITY = ("method", "imputer", "seed", "condition", "goal", "mechanism", "rate")
_CAUSES = {
    "data": "the data set or the task has changed",
    "code": "the method's code or attributes have changed",
}
_REVISED = "this release has corrected the method, its features or the masks"


def library_versions() -> dict[str, str]:
    """The versions of the libraries that can change a result."""
    return {name: version(name) for name in _LIBRARIES}


def check_store(folder: str | Path | None) -> None:
    """Refuse a folder that holds something other than a study."""
    path = Path(folder or "").expanduser()
    if folder is None or not path.exists() or (path / _MARKER).exists():
        return
    if path.is_file() or any(not entry.name.startswith(".rdl-pemix-") for entry in path.iterdir()):
        raise InputError(f"{folder} exists and holds no study. Choose another output.")


class Store:
    """A study's runs and reports: in a folder, so that it resumes, or without one in memory."""

    def __init__(self, folder: str | Path | None) -> None:
        check_store(folder)
        self.access = OPEN  # to the data of its runs, which each study narrows
        self.folder = None if folder is None else Path(folder).expanduser()
        self.versions = library_versions()
        self._known: dict[str, dict[str, Any]] = {}
        self._outlines: dict[str, dict[str, Any]] = {}
        self._earlier = (
            {file.stem for file in self.folder.glob("runs/*.json")} if self.folder else set()
        )
        if self.folder and not (self.folder / _MARKER).exists():
            self.write(_MARKER, json.dumps({"format_version": _FORMAT_VERSION}))

    def key(self, inputs: dict[str, Any]) -> str:
        """The hash that names a run: of its `inputs` and the libraries' versions."""
        content = json.dumps([_FORMAT_VERSION, inputs, self.versions], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:32]

    def get(self, inputs: dict[str, Any]) -> dict[str, Any] | None:
        """The result stored for `inputs`, or None. A damaged record counts as absent."""
        key = self.key(inputs)
        if key not in self._known and self.folder:
            with suppress(OSError, ValueError, KeyError, TypeError):
                self._known[key] = self._read(key)["result"]
        return self._known.get(key)

    def unused(self) -> list[dict[str, Any]]:
        """The inputs, versions and task of the earlier records that no job has asked for."""
        for key in self._earlier - self._known.keys() - self._outlines.keys():
            with suppress(OSError, ValueError, KeyError, TypeError):
                record = self._read(key)
                self._outlines[key] = {name: record[name] for name in ("inputs", "versions")}
                self._outlines[key]["task"] = record["result"].get("task")
        return [record for key, record in self._outlines.items() if key not in self._known]

    def _read(self, key: str) -> dict[str, Any]:
        return json.loads((Path(self.folder or "") / "runs" / f"{key}.json").read_bytes())

    def put(self, inputs: dict[str, Any], result: dict[str, Any]) -> None:
        """Keep the `result` of the run with these `inputs`."""
        record = {"inputs": inputs, "versions": self.versions, "result": result}
        text = json.dumps({"format_version": _FORMAT_VERSION, **record})
        self.write(f"runs/{self.key(inputs)}.json", text)
        self._known[self.key(inputs)] = json.loads(text)["result"]

    def write_reports(self, record: str, content: dict[str, Any], files: Mapping[str, Any]) -> None:
        """Write `content` as the JSON file `record`, beside `files`. The reports of another task or
        study are not replaced: these then go to a folder of their own."""
        subject = _subject(content)
        prefix = ""
        if self.folder:
            for name in _RECORDS:
                with suppress(OSError, ValueError):
                    occupant = _subject(json.loads((self.folder / name).read_bytes()))
                    if occupant != subject:
                        prefix = "reports-" + re.sub(r"\W+", "-", subject) + "/"
        if prefix:
            warn(f"{self.folder} holds the reports of {occupant}, so these go to its {prefix}.")
        for name, text in {record: json.dumps(content, indent=1), **files}.items():
            self.write(prefix + name, text)

    def write(self, name: str, content: str | bytes | None) -> None:
        """None removes what an earlier study left under that name."""
        if not self.folder:
            return
        if content is None:
            (self.folder / name).unlink(missing_ok=True)
        else:
            with staged(self.folder / name, overwrite=True, access=self.access) as draft:
                draft.write_bytes(content.encode() if isinstance(content, str) else content)


def why_not_reused(
    inputs: dict[str, Any], versions: dict[str, str], stored: Iterable[dict[str, Any]]
) -> str | None:
    """What differs from the nearest of the `stored` records, or None if none is of that run."""
    differences = [
        [*_differences(record["inputs"], inputs), *_differences(record["versions"], versions)]
        for record in stored
        if all(record["inputs"].get(name) == inputs.get(name) for name in _IDENTITY)
    ]
    nearest: list[str] = min(differences, key=len, default=[])
    if _REVISED in nearest:  # another release may also have had other settings
        return _REVISED
    return "; ".join(nearest) or None


def _subject(content: dict[str, Any]) -> str:
    return content["title"] if "title" in content else f"{content['dataset']} {content['task']}"


def _differences(then: dict[str, Any], now: dict[str, Any]) -> Iterable[str]:
    for name in then | now:
        old = then.get(name)
        new = now.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new)
        elif old != new and name in ("revision", "features_revision", "masks_revision"):
            yield _REVISED
        elif old != new:
            was = "unset" if old is None else old
            yield _CAUSES.get(name, f"{name} was {was} and is {'unset' if new is None else new}")
