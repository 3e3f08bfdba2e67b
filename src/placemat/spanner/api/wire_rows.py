"""Result rows as protobuf bytes, written by hand because `Value` objects would cost more than the query.

A value goes through two steps. `to_wire` reduces it to what a `google.protobuf.Value` can hold: None, bool, float, str
or a list of those. `_write` then appends that as a field of the message being built.

In a stream, a value too large for one message is cut into chunks. The client glues the last value of one message to
the first of the next, and if they are lists, the two elements at the seam as well. So a cut *between* two strings or
lists starts the next chunk with an empty one, for the glue to use up.
"""

from base64 import b64encode
from math import inf
from typing import Any, Final, final

from librt.strings import BytesWriter, write_f64_le
from mypy_extensions import i64

from placemat.runtime.wire import blob_size, write_blob, write_byte, write_varint
from placemat.sql.types import Kind, Type
from placemat.sql.values.intervals import format_interval
from placemat.sql.values.numbers import format_numeric
from placemat.sql.values.times import format_date, format_rfc3339
from placemat.sql.values.uuids import format_uuid

_AS_IS: Final = 0
_INTEGER: Final = 1
_FLOAT: Final = 2
_BYTES: Final = 3
_DATE: Final = 4
_TIMESTAMP: Final = 5
_NUMERIC: Final = 6
_ARRAY: Final = 7
_STRUCT: Final = 8
_UUID: Final = 9
_INTERVAL: Final = 10
_SCALED: Final = 11
_FORMS: Final = {
    Kind.BOOL: _AS_IS,
    Kind.STRING: _AS_IS,
    Kind.JSON: _AS_IS,
    Kind.INT64: _INTEGER,
    Kind.FLOAT32: _FLOAT,
    Kind.FLOAT64: _FLOAT,
    Kind.BYTES: _BYTES,
    Kind.PROTO: _BYTES,
    Kind.ENUM: _INTEGER,
    Kind.DATE: _DATE,
    Kind.TIMESTAMP: _TIMESTAMP,
    Kind.NUMERIC: _NUMERIC,
    Kind.ARRAY: _ARRAY,
    Kind.STRUCT: _STRUCT,
    Kind.UUID: _UUID,
    Kind.INTERVAL: _INTERVAL,
    Kind.PG_NUMERIC: _SCALED,
    Kind.PG_JSONB: _AS_IS,
    Kind.PG_OID: _INTEGER,
}

# Tags: of the kinds of Value, of ListValue.values, and of ResultSet.rows and PartialResultSet.values, which are alike.
_NULL_VALUE: Final = b"\x02\x08\x00"
_TRUE_VALUE: Final = b"\x02\x20\x01"
_FALSE_VALUE: Final = b"\x02\x20\x00"
_NUMBER_VALUE: Final = b"\x09\x11"
_STRING_TAG: Final = 0x1A
_LIST_TAG: Final = 0x32
_ELEMENT_TAG: Final = 0x0A
_RESULT_TAG: Final = 0x12
_CHUNKED_VALUE: Final = b"\x18\x01"

_NATIVE_LIMIT: Final = 10**18
_MAX_BYTES_PER_CHARACTER: Final = 4
_MAX_FRAMING_BYTES: Final = 11


@final
class Codec:
    def __init__(self, type_: Type, slot: int = 0) -> None:
        self.slot = slot
        """Where a row has the value, if it is that of a column."""
        self.form: i64 = _FORMS[type_.kind]
        self.parts = [Codec(part) for part in type_.parts]

    def write(self, out: BytesWriter, tag: i64, value: object) -> None:
        form = self.form
        if form == _INTEGER and isinstance(value, int) and 0 <= value < _NATIVE_LIMIT:
            _write_number(out, tag, value)
        elif form == _AS_IS or (form == _FLOAT and isinstance(value, float) and -inf < value < inf):
            _write(out, tag, value)
        else:
            _write(out, tag, self.to_wire(value))

    def to_wire(self, value: Any) -> object:
        form = self.form
        if form == _AS_IS or value is None:
            return value
        if form == _INTEGER:
            return str(value)
        if form == _FLOAT:
            number: float = float(value)
            if -inf < number < inf:
                return number
            return "Infinity" if number > 0 else "-Infinity" if number < 0 else "NaN"
        if form == _BYTES:
            return b64encode(value).decode()
        if form == _DATE:
            return format_date(value)
        if form == _TIMESTAMP:
            return format_rfc3339(value)
        if form == _NUMERIC:
            return format_numeric(value)
        if form == _UUID:
            return format_uuid(value)
        if form == _INTERVAL:
            return format_interval(value)
        if form == _SCALED:
            return format(value, "f")
        if form == _ARRAY:
            element = self.parts[0]
            return [element.to_wire(item) for item in value]
        return [self.parts[position].to_wire(item) for position, item in enumerate(value)]


