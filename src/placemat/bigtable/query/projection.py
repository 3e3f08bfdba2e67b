"""From a row's cells to the values that a query reads.

`SELECT pet['name'], visit` asks for one entry of one family and for the whole of another. Only those are built: the
rest of a stored row is stepped over, and its values are never copied.
"""

from typing import TYPE_CHECKING, Any, Final

from mypy_extensions import i64

from placemat.bigtable.query.temporal import NEWEST, Versions
from placemat.bigtable.rows import cells as encoding
from placemat.bigtable.rows.cells import Cell
from placemat.bigtable.rows.garbage import Retention
from placemat.bigtable.rows.layout import Rows, Span, is_wide, merged, span_of_columns
from placemat.bigtable.rows.partial import needed_cells
from placemat.runtime.errors import OutOfRange
from placemat.runtime.wire import Reader
from placemat.storage.keys import successor

if TYPE_CHECKING:
    from placemat.bigtable.query.row_key_schema import RowKeySchema

# The fields of a CellChunk, in the order in which a stored one holds them.
_ROW_KEY: Final = 0x0A
_FAMILY: Final = 0x12
_QUALIFIER: Final = 0x1A
_VALUE: Final = 0x32

_UNREAD: Final = -1
_INTEGER_BYTES: Final = 8
_REMEMBERED_NAMES: Final = 64


class _Family:
    """Where a family's values go in the projected row."""

    def __init__(self, holds_integers: bool) -> None:
        self.holds_integers = holds_integers
        self.map_position: i64 = _UNREAD
        self.entry_positions: dict[bytes, int] = {}

    def wants(self, qualifier: bytes) -> bool:
        return self.map_position != _UNREAD or qualifier in self.entry_positions

    def value_of(self, raw: bytes) -> object:
        if not self.holds_integers:
            return raw
        if len(raw) != _INTEGER_BYTES:  # A view can outlive its family, and meet a plain one of the same name.
            raise OutOfRange("A cell of an aggregate family does not hold an INT64")
        return int.from_bytes(raw, "big", signed=True)

    def place(self, values: list[Any], qualifier: bytes, value: object) -> None:
        if self.map_position != _UNREAD:
            entries: dict[bytes, object] = values[self.map_position]
            entries[qualifier] = value
        position = self.entry_positions.get(qualifier)
        if position is not None:
            values[position] = value


