"""Row key schemas, which make SQL columns of the fields in a table's row keys."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct

from placemat.bigtable.query import ordered_code
from placemat.bigtable.query.ordered_code import AFTER_FIELD, EMPTY_FIELD, SEPARATOR
from placemat.bigtable.rows.layout import WHOLE_TABLE, Span, span_of_key, span_of_prefix
from placemat.rpc.messages import Message, Package
from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.sql.catalog import KeyRange
from placemat.sql.types import BYTES, INT64, INT64_MAX, STRING, TIMESTAMP, Kind, Type

_admin = Package("google.bigtable.admin.v2")

_MAX_DELIMITER_BYTES = 50
_TIMESTAMP_MICROS = range(-62_135_596_800_000_000, 253_402_300_800_000_000)
_INT64S = range(-INT64_MAX - 1, INT64_MAX + 1)
_NOWHERE = (b"", b"")


class KeyField(Struct, frozen=True):
    name: str
    type: Type
    is_big_endian: bool = False
    """For a number: it takes 8 bytes, which sort only from 0 up. Otherwise it is in ordered code."""

    def encode(self, value: Any) -> bytes | None:
        """Return None for a number below all that the encoding can hold."""
        if isinstance(value, int):
            number = value // 1000 if self.type.kind is Kind.TIMESTAMP else value
            if not self.is_big_endian:
                return ordered_code.encode_int(number)
            return number.to_bytes(8) if number >= 0 else None
        return value.encode() if isinstance(value, str) else bytes(value)

    def decode(self, encoded: bytes) -> Any:
        kind = self.type.kind
        if kind is Kind.BYTES:
            return encoded
        if kind is Kind.STRING:
            return encoded.decode()
        if len(encoded) != self.size_in(encoded):
            raise ValueError(f"the field {self.name} has the wrong length")
        number = int.from_bytes(encoded) if self.is_big_endian else ordered_code.decode_int(encoded)
        if number not in (_INT64S if kind is Kind.INT64 else _TIMESTAMP_MICROS):
            raise ValueError(f"the field {self.name} is out of range")
        if not self.is_big_endian and ordered_code.encode_int(number) != encoded:
            raise ValueError(f"the field {self.name} is not in ordered code")
        return number if kind is Kind.INT64 else number * 1000

    def size_in(self, data: bytes) -> int | None:
        """The length of the field with which `data` starts, or None if only a delimiter can end it."""
        if self.type.kind in (Kind.BYTES, Kind.STRING):
            return None
        return 8 if self.is_big_endian else ordered_code.int_size(data)


class RowKeySchema(ABC):
    is_sorted = True
    """Whether row keys are sure to sort as their fields do."""

    def __init__(self, fields: Sequence[KeyField]) -> None:
        self.fields = fields

    def decode(self, row_key: bytes) -> list[Any]:
        try:
            parts = self._split(row_key)
            if len(parts) != len(self.fields):
                raise ValueError(f"it does not have {len(self.fields)} fields")
            return [field.decode(part) for field, part in zip(self.fields, parts, strict=True)]
        except ValueError as error:
            raise OutOfRange(f"The row key {row_key!r} does not match the row key schema: {error}") from None

    def span_of(self, key_range: KeyRange) -> Span:
        """A span that holds every key whose fields are in the range, and perhaps a few others."""
        prefix: list[bytes] = []
        for field, value in zip(self.fields, key_range.prefix, strict=False):
            if (encoded := field.encode(value)) is None:
                return _NOWHERE
            prefix.append(encoded)
        start, end = self._span_under(prefix) if prefix else WHOLE_TABLE
        if key_range.low and (low := self.fields[len(prefix)].encode(key_range.low.value)) is not None:
            start = self._start_from([*prefix, low])
        if key_range.high:
            high = self.fields[len(prefix)].encode(key_range.high.value)
            return _NOWHERE if high is None else (start, self._end_through([*prefix, high]))
        return start, end

    @abstractmethod
    def _split(self, row_key: bytes) -> list[bytes]: ...

    @abstractmethod
    def _span_under(self, leading: list[bytes]) -> Span:
        """The keys whose first fields are these."""

    def _start_from(self, leading: list[bytes]) -> bytes:
        return self._span_under(leading)[0]

    def _end_through(self, leading: list[bytes]) -> bytes:
        return self._span_under(leading)[1]


class _Singleton(RowKeySchema):
    def _split(self, row_key: bytes) -> list[bytes]:
        return [row_key]

    def _span_under(self, leading: list[bytes]) -> Span:
        return span_of_key(leading[0])


class _OrderedCode(RowKeySchema):
    def _split(self, row_key: bytes) -> list[bytes]:
        parts = [b"" if part == EMPTY_FIELD else ordered_code.unescape(part) for part in row_key.split(SEPARATOR)]
        if self._start_from(parts) != row_key:
            raise ValueError("it is not in ordered code")
        return parts + [b""] * (len(self.fields) - len(parts))

    def _span_under(self, leading: list[bytes]) -> Span:
        parts = [ordered_code.escape(part) or EMPTY_FIELD for part in leading]
        end = SEPARATOR.join(parts) + AFTER_FIELD
        while len(parts) > 1 and parts[-1] == EMPTY_FIELD:
            parts.pop()
        return SEPARATOR.join(parts), end


class _Delimited(RowKeySchema):
    """A field may hold bytes below the delimiter, as real keys do. "a b#" then sorts before "a#"."""

    is_sorted = False

    def __init__(self, fields: Sequence[KeyField], delimiter: bytes) -> None:
        super().__init__(fields)
        self._delimiter = delimiter

    def _split(self, row_key: bytes) -> list[bytes]:
        parts = []
        rest, found = row_key, self._delimiter
        for field in self.fields:
            if not found:
                break
            size = field.size_in(rest) or 0  # A number's bytes may happen to spell the delimiter.
            tail, found, after = rest[size:].partition(self._delimiter)
            parts.append(rest[:size] + tail)
            rest = after
        return [*parts, rest] if found else parts

    def _span_under(self, leading: list[bytes]) -> Span:
        stem = self._delimiter.join(leading)
        return span_of_key(stem) if len(leading) == len(self.fields) else span_of_prefix(stem + self._delimiter)

    def _start_from(self, leading: list[bytes]) -> bytes:
        return self._delimiter.join(leading)

    def _end_through(self, leading: list[bytes]) -> bytes:
        *prefix, high = leading
        if self.fields[len(prefix)].size_in(high) is not None:
            return self._span_under(leading)[1]
        # A field that is a prefix of `high` is smaller, yet with the delimiter after it may sort later.
        cut = next((index for index, byte in enumerate(high) if byte <= self._delimiter[0]), len(high))
        return span_of_prefix(self._delimiter.join([*prefix, high[:cut]]) + self._delimiter[:1])[1]


def check(message: Message, family_names: Iterable[str]) -> None:
    """Refuse a `Type.Struct` message that cannot be the row key schema of a table with these families."""
    taken = {"_key", "_timestamp", *family_names}
    for field in _schema_of(message).fields:
        if field.name in taken:
            raise _invalid(f"the field name {field.name!r} is reserved, or is that of a column family or another field")
        taken.add(field.name)


def parse(serialized: bytes) -> RowKeySchema:
    return _schema_of(_admin.Type.Struct.FromString(serialized))


def _schema_of(message: Message) -> RowKeySchema:
    fields = [_field_of(field) for field in message.fields]
    if not fields:
        raise _invalid("it has no fields")
    match message.encoding.WhichOneof("encoding"):
        case "singleton":
            if len(fields) > 1:
                raise _invalid("the singleton encoding takes exactly one field")
            return _Singleton(fields)
        case "ordered_code_bytes":
            return _OrderedCode(fields)
        case "delimited_bytes":
            delimiter = message.encoding.delimited_bytes.delimiter
            if not 1 <= len(delimiter) <= _MAX_DELIMITER_BYTES:
                raise _invalid(f"the delimiter must have 1 to {_MAX_DELIMITER_BYTES} bytes")
            return _Delimited(fields, delimiter)
    raise _invalid("it has no encoding")


def _field_of(message: Message) -> KeyField:
    name, kind = message.field_name, message.type.WhichOneof("kind")
    if not name:
        raise _invalid("every field needs a name")
    types = {"bytes_type": BYTES, "string_type": STRING, "int64_type": INT64, "timestamp_type": TIMESTAMP}
    if kind not in types:
        raise _invalid(f"the field {name!r} must be bytes, a string, an int64 or a timestamp")
    encoding = getattr(message.type, kind).encoding
    chosen = (encoding.unix_micros_int64 if kind == "timestamp_type" else encoding).WhichOneof("encoding")
    if chosen is None:
        raise _invalid(f"the field {name!r} has no encoding")
    return KeyField(name, types[kind], chosen == "big_endian_bytes")


def _invalid(cause: str) -> InvalidArgument:
    return InvalidArgument(f"Invalid row_key_schema: {cause}.")
