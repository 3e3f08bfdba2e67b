"""The chunks of a ReadRows stream, read straight from their bytes. A message object for each would cost far more."""

from typing import Final, final

from mypy_extensions import i64

from placemat.runtime.wire import Reader

# The tag of a ReadRowsResponse's chunks, and those of a CellChunk's fields.
_CHUNK: Final = 0x0A
_ROW_KEY: Final = 0x0A
_FAMILY: Final = 0x12
_QUALIFIER: Final = 0x1A
_TIMESTAMP: Final = 0x20
_VALUE: Final = 0x32
_VALUE_SIZE: Final = 0x38
_RESET_ROW: Final = 0x40
_COMMIT_ROW: Final = 0x48

Columns = tuple[list[bytes], list[str], list[bytes], list[int], list[bytes]]
"""For each of some cells: its row key, family, qualifier, timestamp in microseconds, and value."""


@final
class ChunkReader:
    def __init__(self) -> None:
        self._columns: Columns = ([], [], [], [], [])
        self._committed: i64 = 0
        self._row_key = self._qualifier = b""
        self._family = ""
        self._micros: i64 = 0
        self._value_parts: list[bytes] = []

    def whole_rows(self, response: bytes) -> Columns:
        """The cells of the rows that end in this response."""
        reader = Reader(response)
        size: i64 = len(response)
        while reader.position < size:
            tag = reader.varint(size)
            if tag == _CHUNK:
                self._read_chunk(reader, reader.span(size))
            else:
                reader.skip(tag, size)
        count, self._committed = int(self._committed), 0
        if not count:
            return [], [], [], [], []
        keys, families, qualifiers, micros, values = self._columns
        self._columns = keys[count:], families[count:], qualifiers[count:], micros[count:], values[count:]
        return keys[:count], families[:count], qualifiers[:count], micros[:count], values[:count]

    def _read_chunk(self, reader: Reader, end: i64) -> None:
        value = b""
        has_more = commits = resets = False
        if not self._value_parts:
            self._micros = 0
        while reader.position < end:
            tag = reader.varint(end)
            if tag == _VALUE:
                value = reader.blob(end)
            elif tag == _TIMESTAMP and not self._value_parts:
                self._micros = reader.varint(end)
            elif tag == _QUALIFIER:
                self._qualifier = _unwrapped(reader, end)
            elif tag == _FAMILY:
                self._family = _unwrapped(reader, end).decode()
            elif tag == _ROW_KEY:
                self._row_key = reader.blob(end) or self._row_key
            elif tag == _VALUE_SIZE:
                has_more = reader.varint(end) != 0
            elif tag == _COMMIT_ROW:
                commits = reader.varint(end) != 0
            elif tag == _RESET_ROW:
                resets = reader.varint(end) != 0
            else:
                reader.skip(tag, end)
        if resets:
            self._value_parts = []
            for column in self._columns:
                del column[self._committed :]
        elif has_more:
            self._value_parts.append(value)
        else:
            self._add_cell(value, commits)

    def _add_cell(self, value: bytes, ends_row: bool) -> None:
        if self._value_parts:
            value, self._value_parts = b"".join([*self._value_parts, value]), []
        keys, families, qualifiers, micros, values = self._columns
        keys.append(self._row_key)
        families.append(self._family)
        qualifiers.append(self._qualifier)
        micros.append(self._micros)
        values.append(value)
        if ends_row:
            self._committed = len(keys)


def _unwrapped(reader: Reader, end: i64) -> bytes:
    """Read a StringValue or a BytesValue, which has no field at all if it is empty."""
    stop = reader.span(end)
    if reader.position == stop:
        return b""
    reader.varint(stop)
    return reader.blob(stop)
