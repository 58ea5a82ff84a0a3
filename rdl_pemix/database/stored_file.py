"""A file of a data set or a task, which lies on disk or is held in memory."""

import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path

StoredFile = Path | bytes
StoredFiles = Mapping[str, StoredFile]  # by their names within a folder


def content_of(file: StoredFile) -> bytes:
    return file.read_bytes() if isinstance(file, Path) else file


def copy_to(file: StoredFile, target: Path) -> None:
    """Write `file` as `target`, which is no more readable than it is."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(file, bytes):
        target.write_bytes(file)
        return
    shutil.copyfile(file, target)
    target.chmod(target.stat().st_mode & (file.stat().st_mode | 0o700))


def on_disk(file: StoredFile, spare: Path) -> Path:
    """A path with the content of `file`: its own, or else `spare`, to which it is written."""
    if isinstance(file, bytes):
        copy_to(file, spare)
    return file if isinstance(file, Path) else spare


def fingerprint(*folders: StoredFiles) -> str:
    """A text that differs whenever the names or contents of some files do."""
    digest = hashlib.sha256()
    for name, file in (entry for files in folders for entry in sorted(files.items())):
        if isinstance(file, bytes):
            content = hashlib.sha256(file)
        else:
            with file.open("rb") as stream:
                content = hashlib.file_digest(stream, "sha256")
        digest.update(name.encode() + content.digest())
    return digest.hexdigest()
