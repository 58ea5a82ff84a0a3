"""Who may read a user's data, so that nothing made from it is open to anyone else."""

import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self


class _Gate(NamedTuple):
    """A file that not everyone may read, or a folder on the way to it that not all may enter."""

    path: Path | None
    group: int | None  # that may pass, if any does


@dataclass(frozen=True)
class Access:
    """Who may read some data. By default everyone may, or nothing is known."""

    gates: frozenset[_Gate] = frozenset()

    @classmethod
    def of(cls, files: Iterable[Path]) -> Self:
        """For those who may read all of these `files`, as far as they exist."""
        real = {file.resolve() for file in files if file.exists()}
        folders = {folder for file in real for folder in file.parents}
        gates = [_gate(file, stat.S_IRGRP, stat.S_IROTH) for file in real]
        gates += [_gate(folder, stat.S_IXGRP, stat.S_IXOTH) for folder in folders]
        return cls(frozenset(filter(None, gates)))

    def __or__(self, other: "Access") -> "Access":
        """For what is made from both."""
        return Access(self.gates | other.gates)

    def restrict(self, draft: Path) -> None:
        """Close a file, or a folder with all in it, to those who may not read the data."""
        # A folder that holds both guards the draft too.
        gates = [gate for gate in self.gates if gate.path not in draft.parents]
        if not gates:
            return
        for path in [draft, *draft.rglob("*")]:
            if not path.is_symlink():
                status = path.stat()
                closed = stat.S_IRWXO
                if any(gate.group != status.st_gid for gate in gates):
                    closed |= stat.S_IRWXG
                path.chmod(stat.S_IMODE(status.st_mode) & ~closed)


OPEN = Access()
OWNER_ONLY = Access(frozenset([_Gate(None, None)]))


def _gate(path: Path, group_bit: int, others_bit: int) -> _Gate | None:
    status = path.stat()
    if status.st_mode & group_bit and status.st_mode & others_bit:
        return None
    return _Gate(path, status.st_gid if status.st_mode & group_bit else None)
