"""The service's "ordered code": bytes that sort as the integers, or the lists of fields, that they stand for."""

from typing import Final

SEPARATOR: Final = b"\x00\x01"
AFTER_FIELD: Final = b"\x00\x02"
"""After a field, it sorts above whatever else may follow that field, and below every greater field."""
EMPTY_FIELD: Final = b"\x00\x00"

_MAX_INT_BYTES: Final = 10


def escape(field: bytes) -> bytes:
    return field.replace(b"\x00", b"\x00\xff") if 0 in field else field


def unescape(field: bytes) -> bytes:
    return field.replace(b"\x00\xff", b"\x00") if 0 in field else field


def encode_int(number: int) -> bytes:
    """Two's complement in as few bytes as will do, with one leading bit flipped for each byte."""
    size = (~number if number < 0 else number).bit_length() // 7 + 1
    return ((number & ((1 << 8 * size) - 1)) ^ _flipped_bits(size)).to_bytes(size, "big")


def decode_int(encoded: bytes) -> int:
    size = len(encoded)
    number = int.from_bytes(encoded, "big") ^ _flipped_bits(size)
    return number - (1 << 8 * size) if number >> (8 * size - 1) else number


def int_size(data: bytes) -> int:
    """The length of the integer with which `data` starts."""
    head = int.from_bytes(data[:2].ljust(2, b"\x00"), "big")
    return min(16 - (head ^ 0xFFFF if head >> 15 else head).bit_length(), _MAX_INT_BYTES)


def _flipped_bits(size: int) -> int:
    return ((1 << size) - 1) << 7 * size
