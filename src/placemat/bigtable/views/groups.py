"""The groups of an aggregating view: what source rows feed them, and the entry that each comes to."""

from typing import TYPE_CHECKING, Any, Final

import msgspec

from placemat.bigtable.views import accumulators, sketches
from placemat.bigtable.views.accumulators import Accumulator, Changes, Members
from placemat.bigtable.views.entries import ROW_ERRORS, Entries
from placemat.bigtable.views.layout import ENTRIES, GROUPS, MEMBERS, SKIPPED, Totals, cause_value
from placemat.runtime import fibers
from placemat.runtime.errors import InvalidArgument
from placemat.sql.types import Kind
from placemat.storage import keys
from placemat.storage.store import Batch, Store

if TYPE_CHECKING:
    from placemat.sql.execution.views import Aggregate, Grouping

Feeds = dict[bytes, list[tuple[bytes, int]]]
"""By the key of a group's totals, what source rows have added to it (1) or taken from it (-1)."""

_GROUPS_PER_READ: Final = 64

_ENCODE: Final = msgspec.msgpack.Encoder().encode
_DECODE: Final = msgspec.msgpack.Decoder().decode


class Groups:
    """A group's record holds its number of source rows, its aggregates' states, and the key and size of its entry."""

    def __init__(self, grouping: "Grouping", entries: Entries) -> None:
        self._finish = grouping.finish
        self._entries = entries
        self._accumulators = [_accumulator(aggregate) for aggregate in grouping.aggregates]
        outputs = [key.output for key in grouping.keys]
        self._key_places = [outputs.index(column) for column in entries.shape.key_columns]
        self._clause_places = [self._key_places.index(place) for place in range(len(outputs))]

    def feeds(self, results: list[tuple[Any, ...]]) -> dict[bytes, bytes]:
        """Encode what one source row gives each group: an input for each aggregate, for each time that it counts."""
        inputs: dict[bytes, list[Any]] = {}
        for key, arguments in results:
            values = inputs.setdefault(self._entries.key_of(GROUPS, [key[place] for place in self._key_places]), [])
            for index, accumulator in enumerate(self._accumulators):
                values.append(accumulator.input_of(arguments[index]))
        return {group: keys.encode(values) for group, values in inputs.items()}

    def apply(self, feeds: Feeds, store: Store, batch: Batch, totals: Totals) -> None:
        groups = list(feeds)
        for start in range(0, len(groups), _GROUPS_PER_READ):
            some = groups[start : start + _GROUPS_PER_READ]
            for index, stored in enumerate(store.get_many(some)):
                self._update(some[index], stored, feeds[some[index]], store, batch, totals)
            fibers.checkpoint()

    def _update(
        self,
        group: bytes,
        stored: bytes | None,
        feeds: list[tuple[bytes, int]],
        store: Store,
        batch: Batch,
        totals: Totals,
    ) -> None:
        width = len(self._accumulators)
        record: list[Any] = [0, [None] * width, b"", 0] if stored is None else _DECODE(stored)
        row_count: int = record[0]
        states: list[Any] = record[1]
        if record[2]:
            batch.delete(record[2])
            totals.count(record[2], record[3], -1)

        changes: list[Changes] = [[] for _ in range(width)]
        for feed, sign in feeds:
            row_count += sign
            for place, value in enumerate(keys.decode(feed)):
                if value is not None:
                    changes[place % width].append((value, sign))
        for index, accumulator in enumerate(self._accumulators):
            if changes[index]:
                members = Members(store, MEMBERS + group[1:] + keys.encode_part(index), batch)
                states[index] = accumulator.update(states[index], changes[index], members)
        if row_count == 0:
            batch.delete(group)
            return

        key, entry = self._outcome(group, states)
        if key:
            batch.put(key, entry)
            totals.count(key, len(entry), 1)
        batch.put(group, _ENCODE([row_count, states, key, len(entry)]))

    def _outcome(self, group: bytes, states: list[Any]) -> tuple[bytes, bytes]:
        """A group's entry, or the record of why it is left out, or an empty key if it just has none."""
        shape = self._entries.shape
        key = shape.key_values(group)
        try:
            results = [accumulator.result(states[index]) for index, accumulator in enumerate(self._accumulators)]
            output = self._finish(tuple([key[place] for place in self._clause_places]), tuple(results))
            if output is None or (shape.value_columns and all(output[at] is None for at in shape.value_columns)):
                return b"", b""
            return ENTRIES + group[1:], self._entries.value_of(output)
        except ROW_ERRORS as error:
            cause = f"The group ({', '.join(map(repr, key))}) is left out: {error.message}"
            return SKIPPED + keys.encode([group[1:-2], True]), cause_value(cause)


def _accumulator(aggregate: "Aggregate") -> Accumulator:
    name = aggregate.name
    if aggregate.modifiers:
        raise InvalidArgument(f"An aggregate in a materialized view cannot use {aggregate.modifiers[0]} {aggregate.at}")
    if name == "COUNT":
        return accumulators.Count()
    if name in ("BIT_AND", "BIT_OR", "BIT_XOR"):
        return accumulators.Bitwise(name)
    if name == "HLL_COUNT.INIT":
        return sketches.NewSketches(False)
    if name in ("HLL_COUNT.MERGE", "HLL_COUNT.MERGE_PARTIAL"):
        return sketches.Sketches(name == "HLL_COUNT.MERGE")
    if name not in ("SUM", "AVG", "MIN", "MAX", "ANY_VALUE"):
        raise InvalidArgument(f"A materialized view cannot use the aggregate {name} {aggregate.at}")
    argument = aggregate.argument_types[0]
    if argument.contains(Kind.ARRAY, Kind.STRUCT, Kind.NUMERIC):
        raise InvalidArgument(f"A materialized view cannot use {name} of {argument} {aggregate.at}")
    if name in ("SUM", "AVG"):
        averages = name == "AVG"
        return accumulators.IntegerSum(averages) if argument.kind is Kind.INT64 else accumulators.FloatSum(averages)
    return accumulators.AnyMap(False) if argument.kind is Kind.MAP else accumulators.Extreme(name == "MAX")
