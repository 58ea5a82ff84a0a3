"""What survives when a folder output is replaced: every file that is not the earlier output's."""

import glob
import json
import shutil
from contextlib import suppress
from pathlib import Path

from rdl_pemix.errors import listed, warn

DRAFT_PREFIX = ".rdl-pemix-"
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


def carry_over(earlier: Path, draft: Path) -> None:
    """Copy the user's own files from the folder `earlier` into the `draft` that will replace it."""
    superseded = {
        file for pattern in _own_files(draft) for file in earlier.glob(pattern) if file.is_file()
    }
    if (earlier / _IMPUTATION_RECORD).exists():
        superseded |= _files_of_filled_copy(earlier, draft)
    unrenewed = [
        manifest.parent.name
        for manifest in earlier.glob(f"tasks/*/{_MANIFEST}")
        if not (draft / manifest.relative_to(earlier)).exists()
    ]

    def copy(source: Path, target: Path) -> None:
        if source in superseded or source.name.startswith(DRAFT_PREFIX):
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


def _own_files(draft: Path) -> list[str]:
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
    names = [*_LABEL_FILES, *[_MANIFEST] * (dataset / _INJECTION_RECORD).exists()]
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
