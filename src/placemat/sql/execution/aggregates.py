"""The modifiers of an aggregate call, which choose and order the rows that its function sees."""

from collections.abc import Sequence
from typing import Any

from placemat.sql.analysis.typed import Aggregation, Slot, SortKey
from placemat.sql.catalog import Row
from placemat.sql.execution.memory import SAMPLE_EVERY, check_entries
from placemat.sql.execution.operators import Ordering, sort_rows
from placemat.sql.functions.signatures import Accumulator
from placemat.sql.types import Kind
from placemat.sql.values.keys import float_rank, grouping_key, sort_key


def orderings(keys: Sequence[SortKey], layout: Sequence[Slot]) -> list[Ordering]:
    floats = (Kind.FLOAT32, Kind.FLOAT64)
    return [
        Ordering(
            layout.index(key.slot),
            key.descending,
            key.nulls_first,
            key.slot.type.kind in floats and not key.nan_is_greatest,
            sort_key(key.slot.type)
            if key.slot.type.kind is Kind.ARRAY
            else float_rank
            if key.nan_is_greatest
            else None,
        )
        for key in keys
    ]


def with_modifiers(call: Aggregation) -> tuple[Accumulator, tuple[Slot, ...]]:
    """Return an accumulator that does all the call asks, and the slots that are its arguments."""
    inner = call.accumulator
    if not call.modifiers:
        return inner, call.arguments
    having = [call.having] if call.having else []
    layout = (*call.arguments, *[key.slot for key in (*call.order, *having)], *filter(None, [call.limit]))
    skips_nulls = bool(call.arguments) and (inner.skips_nulls or call.ignore_nulls)
    identity = (grouping_key(call.arguments[0].type) if call.distinct else None) or (lambda value: value)
    order, extreme = orderings(call.order, layout), orderings(having, layout)

    def collect(rows: dict[Any, Row], *row: Any) -> dict[Any, Row]:
        # Repeats are dropped at once, unless HAVING may yet prefer one of them.
        rows.setdefault(identity(row[0]) if call.distinct and not having else len(rows), row)
        if not len(rows) % SAMPLE_EVERY:
            check_entries(rows, row, call.name)
        return rows

    def finish(collected: dict[Any, Row]) -> Any:
        rows = list(collected.values())
        if rows and having:
            at = extreme[0].position
            best = sort_rows(rows, extreme)[0][at]
            # As in MIN and MAX a NaN wins, and then it equals no row.
            best = None if any(row[at] != row[at] for row in rows) else best
            rows = [row for row in rows if best is not None and row[at] == best]
            rows = list({identity(row[0]): row for row in rows}.values()) if call.distinct else rows
        rows = sort_rows([row for row in rows if not (skips_nulls and row[0] is None)], order)
        state = inner.start()
        for row in rows[: rows[0][-1]] if rows and call.limit else rows:
            state = inner.step(state, *row[: len(call.arguments)])
        return inner.finish(state)

    return Accumulator(dict, collect, finish, skips_nulls=False), layout
