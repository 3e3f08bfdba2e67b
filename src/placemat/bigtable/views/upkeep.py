"""The steps that keep one copy of a view in line with its replica. Four things say which source rows to refresh:

    the backfill        every row, in order. What happens to those that it has yet to reach does not matter.
    the change log      rows that were written, swept or dropped
    the expiry queue    rows with a cell that has aged out, which no write announces
    a rescan            every row again: after the copy has let go of the log, or when a rule has shortened the life of
                        cells, as the times in the queue are then too late

Rows that were written mostly come by `Handover`, in the order of the log. Everything else reads the table as it is by
then, which may be ahead of that. Refreshing a row from an earlier state does no lasting harm, as the later one follows.

The log is followed before any scan starts, so whatever a scan misses is in the log. A scan's place is committed to the
buffer with the last of the work that it covers, and the log's is saved with the buffer.
"""

from bisect import bisect_left
from collections.abc import Callable
from itertools import chain

import msgspec
from msgspec.structs import replace

from placemat.bigtable.changelog import Change
from placemat.bigtable.handover import Handover, Written
from placemat.bigtable.replica import Replica
from placemat.bigtable.rows.layout import END_OF_TABLE, merged
from placemat.bigtable.views.buffer import Buffer
from placemat.bigtable.views.definition import Definition
from placemat.bigtable.views.layout import EXPIRIES, PROGRESS
from placemat.bigtable.views.refresh import Refresh, leading_rows
from placemat.storage import keys
from placemat.storage.store import Batch, pages

_ROWS_PER_STEP = 4096
_UNKNOWN = 0  # As the time of the next expiry, it is always due.


class Progress(msgspec.Struct, frozen=True):
    filled_to: bytes = b""
    """The backfill has covered the source row keys below this one."""
    rows_filled: int = 0
    rescan_from: bytes | None = None
    age_terms: list[tuple[bytes, int, int]] = []
    """The rules on which the expiry queue is built, once any rescan is over."""

    @property
    def is_filled(self) -> bool:
        return self.filled_to == END_OF_TABLE


