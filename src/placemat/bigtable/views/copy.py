"""One cluster's copy of a view, and the background job that keeps it up to date.

The job takes turns at `Upkeep`, whose results readers see at once. It has the buffer saved, on another fiber, when
memory is short, when writes let up, and every few seconds in any case. A third fiber merges what has been saved. With
nothing to do, the job is parked.

Writers never wait for it. A copy that is paused or failing lets go of the log once that has grown too long, and later
catches up by scanning the table.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from placemat.bigtable.handover import Handover
from placemat.bigtable.replica import Replica
from placemat.bigtable.trail import Trail
from placemat.bigtable.views.buffer import Buffer
from placemat.bigtable.views.definition import Definition
from placemat.bigtable.views.upkeep import Upkeep
from placemat.runtime import fibers
from placemat.runtime.errors import Internal, StatusError
from placemat.storage import keys
from placemat.storage.store import Batch

MAX_BUFFERED_BYTES = 40 << 20
"""For all of a server's views together."""
MAX_BACKLOG_BYTES = 128 << 20
MAX_HANDED_OVER_BYTES = 8 << 20

# Writes that arrive within this time share one turn.
_GATHER_SECONDS = 0.01
_SAVE_WHEN_IDLE_SECONDS = 0.25
_SAVE_EVERY_SECONDS = 10.0
_RETRY_SECONDS = 1.0
# Timers do not follow the wall clock when it steps, as it does after a machine has slept.
_MAX_WAIT_SECONDS = 60.0

_log = logging.getLogger(__name__)