def whole_rows(codecs: list[Codec], rows: list[tuple[Any, ...]]) -> bytes:
    """Return the `rows` of a ResultSet."""
    out = BytesWriter()
    for row in rows:
        values = BytesWriter()
        for codec in codecs:
            codec.write(values, _ELEMENT_TAG, row[codec.slot])
        write_blob(out, _RESULT_TAG, values.getvalue())
    return out.getvalue()


@final
class ValueStream:
    """Gathers the `values` of PartialResultSets, each of about `target_bytes` and at most a few times that."""

    def __init__(self, codecs: list[Codec], target_bytes: int) -> None:
        self._codecs = codecs
        self._target_bytes: i64 = target_bytes
        self._out = BytesWriter()

    def add(self, rows: list[tuple[Any, ...]]) -> list[bytes]:
        """Return the messages that these rows have filled."""
        full: list[bytes] = []
        codecs, target_bytes, out = self._codecs, self._target_bytes, self._out
        for row in rows:
            for codec in codecs:
                start = len(out)
                codec.write(out, _RESULT_TAG, row[codec.slot])
                if len(out) >= target_bytes:
                    if len(out) - start > target_bytes:
                        out.truncate(start)
                        self._write_in_chunks(codec.to_wire(row[codec.slot]), full)
                    full.append(self.take())
        return full

    def take(self) -> bytes:
        """Return whatever has been gathered, as one message."""
        message = self._out.getvalue()
        self._out.truncate(0)
        return message

    def _write_in_chunks(self, value: object, full: list[bytes]) -> None:
        chunks = _chunks(value, self._target_bytes)
        for chunk in chunks[:-1]:
            _write(self._out, _RESULT_TAG, chunk)
            full.append(self.take() + _CHUNKED_VALUE)
        _write(self._out, _RESULT_TAG, chunks[-1])


def _write_number(out: BytesWriter, tag: i64, number: i64) -> None:
    """Do what `_write` does for the number's text, without making it."""
    count: i64 = 1
    scale: i64 = 10
    while scale <= number:
        count += 1
        scale *= 10
    write_byte(out, tag)
    write_byte(out, count + 2)
    write_byte(out, _STRING_TAG)
    write_byte(out, count)
    _write_digits(out, number)


def _write_digits(out: BytesWriter, number: i64) -> None:
    if number >= 10:
        _write_digits(out, number // 10)
    write_byte(out, 0x30 + number % 10)


def _write(out: BytesWriter, tag: i64, value: object) -> None:
    write_byte(out, tag)
    if isinstance(value, str):
        _write_sized(out, _STRING_TAG, value.encode())
    elif value is None:
        out.write(_NULL_VALUE)
    elif isinstance(value, float):
        out.write(_NUMBER_VALUE)
        write_f64_le(out, value)
    elif isinstance(value, list):
        elements = BytesWriter()
        for element in value:
            _write(elements, _ELEMENT_TAG, element)
        _write_sized(out, _LIST_TAG, elements.getvalue())
    else:
        out.write(_TRUE_VALUE if value else _FALSE_VALUE)


def _write_sized(out: BytesWriter, tag: i64, content: bytes) -> None:
    """Write the length of a Value, and then its one field."""
    size: i64 = len(content)
    if size < 0x7E:
        write_byte(out, size + 2)
        write_byte(out, tag)
        write_byte(out, size)
        out.write(content)
    else:
        write_varint(out, blob_size(size))
        write_blob(out, tag, content)


def _size_bound(value: object) -> int:
    if isinstance(value, str):
        return _MAX_FRAMING_BYTES + len(value) * (1 if value.isascii() else _MAX_BYTES_PER_CHARACTER)
    if isinstance(value, list):
        return _MAX_FRAMING_BYTES + sum([_size_bound(element) for element in value])
    return _MAX_FRAMING_BYTES


def _chunks(value: object, limit_bytes: int) -> list[object]:
    if isinstance(value, str) and value:
        step = limit_bytes if value.isascii() else limit_bytes // _MAX_BYTES_PER_CHARACTER
        return [value[start : start + step] for start in range(0, len(value), step)]
    if not isinstance(value, list):
        return [value]
    chunk: list[object] = []
    chunks: list[object] = [chunk]
    size_bytes = 0
    for element in value:
        for position, piece in enumerate(_chunks(element, limit_bytes)):
            piece_bytes = _size_bound(piece)
            if position or (chunk and size_bytes + piece_bytes > limit_bytes):
                last = chunk[-1]
                chunk = [] if position else [""] if isinstance(last, str) else [[]] if isinstance(last, list) else []
                chunks.append(chunk)
                size_bytes = 0
            chunk.append(piece)
            size_bytes += piece_bytes
    return chunks
