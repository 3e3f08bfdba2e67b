"""Keys whose bytes sort as their values do.

A key is a run of parts. Each starts with a tag and ends by itself, so the encoding of `(a,)` is a prefix of the
encoding of `(a, b)`, and decoding needs no schema:

    NULL        01
    bool        02 or 03
    int         20 + n, then n big-endian bytes; a negative one is 20 - n and their complement
    float       40, then IEEE 754 with the bits arranged to sort; NaN first, and both zeros alike
    Decimal     41, then the int of its billionths
    str, bytes  50 or 51, then the bytes with 00 written as 00 FF, then 00 01
    late NULL   7E, for a part that declares NULL to be its greatest value

A descending part has every byte inverted. No part starts with 00 or FF, which callers may use as separators.
"""

import struct
from collections.abc import Sequence
from decimal import Context, Decimal
from typing import Any, Final

from librt.strings import BytesWriter
from mypy_extensions import i64

from placemat.runtime.errors import DataLoss
from placemat.runtime.wire import write_byte

_NULL: Final = 0x01
_FALSE: Final = 0x02
_TRUE: Final = 0x03
_ZERO: Final = 0x20
_MAX_INT_BYTES: Final = 16
_FLOAT: Final = 0x40
_DECIMAL: Final = 0x41
_TEXT: Final = 0x50
_BYTES: Final = 0x51
_LATE_NULL: Final = 0x7E

_TERMINATOR: Final = b"\x00\x01"
_INVERT: Final = bytes(range(255, -1, -1))
_DECIMAL_PLACES: Final = 9
_EXACT: Final = Context(prec=60)


def encode(values: Sequence[object], descending: Sequence[bool] = ()) -> bytes:
    """Encode a key or a prefix of one. Parts that `descending` does not reach ascend."""
    out = BytesWriter()
    directed = len(descending)
    for index, value in enumerate(values):
        write_part(out, value, index < directed and descending[index], False)
    return out.getvalue()


def write_part(out: BytesWriter, value: object, descending: bool, null_is_greatest: bool) -> None:
    if value is None and null_is_greatest:
        out.append(_LATE_NULL ^ 0xFF if descending else _LATE_NULL)
    elif descending:
        out.write(encode_part(value).translate(_INVERT))
    else:
        _write(out, value)


def encode_part(value: object) -> bytes:
    out = BytesWriter()
    _write(out, value)
    return out.getvalue()


def decode(key: bytes, offset: i64 = 0) -> list[Any]:
    """Decode every part from `offset` to the end."""
    values: list[Any] = []
    while offset < len(key):
        value, offset = decode_part(key, offset)
        values.append(value)
    return values


def decode_part(key: bytes, offset: i64) -> tuple[Any, i64]:
    """Return the part at `offset`, whichever its direction, and the offset of the next."""
    tag: i64 = key[offset]
    start = offset + 1
    if tag >= 0x80:
        value, length = decode_part(key[offset:].translate(_INVERT), 0)
        return value, offset + length
    if tag == _TEXT or tag == _BYTES:  # noqa: SIM109 (mypyc compares natively only in this form)
        end: i64 = key.find(_TERMINATOR, start)
        if end < 0:
            raise _damaged(key)
        raw = key[start:end]
        if 0 in raw:
            raw = raw.replace(b"\x00\xff", b"\x00")
        try:
            return (raw.decode() if tag == _TEXT else raw), end + 2
        except UnicodeDecodeError:
            raise _damaged(key) from None
    if _ZERO - _MAX_INT_BYTES <= tag <= _ZERO + _MAX_INT_BYTES:
        size: int = int(tag - _ZERO if tag >= _ZERO else _ZERO - tag)
        if start + size > len(key):
            raise _damaged(key)
        number = int.from_bytes(key[start : start + size], "big")
        return (number if tag >= _ZERO else number + 1 - (1 << 8 * size)), start + size
    if tag == _NULL or tag == _LATE_NULL:  # noqa: SIM109
        return None, start
    if _FALSE <= tag <= _TRUE:
        return tag == _TRUE, start
    if tag == _FLOAT and start + 8 <= len(key):
        return _decode_float(key[start : start + 8]), start + 8
    if tag == _DECIMAL and start < len(key) and _ZERO - _MAX_INT_BYTES <= key[start] <= _ZERO + _MAX_INT_BYTES:
        billionths, end = decode_part(key, start)
        return Decimal(billionths).scaleb(-_DECIMAL_PLACES, _EXACT), end
    raise _damaged(key)


def successor(key: bytes) -> bytes:
    """The first key after `key`."""
    return key + b"\x00"


def prefix_end(prefix: bytes) -> bytes:
    """The first key after all that start with `prefix`, which must hold a byte other than FF."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1])


def _write(out: BytesWriter, value: object) -> None:
    if isinstance(value, bytes):
        _write_escaped(out, _BYTES, value)
    elif isinstance(value, str):
        _write_escaped(out, _TEXT, value.encode())
    elif isinstance(value, bool):
        out.append(_TRUE if value else _FALSE)
    elif isinstance(value, int):
        _write_int(out, value)
    elif value is None:
        out.append(_NULL)
    elif isinstance(value, float):
        out.append(_FLOAT)
        out.write(_encode_float(value))
    elif isinstance(value, Decimal):
        out.append(_DECIMAL)
        _write_int(out, int(value.scaleb(_DECIMAL_PLACES, _EXACT)))
    else:
        raise TypeError(f"a {type(value).__name__} cannot be part of a key")


def _write_escaped(out: BytesWriter, tag: int, raw: bytes) -> None:
    out.append(tag)
    out.write(raw.replace(b"\x00", b"\x00\xff") if 0 in raw else raw)
    out.write(_TERMINATOR)


def _write_int(out: BytesWriter, number: int) -> None:
    if number >> 63 == 0:  # The same bytes as below, in native arithmetic once compiled.
        native: i64 = number
        bits: i64 = 0
        while bits < 64 and native >> bits:
            bits += 8
        write_byte(out, _ZERO + (bits >> 3))
        while bits:
            bits -= 8
            write_byte(out, native >> bits & 0xFF)
        return
    size = (number.bit_length() + 7) // 8
    if size > _MAX_INT_BYTES:
        raise OverflowError("the number is too large for a key")
    out.append(_ZERO + size if number >= 0 else _ZERO - size)
    out.write((number if number >= 0 else number - 1 + (1 << 8 * size)).to_bytes(size, "big"))


def _encode_float(number: float) -> bytes:
    if number != number:
        return bytes(8)
    bits = struct.pack(">d", number if number != 0.0 else 0.0)
    return bits.translate(_INVERT) if number < 0.0 else bytes([bits[0] | 0x80]) + bits[1:]


def _decode_float(encoded: bytes) -> float:
    bits = bytes([encoded[0] & 0x7F]) + encoded[1:] if encoded[0] & 0x80 else encoded.translate(_INVERT)
    return float(struct.unpack(">d", bits)[0])


def _damaged(key: bytes) -> DataLoss:
    return DataLoss(f"A stored key of {len(key)} bytes cannot be decoded.")
