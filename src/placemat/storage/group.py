"""Group commit: whoever arrives while one group is being written joins the next."""

import logging
from collections.abc import Callable
from typing import Final, Generic, TypeVar

from placemat.runtime import fibers

T = TypeVar("T")

_CROWD: Final = 4
_MIN_GATHER_SECONDS: Final = 0.002
_MAX_GATHER_SECONDS: Final = 0.01

_log = logging.getLogger(__name__)


class GroupCommit(Generic[T]):
    """Hands waiting items to `write` in arrival order, one group at a time.

    An exception from `write` fails every member of the group, so a failure that belongs to one member is recorded
    on that member instead. `tidy` runs between groups, after the members of the last have been released.

    A sync costs as much CPU as a dozen small writes, and callers that have been released mostly come straight back. So
    if it `gathers`, the next group waits for as many to join it, or for about as long as the last write took. A few
    callers never wait.
    """

    def __init__(
        self, write: Callable[[list[T]], None], tidy: Callable[[], None] | None = None, gathers: bool = False
    ) -> None:
        self._gathers = gathers
        self._write = write
        self._tidy = tidy
        self._waiting: list[T] = []
        self._written: fibers.Future[None] = fibers.Future()
        self._expected = 0
        self._gathered = fibers.Signal()
        self._running = False
        self._stopped = fibers.Signal()

    def submit(self, item: T) -> None:
        """Return once the group that holds `item` is written. Cancelling the caller does not interrupt the wait."""
        self._waiting.append(item)
        if not self._running:
            # A new fiber starts after all that are ready, so calls that arrived together share its first group.
            self._running = True
            fibers.spawn(self._write_groups)
        elif len(self._waiting) == self._expected:
            self._gathered.notify_all()
        self._written.wait_uninterrupted()

    def wait_until_idle(self) -> None:
        while self._running:
            self._stopped.wait_uninterrupted()

    def _write_groups(self) -> None:
        scheduler = fibers.current().scheduler
        while self._waiting:
            group, written, started = self._waiting, self._written, scheduler.now()
            self._waiting, self._written = [], fibers.Future()
            try:
                self._write(group)
            except Exception as error:
                written.set_error(error)
            else:
                written.set_result(None)
            self._expected = len(group) + len(self._waiting)
            patience_seconds = min(max(scheduler.now() - started, _MIN_GATHER_SECONDS), _MAX_GATHER_SECONDS)
            if self._tidy is not None:
                try:
                    self._tidy()
                except Exception:
                    _log.exception("Tidying up after a commit failed")
            if self._gathers and self._expected >= _CROWD and len(self._waiting) < self._expected:
                alarm = scheduler.loop.call_later(patience_seconds, self._gathered.notify_all)
                self._gathered.wait_uninterrupted()
                alarm.cancel()
        self._running = False
        self._stopped.notify_all()
