"""What a column may hold, checked for many rows at a time, and how much one write may do."""

from typing import Any, Final, final

from placemat.runtime.errors import FailedPrecondition, InvalidArgument, OutOfRange, StatusError
from placemat.spanner.data.edits import COMMIT_TIMESTAMP
from placemat.spanner.data.layout import Keyspace
from placemat.spanner.schema.model import MAX_BYTES, MAX_STRING_CHARS, Column, Table
from placemat.spanner.schema.rights import Quotation
from placemat.sql.catalog import Row
from placemat.sql.protos.bundle import Bundle
from placemat.sql.types import Kind
from placemat.sql.values import times

MAX_KEY_BYTES: Final = 8192

_SIZED: Final = (Kind.STRING, Kind.BYTES, Kind.JSON, Kind.PG_JSONB, Kind.PROTO)
_FIXED_ELEMENT_BYTES: Final = 8
# Tags and terminators, which the limit does not count.
_KEY_PART_OVERHEAD_BYTES: Final = 3


class MutationCount:
    def __init__(self, limit: int) -> None:
        self.total = 0
        self._limit = limit

    def add(self, mutations: int) -> None:
        self.total += mutations
        if self.total > self._limit:
            raise InvalidArgument(
                f"The transaction contains too many mutations: the limit is {self._limit}. "
                "Each column of each row written counts as one, as does each delete and each index entry changed."
            )


@final
class ColumnRule:
    def __init__(self, table: Table, column: Column, bundle: Bundle | None = None) -> None:
        """With a `bundle`, messages and enums must be as it defines them."""
        self._name = table.name + "." + column.name
        self._is_array = column.type.kind is Kind.ARRAY
        scalar = column.type.element if self._is_array else column.type
        kind = scalar.kind
        self._check_defined: Any = None
        if scalar.name and bundle:
            from placemat.sql.protos.conversions import checker  # Few schemas need it, and it is slow to import.

            self._check_defined = checker(scalar, bundle)
        self._is_required = column.not_null
        self._is_time = kind is Kind.TIMESTAMP
        self._max_length = (column.length or (MAX_STRING_CHARS if kind is Kind.STRING else MAX_BYTES)) * (
            kind in _SIZED
        )
        self.allows_stamps = column.allow_commit_timestamp
        self.restricts = bool(self._is_array or self._is_required or self._is_time or self._max_length or scalar.name)

    def check(self, values: list[Any], now_micros: int) -> None:
        for value in values:
            if value is None:
                if self._is_required:
                    raise FailedPrecondition(f"Cannot write NULL to {self._name}, which is NOT NULL.")
            elif self._is_array:
                self._check_array(value, now_micros)
            else:
                self._check_scalar(value, now_micros)

    def _check_array(self, array: list[Any], now_micros: int) -> None:
        size_bytes = sum(map(len, filter(None, array))) if self._max_length else len(array) * _FIXED_ELEMENT_BYTES
        if size_bytes > MAX_BYTES:
            raise FailedPrecondition(f"An array for {self._name} is over the limit of {MAX_BYTES} bytes for a cell.")
        for element in array:
            if element is not None:
                self._check_scalar(element, now_micros)

    def _check_scalar(self, value: Any, now_micros: int) -> None:
        name, limit = self._name, self._max_length
        if limit and len(value) > limit:
            raise FailedPrecondition(f"A value of length {len(value)} exceeds the limit of {limit} for {name}.")
        if self._check_defined is not None:
            try:
                self._check_defined(value)
            except OutOfRange as error:
                raise FailedPrecondition(f"Invalid value for {name}. {error.message}") from None
        if not self._is_time:
            return
        if value == COMMIT_TIMESTAMP:
            if not self.allows_stamps:
                raise FailedPrecondition(f"Cannot write the commit timestamp to {name} without allow_commit_timestamp.")
        elif self.allows_stamps and now_micros < value // 1000:
            raise FailedPrecondition(
                f"Cannot write a timestamp in the future to {name}, which has allow_commit_timestamp."
            )


def check_key_sizes(keyspace: Keyspace, keys: list[bytes]) -> None:
    if any(len(key) > MAX_KEY_BYTES for key in keys):
        size = max(len(key) - key.count(b"\x00\xff") for key in keys) - _KEY_PART_OVERHEAD_BYTES * len(keyspace.key)
        if size > MAX_KEY_BYTES:
            raise InvalidArgument(f"A key of {keyspace.name} has {size} bytes, over the limit of {MAX_KEY_BYTES}.")


def quoting_key(error_type: type[StatusError], before: str, keyspace: Keyspace, row: Row, after: str) -> StatusError:
    """Return an error that names a key which may have come from the store, and not from the caller."""
    error = error_type(before + describe_key(keyspace, row) + after)
    error.__cause__ = Quotation(keyspace.table, [part.column_id for part in keyspace.key], f"{before}[hidden]{after}")
    return error


def describe_key(keyspace: Keyspace, row: Row) -> str:
    """Write a row's key for a message."""
    parts = []
    for part, value in zip(keyspace.key, keyspace.key_values(row), strict=True):
        kind = keyspace.table.column(part.column_id).type.kind
        if value is None:
            parts.append("NULL")
        elif kind is Kind.TIMESTAMP:
            parts.append("the commit timestamp" if value == COMMIT_TIMESTAMP else times.format_rfc3339(value))
        else:
            parts.append(times.format_date(value) if kind is Kind.DATE else str(value)[:100])
    return f"[{', '.join(parts)}]"
