"""Cells, and their encoding, which is the `chunks` field of a ReadRowsResponse.

A row is stored in the form in which it is sent, so a read without a filter only joins stored values together.
"""

from typing import Final

from librt.strings import BytesWriter, write_u32_be
from mypy_extensions import i64, u32

from placemat.runtime.wire import Reader, blob_size, varint_size, write_blob, write_byte, write_varint

MAX_TIMESTAMP: Final = 0x7FFF_FFFF_FFFF_FFFF

CHUNK_TAG: Final = 0x0A
_ROW_KEY: Final = 0x0A
_FAMILY: Final = 0x12
_QUALIFIER: Final = 0x1A
_TIMESTAMP: Final = 0x20
_LABEL: Final = 0x2A
_VALUE: Final = 0x32
_VALUE_SIZE: Final = 0x38
_RESET_ROW: Final = 0x40
_COMMIT_ROW: Final = 0x48
_WRAPPED_VALUE: Final = 0x0A  # The family and the qualifier each sit inside a wrapper message.

_CHUNK_OVERHEAD_BYTES: Final = 20
# Compiled, a short loop beats the call that orders two bytes objects.
_BYTES_COMPARED_BY_HAND: Final = 12


class Cell:
    """One version of one column. Cells are shared between lists, and so are never changed."""

    def __init__(self, family: bytes, qualifier: bytes, timestamp: i64, value: bytes = b"", label: bytes = b"") -> None:
        self.family = family
        self.qualifier = qualifier
        self.timestamp = timestamp
        self.value = value
        self.label = label

    def precedes(self, other: "Cell") -> bool:
        """Cells sort by family, then by qualifier, then newest first."""
        if self.family != other.family:
            return self.family < other.family
        qualifier, others = self.qualifier, other.qualifier
        last = min(min(i64(len(qualifier)), i64(len(others))), _BYTES_COMPARED_BY_HAND)  # mypyc inlines only pairs.
        for index in range(last):
            if qualifier[index] != others[index]:
                return qualifier[index] < others[index]
        return self.timestamp > other.timestamp if qualifier == others else qualifier < others

    def position(self) -> tuple[bytes, bytes, int]:
        """A sort key for the same order."""
        return self.family, self.qualifier, -int(self.timestamp)

    def shares_column(self, other: "Cell") -> bool:
        return self.qualifier == other.qualifier and self.family == other.family

    def size_bytes(self) -> i64:
        """About how much room the cell takes when encoded."""
        return i64(len(self.family)) + i64(len(self.qualifier)) + i64(len(self.value)) + _CHUNK_OVERHEAD_BYTES


def size_bytes(cells: list[Cell]) -> i64:
    total: i64 = 0
    for cell in cells:
        total += cell.size_bytes()
    return total


def decode(encoded: bytes) -> list[Cell]:
    """Read back what `encode` wrote."""
    cells: list[Cell] = []
    reader = Reader(encoded)
    size: i64 = len(encoded)
    family = qualifier = b""
    while reader.position < size:
        reader.position += 1
        end = reader.span(size)
        timestamp: i64 = 0
        value = b""
        while reader.position < end:
            tag = reader.varint(end)
            if tag == _VALUE:
                value = reader.blob(end)
            elif tag == _TIMESTAMP:
                timestamp = reader.varint(end)
            elif tag == _QUALIFIER:
                qualifier = _read_wrapped(reader, end)
            elif tag == _FAMILY:
                family = _read_wrapped(reader, end)
            else:
                reader.skip(tag, end)
        cells.append(Cell(family, qualifier, timestamp, value))
    return cells


def has_old_versions(encoded: bytes) -> bool:
    """Whether some column has more than one cell. Only a column's newest names its qualifier."""
    reader = Reader(encoded)
    size: i64 = len(encoded)
    while reader.position < size:
        reader.position += 1
        end = reader.span(size)
        if encoded[reader.position] == _TIMESTAMP:
            return True
        reader.position = end
    return False


def encode(row_key: bytes, cells: list[Cell]) -> bytes:
    out = BytesWriter()
    write_cells(out, row_key, cells, True)
    return out.getvalue()


def encode_reset(row_key: bytes, cell: Cell) -> bytes:
    """Take back all that has been sent of a row. One more cell goes first, as the reset itself can carry no key."""
    out = BytesWriter()
    write_cells(out, row_key, [cell], False)
    return out.getvalue() + bytes([CHUNK_TAG, 2, _RESET_ROW, 1])


