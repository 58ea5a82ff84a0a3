"""Outputs that appear whole or not at all, and replace nothing unasked."""

import fcntl
import glob
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rdl_pemix.access import OPEN, Access
from rdl_pemix.errors import InputError, explain_full_disk, listed, warn

MODEL_MARKER = "model.json"

_MANIFEST = "manifest.yaml"
_INJECTION_RECORD = "injection.json"
_IMPUTATION_RECORD = "imputation.json"
_MODEL_FILES = ("model.*",)
_LABEL_FILES = ("train.parquet", "val.parquet", "test.parquet", "classes.json")
_DATASET_FILES = (
    "db/*.parquet",
    "mask/*.parquet",
    "import.json",
    _IMPUTATION_RECORD,
    _INJECTION_RECORD,
)

_DRAFT_PREFIX = ".rdl-pemix-"
_SCRATCH_PREFIX = "rdl-pemix-"
_LOCK = "rdl-pemix.lock"
_REPLACED = "replaced"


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
        expected = f"a folder with a {marker}" if marker else "a file"
        raise InputError(f"{path} exists and is not {expected}. Choose another output.")
    if not overwrite:
        raise InputError(f"{path} exists. Choose another output, or replace it with --force.")
    return target


def check_page(path: str | Path, overwrite: bool) -> None:
    """`check_output` for HTML. Only a page is replaced, so that a slip cannot wipe a table."""
    target = check_output(path, overwrite)
    if target.exists():
        with target.open("rb") as file:
            start = file.read(200).lower()
        if target.suffix.lower() != ".html" and not start.lstrip().startswith(b"<!doctype html"):
            raise InputError(f"{path} exists and is not a page. Choose another output.")


def check_apart(path: str | Path, dataset: Path) -> None:
    """Refuse an output `path` that lies inside the folder `dataset`, or holds it."""
    target = Path(path).expanduser().resolve()
    source = dataset.resolve()
    if target.is_relative_to(source) or source.is_relative_to(target):
        raise InputError(
            f"{path} overlaps the data set, which is never written to. Choose another."
        )


@contextmanager
def staged(
    path: str | Path, overwrite: bool, marker: str | None = None, access: Access = OPEN
) -> Iterator[Path]:
    """Yield a draft beside `path`, and move it into place if the block succeeds.

    The draft is a file's path or, with `marker`, an empty folder. A folder that is replaced keeps
    the user's own files. What is written is closed to those without `access` to the data that it
    is made from. A write that fails raises InputError.
    """
    target = check_output(path, overwrite, marker)
    try:
        with explain_full_disk(str(path)):
            target.parent.mkdir(parents=True, exist_ok=True)
            with _locked_folder(target.parent, _DRAFT_PREFIX) as scratch:
                draft = scratch / f"draft{target.suffix}"
                if marker:
                    draft.mkdir()
                yield draft
                access.restrict(draft)
                if target.exists():  # its owner may have closed it
                    draft.chmod(draft.stat().st_mode & (target.stat().st_mode | 0o700))
                check_output(path, overwrite, marker)  # another writer may have finished first
                if marker and overwrite and target.exists():
                    _carry_over(target, draft)
                    (scratch / _REPLACED).mkdir()
                    target.rename(scratch / _REPLACED / target.name)
                elif not (marker or overwrite):
                    target.touch(exist_ok=False)  # only one of two writers can
                draft.replace(target)  # which fails on a folder that another writer has filled
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def sole_writer(target: Path) -> Iterator[None]:
    """Refuse to start while another process is in such a block for the same `target`."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        lock = target.with_name(f".{target.name}.lock").open("a")
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}.") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another run is writing {target}. Try again when it ends.") from None
        yield


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield an empty temporary folder. If this process is killed, the next call removes it."""
    parent = Path(tempfile.gettempdir())
    with explain_full_disk(f"in {parent}"), _locked_folder(parent, _SCRATCH_PREFIX) as folder:
        (folder / "files").mkdir()
        yield folder / "files"


