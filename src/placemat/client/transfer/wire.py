"""Protobuf bytes for a whole column at once. A message object for each cell would cost several times its write.

All that precedes a value on the wire depends only on its length, and a column has few different lengths. So Python
makes one prefix for each length, and Arrow joins prefixes and values. A repeated field is its elements end to end, so
the buffer of the resulting array is already the body of a request.
"""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from librt.strings import BytesWriter

from placemat.client.transfer.sources import Array
from placemat.runtime.wire import LENGTH_DELIMITED, VARINT, write_varint

_MINUS_ONE = b"\xff" * 9 + b"\x01"
_NOTHING = pa.scalar(b"")


def number(field: int, value: int) -> bytes:
    """A field that holds -1, or a number that is not negative."""
    return _varint(field << 3 | VARINT) + (_MINUS_ONE if value == -1 else _varint(value))


def opening(field: int, length: int) -> bytes:
    return _varint(field << 3 | LENGTH_DELIMITED) + _varint(length)


def blob(field: int, value: bytes) -> bytes:
    return opening(field, len(value)) + value


def for_each_distinct(column: Array, encode: Callable[[Any], bytes]) -> Array:
    """NULL stays NULL."""
    coded = column.dictionary_encode()
    return pa.array(map(encode, coded.dictionary.to_pylist()), pa.binary()).take(coded.indices)


def prefixes(values: Array, prefix_of_length: Callable[[int], bytes]) -> Array:
    return for_each_distinct(pc.binary_length(values), prefix_of_length)


def joined(*parts: Array) -> Array:
    """Join the arrays row by row, passing over NULLs."""
    return pc.binary_join_element_wise(*parts, _NOTHING, null_handling="replace")


def blobs(field: int, values: Array) -> Array:
    return joined(prefixes(values, lambda length: opening(field, length)), values)


def end_to_end(values: Array) -> bytes:
    whole = pa.ListArray.from_arrays([0, len(values)], values)
    return bytes(pc.binary_join(whole, _NOTHING)[0].as_py())


def _varint(value: int) -> bytes:
    out = BytesWriter()
    write_varint(out, value)
    return out.getvalue()