class Projection:
    """Builds rows of `width` values, which the `add_` methods lay out.

    An absent entry is NULL, and an absent family is an empty map.
    """

    def __init__(self, width: int, versions: Versions, key_schema: "RowKeySchema | None") -> None:
        self._width = width
        self._versions = versions
        self._is_temporal: bool = versions != NEWEST
        self._key_schema = key_schema
        self._key_position: i64 = _UNREAD
        self._field_positions: dict[int, int] = {}
        self._map_positions: list[int] = []
        self._families: dict[bytes, _Family] = {}
        # The families and qualifiers of the last row, in order. Meeting one again spares copying and hashing it.
        self._names: list[bytes] = [b""] * _REMEMBERED_NAMES

    def add_key(self, position: int) -> None:
        self._key_position = position

    def add_key_field(self, position: int, field: int) -> None:
        self._field_positions[field] = position

    def add_family(self, position: int, name: bytes, holds_integers: bool, qualifier: bytes | None) -> None:
        """With no qualifier, it is the family's whole map."""
        family = self._families.setdefault(name, _Family(holds_integers))
        if qualifier is None:
            family.map_position = position
            self._map_positions.append(position)
        else:
            family.entry_positions[qualifier] = position

    def is_direct(self, stored: bytes, retention: Retention) -> bool:
        """Whether `of_stored` will do. If not, it takes `visible_cells` and `of_cells`."""
        return not (self._is_temporal or retention.hides_cells or is_wide(stored))

    def of_stored(self, row_key: bytes, stored: bytes) -> tuple[Any, ...]:
        """Project the newest values of a narrow row that holds no garbage."""
        values = self._blank(row_key)
        families_left: i64 = len(self._families)
        family: _Family | None = None
        reader = Reader(stored)
        size: i64 = len(stored)
        count: i64 = 0
        while reader.position < size and (families_left > 0 or family is not None):
            end = _enter_chunk(reader, stored)
            if stored[reader.position] == _FAMILY:
                count += 1
                family = self._families.get(self._read_name(reader, end, count))
                if family is not None:
                    families_left -= 1
            # Only a column's newest cell names its qualifier.
            if family is not None and stored[reader.position] == _QUALIFIER:
                count += 1
                qualifier = self._read_name(reader, end, count)
                if family.wants(qualifier):
                    family.place(values, qualifier, family.value_of(_read_value(reader, end)))
            reader.position = end
        return tuple(values)

    def visible_cells(
        self, rows: Rows, row_key: bytes, stored: bytes, retention: Retention, now_micros: int
    ) -> list[Cell]:
        """At least the cells that are read. If they show nothing, the others decide whether there is a row."""
        if is_wide(stored):
            found = needed_cells(rows, row_key, self._columns(), self._versions.depth)
            cells = [cell for cell in found if self._wants(cell)]
        else:
            cells = self._decode_families(stored)
        cells = retention.visible(cells, now_micros)
        if self._within_versions(cells):
            return cells
        if is_wide(stored) and not self._is_temporal:
            leading = needed_cells(rows, row_key, None, 1, lambda some: bool(retention.visible(some, now_micros)))
            if rows.store.get(rows.store_key(row_key)) == stored:  # Otherwise the two reads saw different moments.
                return retention.visible(leading, now_micros)[:1]
        return retention.visible(rows.cells(row_key, stored), now_micros)

    def of_cells(self, row_key: bytes, visible: list[Cell]) -> tuple[Any, ...] | None:
        """Project sorted cells. With history, a column is its list of (timestamp in nanoseconds, value)."""
        cells = self._within_versions(visible)
        if not cells:
            return None
        values = self._blank(row_key)
        with_history: bool = self._versions.with_history
        max_versions: int = self._versions.latest_n
        family: _Family | None = None
        history: list[tuple[int, object]] = []
        previous: Cell | None = None
        for cell in cells:
            if previous is None or not previous.shares_column(cell):
                family = self._families.get(cell.family)
                if family is not None and family.wants(cell.qualifier):
                    history = []
                    family.place(values, cell.qualifier, history if with_history else family.value_of(cell.value))
                else:
                    family = None
            if with_history and family is not None and len(history) < max_versions:
                history.append((int(cell.timestamp) * 1000, family.value_of(cell.value)))
            previous = cell
        return tuple(values)

    def _columns(self) -> list[Span]:
        spans: list[Span] = []
        for name, family in self._families.items():
            if family.map_position != _UNREAD:
                spans.append(span_of_columns(name))
            spans += [span_of_columns(name, qualifier, successor(qualifier)) for qualifier in family.entry_positions]
        return merged(spans)

    def _wants(self, cell: Cell) -> bool:
        family = self._families.get(cell.family)
        return family is not None and family.wants(cell.qualifier)

    def _within_versions(self, cells: list[Cell]) -> list[Cell]:
        return self._versions.within(cells) if self._is_temporal else cells

    def _decode_families(self, encoded: bytes) -> list[Cell]:
        """Decode only the runs of chunks that belong to the families that are read."""
        cells: list[Cell] = []
        reader = Reader(encoded)
        size: i64 = len(encoded)
        run_start: i64 = _UNREAD
        while reader.position < size:
            start = reader.position
            end = _enter_chunk(reader, encoded)
            if encoded[reader.position] == _FAMILY:
                if self._read_name(reader, end, 0) in self._families:
                    run_start = start if run_start == _UNREAD else run_start
                elif run_start != _UNREAD:
                    cells += encoding.decode(encoded[run_start:start])
                    run_start = _UNREAD
            reader.position = end
        return cells if run_start == _UNREAD else cells + encoding.decode(encoded[run_start:])

    def _read_name(self, reader: Reader, end: i64, count: i64) -> bytes:
        """Read a family or a qualifier, each of which sits inside a wrapper message."""
        reader.position += 1
        reader.varint(end)
        reader.position += 1
        place = count % _REMEMBERED_NAMES
        name = self._names[place] = reader.blob_like(self._names[place], end)
        return name

    def _blank(self, row_key: bytes) -> list[Any]:
        values: list[Any] = [None] * self._width
        if self._key_position != _UNREAD:
            values[self._key_position] = row_key
        if self._field_positions and self._key_schema is not None:
            fields = self._key_schema.decode(row_key)
            for field, position in self._field_positions.items():
                values[position] = fields[field]
        for position in self._map_positions:
            values[position] = {}
        return values


def _enter_chunk(reader: Reader, encoded: bytes) -> i64:
    """Step into a chunk, past any row key, and return its end."""
    reader.position += 1
    end = reader.span(len(encoded))
    if encoded[reader.position] == _ROW_KEY:
        reader.skip(reader.varint(end), end)
    return end


def _read_value(reader: Reader, end: i64) -> bytes:
    while reader.position < end:
        tag = reader.varint(end)
        if tag == _VALUE:
            return reader.blob(end)
        reader.skip(tag, end)
    return b""