class Copy:
    """`running` holds every copy whose job runs. `on_filled` is called after each turn once the backfill is saved."""

    def __init__(
        self,
        view_name: str,
        view_id: int,
        definition: Definition,
        replica: Replica,
        running: dict["Copy", None],
        on_filled: Callable[[], None],
        trail_micros: int,
    ) -> None:
        self.replica = replica
        self.prefix = keys.encode([view_id])
        self.buffer = Buffer(replica.store, self.prefix)
        self._follower = f"view {view_id}"
        self._handover = Handover(MAX_HANDED_OVER_BYTES)
        self.upkeep = Upkeep(definition, replica, self.buffer, self._follower, self._handover, self._make_room)
        self.is_filled = self.upkeep.progress.is_filled
        self.is_paused = False
        self.failure: StatusError | None = None
        self.working = fibers.Lock()
        """Held through each turn. Whoever else holds it sees a copy that stands still."""
        self._view_name = view_name
        self._running = running
        self._on_filled = on_filled
        self._log = replica.log
        self._trail = Trail(replica.log, replica.clock, trail_micros)
        self._last_due = 0
        self._job: fibers.Fiber | None = None
        self._turn_ended = fibers.Signal()
        self._hurry = fibers.Signal()
        self._is_woken = False
        self._settling = self._turns_begun = self._last_turn_ended = 0
        self._behind_since_micros = replica.clock.now_micros()
        self._log_bytes_when_current = self._log.appended_bytes

        self._saving: fibers.Future[None] | None = None
        self._merging: fibers.Fiber | None = None
        self._merges_ended = 0
        self._save_ends_backfill = False
        self._frozen_position = self.upkeep.position
        self._saves_begun = self._saves_ended = self._saves_wanted = 0
        self._worked_at = self._saved_at = fibers.now()

    @property
    def is_running(self) -> bool:
        return self._job is not None

    def start(self) -> None:
        self._running[self] = None
        self._job = fibers.spawn(self._run)

    def stop(self) -> None:
        """End the job, and let the log go. A copy that is started again scans its source afresh."""
        if self._job is not None:
            self._job.cancel()
        while self._job is not None:
            self._turn_ended.wait_uninterrupted()
        if self._merging is not None:
            self._merging.cancel()
        while self._merging is not None:
            self._turn_ended.wait_uninterrupted()
        with self.working:
            self._let_log_go()

    def wake(self) -> None:
        self._is_woken = True
        self._log.changed.notify_all()
        self._hurry.notify_all()

    def pause(self) -> None:
        """Hold the copy back. If it is in working order, it first takes in the writes that came before."""
        if self.is_filled:
            with suppress(StatusError):
                self._catch_up()
        with self.working:
            self.is_paused = True
        self.wake()

    def resume(self) -> None:
        self.is_paused = False
        self.wake()

    def settle(self) -> None:
        """Return once the copy durably reflects every earlier write, and the present time, unless it is paused."""
        self._catch_up()
        wanted = self._saves_wanted = self._saves_begun + self._has_unsaved_work()
        self._wait_while(lambda: self._saves_ended < wanted)
        merges_ended = self._merges_ended
        while self._merging is not None and self._merges_ended == merges_ended:
            self._turn_ended.wait()

    def wait_until_filled(self) -> None:
        """Give up if the copy is paused or failing."""
        with suppress(StatusError):
            self._wait_while(lambda: not (self.is_filled or self.is_paused))
        fibers.checkpoint()  # Raises if it was the caller that was cancelled.

    def lag_seconds(self) -> float:
        """The age of the oldest change that the copy has yet to reflect."""
        position, now_micros = self.upkeep.position, self.replica.clock.now_micros()
        times = [now_micros, self.upkeep.next_expiry_micros or now_micros]
        if position is None or self.upkeep.is_scanning:
            times.append(self._behind_since_micros)
        else:
            times += [change.commit_micros for change in self._log.read_after(position)[:1]]
        return (now_micros - min(times)) / 1e6

    def _catch_up(self) -> None:
        self._trail.hurry()
        is_behind = partial(self.upkeep.is_behind, self._log.end, self.replica.clock.now_micros())
        self._wait_while(lambda: is_behind() and not self.is_paused)

    def _wait_while(self, condition: Callable[[], bool]) -> None:
        """Raise if upkeep is failing."""
        self._settling += 1
        # The turn under way, and the next, which reports on that one's save, may have met a fault that is now over.
        earlier_turns, has_failed = self._turns_begun + 1, False
        try:
            while self._job is not None and (has_failed or condition()):
                self.wake()
                self._turn_ended.wait()
                if self.failure is not None and self._last_turn_ended > earlier_turns:
                    raise self.failure
                has_failed = self.failure is not None
        finally:
            self._settling -= 1

    def _run(self) -> None:
        # Other servers would hand over nothing.
        handovers = [] if self.replica.store.is_shared else self._log.handovers
        handovers.append(self._handover)
        try:
            while True:
                now_micros = self.replica.clock.now_micros()
                with self.working:
                    self._turns_begun += 1
                    self._try_turn()
                    self._last_turn_ended = self._turns_begun
                self._turn_ended.notify_all()
                fibers.checkpoint()
                if self.failure is not None:
                    self._hurry.wait(_RETRY_SECONDS)
                elif self.is_paused or not self.upkeep.is_behind(self._last_due, now_micros):
                    self._wait_for_work()
        finally:
            handovers.remove(self._handover)
            self._job = None
            self._running.pop(self, None)
            self._turn_ended.notify_all()

    def _try_turn(self) -> None:
        self._is_woken = False
        try:
            self._take_turn()
            self.failure = None
        except Exception as error:
            if error is fibers.current().interruption:
                raise
            if isinstance(error, StatusError):
                _log.warning("Upkeep of %s failed, and will be tried again. %s", self._view_name, error.message)
                self.failure = error
            else:
                if self.failure is None:
                    _log.exception("Upkeep of %s failed", self._view_name)
                self.failure = Internal(f"Upkeep of {self._view_name} is failing. The server's log has the cause.")
        if (self.is_paused or self.failure is not None) and self._backlog_is_too_long():
            with suppress(StatusError):
                self._behind_since_micros = self.replica.clock.now_micros() - round(self.lag_seconds() * 1e6)
                self._let_log_go()

    def _take_turn(self) -> None:
        if self._saving is None or self._saving.done:
            self._finish_saving()
        self._last_due = self._trail.last_due(self.upkeep.position)
        if not self.is_paused and self.upkeep.is_behind(self._last_due, self.replica.clock.now_micros()):
            if not self.upkeep.is_scanning:
                self._behind_since_micros = self.replica.clock.now_micros()
            log_bytes = self._log.appended_bytes
            self.upkeep.take_turn(self._last_due)
            self._log_bytes_when_current, self._worked_at = log_bytes, fibers.now()
        if self._seconds_until_save() <= 0:
            self._start_saving()
        if self.is_filled:
            self._on_filled()

    def _wait_for_work(self) -> None:
        if not (self._settling or self._is_woken):
            self._hurry.wait(_GATHER_SECONDS)
        while not self._is_woken and not (self.is_paused and self._backlog_is_too_long()):
            seconds = min(self._seconds_until_save(), _MAX_WAIT_SECONDS)
            if not self.is_paused:
                now_micros = self.replica.clock.now_micros()
                trail_seconds = self._seconds_until_due()
                if self.upkeep.is_behind(0 if trail_seconds else self._log.end, now_micros):
                    return
                seconds = min(seconds, trail_seconds or seconds)
                if self.upkeep.next_expiry_micros is not None:
                    seconds = min(seconds, (self.upkeep.next_expiry_micros - now_micros) / 1e6)
            if seconds <= 0:
                return
            self._log.changed.wait(seconds)

    def _seconds_until_due(self) -> float:
        with suppress(StatusError):  # The next turn will meet the failure, and report it.
            return self._trail.seconds_until_due(self.upkeep.position)
        return 0

    def _backlog_is_too_long(self) -> bool:
        backlog_bytes = self._log.appended_bytes - self._log_bytes_when_current
        return self.upkeep.position is not None and backlog_bytes > MAX_BACKLOG_BYTES

    def _let_log_go(self) -> None:
        if self._saving is not None:
            with suppress(StatusError):
                self._saving.wait_uninterrupted()
        self._log.unfollow(self._follower)
        self._frozen_position = None

    # Saving

    def _has_unsaved_work(self) -> bool:
        return self.buffer.size_bytes > 0 or self.upkeep.position != self._frozen_position

    def _has_just_filled(self) -> bool:
        progress = self.upkeep.progress
        return not self.is_filled and progress.is_filled and progress.rescan_from is None

    def _seconds_until_save(self) -> float:
        if self._saving is not None or not self._has_unsaved_work():
            return fibers.NEVER
        if self._saves_wanted > self._saves_begun or self._has_just_filled():
            return 0
        return min(self._worked_at + _SAVE_WHEN_IDLE_SECONDS, self._saved_at + _SAVE_EVERY_SECONDS) - fibers.now()

    def _make_room(self) -> None:
        """When memory is short, each copy that holds at least its share of it saves."""
        total_bytes = sum(copy.buffer.size_bytes for copy in self._running)
        if total_bytes > MAX_BUFFERED_BYTES and self.buffer.size_bytes * len(self._running) >= total_bytes:
            self._finish_saving()
            self._start_saving()

    def _start_saving(self) -> None:
        self._frozen_position, self._saved_at = self.upkeep.position, fibers.now()
        self._saves_begun += 1
        self._save_ends_backfill = self._has_just_filled()
        self.buffer.freeze(self._make_durable)
        self._saving = fibers.start(self._drain)

    def _drain(self) -> None:
        try:
            self.buffer.drain()
        finally:
            self.wake()

    def _make_durable(self, batch: Batch) -> None:
        if self._frozen_position is None:
            self.replica.store.commit(batch)
        else:
            self._log.advance(self._follower, self._frozen_position, batch)
        if self._save_ends_backfill:
            self.is_filled = True
            self.wake()

    def _finish_saving(self) -> None:
        saving, self._saving = self._saving, None
        if saving is not None:
            saving.wait_uninterrupted()
        self.buffer.drain()  # Whatever a failure left.
        if self._saves_ended < self._saves_begun:
            self._saves_ended = self._saves_begun
            if self._save_ends_backfill:  # A new view starts as one run, so its lookups cost the same at any size.
                self.buffer.runs.merge_all_next()
            if self._merging is None and self.buffer.runs.needs_merging:
                self._merging = fibers.spawn(self._merge)

    def _merge(self) -> None:
        try:
            while self.buffer.runs.needs_merging:
                self.buffer.runs.merge()
                self._merges_ended += 1
                self._turn_ended.notify_all()
        except StatusError as error:
            fibers.checkpoint()  # Raises again if the copy was stopped.
            _log.warning("Merging the saves of %s failed, and will follow the next. %s", self._view_name, error.message)
        finally:
            self._merging = None
            self._turn_ended.notify_all()
