"""Where a view lies in a cluster's store, and the form of an index's entries.

view id, "e", the ORDER BY columns    an entry: the other columns
view id, "k", source row key          why that row was left out
view id, "x", time, source row key    nothing; the row must be looked at again then, as a cell will have aged out
view id, "s", source row key          that row's contribution: all that it put under the three prefixes above
view id, "m"                          the copy's progress
"""

from typing import Any, Final

import msgspec

from placemat.storage import keys
from placemat.storage.store import Entry

_ENCODE: Final = msgspec.msgpack.Encoder().encode
_DECODE: Final = msgspec.msgpack.Decoder().decode


class Layout:
    def __init__(self, view_id: int) -> None:
        self.prefix = keys.encode([view_id])
        self.entries = self.prefix + b"e"
        self.skipped = self.prefix + b"k"
        self.expiries = self.prefix + b"x"
        self.contributions = self.prefix + b"s"
        self.progress = self.prefix + b"m"


class EntryShape:
    """Which of a view's output columns form an entry's key, and which its value."""

    def __init__(self, prefix: bytes, key_columns: list[int], value_columns: list[int], timestamps: set[int]) -> None:
        self.key_columns = key_columns
        self.value_columns = value_columns
        self._prefix = prefix
        # As values they are kept in microseconds, like the service's, since nanoseconds can overflow 64 bits.
        self._timestamp_places = [place for place, column in enumerate(value_columns) if column in timestamps]

    def null_key_column(self, output: tuple[Any, ...]) -> int | None:
        for column in self.key_columns:
            if output[column] is None:
                return column
        return None

    def key_of(self, output: tuple[Any, ...]) -> bytes:
        return self._prefix + keys.encode([output[column] for column in self.key_columns])

    def value_of(self, output: tuple[Any, ...]) -> bytes:
        if not self.value_columns:
            return b""
        values = [output[column] for column in self.value_columns]
        for place in self._timestamp_places:
            if values[place] is not None:
                values[place] //= 1000
        return _ENCODE(values)

    def decode(self, entries: list[Entry], with_key: bool, with_values: bool) -> list[tuple[Any, ...]]:
        """Return, for each entry, the key's columns and then the others, or just the half that is asked for."""
        offset = len(self._prefix)
        rows: list[tuple[Any, ...]] = []
        for key, stored in entries:
            row = keys.decode(key, offset) if with_key else []
            if with_values:
                values: list[Any] = _DECODE(stored)
                for place in self._timestamp_places:
                    if values[place] is not None:
                        values[place] *= 1000
                row += values
            rows.append(tuple(row))
        return rows
