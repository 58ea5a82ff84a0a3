"""Outputs that appear whole or not at all, and replace nothing unasked."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rdl_pemix.errors import InputError

MODEL_MARKER = "model.json"


def check_output(path: str | Path, overwrite: bool, marker: str | None = None) -> Path:
    """Refuse an output that cannot be written. Call it before the work, to fail early.

    The output is a file, or a folder that holds the file `marker`. Even with `overwrite`, only
    an output of the same sort is replaced, so that a slip cannot wipe an unrelated folder.
    """
    target = Path(path).expanduser().resolve()
    holder = next(parent for parent in (*target.parents, target) if parent.exists())
    if not holder.is_dir():
        raise InputError(f"Cannot write {path}: {holder} is a file, not a folder.")
    if not target.exists() or (marker and target.is_dir() and not any(target.iterdir())):
        return target
    if not (target / marker if marker else target).is_file():
        sort = f"a folder with a {marker}" if marker else "a file"
        raise InputError(f"{path} exists and is not {sort}. Choose another output.")
    if not overwrite:
        raise InputError(f"{path} exists. Choose another output, or replace it with --force.")
    return target


def check_apart(path: str | Path, dataset: Path) -> None:
    target, source = Path(path).expanduser().resolve(), dataset.resolve()
    if target.is_relative_to(source) or source.is_relative_to(target):
        raise InputError(
            f"{path} overlaps the data set, which is never written to. Choose another."
        )


@contextmanager
def staged(path: str | Path, overwrite: bool, marker: str | None = None) -> Iterator[Path]:
    """Yield a draft beside `path`, and move it into place if the block succeeds."""
    target = check_output(path, overwrite, marker)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".rdl-pemix-") as scratch:
            draft = Path(scratch) / f"draft{target.suffix}"
            if marker:
                draft.mkdir()
            yield draft
            replaced = Path(scratch) / "replaced"
            try:
                if target.is_dir():
                    target.rename(replaced)
                draft.replace(target)
            finally:
                if replaced.exists() and not target.exists():
                    replaced.rename(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "rdl-pemix"
    return Path(os.environ.get("RDL_PEMIX_CACHE") or default).expanduser()
