"""What each copy of a view keeps, and the form of its entries.

    "e", the key columns           an entry: the other columns
    "k", source row key            why that row was left out; with a further TRUE, why that group was
    "x", time, source row key      nothing; the row must be looked at again then, as a cell will have aged out
    "s", source row key            that row's contribution: what it put under the prefixes above, and fed to groups
    "g", the key columns           a group's running totals
    "v", group, aggregate, value   how many of a group's inputs have that value, where totals cannot be undone
    "m", "t"                       the copy's progress, and its `Totals`

These are the keys of its `Buffer`, which packs them in the store. A check builds its second copy under a further "z".
Key columns are in the service's ordered code, each followed by its separator, so ReadRows can seek too.
"""

from typing import Any, Final

import msgspec
from librt.strings import BytesWriter

from placemat.bigtable.query import ordered_code
from placemat.bigtable.query.ordered_code import SEPARATOR
from placemat.sql.types import Kind
from placemat.storage import keys
from placemat.storage.store import Batch, Entry, Store

ENTRIES: Final = b"e"
SKIPPED: Final = b"k"
EXPIRIES: Final = b"x"
CONTRIBUTIONS: Final = b"s"
GROUPS: Final = b"g"
MEMBERS: Final = b"v"
PROGRESS: Final = b"m"
SECOND_COPY: Final = b"z"
_TOTALS: Final = b"t"

_ENTRY_SECTION: Final = ord("e")
_SKIPPED_SECTION: Final = ord("k")
_MAX_CAUSE_CHARACTERS: Final = 500
_FLOAT_TAG: Final = keys.encode_part(0.0)[:1]

_ENCODE: Final = msgspec.msgpack.Encoder().encode
_DECODE: Final = msgspec.msgpack.Decoder().decode


def cause_value(cause: str) -> bytes:
    return cause[:_MAX_CAUSE_CHARACTERS].encode(errors="replace")


def skipped_rows(entries: list[Entry]) -> list[tuple[Any, ...]]:
    """Decode the keys and causes of what is left out."""
    return [(keys.decode_part(key, 1)[0], cause.decode()) for key, cause in entries]


class Totals:
    """How much a copy holds, kept up to date so that no one has to count."""

    def __init__(self, store: Store) -> None:
        stored = store.get(_TOTALS)
        counts: list[int] = [0, 0, 0] if stored is None else _DECODE(stored)
        self.rows = counts[0]
        self.size_bytes = counts[1]
        self.skipped_rows = counts[2]

    def count(self, key: bytes, value_bytes: int, sign: int) -> None:
        section = key[0]
        if section == _ENTRY_SECTION:
            self.rows += sign
            self.size_bytes += sign * (len(key) + value_bytes)
        elif section == _SKIPPED_SECTION:
            self.skipped_rows += sign

    def save(self, batch: Batch) -> None:
        batch.put(_TOTALS, _ENCODE([self.rows, self.size_bytes, self.skipped_rows]))


class EntryShape:
    """Which of a view's output columns form an entry's key, and which its value. Timestamps lose their nanoseconds."""

    def __init__(self, kinds: list[Kind], key_columns: list[int]) -> None:
        self.key_columns = key_columns
        self.value_columns = [column for column in range(len(kinds)) if column not in key_columns]
        self.key_kinds = [kinds[column] for column in key_columns]
        self._timestamp_places = [
            place for place, column in enumerate(self.value_columns) if kinds[column] is Kind.TIMESTAMP
        ]

    def key_of(self, section: bytes, values: list[Any]) -> bytes:
        """Encode the values of the key columns, or of the first few. None of them is NULL."""
        out = BytesWriter()
        out.write(section)
        for place, value in enumerate(values):
            out.write(key_part(value, self.key_kinds[place]))
            out.write(SEPARATOR)
        return out.getvalue()

    def key_values(self, key: bytes) -> list[Any]:
        """Decode a key that starts with the byte of its section."""
        parts = key[1:].split(SEPARATOR)
        return [_part_value(parts[place], kind) for place, kind in enumerate(self.key_kinds)]

    def value_of(self, output: tuple[Any, ...]) -> bytes:
        if not self.value_columns:
            return b""
        values = [output[column] for column in self.value_columns]
        for place in self._timestamp_places:
            if values[place] is not None:
                values[place] //= 1000
        encoded: bytes = _ENCODE(values)
        return encoded

    def decode(self, entries: list[Entry], with_key: bool, with_values: bool) -> list[tuple[Any, ...]]:
        """Return, for each entry, the key's columns and then the others, or just the half that is asked for."""
        rows: list[tuple[Any, ...]] = []
        for key, stored in entries:
            row = self.key_values(key) if with_key else []
            if with_values and stored:
                values: list[Any] = _DECODE(stored)
                for place in self._timestamp_places:
                    if values[place] is not None:
                        values[place] *= 1000
                row += values
            rows.append(tuple(row))
        return rows


def key_part(value: object, kind: Kind) -> bytes:
    if isinstance(value, bytes):
        return _text_part(value)
    if isinstance(value, str):
        return _text_part(value.encode())
    if isinstance(value, int):
        return ordered_code.escape(ordered_code.encode_int(value // 1000 if kind is Kind.TIMESTAMP else int(value)))
    return ordered_code.escape(keys.encode_part(value)[1:])


def _text_part(text: bytes) -> bytes:
    """As on the service, text that is empty or all zeros gets one more zero, so that no part is empty."""
    if len(text) > 0 and text[0] != 0:
        return ordered_code.escape(text)
    return ordered_code.escape(text if text.strip(b"\x00") else text + b"\x00")


def _part_value(part: bytes, kind: Kind) -> object:
    raw = ordered_code.unescape(part)
    if kind is Kind.BYTES or kind is Kind.STRING:
        if raw[0] == 0 and not raw.strip(b"\x00"):
            raw = raw[1:]
        return raw if kind is Kind.BYTES else raw.decode()
    if kind is Kind.FLOAT64 or kind is Kind.FLOAT32:
        return keys.decode_part(_FLOAT_TAG + raw, 0)[0]
    number = ordered_code.decode_int(raw)
    if kind is Kind.BOOL:
        return number != 0
    return number * 1000 if kind is Kind.TIMESTAMP else number
