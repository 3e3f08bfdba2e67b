"""Fields of serialized messages. Taking a few as bytes costs far less than looking into them as objects."""

from librt.strings import BytesWriter
from mypy_extensions import i64

from placemat.runtime import wire


def field(tag: i64, content: bytes) -> bytes:
    out = BytesWriter()
    wire.write_blob(out, tag, content)
    return out.getvalue()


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


def stretch(message: bytes, first_tag: i64, last_tag: i64) -> bytes:
    """Return the fields from one tag to another, of a message whose fields are in order."""
    reader = wire.Reader(message)
    start: i64 = 0
    end: i64 = len(message)
    while reader.position < end:
        position, tag = reader.position, reader.varint(end)
        if tag > last_tag:
            return message[start:position]
        reader.skip(tag, end)
        if tag < first_tag:
            start = reader.position
    return message[start:]
