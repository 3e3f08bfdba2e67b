"""Protobuf wire bytes by hand, for the few paths where building message objects would cost more than the work.

Everything else uses the message classes of `placemat.rpc.messages`.
"""

from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64

from placemat.runtime.errors import InvalidArgument

VARINT: Final = 0
FIXED64: Final = 1
LENGTH_DELIMITED: Final = 2
FIXED32: Final = 5


def malformed() -> InvalidArgument:
    return InvalidArgument("The request is not a valid protocol buffer.")


@final
class Reader:
    """A position in serialised bytes. Nested messages are read in place, each up to its own `end`."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position: i64 = 0

    def varint(self, end: i64) -> i64:
        """Read a varint as a signed 64-bit number."""
        data = self.data
        position = self.position
        if position < end and data[position] < 0x80:  # Nearly every tag and length.
            self.position = position + 1
            return data[position]
        return self._long_varint(end)

    def _long_varint(self, end: i64) -> i64:
        data = self.data
        position = self.position
        value: i64 = 0
        shift: i64 = 0
        while position < end and shift < 70:
            byte: i64 = data[position]
            position += 1
            if shift < 63:
                value |= (byte & 0x7F) << shift
            elif byte & 1:
                value = value - 0x7FFF_FFFF_FFFF_FFFF - 1
            if byte < 0x80:
                self.position = position
                return value
            shift += 7
        raise malformed()

    def span(self, end: i64) -> i64:
        """Read a length, and return where the field that it introduces ends."""
        length = self.varint(end)
        if length < 0 or length > end - self.position:
            raise malformed()
        return self.position + length

    def blob(self, end: i64) -> bytes:
        """Read a length-delimited field."""
        stop = self.span(end)
        start = self.position
        self.position = stop
        return self.data[start:stop]

    def blob_like(self, likely: bytes, end: i64) -> bytes:
        """Read a length-delimited field, and return `likely` itself if they are equal, which saves making a copy."""
        data = self.data
        start = self.position + 1
        length: i64 = len(likely)
        if length >= 0x80 or start + length > end or data[start - 1] != length:
            return self.blob(end)
        for index in range(length):
            if data[start + index] != likely[index]:
                return self.blob(end)
        self.position = start + length
        return likely

    def skip(self, tag: i64, end: i64) -> None:
        """Pass over the value of a field whose tag has been read."""
        wire_type = tag & 7
        if tag < 8:
            raise malformed()
        if wire_type == VARINT:
            self.varint(end)
        elif wire_type == LENGTH_DELIMITED:
            self.position = self.span(end)
        elif wire_type == FIXED64 and self.position + 8 <= end:
            self.position += 8
        elif wire_type == FIXED32 and self.position + 4 <= end:
            self.position += 4
        else:
            raise malformed()


def varint_size(value: i64) -> i64:
    """The encoded size of a number that is not negative."""
    size: i64 = 1
    while value >= 0x80:
        value >>= 7
        size += 1
    return size


def write_byte(out: BytesWriter, byte: int) -> None:
    """mypyc appends an `int` natively, but an `i64` only by a generic method call, which is ten times slower."""
    out.append(byte)


def write_varint(out: BytesWriter, value: i64) -> None:
    """Write a number that is not negative."""
    while value >= 0x80:
        write_byte(out, value & 0x7F | 0x80)
        value >>= 7
    write_byte(out, value)


def blob_size(length: i64) -> i64:
    """The encoded size of a length-delimited field with a one-byte tag."""
    return 1 + varint_size(length) + length


def write_blob(out: BytesWriter, tag: i64, value: bytes) -> None:
    """Write a length-delimited field with a one-byte tag."""
    write_byte(out, tag)
    write_varint(out, len(value))
    out.write(value)
