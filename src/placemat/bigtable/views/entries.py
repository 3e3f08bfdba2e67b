"""From a query's outputs to a view's entries, by the rules under which the service leaves a row out."""

from collections.abc import Sequence
from typing import Any, Final

from placemat.bigtable.views.layout import ENTRIES, EntryShape
from placemat.runtime.errors import InvalidArgument, OutOfRange, Unimplemented
from placemat.sql.catalog import Column

ROW_ERRORS: Final = (OutOfRange, InvalidArgument, Unimplemented)
"""What bad data can raise. It costs the row or the group, and never the write or the view."""

MAX_ROW_BYTES: Final = 1 << 20
_MAX_GROWTH: Final = 10
# A few numbers outweigh a tiny row tenfold, so growth is judged only from this size up.
_MIN_JUDGED_BYTES: Final = 1 << 10
_NUMBER_BYTES: Final = 8


class Entries:
    def __init__(self, columns: Sequence[Column], key_columns: list[int]) -> None:
        names = [column.name.lower() for column in columns]
        self.columns = columns
        self.shape = EntryShape([column.type.kind for column in columns], key_columns)
        self.timestamp_column = names.index("_timestamp") if "_timestamp" in names else None
        """The output that stamps a row's cells."""
        self.has_versions = key_columns[-1] == self.timestamp_column
        """Whether entries that differ only in their last key column are versions of one row."""
        self.row_key_columns = key_columns[:-1] if self.has_versions else key_columns
        self.has_raw_key = [names[column] for column in self.row_key_columns] == ["_key"]

    def of_outputs(self, outputs: list[tuple[Any, ...]]) -> dict[bytes, bytes]:
        """The entries of one source row in an index."""
        entries: dict[bytes, bytes] = {}
        for output in outputs:
            key, value = self.entry_key(output), self.value_of(output)
            if entries.setdefault(key, value) != value:
                raise OutOfRange("The row gives different entries with the same key")
        return entries

    def entry_key(self, output: tuple[Any, ...]) -> bytes:
        return self.key_of(ENTRIES, [output[column] for column in self.shape.key_columns])

    def key_of(self, section: bytes, values: list[Any]) -> bytes:
        for place, value in enumerate(values):
            if value is None:
                raise OutOfRange(f"The key column {self.columns[self.shape.key_columns[place]].name} is NULL")
        if self.has_versions:
            _check_timestamp(values[-1])
        if self.has_raw_key and not values[0]:
            raise OutOfRange("The column _key is empty")
        return self.shape.key_of(section, values)

    def value_of(self, output: tuple[Any, ...]) -> bytes:
        if self.timestamp_column is not None:
            _check_timestamp(output[self.timestamp_column])
        value = self.shape.value_of(output)
        if len(value) > MAX_ROW_BYTES:
            raise _too_large()
        return value


def check_growth(row_key: bytes, selected: tuple[Any, ...], size_bytes: int) -> None:
    """Judge what a source row has produced by its size."""
    if size_bytes > MAX_ROW_BYTES:
        raise _too_large()
    if size_bytes > _MIN_JUDGED_BYTES and size_bytes > _MAX_GROWTH * (len(row_key) + size_of(selected)):
        raise OutOfRange(f"The row gives over {_MAX_GROWTH} times as much as is selected from it")


def size_of(value: object) -> int:
    if isinstance(value, bytes | str):
        return len(value)
    if isinstance(value, dict):
        return size_of(list(value)) + size_of(list(value.values()))
    if isinstance(value, list | tuple):
        return sum([size_of(part) for part in value])
    return 0 if value is None else _NUMBER_BYTES


def _check_timestamp(nanos: int | None) -> None:
    if nanos is None or nanos < 0 or nanos % 1_000_000:
        raise OutOfRange("The column _timestamp must be a whole number of milliseconds from 1970 on, and not NULL")


def _too_large() -> OutOfRange:
    return OutOfRange(f"The row gives over {MAX_ROW_BYTES >> 20} MiB of entries")
