"""Rows in memory and in a store.

A row is a tuple indexed by column id, so adding or dropping a column rewrites nothing: a dropped column is a slot that
nobody looks at, and a record older than a column is just short. Ids start at 1, which leaves slot 0 for the commit
timestamp of the version. An index entry is a row too, with None for the columns that it does not hold.

A set of columns is an int with a bit for each id. Bit 0 stands for the row's existence.

A record is the tuple in MessagePack, which lets a whole page be decoded in one call.
"""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from operator import itemgetter
from typing import Any, Final

from msgspec import msgpack

from placemat.sql.catalog import Row
from placemat.sql.postgres.values.numerics import NAN
from placemat.sql.types import INT64_MAX, INT64_MIN

EXISTENCE: Final = 1
ALL_COLUMNS: Final = -1

_DECIMAL: Final = 1
_WIDE_INT: Final = 2
_ARRAY_32: Final = b"\xdd"


def column_set(column_ids: Iterable[int]) -> int:
    columns = 0
    for column_id in column_ids:
        columns |= 1 << column_id
    return columns


def picker(slots: Sequence[int]) -> Callable[[Row], Row]:
    """Return a function that takes these slots from a row, always as a tuple."""
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def overwrite(row: Row, changed: Row, columns: int) -> Row:
    """Return `row` with the values that `changed` has in these columns."""
    values = list(changed)
    for slot in range(len(values)):
        if not columns >> slot & 1:
            values[slot] = row[slot]
    return tuple(values)


def with_slot(rows: list[Row], slot: int, values: Sequence[Any]) -> list[Row]:
    """Return the rows, each with its own new value in one slot."""
    return [(*row[:slot], value, *row[slot + 1 :]) for row, value in zip(rows, values, strict=True)]


def encode(row: Sequence[Any], has_numeric: bool) -> bytes:
    if not has_numeric:
        try:
            return _encode(row)
        except OverflowError:  # A timestamp centuries away has too many nanoseconds for 64 bits.
            pass
    return _encode([_portable(value) for value in row])


def decode(record: bytes, width: int) -> Row:
    row: Row = _decode_one(record)
    return row if len(row) >= width else row + (None,) * (width - len(row))


def decode_joined(records: bytes, count: int, width: int) -> list[Row]:
    rows: list[Row] = _decode_many(_ARRAY_32 + count.to_bytes(4, "big") + records)
    for at, row in enumerate(rows):
        if len(row) < width:
            rows[at] = row + (None,) * (width - len(row))
    return rows


def _portable(value: Any) -> Any:
    if isinstance(value, Decimal):
        return msgpack.Ext(_DECIMAL, str(value).encode())
    if isinstance(value, int) and not INT64_MIN <= value <= INT64_MAX:
        return msgpack.Ext(_WIDE_INT, b"%d" % value)
    if isinstance(value, list):
        return [_portable(element) for element in value]
    return value


def from_extension(code: int, data: bytes) -> Any:
    text = data.decode()
    if code != _DECIMAL:
        return int(text)
    return NAN if text == "NaN" else Decimal(text)


def _from_view(code: int, data: memoryview) -> Any:
    return from_extension(code, data.tobytes())


decode_value: Final = msgpack.Decoder(ext_hook=_from_view).decode
_encode: Final = msgpack.Encoder().encode
_decode_one: Final = msgpack.Decoder(tuple, ext_hook=_from_view).decode
_decode_many: Final = msgpack.Decoder(list[tuple], ext_hook=_from_view).decode  # type: ignore[type-arg]
