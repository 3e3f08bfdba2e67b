"""A materialized view as the rows and cells that ReadRows gives.

The row key is the column `_key` if that is all the key there is, and otherwise the key columns in ordered code. Each
other column is a cell in the family `default`, or if it is a map, a family of its own. An index repeats its key columns
as cells. Every row has an empty cell, so that it exists even if all else is NULL.
"""

import re
import struct
from collections.abc import Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from placemat.bigtable.query.ordered_code import AFTER_FIELD, EMPTY_FIELD, SEPARATOR
from placemat.bigtable.replica import Replica, Row
from placemat.bigtable.rows.cells import Cell
from placemat.bigtable.rows.layout import END_OF_TABLE, Span
from placemat.bigtable.views.layout import ENTRIES, key_part
from placemat.bigtable.views.registry import View
from placemat.sql.types import Kind, Type
from placemat.storage import keys
from placemat.storage.store import PAGE_ENTRIES, Entry

_DEFAULT_FAMILY = b"default"
_SAMPLE_EVERY_BYTES = 8 << 20
_UNESCAPED_ZERO = re.compile(rb"\x00(?!\xff)")


class ViewRows:
    def __init__(self, view: View, replica: Replica) -> None:
        entries = view.definition.entries
        shape = entries.shape
        self._view = view
        self._replica = replica
        self._entries = entries
        self._key_width = len(entries.row_key_columns)
        decoded = [*shape.key_columns, *shape.value_columns]
        keys_are_cells = view.definition.groups is None and not entries.has_raw_key
        self._stamp_place = None if entries.timestamp_column is None else decoded.index(entries.timestamp_column)
        self._cell_columns = [
            (place, entries.columns[column].name.encode(), entries.columns[column].type)
            for place, column in enumerate(decoded)
            if place != self._stamp_place and (keys_are_cells or column in shape.value_columns)
        ]
        self.families = {_DEFAULT_FAMILY, *(name for _, name, type_ in self._cell_columns if type_.kind is Kind.MAP)}

    def read(self, spans: list[Span], reverse: bool, first_limit: int) -> Iterator[list[Row]]:
        """Yield the rows in sorted, separate spans, in batches."""
        for span in spans[::-1] if reverse else spans:
            unfinished: list[Row] = []
            for entries in self._scan(span, reverse, first_limit):
                found = [row for row in self._versions(entries) if _holds(span, row[0])]
                rows = [
                    (row_key, list(chain.from_iterable(cells for _, cells in versions)))
                    for row_key, versions in groupby(unfinished + found, itemgetter(0))
                ]
                unfinished = [rows.pop()] if rows and self._entries.has_versions else []
                yield _in_order(rows)
            yield _in_order(unfinished)

    def sample(self, span: Span) -> Iterator[tuple[bytes, int]]:
        """Yield keys that cut a span into parts of similar size, each with the bytes before it, and last its end."""
        offset_bytes = sampled_at_bytes = 0
        sampled_key = span[0]
        for entries in self._scan(span, False, PAGE_ENTRIES):
            if offset_bytes - sampled_at_bytes >= _SAMPLE_EVERY_BYTES:
                [(row_key, _)] = self._versions(entries[:1])
                if row_key > sampled_key and _holds(span, row_key):
                    yield row_key, offset_bytes
                    sampled_key, sampled_at_bytes = row_key, offset_bytes
            offset_bytes += sum(len(key) + len(value) for key, value in entries)
        yield span[1], offset_bytes

    def _scan(self, span: Span, reverse: bool, first_limit: int) -> Iterator[list[Entry]]:
        """Yield the entries of the rows in a span, and perhaps of a row on either side."""
        start, end = span
        if self._entries.has_raw_key:
            start, stop = key_part(start, Kind.BYTES) if start else b"", key_part(end, Kind.BYTES)
        elif not self._key_width:
            start, stop = b"", b"\xff" * len(END_OF_TABLE)
        else:
            # A stored key goes on after its row key, so it can pass an end that the row key is a prefix of.
            zeros = [match.start() for match in _UNESCAPED_ZERO.finditer(end)][self._key_width - 1 :]
            stop = end[: zeros[0]] + AFTER_FIELD if zeros else end
        stored_end = keys.prefix_end(ENTRIES) if end == END_OF_TABLE else ENTRIES + stop
        return self._view.scan(self._replica, [(ENTRIES + start, stored_end)], reverse, first_limit)

    def _versions(self, entries: list[Entry]) -> Iterator[Row]:
        for (key, _), values in zip(entries, self._entries.shape.decode(entries, True, True), strict=True):
            stamp_micros = 0 if self._stamp_place is None else values[self._stamp_place] // 1000
            cells = [Cell(_DEFAULT_FAMILY, b"", stamp_micros)]
            for place, name, type_ in self._cell_columns:
                if (value := values[place]) is None:
                    continue
                if type_.kind is Kind.MAP:
                    held = [(qualifier, part) for qualifier, part in value.items() if part is not None]
                    cells += [
                        Cell(name, qualifier, stamp_micros, _encode(part, type_.value)) for qualifier, part in held
                    ]
                else:
                    cells.append(Cell(_DEFAULT_FAMILY, name, stamp_micros, _encode(value, type_)))
            structured = SEPARATOR.join(key[1:].split(SEPARATOR)[: self._key_width]) or EMPTY_FIELD
            yield (values[0] if self._entries.has_raw_key else structured), cells


def _holds(span: Span, row_key: bytes) -> bool:
    """A view's key can be longer than a table's, and so than the end that stands for no end."""
    return span[0] <= row_key and (row_key < span[1] or span[1] == END_OF_TABLE)


def _in_order(rows: list[Row]) -> list[Row]:
    return [(row_key, sorted(cells, key=Cell.position)) for row_key, cells in rows]


def _encode(value: Any, value_type: Type) -> bytes:
    match value_type.kind:
        case Kind.STRING:
            return str(value).encode()
        case Kind.BOOL:
            return bytes([value])
        case Kind.INT64:
            return struct.pack(">q", value)
        case Kind.TIMESTAMP:
            return struct.pack(">q", value // 1000)
        case Kind.FLOAT32:
            return struct.pack(">f", value)
        case Kind.FLOAT64:
            return struct.pack(">d", value)
    return bytes(value)
