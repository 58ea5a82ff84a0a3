"""A copy of a Parquet file with some columns replaced or added, and all else byte for byte.

The footer is edited as plain data, so that nothing in it is lost. It is in Thrift's compact
protocol: a struct is a dict of each field's id to its type and value, and a list is the type of its
items with those items. The ids are those of `parquet.thrift`.
"""

import base64
import io
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

_Struct = dict[int, tuple[int, Any]]

_MAGIC = b"PAR1"
_CODECS = {"UNCOMPRESSED": "none", "LZ4_RAW": "lz4"}

# Thrift's types.
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_WIDTHS = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}
_LONG_LIST = 15

# Field ids, by the struct that has them.
_SCHEMA, _ROW_GROUPS, _METADATA, _COLUMN_ORDERS = 2, 4, 5, 7  # FileMetaData
_PHYSICAL_TYPE, _TYPE_LENGTH, _NAME, _CHILDREN, _LOGICAL_TYPE = 1, 2, 4, 5, 10  # SchemaElement
_CHUNKS, _GROUP_BYTES, _ROWS, _SORTED_BY, _GROUP_OFFSET, _GROUP_SIZE = range(1, 7)  # RowGroup
_CHUNK_OFFSET, _CHUNK_METADATA = 2, 3  # ColumnChunk
_BYTES, _SIZE, _DATA_PAGE, _INDEX_PAGE, _DICTIONARY_PAGE = 6, 7, 9, 10, 11  # ColumnMetaData
_BLOOM_OFFSET, _BLOOM_LENGTH = 14, 15  # ColumnMetaData
_KEY, _VALUE = 1, 2  # KeyValue
_ALL_NULL = 11  # LogicalType


def write_with_columns(source: Path, columns: pa.Table, target: Path) -> None:
    """Write `source` to `target`, with these flat `columns` in place of its own or after them."""
    metadata = pq.read_metadata(source)
    codec = metadata.row_group(0).column(0).compression if metadata.num_row_groups else "snappy"
    codec = _CODECS.get(codec, codec)
    with source.open("rb") as original, target.open("wb") as copy:
        footer = _read_footer(original)
        leaves = _declare(footer, columns.schema, codec)
        copy.write(_MAGIC)
        start = 0
        for group in _value(footer, _ROW_GROUPS):
            fresh = _as_parquet(columns.slice(start, _value(group, _ROWS)), codec)
            (fresh_group,) = _value(_read_footer(fresh), _ROW_GROUPS)
            chunks: dict[int, tuple[BinaryIO, _Struct]] = {
                leaf: (original, chunk) for leaf, chunk in enumerate(_value(group, _CHUNKS))
            }
            for leaf, chunk in zip(leaves, _value(fresh_group, _CHUNKS), strict=True):
                chunks[leaf] = fresh, chunk
            _write_group(group, list(chunks.values()), copy)
            start += _value(group, _ROWS)
        _write_footer(copy, footer)


def _as_parquet(table: pa.Table, codec: str) -> BinaryIO:
    file = io.BytesIO()
    pq.write_table(table, file, max(len(table), 1), compression=codec, data_page_version="1.0")
    return file


def _declare(footer: _Struct, fields: pa.Schema, codec: str) -> list[int]:
    """Bring the `footer`'s schema in line with the `fields`, and return each one's leaf."""
    fresh = _read_footer(_as_parquet(fields.empty_table(), codec))
    elements = _value(footer, _SCHEMA)
    orders = _value(footer, _COLUMN_ORDERS, [])
    places = _top_level(elements)
    leaves = []
    for element, order in zip(
        _value(fresh, _SCHEMA)[1:], _value(fresh, _COLUMN_ORDERS), strict=True
    ):
        name = _value(element, _NAME).decode()
        place = places.get(name, len(elements))
        if name not in places:
            elements.append(element)
            elements[0][_CHILDREN] = _I32, _value(elements[0], _CHILDREN) + 1
            _add_arrow_field(footer, fields.field(name))
        elif _is_stored_otherwise(elements[place], element):
            elements[place] = element
        leaves.append(sum(not _value(other, _CHILDREN) for other in elements[1:place]))
        orders[leaves[-1] : leaves[-1] + 1] = [order]
    return leaves


