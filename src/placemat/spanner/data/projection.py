"""Decoding some of the columns of many records.

Most of the cost of a scan is making an object for each value, and a query seldom wants them all. MessagePack's own
decoder cannot leave out a value in the middle, so this one steps over those that are not wanted. It reads the commonest
forms itself, and hands any other to `records`.
"""

from typing import Final

from librt.strings import read_f64_be, read_i64_be, read_u16_be, read_u32_be
from mypy_extensions import i64

from placemat.runtime.errors import DataLoss
from placemat.spanner.data import records
from placemat.sql.catalog import Row

# MessagePack's first bytes. A name is that of the first of a run.
_SHORT_ARRAY: Final = 0x90
_SHORT_TEXT: Final = 0xA0
_NIL: Final = 0xC0
_BYTES_8: Final = 0xC4
_EXTENSION_8: Final = 0xC7
_FLOAT_64: Final = 0xCB
_UNSIGNED_8: Final = 0xCC
_SIGNED_8: Final = 0xD0
_FIXED_EXTENSION: Final = 0xD4
_TEXT_8: Final = 0xD9
_ARRAY_16: Final = 0xDC

_SMALL_NUMBER_CHARACTERS: Final = len("9.999999999")

Sieve = tuple[int, int, int]
"""A slot, and the least and greatest values that are wanted in it. Both fit in 64 bits."""


def _fixed_sizes() -> bytes:
    sizes = bytearray(b"\1" * _SHORT_TEXT + bytes(range(1, 33)) + b"\1\0\1\1" + bytes(28) + b"\1" * 32)
    sizes[0x80:_SHORT_TEXT] = bytes(32)
    sizes[_FLOAT_64:_TEXT_8] = [9, 2, 3, 5, 9, 2, 3, 5, 9, 3, 4, 6, 10, 18]
    return bytes(sizes)


_FIXED_SIZES: Final = _fixed_sizes()
"""By a value's first byte, its size, or 0 if that takes more to tell."""


def decode_columns(joined: bytes, count: i64, columns: int) -> list[Row]:
    """Return rows that end with the last of the columns, and have None for any other."""
    is_wanted = bytes([columns >> slot & 1 for slot in range(columns.bit_length())])
    width: i64 = len(is_wanted)
    slots: list[object] = [None] * len(is_wanted)
    small_numbers: dict[bytes, object] = {}
    rows: list[Row] = []
    position: i64 = 0
    for _ in range(count):
        length = _array_length(joined, position)
        position += _array_header_size(joined, position)
        for slot in range(length):
            end = _value_end(joined, position)
            if slot < width and is_wanted[slot]:
                slots[slot] = _value(joined, position, end, small_numbers)
            position = end
        for slot in range(length, width):
            slots[slot] = None
        rows.append(tuple(slots))
    return rows


def sift(joined: bytes, count: i64, sieve: Sieve) -> tuple[int, bytes]:
    """Drop the records whose value in a slot is an integer out of bounds. Return how many are left, and those."""
    sifted: i64 = sieve[0]
    least: i64 = sieve[1]
    greatest: i64 = sieve[2]
    kept: list[bytes] = []
    position: i64 = 0
    for _ in range(count):
        start, passes = position, True
        length = _array_length(joined, position)
        position += _array_header_size(joined, position)
        for slot in range(length):
            if slot == sifted:
                passes = _may_be_between(joined, position, least, greatest)
            position = _value_end(joined, position)
        if passes:
            kept.append(joined[start:position])
    return len(kept), b"".join(kept)


def _may_be_between(data: bytes, position: i64, least: i64, greatest: i64) -> bool:
    first: i64 = data[position]
    if first < 0x80:
        return least <= first <= greatest
    if _UNSIGNED_8 <= first < _UNSIGNED_8 + 3:
        return least <= _unsigned(data, position + 1, first - _UNSIGNED_8) <= greatest
    if first == _UNSIGNED_8 + 3 and data[position + 1] < 0x80:
        return least <= read_i64_be(data, position + 1) <= greatest
    return True


def _array_length(data: bytes, position: i64) -> i64:
    first: i64 = data[position]
    if _SHORT_ARRAY <= first < _SHORT_TEXT:
        return first - _SHORT_ARRAY
    if _ARRAY_16 <= first <= _ARRAY_16 + 1:
        return _unsigned(data, position + 1, first - _ARRAY_16 + 1)
    raise DataLoss("A stored row cannot be decoded.")


def _array_header_size(data: bytes, position: i64) -> i64:
    first: i64 = data[position]
    return 1 if first < _SHORT_TEXT else 3 if first == _ARRAY_16 else 5


def _unsigned(data: bytes, position: i64, order: i64) -> i64:
    """Read a number of 1, 2 or 4 bytes, as `order` is 0, 1 or 2."""
    if order == 0:
        return data[position]
    return i64(read_u16_be(data, position)) if order == 1 else i64(read_u32_be(data, position))


def _value_end(data: bytes, position: i64) -> i64:
    first: i64 = data[position]
    size: i64 = _FIXED_SIZES[first]
    if size:
        return position + size
    return position + 2 + data[position + 1] if first == _TEXT_8 else _long_value_end(data, position, first)


def _long_value_end(data: bytes, position: i64, first: i64) -> i64:
    if _BYTES_8 <= first < _EXTENSION_8 + 3 or _TEXT_8 <= first < _ARRAY_16:
        order = (first - _BYTES_8) % 3  # Each of the three kinds has three widths of length.
        type_bytes: i64 = 1 if _EXTENSION_8 <= first < _TEXT_8 else 0
        return position + 1 + (1 << order) + type_bytes + _unsigned(data, position + 1, order)
    length = _array_length(data, position)
    position += _array_header_size(data, position)
    for _ in range(length):
        position = _value_end(data, position)
    return position


def _value(data: bytes, position: i64, end: i64, small_numbers: dict[bytes, object]) -> object:
    """A NUMERIC below ten, such as a rate, is mostly one of a few, and costs more to parse than to look up."""
    first: i64 = data[position]
    if first < 0x80:
        return first
    if _UNSIGNED_8 <= first < _UNSIGNED_8 + 3:
        return _unsigned(data, position + 1, first - _UNSIGNED_8)
    if _SHORT_TEXT <= first < _NIL:
        return data[position + 1 : end].decode()
    if first == _TEXT_8:
        return data[position + 2 : end].decode()
    if first == _FLOAT_64:
        return read_f64_be(data, position + 1)
    if first == _NIL:
        return None
    if first == _SIGNED_8 + 3 or (first == _UNSIGNED_8 + 3 and data[position + 1] < 0x80):
        return read_i64_be(data, position + 1)
    if _FIXED_EXTENSION <= first < _TEXT_8:
        return records.from_extension(data[position + 1], data[position + 2 : end])
    if first == _EXTENSION_8:
        digits = data[position + 3 : end]
        if len(digits) > _SMALL_NUMBER_CHARACTERS:
            return records.from_extension(data[position + 2], digits)
        number = small_numbers.get(digits)
        if number is None:
            number = small_numbers[digits] = records.from_extension(data[position + 2], digits)
        return number
    return records.decode_value(data[position:end])
