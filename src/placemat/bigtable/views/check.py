"""Checking a view: building it a second time from its source, and comparing the two.

The second copy goes through a buffer into a scratch part of the store, so memory is bounded. Writes carry on meanwhile.
The view is held still, and a row that has changed since its place in the log counts as the view last saw it.
"""

from collections.abc import Iterator
from contextlib import suppress
from heapq import merge
from itertools import chain, groupby

from placemat.bigtable.rows.layout import END_OF_TABLE, Span, merged
from placemat.bigtable.views import copy as copies
from placemat.bigtable.views.buffer import Buffer
from placemat.bigtable.views.copy import Copy
from placemat.bigtable.views.definition import Contribution, Definition
from placemat.bigtable.views.layout import ENTRIES, EXPIRIES, SECOND_COPY, SKIPPED, Totals
from placemat.bigtable.views.refresh import DECODE_CONTRIBUTION, Refresh, leading_rows
from placemat.rpc.control_requests import Checked
from placemat.runtime import fibers
from placemat.storage import keys
from placemat.storage.store import delete_gradually, pages

_DIFFERENCES_SHOWN = 10
_MAX_DESCRIPTION_CHARACTERS = 300
_ROWS_PER_RUN = 64
_MAX_CHANGED_ROWS = 1_000_000


class _TooFarBehindError(Exception):
    pass


def check(subject: str, definition: Definition, copy: Copy) -> Checked:
    while True:
        copy.settle()
        with copy.working:
            if copy.upkeep.position is not None and not copy.upkeep.is_scanning:
                with suppress(_TooFarBehindError):
                    return _check_still(subject, definition, copy, copy.upkeep.position)
            elif copy.is_running and not copy.is_paused:
                continue
            return Checked(f"{subject} (not checked: it is too far behind its table)", 0, 0, [])


def _check_still(subject: str, definition: Definition, copy: Copy, position: int) -> Checked:
    store, prefix = copy.replica.store, copy.prefix + SECOND_COPY
    delete_gradually(store, prefix, keys.prefix_end(prefix))  # What an interrupted check left.
    second = Buffer(store, prefix)
    _rebuild(definition, copy, _LaterChanges(copy, position), second)
    count, shown = 0, []
    for difference in _differences(definition, copy.buffer, second):
        count += 1
        if count <= _DIFFERENCES_SHOWN:
            shown.append(difference[:_MAX_DESCRIPTION_CHARACTERS])
    rows = Totals(second).rows
    delete_gradually(store, prefix, keys.prefix_end(prefix))
    return Checked(f"{subject} (paused, so checked as of its pause)" if copy.is_paused else subject, rows, count, shown)


class _LaterChanges:
    def __init__(self, copy: Copy, position: int) -> None:
        self._log = copy.replica.log
        self._writer = copy.replica.writer
        self._position = position
        self._row_keys: set[bytes] = set()
        self._dropped: list[Span] = []

    def include(self, row_key: bytes) -> bool:
        if not self._logged(row_key):
            self._writer.wait_for_earlier_writes()  # A commit's rows can be read a moment before its record can.
        return self._logged(row_key)

    def _logged(self, row_key: bytes) -> bool:
        while changes := self._log.read_after(self._position):
            self._position = changes[-1].position
            self._row_keys.update(chain.from_iterable(change.row_keys for change in changes))
            self._dropped = merged(self._dropped + [change.dropped for change in changes if change.dropped])
            if len(self._row_keys) > _MAX_CHANGED_ROWS:
                raise _TooFarBehindError
        return row_key in self._row_keys or any(start <= row_key < end for start, end in self._dropped)


def _rebuild(definition: Definition, copy: Copy, later: _LaterChanges, second: Buffer) -> None:
    replica = copy.replica
    retention, start = replica.retention, b""
    while start != END_OF_TABLE:
        now_micros = replica.clock.now_micros()
        refresh = Refresh(definition, replica.rows, second, retention, now_micros)
        page, start = leading_rows(replica.rows, (start, END_OF_TABLE), copy.buffer)
        for offset in range(0, len(page.row_keys), _ROWS_PER_RUN):
            some = slice(offset, offset + _ROWS_PER_RUN)
            fresh = refresh.evaluate(page.row_keys[some], page.stored[some])
            for row_key, recorded, contribution in zip(page.row_keys[some], page.recorded[some], fresh, strict=True):
                held = DECODE_CONTRIBUTION(recorded) if recorded else []
                is_excused = held != contribution and (_has_aged(held, now_micros) or later.include(row_key))
                refresh.replace(row_key, None, held if is_excused else contribution)
            fibers.checkpoint()
        refresh.commit()
        if second.size_bytes > copies.MAX_BUFFERED_BYTES:
            second.freeze(replica.store.commit)
            second.drain()
            second.runs.merge()


def _has_aged(contribution: Contribution, now_micros: int) -> bool:
    return any(key.startswith(EXPIRIES) and keys.decode_part(key, 1)[0] <= now_micros for key in contribution[::2])


def _differences(definition: Definition, held: Buffer, expected: Buffer) -> Iterator[str]:
    for section in (ENTRIES, SKIPPED):
        both = merge(_entries(held, section, 0), _entries(expected, section, 1))
        for key, found in groupby(both, lambda entry: entry[0]):
            values = {side: value for _, side, value in found}
            if values.get(0) != values.get(1):
                has, should_have = (_describe(definition, key, values.get(side)) for side in (0, 1))
                yield f"It has {has}, where its source gives {should_have}."
    counted, expected_count = [(t.rows, t.size_bytes, t.skipped_rows) for t in (Totals(held), Totals(expected))]
    if counted != expected_count:
        yield f"It counts {counted} rows, bytes and skipped rows, where its source gives {expected_count}."


def _entries(buffer: Buffer, section: bytes, side: int) -> Iterator[tuple[bytes, int, bytes]]:
    for entries in pages(buffer, section, keys.prefix_end(section)):
        for key, value in entries:
            yield key, side, value


def _describe(definition: Definition, key: bytes, value: bytes | None) -> str:
    if value is None:
        return "nothing"
    if key.startswith(SKIPPED):
        return f"{keys.decode_part(key, 1)[0]!r} as skipped ({value.decode()})"
    return f"the row {definition.entries.shape.decode([(key, value)], True, True)[0]!r}"