def _top_level(elements: list[_Struct]) -> dict[str, int]:
    """The place of each column among the `elements`, which list the schema's tree depth first."""
    places = {}
    nested = 0
    for place, element in enumerate(elements[1:], 1):
        if not nested:
            places[_value(element, _NAME).decode()] = place
        nested = max(nested - 1, 0) + _value(element, _CHILDREN, 0)
    return places


def _is_stored_otherwise(old: _Struct, new: _Struct) -> bool:
    """Otherwise the old one stays, with what Arrow does not know of it, such as being an ENUM."""
    return (
        _ALL_NULL in _value(old, _LOGICAL_TYPE, {})
        or _value(old, _PHYSICAL_TYPE) != _value(new, _PHYSICAL_TYPE)
        or _value(new, _TYPE_LENGTH) not in (None, _value(old, _TYPE_LENGTH))
    )


def _add_arrow_field(footer: _Struct, field: pa.Field) -> None:
    for entry in _value(footer, _METADATA, []):
        if _value(entry, _KEY) == b"ARROW:schema":
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(_value(entry, _VALUE))))
            entry[_VALUE] = _BINARY, base64.b64encode(schema.append(field).serialize())


def _write_group(group: _Struct, chunks: list[tuple[BinaryIO, _Struct]], copy: BinaryIO) -> None:
    """Append the `chunks`, each from its own file, and make `group` describe them."""
    start = copy.tell()
    moved = [_write_chunk(_value(chunk, _CHUNK_METADATA), file, copy) for file, chunk in chunks]
    _value(group, _CHUNKS)[:] = moved
    group[_GROUP_OFFSET] = _I64, start
    group[_GROUP_SIZE] = _I64, copy.tell() - start
    group[_GROUP_BYTES] = (
        _I64,
        sum(_value(_value(chunk, _CHUNK_METADATA), _BYTES) for chunk in moved),
    )
    group.pop(_SORTED_BY, None)  # fills may break that order


def _write_chunk(metadata: _Struct, file: BinaryIO, copy: BinaryIO) -> _Struct:
    """Page indexes and Bloom filters lie outside the chunk, and are left out."""
    pages = {page: _value(metadata, page) for page in (_DATA_PAGE, _DICTIONARY_PAGE)}
    pages = {page: offset for page, offset in pages.items() if offset}
    first = min(pages.values(), default=0)
    start = copy.tell()
    file.seek(first)
    copy.write(file.read(_value(metadata, _SIZE)))
    for page, offset in pages.items():
        metadata[page] = _I64, offset - first + start
    for field in (_INDEX_PAGE, _BLOOM_OFFSET, _BLOOM_LENGTH):
        metadata.pop(field, None)
    return {_CHUNK_OFFSET: (_I64, start), _CHUNK_METADATA: (_STRUCT, metadata)}


def _read_footer(file: BinaryIO) -> _Struct:
    """The FileMetaData at the end of a Parquet `file`."""
    file.seek(-8, io.SEEK_END)
    size = int.from_bytes(file.read(4), "little")
    file.seek(-8 - size, io.SEEK_END)
    return _read(io.BytesIO(file.read(size)), _STRUCT)


def _write_footer(file: BinaryIO, footer: _Struct) -> None:
    """End a Parquet `file` with its FileMetaData."""
    content = _encoded(_STRUCT, footer)
    file.write(content + len(content).to_bytes(4, "little") + _MAGIC)


def _value(struct: _Struct, field: int, default: Any = None) -> Any:
    """The value of a `field`. For a list that is its items, which may be changed in place."""
    if field not in struct:
        return default
    kind, content = struct[field]
    return content[1] if kind == _LIST else content


def _read(stream: BinaryIO, kind: int) -> Any:
    if kind in _WIDTHS:
        return stream.read(_WIDTHS[kind])
    if kind in (_I16, _I32, _I64):
        zigzag = _read_varint(stream)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind == _BINARY:
        return stream.read(_read_varint(stream))
    if kind == _LIST:
        size, item_kind = divmod(stream.read(1)[0], 16)
        if size == _LONG_LIST:
            size = _read_varint(stream)
        return item_kind, [_read(stream, item_kind) for _ in range(size)]
    assert kind == _STRUCT, "Parquet uses neither sets nor maps"
    struct: _Struct = {}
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
    if kind in (_I16, _I32, _I64):
        return _varint((content << 1) ^ (content >> 63))
    if kind == _BINARY:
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
