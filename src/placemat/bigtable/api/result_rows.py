"""Query results as the wire bytes of `ProtoRows`: one flat list of Values, with no types.

A writer is chosen for each column once, from its type. Arrays, structs and maps all travel as `array_value`.
"""

import struct
from typing import Any, Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from placemat.runtime.wire import blob_size, varint_size, write_blob, write_varint
from placemat.sql.types import Kind, Type
from placemat.sql.values import times

_ROW_VALUE: Final = 0x12
_ELEMENT: Final = 0x0A

_BYTES_VALUE: Final = 0x12
_STRING_VALUE: Final = 0x1A
_ARRAY_VALUE: Final = 0x22
_INT_VALUE: Final = 0x30
_BOOL_VALUE: Final = 0x50
_FLOAT_VALUE: Final = 0x59
_TIMESTAMP_VALUE: Final = 0x62
_DATE_VALUE: Final = 0x6A

_NEGATIVE_VARINT_BYTES: Final = 10
_PACK_DOUBLE: Final = struct.Struct("<d").pack


class _ValueWriter:
    def write(self, out: BytesWriter, tag: i64, value: Any) -> None:
        """Write a Value as the field `tag` of its parent. NULL is a Value with no kind."""
        out.append(tag)
        if value is None:
            out.append(0)
        else:
            self._write_sized(out, value)

    def _write_sized(self, out: BytesWriter, value: Any) -> None:
        raise NotImplementedError


class _Bytes(_ValueWriter):
    def _write_sized(self, out: BytesWriter, value: Any) -> None:
        _write_kind(out, _BYTES_VALUE, value)


class _String(_ValueWriter):
    def _write_sized(self, out: BytesWriter, value: Any) -> None:
        text: str = value
        _write_kind(out, _STRING_VALUE, text.encode())


class _Int(_ValueWriter):
    def _write_sized(self, out: BytesWriter, value: Any) -> None:
        number: i64 = value
        out.append(1 + (varint_size(number) if number >= 0 else _NEGATIVE_VARINT_BYTES))
        out.append(_INT_VALUE)
        _write_signed(out, number)


class _Bool(_ValueWriter):
    def _write_sized(self, out: BytesWriter, value: Any) -> None:
        out.append(2)
        out.append(_BOOL_VALUE)
        out.append(1 if value else 0)


class _Float(_ValueWriter):
    def _write_sized(self, out: BytesWriter, value: Any) -> None:
        out.append(9)
        out.append(_FLOAT_VALUE)
        out.write(_PACK_DOUBLE(value))


class _Timestamp(_ValueWriter):
    def _write_sized(self, out: BytesWriter, value: Any) -> None:
        # A cell's own timestamp may lie past the year 9999.
        seconds, nanos = divmod(times.to_timestamp(value), times.SECOND_NANOS)
        _write_kind(out, _TIMESTAMP_VALUE, _numbered_fields([seconds, nanos]))


class _Date(_ValueWriter):
    def _write_sized(self, out: BytesWriter, value: Any) -> None:
        _write_kind(out, _DATE_VALUE, _numbered_fields(list(times.calendar_of(value))))


class _Array(_ValueWriter):
    def __init__(self, element: _ValueWriter) -> None:
        self._element = element

    def _write_sized(self, out: BytesWriter, value: Any) -> None:
        elements = BytesWriter()
        for element in value:
            self._element.write(elements, _ELEMENT, element)
        _write_kind(out, _ARRAY_VALUE, elements.getvalue())


class _Map(_Array):
    def _write_sized(self, out: BytesWriter, value: Any) -> None:
        super()._write_sized(out, value.items())


class _Struct(_ValueWriter):
    def __init__(self, fields: list[_ValueWriter]) -> None:
        self._fields = fields

    def _write_sized(self, out: BytesWriter, value: Any) -> None:
        fields = BytesWriter()
        _write_each(fields, _ELEMENT, self._fields, value)
        _write_kind(out, _ARRAY_VALUE, fields.getvalue())


_SCALARS: Final[dict[Kind, _ValueWriter]] = {
    Kind.BYTES: _Bytes(),
    Kind.STRING: _String(),
    Kind.INT64: _Int(),
    Kind.BOOL: _Bool(),
    Kind.FLOAT32: _Float(),
    Kind.FLOAT64: _Float(),
    Kind.TIMESTAMP: _Timestamp(),
    Kind.DATE: _Date(),
}


class ResultRows:
    """Gathers rows into a serialised ProtoRows."""

    def __init__(self, column_types: list[Type]) -> None:
        self._columns = [_writer_of(column_type) for column_type in column_types]
        self._out = BytesWriter()

    def size_bytes(self) -> i64:
        return len(self._out)

    def add(self, rows: list[tuple[Any, ...]], start: i64, max_bytes: i64) -> i64:
        """Add rows from `start` on until `max_bytes` are gathered, and return the index of the first that is left."""
        index = start
        while index < len(rows) and len(self._out) < max_bytes:
            _write_each(self._out, _ROW_VALUE, self._columns, rows[index])
            index += 1
        return index

    def take(self) -> bytes:
        gathered = self._out.getvalue()
        self._out = BytesWriter()
        return gathered


def _writer_of(value_type: Type) -> _ValueWriter:
    kind = value_type.kind
    if kind in _SCALARS:
        return _SCALARS[kind]
    parts = [_writer_of(part) for part in value_type.parts]
    if kind is Kind.ARRAY:
        return _Array(parts[0])
    if kind is Kind.MAP:
        return _Map(_Struct(parts))
    return _Struct(parts)


def _write_each(out: BytesWriter, tag: i64, writers: list[_ValueWriter], values: tuple[Any, ...]) -> None:
    for index in range(len(writers)):
        writers[index].write(out, tag, values[index])


def _write_kind(out: BytesWriter, kind_tag: i64, content: bytes) -> None:
    write_varint(out, blob_size(len(content)))
    write_blob(out, kind_tag, content)


def _numbered_fields(numbers: list[int]) -> bytes:
    """A message whose fields 1, 2 and so on are these integers."""
    out = BytesWriter()
    for index in range(len(numbers)):
        out.append((index + 1) << 3)
        _write_signed(out, numbers[index])
    return out.getvalue()


def _write_signed(out: BytesWriter, number: i64) -> None:
    if number >= 0:
        write_varint(out, number)
        return
    for _ in range(_NEGATIVE_VARINT_BYTES - 1):
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(1)
