"""A task as a value: its definition, and any labels that are stored with it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from rdl_pemix.access import OPEN, Access
from rdl_pemix.database.manifests import (
    GIVEN_LABELS,
    MANIFEST,
    SPLITS,
    TaskManifest,
    read_yaml,
    write_yaml,
)
from rdl_pemix.database.stored_file import StoredFile, StoredFiles, content_of, copy_to


@dataclass(frozen=True, eq=False)
class Task:
    """What to predict. `BoundTask` gives its labels on the tables of a data set."""

    manifest: TaskManifest
    files: StoredFiles  # beside the manifest: the splits' labels, classes, and a user's own labels
    path: Path | None = None  # of its folder, unless it is held in memory
    access: Access = OPEN
    split_times: tuple[int, int] | None = None  # for tables that have none of their own

    @classmethod
    def read(cls, path: Path, hosted: bool = False) -> Self:
        """The task in the folder `path`. A user cannot mend one that is `hosted` on the Hub."""
        manifest = read_yaml(path / MANIFEST, TaskManifest, strict=not hosted)
        files = {file.name: file for file in path.iterdir() if file.is_file()}
        del files[MANIFEST]
        access = OPEN if hosted else Access.of(path.glob("*.parquet"))
        return cls(manifest, files, path, access)

    @property
    def location(self) -> str:
        """For a message."""
        return str(self.path) if self.path else f"the task {self.manifest.name!r}"

    def stored(self, split: str) -> StoredFile | None:
        """The file with the labels of a `split`, if there is one."""
        return self.files.get(f"{split}.parquet")

    def definition(self) -> Self:
        """The task in memory, and without the stored splits, which name rows by number."""
        splits = [f"{split}.parquet" for split in SPLITS]
        files = {name: content_of(file) for name, file in self.files.items() if name not in splits}
        return replace(self, files=files, path=None)

    def is_defined_as(self, other: "Task") -> bool:
        """Whether both have the same manifest, and the same labels of the user's own."""
        ours, theirs = (content_of(task.files.get(GIVEN_LABELS, b"")) for task in (self, other))
        return self.manifest == other.manifest and ours == theirs

    def write(self, folder: Path) -> None:
        """Write the task into a new `folder`."""
        folder.mkdir(parents=True)
        if self.path:  # as it is, with any comments and fields that are not ours
            copy_to(self.path / MANIFEST, folder / MANIFEST)
        else:
            write_yaml(folder / MANIFEST, self.manifest)
        for name, file in self.files.items():
            copy_to(file, folder / name)
