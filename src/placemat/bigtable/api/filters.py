"""From a RowFilter to a filter that can run, with the service's checks.

It is read straight from its bytes. A conditional write mostly compares a value of its own, so its filter is new.
"""

import re
import struct
from functools import lru_cache
from random import Random
from typing import Final, final

import re2
from mypy_extensions import i64

from placemat.bigtable.rows import filters
from placemat.bigtable.rows.filters import Filter, Matcher
from placemat.rpc.messages import Message
from placemat.runtime.errors import InvalidArgument
from placemat.runtime.wire import FIXED64, LENGTH_DELIMITED, VARINT, Reader
from placemat.storage.keys import successor
from placemat.storage.store import UNLIMITED

MAX_FILTER_BYTES: Final = 20_480
MAX_FILTER_DEPTH: Final = 20

# The fields of a RowFilter's oneof, by their tags.
_KINDS: Final = {
    1 << 3 | LENGTH_DELIMITED: "chain",
    2 << 3 | LENGTH_DELIMITED: "interleave",
    3 << 3 | LENGTH_DELIMITED: "condition",
    4 << 3 | LENGTH_DELIMITED: "row_key_regex_filter",
    5 << 3 | LENGTH_DELIMITED: "family_name_regex_filter",
    6 << 3 | LENGTH_DELIMITED: "column_qualifier_regex_filter",
    7 << 3 | LENGTH_DELIMITED: "column_range_filter",
    8 << 3 | LENGTH_DELIMITED: "timestamp_range_filter",
    9 << 3 | LENGTH_DELIMITED: "value_regex_filter",
    10 << 3 | VARINT: "cells_per_row_offset_filter",
    11 << 3 | VARINT: "cells_per_row_limit_filter",
    12 << 3 | VARINT: "cells_per_column_limit_filter",
    13 << 3 | VARINT: "strip_value_transformer",
    14 << 3 | FIXED64: "row_sample_filter",
    15 << 3 | LENGTH_DELIMITED: "value_range_filter",
    16 << 3 | VARINT: "sink",
    17 << 3 | VARINT: "pass_all_filter",
    18 << 3 | VARINT: "block_all_filter",
    19 << 3 | LENGTH_DELIMITED: "apply_label_transformer",
    20 << 3 | LENGTH_DELIMITED: "value_bitmask_filter",
}
_MESSAGE_KINDS: Final = frozenset(
    {
        "chain",
        "interleave",
        "condition",
        "column_range_filter",
        "timestamp_range_filter",
        "value_range_filter",
        "value_bitmask_filter",
    }
)
# The first of a range's four fields: start closed, start open, end closed, end open.
_FIRST_BOUND_FIELD: Final = {"value": 1, "qualifier": 2}

_CACHED_FILTERS: Final = 256
_LABEL: Final = re.compile(rb"[a-z0-9-]{1,15}")
# Clients ask for an exact value by escaping it. Comparing bytes is many times faster than a call into RE2.
_ESCAPED_LITERAL: Final = re.compile(rb"(?:[^\\.+*?()|\[\]{}^$]++|\\[^0-9A-Za-z\x80-\xff])*+", re.DOTALL)
_ESCAPE: Final = re.compile(rb"\\(.)", re.DOTALL)

_RE2_OPTIONS: Final = re2.Options()
_RE2_OPTIONS.encoding = re2.Options.Encoding.LATIN1
_RE2_OPTIONS.log_errors = False
_RE2_OPTIONS.never_capture = True


@final
class CompiledFilter:
    def __init__(self, row_filter: Filter, families: list[str]) -> None:
        self.filter = row_filter
        self.families = families
        """Those that it names outright, which must exist."""


