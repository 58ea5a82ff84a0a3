"""How large a task is, from its manifests and Parquet footers. No table is read or downloaded."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from relbench import hf

from rdl_pemix.database.manifests import SPLITS
from rdl_pemix.database.opening import open_together

_FOOTER_BYTES = 2**16


@dataclass(frozen=True)
class TaskSize:
    """None stands for unknown."""

    rows: int | None = None
    cells: int | None = None
    labels: dict[str, int] | None = None  # by split; unknown until a task's SQL has run
    download_bytes: int | None = None


def local_size(dataset: Path, task: str) -> TaskSize:
    """Of a `task` in the folder `dataset`."""
    opened, stored = open_together(dataset, task)
    tables = [_footer(file) for file in opened.tables.values()]
    labels = [file and _footer(file) for file in map(stored.stored, SPLITS)]
    return _size(tables, labels, 0)


class Hub:
    """Asks the Hugging Face Hub. After one failure to reach it, all that is there is unknown."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self._tables: dict[str, list[Any]] = {}

    def size(self, dataset: str, task: str) -> TaskSize:
        """A data set's own download is counted with the first of its tasks that is asked for."""
        if self.problem:
            return TaskSize()
        try:
            return self._ask(dataset, task)
        except FileNotFoundError:
            return TaskSize()
        except Exception as error:  # the Hub client raises its HTTP library's errors as well
            self.problem = type(error).__name__
            return TaskSize()

    def _ask(self, dataset: str, task: str) -> TaskSize:
        files = _hub_files()

        def footer(path: str) -> Any:
            with files.open(path, block_size=_FOOTER_BYTES) as file:
                return _footer(file)

        homes = [dataset] if "/" in dataset else [f"{r}/{dataset}" for r in hf.RELBENCH_REPOS]
        homes = [f"datasets/{home}" for home in homes]
        roots = [home for home in homes if files.exists(f"{home}/manifest.yaml")]
        tasks = [path for home in homes if files.exists(path := f"{home}/tasks/{task}")]
        if not (roots and tasks):
            return TaskSize()
        download = 0 if tasks[0].startswith(f"{roots[0]}/") else files.du(tasks[0])
        if dataset not in self._tables:
            self._tables[dataset] = list(map(footer, files.glob(f"{roots[0]}/db/*.parquet")))
            download += files.du(roots[0])
        paths = [f"{tasks[0]}/{split}.parquet" for split in SPLITS]
        labels = [footer(path) if files.exists(path) else None for path in paths]
        return _size(self._tables[dataset], labels, download)


def _hub_files() -> Any:
    from huggingface_hub import HfFileSystem

    files = HfFileSystem()
    files.ls(f"datasets/{hf.RELBENCH_HF}")  # `exists` would take an unreachable Hub for a no
    return files


def _footer(file: Any) -> Any:
    try:
        return pq.read_metadata(file)
    except (OSError, pa.ArrowException):
        return None


def _size(tables: list[Any], labels: list[Any], download_bytes: int) -> TaskSize:
    if not tables or any(table is None for table in tables):
        return TaskSize(download_bytes=download_bytes)
    counts = {split: f.num_rows for split, f in zip(SPLITS, labels, strict=True) if f is not None}
    return TaskSize(
        rows=sum(table.num_rows for table in tables),
        cells=sum(table.num_rows * table.num_columns for table in tables),
        labels=counts if len(counts) == len(SPLITS) else None,
        download_bytes=download_bytes,
    )
