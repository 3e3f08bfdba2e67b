"""One cluster's copy of a view, and the background job that keeps it in step with that cluster's replica.

Three things tell the job which source rows to refresh, and it takes a turn at each:

    the change log      rows that were written, swept or dropped
    the expiry queue    rows with a cell that has aged out, which no write announces
    a scan              every row: the backfill, and again whenever a rule shortens the life of cells, as the times
                        in the queue are then too late

The job follows the log before it starts to scan, so whatever the scan misses is in the log. Each position, the log's
cursor or the scan's, is committed with the last of the work that it covers. With nothing to do, the job is parked.
"""

import logging
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from placemat.bigtable.replica import Replica
from placemat.bigtable.rows.layout import END_OF_TABLE, merged
from placemat.bigtable.views.definition import Definition
from placemat.bigtable.views.refresh import Refresh
from placemat.runtime import fibers
from placemat.runtime.errors import Internal, StatusError
from placemat.storage import keys
from placemat.storage.store import Batch, first_entry, pages

# Writes that arrive within this time share one round of upkeep, and one commit.
_GATHER_SECONDS = 0.02
_RETRY_SECONDS = 1.0
# Timers do not follow the wall clock when it steps, as it does after a machine has slept.
_MAX_EXPIRY_WAIT_SECONDS = 60.0
_UNKNOWN = 0  # As the time of the next expiry, it is always due.

_log = logging.getLogger(__name__)


class _Progress(msgspec.Struct, frozen=True):
    is_filled: bool = False
    scan_from: bytes | None = b""
    """The source row key at which the scan goes on, or None if there is no scan to finish."""
    lifetimes_micros: dict[bytes, int] = {}
    """By family, the longest lives that the expiry queue may have been built on, once the scan is finished."""


