"""Accumulators that wrap another, to give it a modifier of its call."""

from typing import Any

from placemat.runtime.errors import OutOfRange
from placemat.sql.functions.signatures import Accumulator, Implementation
from placemat.sql.types import Type
from placemat.sql.values.keys import grouping_key


def distinctly(inner: Accumulator, type_: Type) -> Accumulator:
    """Skip the rows whose first argument is a repeat."""
    key = grouping_key(type_) or (lambda value: value)

    def step(state: tuple[set[Any], Any], *row: Any) -> tuple[set[Any], Any]:
        seen, folded = state
        if key(row[0]) in seen:
            return state
        seen.add(key(row[0]))
        return seen, inner.step(folded, *row)

    return Accumulator(lambda: (set(), inner.start()), step, lambda state: inner.finish(state[1]), inner.skips_nulls)


def safely(inner: Accumulator) -> Accumulator:
    """`SAFE.`: a group whose aggregate fails gives NULL."""
    failed = object()

    def guard(function: Implementation, fallback: Any) -> Implementation:
        def guarded(*values: Any) -> Any:
            try:
                return fallback if any(value is failed for value in values) else function(*values)
            except OutOfRange:
                return fallback

        return guarded

    merge = inner.merge and guard(inner.merge, failed)
    return Accumulator(
        inner.start, guard(inner.step, failed), guard(inner.finish, None), inner.skips_nulls, None, merge
    )
