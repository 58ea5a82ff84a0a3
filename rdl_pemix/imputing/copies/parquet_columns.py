"""A copy of a Parquet file with some columns replaced or added, and all else byte for byte."""

import base64
import io
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

Struct = dict[int, tuple[int, Any]]

MAGIC = b"PAR1"
_TRUE, _FALSE, _BYTE, _I16, I32, I64, _DOUBLE, BINARY, _LIST, _SET, _MAP, STRUCT = range(1, 13)
_WIDTHS = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}
_LONG_LIST = 15

# Field ids, by the struct that has them.
_SCHEMA, _ROW_GROUPS, _METADATA, _COLUMN_ORDERS = 2, 4, 5, 7  # FileMetaData
_PHYSICAL_TYPE, _TYPE_LENGTH, _NAME, _CHILDREN = 1, 2, 4, 5  # SchemaElement
_CHUNKS, _GROUP_BYTES, _ROWS, _SORTED_BY, _GROUP_OFFSET, _GROUP_SIZE = range(1, 7)  # RowGroup
_CHUNK_OFFSET, _ABOUT = 2, 3  # ColumnChunk
_BYTES, _SIZE, _DATA_PAGE, _DICTIONARY_PAGE = 6, 7, 9, 11  # ColumnMetaData
_INDEX_PAGE = 10
_BLOOM_OFFSET = 14
_BLOOM_LENGTH = 15
_KEY, _VALUE = 1, 2  # KeyValue

_CODECS = {"UNCOMPRESSED": "none", "LZ4_RAW": "lz4"}


def read_footer(file: BinaryIO) -> Struct:
    """The FileMetaData at the end of a Parquet `file`."""
    file.seek(-8, io.SEEK_END)
    size = int.from_bytes(file.read(4), "little")
    file.seek(-8 - size, io.SEEK_END)
    return _read(io.BytesIO(file.read(size)), STRUCT)


def write_footer(file: BinaryIO, footer: Struct) -> None:
    """End a Parquet `file` with its FileMetaData."""
    content = _encoded(STRUCT, footer)
    file.write(content + len(content).to_bytes(4, "little") + MAGIC)


def value(struct: Struct, field: int, default: Any = None) -> Any:
    """The value of a `field`. For a list that is its items, which may be changed in place."""
    if field not in struct:
        return default
    kind, content = struct[field]
    return content[1] if kind == _LIST else content


def _read(stream: BinaryIO, kind: int) -> Any:
    if kind in _WIDTHS:
        return stream.read(_WIDTHS[kind])
    if kind in (_I16, I32, I64):
        zigzag = _read_varint(stream)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind == BINARY:
        return stream.read(_read_varint(stream))
    if kind == _LIST:
        size, item_kind = divmod(stream.read(1)[0], 16)
        if size == _LONG_LIST:
            size = _read_varint(stream)
        return item_kind, [_read(stream, item_kind) for _ in range(size)]
    assert kind == STRUCT, "Parquet uses neither sets nor maps"
    struct: Struct = {}
    field = 0
    while header := stream.read(1)[0]:
        step, kind = divmod(header, 16)
        field = field + step if step else _read(stream, _I16)
        # A field that is a boolean has its value in its type.
        struct[field] = kind, b"" if kind in (_TRUE, _FALSE) else _read(stream, kind)
    return struct


def _encoded(kind: int, content: Any) -> bytes:
    if kind in _WIDTHS:
        return content
    if kind in (_I16, I32, I64):
        return _varint((content << 1) ^ (content >> 63))
    if kind == BINARY:
        return _varint(len(content)) + content
    if kind == _LIST:
        item_kind, items = content
        header = bytes([16 * min(len(items), _LONG_LIST) + item_kind])
        if len(items) >= _LONG_LIST:
            header += _varint(len(items))
        return header + b"".join(_encoded(item_kind, item) for item in items)
    parts = []
    last = 0
    for field, (kind, item) in sorted(content.items()):
        if 0 < field - last < 16:
            parts.append(bytes([16 * (field - last) + kind]))
        else:
            parts.append(bytes([kind]) + _encoded(_I16, field))
        parts.append(_encoded(kind, item))
        last = field
    return b"".join(parts) + b"\0"


def _read_varint(stream: BinaryIO) -> int:
    more, low = divmod(stream.read(1)[0], 128)
    return low + 128 * _read_varint(stream) if more else low


def _varint(number: int) -> bytes:
    high, low = divmod(number, 128)
    return bytes([128 + low]) + _varint(high) if high else bytes([low])