def cache_folder() -> Path:
    """Where downloads and prepared results are kept between runs, and large arrays during one."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "rdl-pemix"
    return Path(os.environ.get("RDL_PEMIX_CACHE") or default).expanduser()


@contextmanager
def _locked_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """A new folder whose lock tells other runs that its owner lives."""
    for file in parent.glob(f"{prefix}*/{_LOCK}"):
        with suppress(OSError), file.open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not file.parent.is_symlink():
                _remove(file.parent)
    folder = Path(tempfile.mkdtemp(dir=parent, prefix=prefix))
    with (folder / "unlocked").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (folder / "unlocked").rename(folder / _LOCK)  # so no run ever finds it free
            yield folder
        finally:
            _remove(folder)


def _remove(folder: Path) -> None:
    """An output that was moved here, and whose successor never arrived, goes back first."""
    for earlier in folder.glob(f"{_REPLACED}/*"):
        if not (folder.parent / earlier.name).exists():
            earlier.rename(folder.parent / earlier.name)
    for entry in [*folder.glob("*/"), folder]:  # the lock last, in case this is cut short too
        shutil.rmtree(entry, ignore_errors=True)


def _carry_over(earlier: Path, draft: Path) -> None:
    """Copy the user's own files from the folder `earlier` into the `draft` that will replace it."""
    superseded = {
        file
        for pattern in _output_patterns(draft)
        for file in earlier.glob(pattern)
        if file.is_file()
    }
    if (earlier / _IMPUTATION_RECORD).exists():
        superseded |= _files_of_filled_copy(earlier, draft)
    unrenewed = [
        manifest.parent.name
        for manifest in earlier.glob(f"tasks/*/{_MANIFEST}")
        if not (draft / manifest.relative_to(earlier)).exists()
    ]

    def copy(source: Path, target: Path) -> None:
        if source in superseded or source.name.startswith(_DRAFT_PREFIX):
            return
        if source.is_dir() and not source.is_symlink():
            if not target.exists():
                target.mkdir()
                shutil.copymode(source, target)
            for entry in source.iterdir():
                copy(entry, target / entry.name)
            if target != draft and any(source.iterdir()) and not any(target.iterdir()):
                target.rmdir()  # it held only what is superseded
        elif not target.exists():
            shutil.copy2(source, target, follow_symlinks=False)

    copy(earlier, draft)
    if (draft / "db").is_dir():
        _set_labels_aside(draft, unrenewed)


def _files_of_filled_copy(earlier: Path, draft: Path) -> set[Path]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads((earlier / _IMPUTATION_RECORD).read_bytes())
        return {earlier / name for name in record["files"]}
    # Release a9ea4f9 lists no files. Any part in a table's folder would be read as that table's.
    folders = {folder.name for folder in draft.iterdir()} - {"tasks"} | {"uncertainty"}
    parts = {part for name in folders for part in (earlier / name).rglob("*.parquet")}
    return parts | {draw for draw in earlier.glob("draws/*") if draw.name.isdecimal()}


def _output_patterns(draft: Path) -> list[str]:
    """Patterns for all that an output of this sort may hold, whether or not this one does."""
    if (draft / MODEL_MARKER).exists():
        return list(_MODEL_FILES)
    if (draft / "db").is_dir():
        renewed = [glob.escape(file.parent.name) for file in draft.glob(f"tasks/*/{_MANIFEST}")]
        return [*_DATASET_FILES, *(f"tasks/{t}/{file}" for t in renewed for file in _LABEL_FILES)]
    return list(_LABEL_FILES) if (draft / _MANIFEST).exists() else []


def _set_labels_aside(dataset: Path, tasks: list[str]) -> None:
    """They describe the tables that were replaced, and may be a user's only copy."""
    # In a masked copy, a task without labels would make false ones from the masked cells.
    is_masked = (dataset / _INJECTION_RECORD).exists()
    names = (*_LABEL_FILES, _MANIFEST) if is_masked else _LABEL_FILES
    files = [dataset / "tasks" / task / name for task in tasks for name in names]
    # What lies behind a link is outside the output, and not ours to rename.
    files = [f for f in files if f.exists() and f.parent.resolve().is_relative_to(dataset)]
    for file in files:
        file.replace(file.with_suffix(".stale"))
    if files:
        moved = listed([str(file.relative_to(dataset)) for file in files])
        warn(
            f"These files belong to the tables that were replaced, and now end in .stale: {moved}."
        )
