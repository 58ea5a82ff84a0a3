"""A Parquet file's footer as plain data, so that it can be edited with nothing else lost.

The footer is in Thrift's compact protocol. A struct is a dict of each field's id to its type and
value, and a list is the type of its items with those items. Ids are in `parquet.thrift`.
"""

import io
from typing import Any, BinaryIO

Struct = dict[int, tuple[int, Any]]

MAGIC = b"PAR1"
_TRUE, _FALSE, _BYTE, _I16, I32, I64, _DOUBLE, BINARY, _LIST, _SET, _MAP, STRUCT = range(1, 13)
_WIDTHS = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}
_LONG_LIST = 15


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
