"""The files of a data set, on disk or in memory, and Parquet files as tables."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rdl_pemix.data.times import is_text, null_mask
from rdl_pemix.errors import InputError, check_limit
from rdl_pemix.mapped import is_large, joined

StoredFile = Path | bytes
StoredFiles = Mapping[str, StoredFile]  # by their names within a folder

_ROWS_AT_ONCE = 2**15
_SAMPLED_ROWS = 1000


def content_of(file: StoredFile) -> bytes:
    """The bytes of a `file`, wherever it is held."""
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
    if isinstance(file, Path):
        return file
    copy_to(file, spare)
    return spare


def fingerprint(*folders: StoredFiles) -> str:
    """A text that differs whenever the names or contents of some files do."""
    digest = hashlib.sha256()
    for files in folders:
        for name, file in sorted(files.items()):
            digest.update(name.encode() + _sha256(file))
    return digest.hexdigest()


def read_parquet(stored: StoredFile, text_on_disk: bool = False) -> pa.Table:
    """The whole of a `stored` file. Raises InputError if it is absent, damaged or too wide.

    With `text_on_disk`, large columns of text are mapped, as Arrow's large_string.
    """
    with _opened(stored) as file:
        names = file.schema_arrow.names
        streamed = _large_texts(file, _column_bytes(file)) if text_on_disk else []
        if not streamed:
            return file.read()
        rest = file.read([name for name in names if name not in streamed])
        return pa.table({n: _mapped_text(file, n) if n in streamed else rest[n] for n in names})


def size_in_memory(stored: StoredFile) -> tuple[int, int]:
    """The rows of a file, and about the bytes that they take with `text_on_disk`."""
    with _opened(stored) as file:
        rows = file.metadata.num_rows
        sizes = _column_bytes(file)
        offsets = dict.fromkeys(_large_texts(file, sizes), 8 * rows)
        return rows, sum((sizes | offsets).values())


def _sha256(file: StoredFile) -> bytes:
    if isinstance(file, bytes):
        return hashlib.sha256(file).digest()
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


@contextmanager
def _opened(stored: StoredFile) -> Iterator[pq.ParquetFile]:
    path = stored if isinstance(stored, Path) else "A table in memory"
    source = stored if isinstance(stored, Path) else pa.BufferReader(stored)
    try:
        file = pq.ParquetFile(source, pre_buffer=False, buffer_size=2**20)
        check_limit("columns", len(file.schema_arrow), str(path))
        yield file
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist.") from error
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from error


def _column_bytes(file: pq.ParquetFile) -> dict[str, int]:
    """The larger of two guesses: the footer counts a repeated text once, and the first rows may be
    unlike the rest."""
    stored = Counter[str]()
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            stored[column.path_in_schema] += column.total_uncompressed_size
    first = next(file.iter_batches(_SAMPLED_ROWS), None)
    if not first:
        return {}
    sizes = {}
    for name, cells in zip(first.schema.names, first.columns, strict=True):
        sample = cells.indices if pa.types.is_dictionary(cells.type) else cells
        sizes[name] = max(stored[name], sample.nbytes * file.metadata.num_rows // len(sample))
    return sizes


def _large_texts(file: pq.ParquetFile, sizes: dict[str, int]) -> list[str]:
    return [f.name for f in file.schema_arrow if is_text(f.type) and is_large(sizes.get(f.name, 0))]


def _mapped_text(file: pq.ParquetFile, name: str) -> pa.Array:
    lengths = [np.zeros(1, np.int64)]
    nulls = []

    def characters() -> Iterator[np.ndarray]:
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[name]):
            texts = batch[name].cast(pa.large_string())
            _, offsets, data = texts.buffers()
            ends = np.frombuffer(offsets, np.int64)[texts.offset :][: len(texts) + 1]
            lengths.append(np.diff(ends))
            nulls.append(null_mask(texts))
            yield np.frombuffer(data, np.uint8)[ends[0] : ends[-1]]

    data = pa.py_buffer(joined(characters(), np.uint8))
    offsets = np.concatenate(lengths).cumsum()
    valid = pa.array(~np.concatenate(nulls))
    return pa.LargeStringArray.from_buffers(
        len(valid), pa.py_buffer(offsets), data, valid.buffers()[1]
    )