class FilterCompiler:
    """Applications send the same few filters again and again, so the latest are kept."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._compile_cached = lru_cache(_CACHED_FILTERS)(self._compile)

    def compile(self, row_filter: Message) -> CompiledFilter:
        return self.compile_serialized(row_filter.SerializeToString())

    def compile_serialized(self, serialized: bytes) -> CompiledFilter:
        if len(serialized) > MAX_FILTER_BYTES:
            raise InvalidArgument(f"The row filter is {len(serialized)} bytes, over the limit of {MAX_FILTER_BYTES}.")
        return self._compile_cached(serialized)

    def _compile(self, serialized: bytes) -> CompiledFilter:
        translation = _Translation(self._random)
        return CompiledFilter(translation.filter(serialized, 1), translation.families)


@final
class _Translation:
    def __init__(self, random: Random) -> None:
        self.families: list[str] = []
        self._random = random
        self._labels = 0
        self._sinks = 0

    def filter(self, data: bytes, depth: int) -> Filter:
        if depth > MAX_FILTER_DEPTH:
            raise InvalidArgument(f"The row filter is nested more than {MAX_FILTER_DEPTH} deep.")
        kind, argument = "", b""
        number: int | None = None
        reader = Reader(data)
        end: i64 = len(data)
        while reader.position < end:
            tag = reader.varint(end)
            start, found = reader.position, _KINDS.get(tag)
            if found is None:
                reader.skip(tag, end)
                continue
            # Of several fields in a oneof, the last counts. The pieces of a message that is sent twice merge.
            earlier = argument if found == kind and kind in _MESSAGE_KINDS else b""
            kind, number = found, None
            if tag & 7 == VARINT:
                number = reader.varint(end)
            elif tag & 7 == LENGTH_DELIMITED:
                argument = earlier + reader.blob(end)
            else:
                reader.skip(tag, end)
                argument = data[start : reader.position]
        if number is not None:
            return self._of_number(kind, number)
        if kind == "chain" or kind == "interleave":
            return self._combination(kind, _repeated(argument, 1), depth)
        return self._condition(argument, depth) if kind == "condition" else self._of_bytes(kind, argument)

    def _combination(self, kind: str, messages: list[bytes], depth: int) -> Filter:
        if len(messages) < 2:
            raise InvalidArgument(f"A filter's {kind} must contain at least two RowFilters.")
        members = []
        labelling_members = 0
        for message in messages:
            labels_before = self._labels
            members.append(self.filter(message, depth + 1))
            labelling_members += self._labels > labels_before
        if kind == "interleave":
            return filters.Interleave(members)
        if labelling_members > 1:
            raise InvalidArgument("Only one member of a filter's chain may contain apply_label_transformer.")
        return filters.Chain(members)

    def _condition(self, condition: bytes, depth: int) -> Filter:
        sinks_before = self._sinks
        predicate = self.filter(b"".join(_repeated(condition, 1)), depth + 1)
        if_true, if_false = self._branch(_repeated(condition, 2), depth), self._branch(_repeated(condition, 3), depth)
        if self._sinks > sinks_before:
            raise InvalidArgument("A sink cannot be used inside a condition filter.")
        return filters.Condition(predicate, if_true, if_false)

    def _branch(self, pieces: list[bytes], depth: int) -> Filter:
        return self.filter(b"".join(pieces), depth + 1) if pieces else filters.BlockAll()

    def _of_number(self, kind: str, number: int) -> Filter:
        if kind.startswith("cells_"):  # Of an int32's varint, protobuf keeps the low bits.
            number = (number + (1 << 31)) % (1 << 32) - (1 << 31)
        match kind:
            case "cells_per_row_offset_filter":
                _require(number >= 0, kind, "must not be negative")
                return filters.RowSlice(number, UNLIMITED)
            case "cells_per_row_limit_filter":
                _require(number > 0, kind, "must be above 0")
                return filters.RowSlice(0, number)
            case "cells_per_column_limit_filter":
                _require(number > 0, kind, "must be above 0")
                return filters.NewestVersions(number)
        if not number:
            raise InvalidArgument(f"{kind} must be true if it is set.")
        match kind:
            case "block_all_filter":
                return filters.BlockAll()
            case "sink":
                self._sinks += 1
                return filters.Sink()
            case "strip_value_transformer":
                return filters.StripValue()
        return Filter()

    def _of_bytes(self, kind: str, argument: bytes) -> Filter:
        match kind:
            case "value_regex_filter":
                return filters.ValueMatch(_matcher(kind, argument))
            case "value_range_filter":
                start, end = _bounds(argument, _FIRST_BOUND_FIELD["value"])
                return filters.ValueRange(start, end)
            case "family_name_regex_filter":
                _require(b":" not in argument, kind, "must not contain ':'")
                return filters.NameMatch(_matcher(kind, argument), on_family=True)
            case "column_qualifier_regex_filter":
                return filters.NameMatch(_matcher(kind, argument), on_family=False, only_qualifier=literal_of(argument))
            case "column_range_filter":
                family = _last(argument, 1)
                self.families.append(family.decode("utf-8", "replace"))
                start, end = _bounds(argument, _FIRST_BOUND_FIELD["qualifier"])
                return filters.ColumnRange(family, start, end)
            case "timestamp_range_filter":
                return _time_range(argument)
            case "row_key_regex_filter":
                _require(argument != b"", kind, "must not be empty")
                return filters.WholeRow(_matcher(kind, argument))
            case "row_sample_filter":
                share: float = struct.unpack("<d", argument)[0]
                _require(0 < share < 1, kind, "must be between 0 and 1, exclusive")
                return _sample(self._random, share)
            case "value_bitmask_filter":
                return _bitmask(_last(argument, 1))
            case "apply_label_transformer":
                _require(_LABEL.fullmatch(argument) is not None, kind, f"must match {_LABEL.pattern.decode()}")
                self._labels += 1
                return filters.Label(argument)
        return Filter()


def _sample(random: Random, share: float) -> Filter:
    return filters.WholeRow(lambda row_key: random.random() < share)


def _bitmask(bits: bytes) -> Filter:
    mask = int.from_bytes(bits, "big")
    return filters.ValueMatch(lambda value: len(value) == len(bits) and int.from_bytes(value, "big") & mask == mask)


def _time_range(data: bytes) -> Filter:
    start: i64 = 0
    stop: i64 = 0
    reader = Reader(data)
    end: i64 = len(data)
    while reader.position < end:
        tag = reader.varint(end)
        if tag == 1 << 3 | VARINT:
            start = reader.varint(end)
        elif tag == 2 << 3 | VARINT:
            stop = reader.varint(end)
        else:
            reader.skip(tag, end)
    if stop and stop < start:
        raise InvalidArgument(f"The timestamp_range_filter from {start} to {stop} is inverted.")
    return filters.TimeRange(start, stop)


def _repeated(data: bytes, field: i64) -> list[bytes]:
    found: list[bytes] = []
    reader = Reader(data)
    end: i64 = len(data)
    while reader.position < end:
        tag = reader.varint(end)
        if tag == field << 3 | LENGTH_DELIMITED:
            found.append(reader.blob(end))
        else:
            reader.skip(tag, end)
    return found


def _last(data: bytes, field: i64) -> bytes:
    found = _repeated(data, field)
    return found[-1] if found else b""


def _bounds(data: bytes, first_field: i64) -> tuple[bytes, bytes | None]:
    start = b""
    stop: bytes | None = None
    reader = Reader(data)
    end: i64 = len(data)
    while reader.position < end:
        tag = reader.varint(end)
        place = (tag >> 3) - first_field
        if tag & 7 != LENGTH_DELIMITED or not 0 <= place < 4:
            reader.skip(tag, end)
        elif place < 2:
            start = successor(reader.blob(end)) if place == 1 else reader.blob(end)
        else:
            stop = successor(reader.blob(end)) if place == 2 else reader.blob(end)
    return start, stop


def half_open(bounds: Message, noun: str) -> tuple[bytes, bytes | None]:
    """Turn a range of values or of qualifiers into an included start and an excluded end, if any."""
    return _bounds(bounds.SerializeToString(), _FIRST_BOUND_FIELD[noun])


def literal_of(pattern: bytes) -> bytes | None:
    """The only text that a regular expression matches, if it is no more than that text with escapes."""
    if not _ESCAPED_LITERAL.fullmatch(pattern):
        return None
    return _ESCAPE.sub(rb"\1", pattern) if b"\\" in pattern else pattern


def _require(holds: bool, field: str, rule: str) -> None:
    if not holds:
        raise InvalidArgument(f"Error in field '{field}': it {rule}.")


def _matcher(field: str, pattern: bytes) -> Matcher:
    if (literal := literal_of(pattern)) is not None:
        return literal.__eq__
    try:
        regex = re2.compile(pattern, _RE2_OPTIONS)
    except re2.error as error:
        raise InvalidArgument(f"Error in field '{field}': {error.args[0].decode('latin-1')}") from None
    return lambda text: regex.fullmatch(text) is not None
