"""A filled copy of a Parquet file, or of a folder of parts."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rdl_pemix.database.parquet import read_parquet
from rdl_pemix.imputing.copies.patches import Patches

_CODECS = {"UNCOMPRESSED": "none", "LZ4_RAW": "lz4"}


def write_parts(files: Sequence[Path], patches: Patches, targets: Sequence[Path]) -> None:
    """Write each of a table's `files` to its target. A part that lacks a column still does."""
    parts = [read_parquet(file) for file in files]
    columns = {}
    for name, patch in patches.items():
        pieces = [p.select([name] if name in p.column_names else []) for p in parts]
        whole = pa.concat_tables(pieces, promote_options="permissive")
        columns[name] = patch.apply(whole[name])
    start = 0
    for file, part, target in zip(files, parts, targets, strict=True):
        for name in columns.keys() & part.column_names:
            filled, field = columns[name].slice(start, len(part)), part.field(name)
            if len(parts) > 1 and not pa.types.is_null(field.type):
                filled = filled.cast(field.type, safe=False)
            part = part.set_column(
                part.column_names.index(name), field.with_type(filled.type), filled
            )
        about = pq.read_metadata(file)
        codec = about.row_group(0).column(0).compression if about.num_row_groups else "snappy"
        pq.write_table(part, target, compression=_CODECS.get(codec, codec))
        start += len(part)
