"""From a row's cells to the values that a query reads.

`SELECT pet['name'], visit` asks for one entry of one family and for the whole of another. Only those are built: the
rest of a stored row is stepped over, and its values are never copied.
"""

from typing import Any, Final

from mypy_extensions import i64

from placemat.bigtable.rows.cells import Cell
from placemat.runtime.wire import Reader

# The fields of a CellChunk, in the order in which a stored one holds them.
_ROW_KEY: Final = 0x0A
_FAMILY: Final = 0x12
_QUALIFIER: Final = 0x1A
_VALUE: Final = 0x32

_UNREAD: Final = -1


class _Family:
    """Where a family's values go in the projected row."""

    def __init__(self) -> None:
        self.map_position: i64 = _UNREAD
        self.entry_positions: dict[bytes, int] = {}

    def wants(self, qualifier: bytes) -> bool:
        return self.map_position != _UNREAD or qualifier in self.entry_positions

    def place(self, values: list[Any], qualifier: bytes, value: object) -> None:
        if self.map_position != _UNREAD:
            entries: dict[bytes, object] = values[self.map_position]
            entries[qualifier] = value
        position = self.entry_positions.get(qualifier)
        if position is not None:
            values[position] = value


class Projection:
    """`reads` are distinct (family, qualifier) pairs. No qualifier means the family's map, and no family the row key.

    An absent entry is NULL, and an absent family is an empty map.
    """

    def __init__(self, reads: list[tuple[bytes | None, bytes | None]]) -> None:
        self._width = len(reads)
        self._key_position: i64 = _UNREAD
        self._map_positions: list[int] = []
        self._families: dict[bytes, _Family] = {}
        for position, (name, qualifier) in enumerate(reads):
            if name is None:
                self._key_position = position
                continue
            family = self._families.setdefault(name, _Family())
            if qualifier is None:
                family.map_position = position
                self._map_positions.append(position)
            else:
                family.entry_positions[qualifier] = position

    def of_stored(self, row_key: bytes, stored: bytes) -> tuple[Any, ...]:
        """Project the newest values of a narrow row that holds no garbage."""
        values = self._blank(row_key)
        families_left: i64 = len(self._families)
        family: _Family | None = None
        reader = Reader(stored)
        size: i64 = len(stored)
        while reader.position < size and (families_left > 0 or family is not None):
            reader.position += 1
            end = reader.span(size)
            if stored[reader.position] == _ROW_KEY:
                reader.skip(reader.varint(end), end)
            if stored[reader.position] == _FAMILY:
                family = self._families.get(_read_name(reader, end))
                if family is not None:
                    families_left -= 1
            # Only a column's newest cell names its qualifier.
            if family is not None and stored[reader.position] == _QUALIFIER:
                qualifier = _read_name(reader, end)
                if family.wants(qualifier):
                    family.place(values, qualifier, _read_value(reader, end))
            reader.position = end
        return tuple(values)

    def of_cells(self, row_key: bytes, cells: list[Cell]) -> tuple[Any, ...]:
        """Project the newest values among sorted cells."""
        values = self._blank(row_key)
        previous: Cell | None = None
        for cell in cells:
            if previous is None or not previous.shares_column(cell):
                family = self._families.get(cell.family)
                if family is not None:
                    family.place(values, cell.qualifier, cell.value)
            previous = cell
        return tuple(values)

    def with_history(self, row_key: bytes, cells: list[Cell], max_versions: i64) -> tuple[Any, ...]:
        """Project each column as its list of (timestamp in nanoseconds, value), newest first."""
        values = self._blank(row_key)
        versions: list[tuple[int, bytes]] | None = None
        previous: Cell | None = None
        for cell in cells:
            if previous is None or not previous.shares_column(cell):
                versions = None
                family = self._families.get(cell.family)
                if family is not None and family.wants(cell.qualifier):
                    versions = []
                    family.place(values, cell.qualifier, versions)
            if versions is not None and len(versions) < max_versions:
                versions.append((int(cell.timestamp) * 1000, cell.value))
            previous = cell
        return tuple(values)

    def _blank(self, row_key: bytes) -> list[Any]:
        values: list[Any] = [None] * self._width
        if self._key_position != _UNREAD:
            values[self._key_position] = row_key
        for position in self._map_positions:
            values[position] = {}
        return values


def _read_name(reader: Reader, end: i64) -> bytes:
    """Read a family or a qualifier, each of which sits inside a wrapper message."""
    reader.position += 1
    reader.varint(end)
    reader.position += 1
    return reader.blob(end)


def _read_value(reader: Reader, end: i64) -> bytes:
    while reader.position < end:
        tag = reader.varint(end)
        if tag == _VALUE:
            return reader.blob(end)
        reader.skip(tag, end)
    return b""