def write_with_columns(source: Path, columns: pa.Table, target: Path) -> None:
    """Write `source` to `target`, with these flat `columns` in place of its own or after them."""
    about = pq.read_metadata(source)
    codec = about.row_group(0).column(0).compression if about.num_row_groups else "snappy"
    codec = _CODECS.get(codec, codec)
    with source.open("rb") as original, target.open("wb") as copy:
        footer = read_footer(original)
        leaves = _declare(footer, columns.schema, codec)
        copy.write(MAGIC)
        start = 0
        for group in value(footer, _ROW_GROUPS):
            fresh = _as_parquet(columns.slice(start, value(group, _ROWS)), codec)
            (fresh_group,) = value(read_footer(fresh), _ROW_GROUPS)
            chunks: dict[int, tuple[BinaryIO, Struct]] = {
                leaf: (original, chunk) for leaf, chunk in enumerate(value(group, _CHUNKS))
            }
            for leaf, chunk in zip(leaves, value(fresh_group, _CHUNKS), strict=True):
                chunks[leaf] = fresh, chunk
            _write_group(group, list(chunks.values()), copy)
            start += value(group, _ROWS)
        write_footer(copy, footer)


def _as_parquet(table: pa.Table, codec: str) -> BinaryIO:
    file = io.BytesIO()
    pq.write_table(table, file, max(len(table), 1), compression=codec, data_page_version="1.0")
    return file


def _declare(footer: Struct, fields: pa.Schema, codec: str) -> list[int]:
    """Bring the `footer`'s schema in line with the `fields`, and return each one's leaf."""
    fresh = read_footer(_as_parquet(fields.empty_table(), codec))
    elements = value(footer, _SCHEMA)
    orders = value(footer, _COLUMN_ORDERS, [])
    places = _top_level(elements)
    leaves = []
    for element, order in zip(value(fresh, _SCHEMA)[1:], value(fresh, _COLUMN_ORDERS), strict=True):
        name = value(element, _NAME).decode()
        place = places.get(name, len(elements))
        if name not in places:
            elements.append(element)
            elements[0][_CHILDREN] = I32, value(elements[0], _CHILDREN) + 1
            _add_arrow_field(footer, fields.field(name))
        elif _is_stored_otherwise(elements[place], element):
            elements[place] = element
        leaves.append(sum(not value(other, _CHILDREN) for other in elements[1:place]))
        orders[leaves[-1] : leaves[-1] + 1] = [order]
    return leaves


def _top_level(elements: list[Struct]) -> dict[str, int]:
    """The place of each column among the `elements`, which list the schema's tree depth first."""
    places = {}
    nested = 0
    for place, element in enumerate(elements[1:], 1):
        if not nested:
            places[value(element, _NAME).decode()] = place
        nested = max(nested - 1, 0) + value(element, _CHILDREN, 0)
    return places


def _is_stored_otherwise(old: Struct, new: Struct) -> bool:
    """Otherwise the old one stays, with what Arrow does not know of it, such as being an ENUM."""
    logical_type = 10
    all_null = 11
    return (
        all_null in value(old, logical_type, {})
        or value(old, _PHYSICAL_TYPE) != value(new, _PHYSICAL_TYPE)
        or value(new, _TYPE_LENGTH) not in (None, value(old, _TYPE_LENGTH))
    )


def _add_arrow_field(footer: Struct, field: pa.Field) -> None:
    for entry in value(footer, _METADATA, []):
        if value(entry, _KEY) == b"ARROW:schema":
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(value(entry, _VALUE))))
            entry[_VALUE] = BINARY, base64.b64encode(schema.append(field).serialize())


def _write_group(group: Struct, chunks: list[tuple[BinaryIO, Struct]], copy: BinaryIO) -> None:
    """Append the `chunks`, each from its own file, and make `group` describe them."""
    start = copy.tell()
    moved = [_write_chunk(value(chunk, _ABOUT), file, copy) for file, chunk in chunks]
    value(group, _CHUNKS)[:] = moved
    group[_GROUP_OFFSET] = I64, start
    group[_GROUP_SIZE] = I64, copy.tell() - start
    group[_GROUP_BYTES] = I64, sum(value(value(chunk, _ABOUT), _BYTES) for chunk in moved)
    group.pop(_SORTED_BY, None)  # fills may break that order


def _write_chunk(about: Struct, file: BinaryIO, copy: BinaryIO) -> Struct:
    """Page indexes and Bloom filters lie outside the chunk, and are left out."""
    pages = {page: value(about, page) for page in (_DATA_PAGE, _DICTIONARY_PAGE)}
    pages = {page: offset for page, offset in pages.items() if offset}
    first = min(pages.values(), default=0)
    start = copy.tell()
    file.seek(first)
    copy.write(file.read(value(about, _SIZE)))
    for page, offset in pages.items():
        about[page] = I64, offset - first + start
    for field in (_INDEX_PAGE, _BLOOM_OFFSET, _BLOOM_LENGTH):
        about.pop(field, None)
    return {_CHUNK_OFFSET: (I64, start), _ABOUT: (STRUCT, about)}