class Copy:
    """`on_filled` is called after each round of upkeep once the backfill is over."""

    def __init__(self, view_name: str, definition: Definition, replica: Replica, on_filled: Callable[[], None]) -> None:
        self.store = replica.store
        self._view_name = view_name
        self._on_filled = on_filled
        self._definition = definition
        self._layout = definition.layout
        self._replica = replica
        self._log = replica.log
        self._follower = f"view {self._layout.prefix.hex()}"
        stored = self.store.get(self._layout.progress)
        self._progress = _Progress() if stored is None else msgspec.msgpack.decode(stored, type=_Progress)
        self._job: fibers.Fiber | None = None
        self._failure: StatusError | None = None
        self._next_expiry_micros: int | None = _UNKNOWN
        self._round_ended = fibers.Signal()
        self._hurry = fibers.Signal()

    @property
    def is_filled(self) -> bool:
        return self._progress.is_filled

    def start(self) -> None:
        self._job = fibers.spawn(self._run)

    def stop(self) -> None:
        """End the job, and let the log go. A copy that is started again scans its source afresh."""
        if self._job is not None:
            self._job.cancel()
        while self._job is not None:
            self._round_ended.wait_uninterrupted()
        self._log.unfollow(self._follower)

    def wake(self) -> None:
        self._log.changed.notify_all()
        self._hurry.notify_all()

    def settle(self) -> None:
        """Return once the copy reflects every earlier write, and the present time. Raise if upkeep is failing."""
        position, now_micros = self._log.end, self._replica.clock.now_micros()
        while self._has_work(position, now_micros):
            if self._job is not None:
                self.wake()
                self._round_ended.wait()
            elif self._failure is None:
                return  # The view is being deleted.
            if self._failure is not None:
                raise self._failure

    def _run(self) -> None:
        try:
            while True:
                position, now_micros = self._log.end, self._replica.clock.now_micros()
                self._try_round()
                self._round_ended.notify_all()
                fibers.checkpoint()
                if self._failure is not None:
                    self._hurry.wait(_RETRY_SECONDS)
                elif not self._has_work(position, now_micros):
                    self._hurry.wait(_GATHER_SECONDS)
                    self._wait_for_work()
        except Exception as error:
            if error is not fibers.current().interruption:
                self._failure = Internal(f"Upkeep of {self._view_name} has stopped. The server's log has the cause.")
            raise
        finally:
            self._job = None
            self._round_ended.notify_all()

    def _try_round(self) -> None:
        self._next_expiry_micros = _UNKNOWN
        try:
            self._follow_log()
            self._apply_changes()
            self._apply_expiries()
            self._scan()
            if self.is_filled:
                self._on_filled()
            first = first_entry(self.store, self._layout.expiries, keys.prefix_end(self._layout.expiries))
            self._next_expiry_micros = None if first is None else self._expiry_in(first[0])[0]
            self._failure = None
        except StatusError as error:
            if error is fibers.current().interruption:
                raise
            _log.warning("Upkeep of %s failed, and will be tried again. %s", self._view_name, error.message)
            self._failure = error

    def _has_work(self, position: int, now_micros: int) -> bool:
        cursor = self._log.cursor(self._follower)
        return (
            cursor is None
            or cursor < position
            or self._progress.scan_from is not None
            or self._progress.lifetimes_micros != self._replica.retention.lifetimes_micros
            or (self._next_expiry_micros is not None and self._next_expiry_micros <= now_micros)
        )

    def _wait_for_work(self) -> None:
        while not self._has_work(self._log.end, now_micros := self._replica.clock.now_micros()):
            expiry = self._next_expiry_micros
            timeout = None if expiry is None else min((expiry - now_micros) / 1e6, _MAX_EXPIRY_WAIT_SECONDS)
            self._log.changed.wait(timeout)

    def _follow_log(self) -> None:
        if self._log.cursor(self._follower) is None:
            # Saved first: a cursor beside a finished scan would claim that nothing was missed.
            self._save(self._new_refresh(), replace(self._progress, scan_from=b""))
            position = self._log.follow(self._follower)
            self._replica.writer.wait_for_earlier_writes()
            self._log.advance(self._follower, position, Batch())

    def _apply_changes(self) -> None:
        changes = self._log.read(self._follower)
        if not changes:
            return
        refresh = self._new_refresh()
        for start, end in merged([change.dropped for change in changes if change.dropped is not None]):
            rest: bytes | None = start
            while rest is not None:
                rest = refresh.leading_rows((rest, end))
            refresh.flush()
        refresh.rows(sorted({row_key for change in changes for row_key in change.row_keys}))
        self._log.advance(self._follower, changes[-1].position, refresh.batch)

    def _apply_expiries(self) -> None:
        prefix = self._layout.expiries
        due = next(pages(self.store, prefix, prefix + keys.encode_part(self._replica.clock.now_micros() + 1)), [])
        if due:
            refresh = self._new_refresh()
            refresh.rows([self._expiry_in(key)[1] for key, _ in due])
            refresh.flush()

    def _scan(self) -> None:
        refresh = self._new_refresh()
        if self._progress.scan_from is not None:
            rest = refresh.leading_rows((self._progress.scan_from, END_OF_TABLE))
            self._save(refresh, replace(self._progress, scan_from=rest, is_filled=self.is_filled or rest is None))

    def _new_refresh(self) -> Refresh:
        """Start on some rows, having first recorded the lifetimes by which their expiries will be worked out."""
        refresh = Refresh(self._definition, self._replica)
        former, lifetimes = self._progress.lifetimes_micros, refresh.retention.lifetimes_micros
        if lifetimes != former:
            shortened = any(family not in former or micros < former[family] for family, micros in lifetimes.items())
            scan_from = b"" if shortened else self._progress.scan_from
            self._save(refresh, replace(self._progress, scan_from=scan_from, lifetimes_micros=lifetimes))
        return refresh

    def _save(self, refresh: Refresh, progress: _Progress) -> None:
        refresh.batch.put(self._layout.progress, msgspec.msgpack.encode(progress))
        refresh.flush()
        self._progress = progress

    def _expiry_in(self, key: bytes) -> tuple[int, bytes]:
        expiry_micros, row_key = keys.decode(key, len(self._layout.expiries))
        return expiry_micros, row_key