def write_cells(out: BytesWriter, row_key: bytes, cells: list[Cell], ends_row: bool) -> None:
    """Write a run of a row's cells. The first carries `row_key`, unless that is empty."""
    last: i64 = len(cells) - 1
    previous: Cell | None = None
    for index in range(last + 1):
        cell = cells[index]
        _write_chunk(out, row_key if previous is None else b"", previous, cell, 0, ends_row and index == last)
        previous = cell


def write_part(out: BytesWriter, row_key: bytes, cell: Cell, start: i64, end: i64, ends_row: bool) -> None:
    """Write a slice of one cell's value, for a cell too large for one message."""
    is_last = end >= len(cell.value)
    part = cell.value[start:end]
    value_size: i64 = 0 if is_last else len(cell.value)
    if start == 0:
        first = Cell(cell.family, cell.qualifier, cell.timestamp, part, cell.label)
        _write_chunk(out, row_key, None, first, value_size, ends_row and is_last)
    else:
        _write_chunk(out, row_key, cell, Cell(cell.family, cell.qualifier, 0, part), value_size, ends_row and is_last)


def _write_chunk(
    out: BytesWriter, row_key: bytes, previous: Cell | None, cell: Cell, value_size: i64, commits: bool
) -> None:
    names_family = previous is None or previous.family != cell.family
    names_qualifier = names_family or previous is None or previous.qualifier != cell.qualifier
    has_key = len(row_key) > 0
    has_label = len(cell.label) > 0

    size: i64 = 1 + varint_size(cell.timestamp) + blob_size(len(cell.value))
    if has_key:
        size += blob_size(len(row_key))
    if names_family:
        size += blob_size(blob_size(len(cell.family)))
    if names_qualifier:
        size += blob_size(blob_size(len(cell.qualifier)))
    if has_label:
        size += blob_size(len(cell.label))
    if value_size:
        size += 1 + varint_size(value_size)
    if commits:
        size += 2

    out.append(CHUNK_TAG)
    write_varint(out, size)
    if has_key:
        write_blob(out, _ROW_KEY, row_key)
    if names_family:
        _write_wrapped(out, _FAMILY, cell.family)
    if names_qualifier:
        _write_wrapped(out, _QUALIFIER, cell.qualifier)
    _write_timestamp(out, cell.timestamp)
    if has_label:
        write_blob(out, _LABEL, cell.label)
    write_blob(out, _VALUE, cell.value)
    if value_size:
        out.append(_VALUE_SIZE)
        write_varint(out, value_size)
    if commits:
        out.append(_COMMIT_ROW)
        out.append(1)


def _write_timestamp(out: BytesWriter, micros: i64) -> None:
    out.append(_TIMESTAMP)
    while micros >= 1 << 21:  # Four bytes of the varint at once, of the eight that a present-day time has.
        four = (micros & 0x7F) << 24 | (micros >> 7 & 0x7F) << 16 | (micros >> 14 & 0x7F) << 8 | micros >> 21 & 0x7F
        micros >>= 28
        if micros == 0:
            write_u32_be(out, u32(four | 0x8080_8000))
            return
        write_u32_be(out, u32(four | 0x8080_8080))
    write_varint(out, micros)


def _write_wrapped(out: BytesWriter, tag: i64, value: bytes) -> None:
    length: i64 = len(value)
    if length < 0x7E:  # Both lengths take one byte.
        write_u32_be(out, u32(tag << 24 | length + 2 << 16 | _WRAPPED_VALUE << 8 | length))
        out.write(value)
        return
    write_byte(out, tag)
    write_varint(out, blob_size(len(value)))
    write_blob(out, _WRAPPED_VALUE, value)


def _read_wrapped(reader: Reader, end: i64) -> bytes:
    reader.varint(end)
    reader.position += 1
    return reader.blob(end)


def runs(cells: list[Cell], max_bytes: i64) -> list[list[Cell]]:
    """Cut cells into runs of at most `max_bytes`. A cell larger than that is a run by itself."""
    found: list[list[Cell]] = []
    room: i64 = 0
    for cell in cells:
        if cell.size_bytes() > room:
            found.append([])
            room = max_bytes
        found[-1].append(cell)
        room -= cell.size_bytes()
    return found
