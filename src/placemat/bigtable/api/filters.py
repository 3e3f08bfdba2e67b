"""From a RowFilter message to a filter that can run, with the service's checks."""

import re
from functools import lru_cache
from random import Random

import re2
from msgspec import Struct

from placemat.bigtable.rows import filters
from placemat.bigtable.rows.filters import Filter, Matcher
from placemat.rpc.messages import Message, Package
from placemat.runtime.errors import InvalidArgument, Unimplemented
from placemat.storage.keys import successor
from placemat.storage.store import UNLIMITED

bigtable = Package("google.bigtable.v2")

MAX_FILTER_BYTES = 20_480
MAX_FILTER_DEPTH = 20

_CACHED_FILTERS = 256
_LABEL = re.compile(r"[a-z0-9-]{1,15}")
# Clients ask for an exact value by escaping it. Comparing bytes is many times faster than a call into RE2.
_ESCAPED_LITERAL = re.compile(rb"(?:[^\\.+*?()|\[\]{}^$]|\\[^0-9A-Za-z\x80-\xff])*", re.DOTALL)
_ESCAPE = re.compile(rb"\\(.)", re.DOTALL)

_RE2_OPTIONS = re2.Options()
_RE2_OPTIONS.encoding = re2.Options.Encoding.LATIN1
_RE2_OPTIONS.log_errors = False
_RE2_OPTIONS.never_capture = True


class CompiledFilter(Struct, frozen=True):
    filter: Filter
    families: list[str]
    """Those that it names outright, which must exist."""


class FilterCompiler:
    """Applications send the same few filters again and again, so the latest are kept."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._compile_cached = lru_cache(_CACHED_FILTERS)(self._compile)

    def compile(self, row_filter: Message) -> CompiledFilter:
        serialized = row_filter.SerializeToString()
        if len(serialized) > MAX_FILTER_BYTES:
            raise InvalidArgument(f"The row filter is {len(serialized)} bytes, over the limit of {MAX_FILTER_BYTES}.")
        return self._compile_cached(serialized)

    def _compile(self, serialized: bytes) -> CompiledFilter:
        translation = _Translation(self._random)
        return CompiledFilter(translation.filter(bigtable.RowFilter.FromString(serialized), 1), translation.families)


class _Translation:
    def __init__(self, random: Random) -> None:
        self.families: list[str] = []
        self._random = random
        self._labels = 0
        self._sinks = 0

    def filter(self, message: Message, depth: int) -> Filter:
        if depth > MAX_FILTER_DEPTH:
            raise InvalidArgument(f"The row filter is nested more than {MAX_FILTER_DEPTH} deep.")
        kind = message.WhichOneof("filter")
        if kind is None:
            return Filter()
        argument = getattr(message, kind)
        if argument is False:
            raise InvalidArgument(f"{kind} must be true if it is set.")
        if kind in ("chain", "interleave"):
            return self._combination(kind, argument.filters, depth)
        return self._condition(argument, depth) if kind == "condition" else self._simple(kind, argument)

    def _combination(self, kind: str, messages: list[Message], depth: int) -> Filter:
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

    def _condition(self, condition: Message, depth: int) -> Filter:
        sinks_before = self._sinks
        predicate = self.filter(condition.predicate_filter, depth + 1)
        if_true, if_false = (
            self.filter(getattr(condition, branch), depth + 1) if condition.HasField(branch) else filters.BlockAll()
            for branch in ("true_filter", "false_filter")
        )
        if self._sinks > sinks_before:
            raise InvalidArgument("A sink cannot be used inside a condition filter.")
        return filters.Condition(predicate, if_true, if_false)

    def _simple(self, kind: str, argument: Message) -> Filter:
        match kind:
            case "pass_all_filter":
                return Filter()
            case "block_all_filter":
                return filters.BlockAll()
            case "sink":
                self._sinks += 1
                return filters.Sink()
            case "row_key_regex_filter":
                _require(argument != b"", kind, "must not be empty")
                return filters.WholeRow(_matcher(kind, argument))
            case "row_sample_filter":
                _require(0 < argument < 1, kind, "must be between 0 and 1, exclusive")
                return filters.WholeRow(lambda row_key: self._random.random() < argument)
            case "family_name_regex_filter":
                _require(":" not in argument, kind, "must not contain ':'")
                return filters.NameMatch(_matcher(kind, argument.encode()), on_family=True)
            case "column_qualifier_regex_filter":
                return filters.NameMatch(_matcher(kind, argument), on_family=False, only_qualifier=literal_of(argument))
            case "column_range_filter":
                self.families.append(argument.family_name)
                return filters.ColumnRange(argument.family_name.encode(), *half_open(argument, "qualifier"))
            case "timestamp_range_filter":
                start, end = argument.start_timestamp_micros, argument.end_timestamp_micros
                if end and end < start:
                    raise InvalidArgument(f"The timestamp_range_filter from {start} to {end} is inverted.")
                return filters.TimeRange(start, end)
            case "value_regex_filter":
                return filters.ValueMatch(_matcher(kind, argument))
            case "value_range_filter":
                return filters.ValueRange(*half_open(argument, "value"))
            case "value_bitmask_filter":
                length, mask = len(argument.mask), int.from_bytes(argument.mask)
                return filters.ValueMatch(lambda value: len(value) == length and int.from_bytes(value) & mask == mask)
            case "cells_per_row_offset_filter":
                _require(argument >= 0, kind, "must not be negative")
                return filters.RowSlice(argument, UNLIMITED)
            case "cells_per_row_limit_filter":
                _require(argument > 0, kind, "must be above 0")
                return filters.RowSlice(0, argument)
            case "cells_per_column_limit_filter":
                _require(argument > 0, kind, "must be above 0")
                return filters.NewestVersions(argument)
            case "strip_value_transformer":
                return filters.StripValue()
            case "apply_label_transformer":
                _require(_LABEL.fullmatch(argument) is not None, kind, f"must match {_LABEL.pattern}")
                self._labels += 1
                return filters.Label(argument.encode())
        raise Unimplemented(f"The filter {kind} is not implemented.")


def half_open(bounds: Message, noun: str) -> tuple[bytes, bytes | None]:
    """Turn the `start_<noun>_closed` fields and their like into an included start and an excluded end, if any."""
    start_field, end_field = bounds.WhichOneof(f"start_{noun}"), bounds.WhichOneof(f"end_{noun}")
    start = b"" if start_field is None else getattr(bounds, start_field)
    end = None if end_field is None else getattr(bounds, end_field)
    return (
        successor(start) if start_field == f"start_{noun}_open" else start,
        successor(end) if end is not None and end_field == f"end_{noun}_closed" else end,
    )


def literal_of(pattern: bytes) -> bytes | None:
    """The only text that a regular expression matches, if it is no more than that text with escapes."""
    return _ESCAPE.sub(rb"\1", pattern) if _ESCAPED_LITERAL.fullmatch(pattern) else None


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
