"""Fields of serialized messages. Taking a few as bytes costs far less than looking into them as objects."""

from librt.strings import BytesWriter
from mypy_extensions import i64

from placemat.runtime import wire


def field(tag: i64, content: bytes) -> bytes:
    out = BytesWriter()
    wire.write_blob(out, tag, content)
    return out.getvalue()


def number_field(tag: i64, number: i64) -> bytes:
    """The number is not negative."""
    out = BytesWriter()
    if number:
        wire.write_byte(out, tag)
        wire.write_varint(out, number)
    return out.getvalue()


def time_field(tag: i64, micros: i64) -> bytes:
    """A Timestamp, from 1970 on."""
    return field(tag, number_field(0x08, micros // 1_000_000) + number_field(0x10, micros % 1_000_000 * 1000))


def contents(message: bytes, wanted_tag: i64) -> list[bytes]:
    """Return each occurrence of a length-delimited field."""
    reader, found = wire.Reader(message), []
    end: i64 = len(message)
    while reader.position < end:
        tag = reader.varint(end)
        if tag == wanted_tag:
            found.append(reader.blob(end))
        else:
            reader.skip(tag, end)
    return found


def content(message: bytes, tag: i64) -> bytes:
    """Return a singular length-delimited field."""
    found = contents(message, tag)
    return found[-1] if found else b""


def is_one_field(reader: wire.Reader, end: i64) -> bool:
    """Whether the message from the reader's position to `end` has exactly one field. The reader stays where it is."""
    start = reader.position
    if start == end:
        return False
    reader.skip(reader.varint(end), end)
    stop, reader.position = reader.position, start
    return stop == end


def text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise wire.malformed() from None