class Upkeep:
    """`make_room` is called after each step, when the buffer is fit to be saved."""

    def __init__(
        self,
        definition: Definition,
        replica: Replica,
        buffer: Buffer,
        follower: str,
        handover: Handover,
        make_room: Callable[[], None],
    ) -> None:
        stored = buffer.get(PROGRESS)
        self.progress = Progress() if stored is None else msgspec.msgpack.decode(stored, type=Progress)
        self._position = replica.log.cursor(follower)
        self.next_expiry_micros: int | None = _UNKNOWN
        """Nothing in the queue is earlier."""
        self._definition = definition
        self._replica = replica
        self._buffer = buffer
        self._follower = follower
        self._handover = handover
        self._make_room = make_room
        self._last_seen = 0
        """The buffer reflects no change after this position, even in part."""
        self._note_table_read()

    @property
    def position(self) -> int | None:
        """The last change that the buffer reflects, or None if the log is not being followed."""
        return None if self._replica.log.cursor(self._follower) is None else self._position

    @property
    def is_scanning(self) -> bool:
        """Whether some rows may be out of date for a reason that neither the log nor the queue shows."""
        progress = self.progress
        is_whole = self.position is not None and progress.is_filled and progress.rescan_from is None
        return not is_whole or progress.age_terms != self._age_terms()

    def is_behind(self, position: int, now_micros: int) -> bool:
        expiry_micros = self.next_expiry_micros
        is_due = expiry_micros is not None and expiry_micros <= now_micros
        return is_due or (self._position or 0) < position or self.is_scanning

    def take_turn(self, last_due: int) -> None:
        """Do a bounded share of each kind of work. Changes after the position `last_due` are left for later."""
        try:
            position = self._follow_log()
            if commits := self._handover.take(position, last_due):
                self._apply_written(commits)
            elif position < last_due:
                self._apply_changes(self._replica.log.read_after(position, last_due))
            self._apply_expiries()
            self._rescan()
            self._fill()
        except Exception:
            self.next_expiry_micros = _UNKNOWN
            self._note_table_read()
            raise

    def _follow_log(self) -> int:
        position = self.position
        if position is None:
            self._position = None
            if self.progress.filled_to:
                self._finish(self._start(), rescan_from=b"")
            position = self._replica.log.follow(self._follower)
            self._replica.writer.wait_for_earlier_writes()
            self._position = position
        return position

    def _apply_written(self, commits: list[Written]) -> None:
        # A row that the table lacked has no contribution, unless the view has looked ahead or has yet to rescan.
        is_exact = commits[0].position > self._last_seen and not self.is_scanning
        refresh = self._start()
        refresh.written(commits, self.progress.filled_to, is_exact)
        self._finish(refresh, reads_table=False)
        self._position = commits[-1].position

    def _apply_changes(self, changes: list[Change]) -> None:
        filled_to = self.progress.filled_to
        for start, end in merged([change.dropped for change in changes if change.dropped is not None]):
            while start < min(end, filled_to):
                refresh = self._start()
                page, start = leading_rows(self._replica.rows, (start, min(end, filled_to)), self._buffer)
                refresh.page(page)
                self._finish(refresh)
        row_keys = sorted(dict.fromkeys(chain.from_iterable(change.row_keys for change in changes)))
        del row_keys[bisect_left(row_keys, filled_to) :]
        for offset in range(0, len(row_keys), _ROWS_PER_STEP):
            refresh = self._start()
            refresh.rows(row_keys[offset : offset + _ROWS_PER_STEP])
            self._finish(refresh)
        if changes:
            self._position = changes[-1].position

    def _apply_expiries(self) -> None:
        now_micros = self._replica.clock.now_micros()
        if self.next_expiry_micros is None or self.next_expiry_micros > now_micros:
            return
        start = EXPIRIES + keys.encode_part(self.next_expiry_micros)
        queue = [keys.decode(key, 1) for key, _ in next(pages(self._buffer, start, keys.prefix_end(EXPIRIES)), [])]
        due = [row_key for expiry_micros, row_key in queue if expiry_micros <= now_micros]
        refresh = self._start(now_micros)
        refresh.rows(due)
        refresh.commit()
        self.next_expiry_micros = queue[min(len(due), len(queue) - 1)][0] if queue else None
        self._finish(refresh)

    def _rescan(self) -> None:
        if not self.is_scanning:
            return
        refresh = self._start()
        start, end = self.progress.rescan_from, self.progress.filled_to
        if start is not None:
            page, stop = leading_rows(self._replica.rows, (start, end), self._buffer)
            refresh.page(page)
            self._finish(refresh, rescan_from=None if stop == end else stop)

    def _fill(self) -> None:
        if not self.progress.is_filled:
            refresh = self._start()
            page, stop = leading_rows(self._replica.rows, (self.progress.filled_to, END_OF_TABLE), None)
            rows_filled = self.progress.rows_filled + len(page.row_keys)
            try:
                refresh.page(page)
                refresh.commit()
            except Exception:
                # Part of the page may be in the buffer, so it counts as filled and is scanned again.
                start = self.progress.filled_to if self.progress.rescan_from is None else self.progress.rescan_from
                self._record(replace(self.progress, filled_to=stop, rescan_from=start))
                raise
            self._finish(refresh, filled_to=stop, rows_filled=rows_filled)

    def _start(self, now_micros: int | None = None) -> Refresh:
        self._adopt_rules()
        replica = self._replica
        now_micros = now_micros or replica.clock.now_micros()
        return Refresh(self._definition, replica.rows, self._buffer, replica.retention, now_micros)

    def _finish(self, refresh: Refresh, reads_table: bool = True, **changes: object) -> None:
        refresh.commit()
        if reads_table:
            self._note_table_read()
        if changes:
            self._record(replace(self.progress, **changes))
        times = [time for time in (self.next_expiry_micros, refresh.first_expiry_micros) if time is not None]
        self.next_expiry_micros = min(times, default=None)
        self._make_room()

    def _note_table_read(self) -> None:
        self._last_seen = self._replica.log.end + 1  # A commit's rows can be read a moment before its record can.

    def _adopt_rules(self) -> None:
        """Record the rules by which expiries will be worked out, and rescan if any is stricter than all before it."""
        progress, terms = self.progress, self._age_terms()
        if terms != progress.age_terms:
            is_covered = all(
                any(family == was[0] and versions >= was[1] and age >= was[2] for was in progress.age_terms)
                for family, versions, age in terms
            )
            rescan_from = progress.rescan_from if is_covered or not progress.filled_to else b""
            self._record(replace(progress, rescan_from=rescan_from, age_terms=terms))

    def _age_terms(self) -> list[tuple[bytes, int, int]]:
        """Without history, only the ageing of a column's newest cell can show."""
        terms = self._replica.retention.age_terms
        return terms if self._definition.reads_history or not terms else [term for term in terms if not term[1]]

    def _record(self, progress: Progress) -> None:
        batch = Batch()
        batch.put(PROGRESS, msgspec.msgpack.encode(progress))
        self._buffer.commit(batch)
        self.progress = progress
