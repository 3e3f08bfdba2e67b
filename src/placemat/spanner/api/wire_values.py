"""Values read from their bytes, since a `Value` object for each cell would cost more than storing it."""

from typing import Any, Final, final

from librt.strings import read_f64_le
from mypy_extensions import i64

from placemat.rpc.messages import parsed, protobuf
from placemat.runtime import wire
from placemat.spanner.api.fields import text
from placemat.spanner.api.values import decoder, text_parser
from placemat.spanner.data.edits import COMMIT_TIMESTAMP
from placemat.sql.types import Kind, Type

# The tags of the kinds of Value.
_NULL_TAG: Final = 0x08
_NUMBER_TAG: Final = 0x11
_STRING_TAG: Final = 0x1A
_BOOL_TAG: Final = 0x20

_STAMP_TEXT: Final = "spanner.commit_timestamp()"
_TENTH_OF_INT64: Final = 922_337_203_685_477_580


@final
class ValueReader:
    """Reads the commonest forms itself, and leaves the rest to `values.decoder`."""

    def __init__(self, type_: Type, is_written: bool = False) -> None:
        kind = type_.kind
        self._is_text = kind is Kind.STRING
        self._is_integer = kind is Kind.INT64
        self._is_float = kind is Kind.FLOAT64
        self._is_bool = kind is Kind.BOOL
        self._may_be_stamp = is_written and kind is Kind.TIMESTAMP
        self._parse = text_parser(type_)
        self._decode = decoder(type_)

    def read(self, reader: wire.Reader, end: i64) -> Any:
        """Read the Value that runs from the reader's position to `end`, or raise one of `values.UNPARSABLE`."""
        data, start = reader.data, reader.position
        tag = reader.varint(end) if start < end else 0
        if tag == _STRING_TAG and self._parse is not None and reader.span(end) == end:
            if self._is_integer and (number := _digits(data, reader.position, end)) >= 0:
                return number
            written = text(data[reader.position : end])
            if self._is_text:
                return written
            if self._may_be_stamp and written == _STAMP_TEXT:
                return COMMIT_TIMESTAMP
            return self._parse(written)
        if tag == _NUMBER_TAG and self._is_float and reader.position + 8 == end:
            return read_f64_le(data, reader.position)
        if end - start == 2 and data[start + 1] <= 1 and (tag == _NULL_TAG or (tag == _BOOL_TAG and self._is_bool)):
            return None if tag == _NULL_TAG else data[start + 1] == 1
        value = parsed(protobuf.Value, data[start:end])
        return COMMIT_TIMESTAMP if self._may_be_stamp and value.string_value == _STAMP_TEXT else self._decode(value)

    def read_all(self, data: bytes) -> Any:
        return self.read(wire.Reader(data), len(data))


def _digits(data: bytes, start: i64, end: i64) -> i64:
    """Return the value of a short run of digits, or -1 if it is anything else or nearly too large."""
    if start == end or end - start > 19:
        return -1
    number: i64 = 0
    for position in range(start, end):
        digit: i64 = data[position] - 0x30
        if digit < 0 or digit > 9 or number >= _TENTH_OF_INT64:
            return -1
        number = number * 10 + digit
    return number
