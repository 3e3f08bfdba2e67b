"""A database's one source of timestamps, in microseconds. It follows the clock, but never runs backwards.

No timestamp is given out above a *ceiling* that has been made durable, and a restart begins at the ceiling. So neither
a crash nor a clock that steps back can put a commit before an earlier commit or read. The ceiling stays about half a
second ahead while the database is in use, and is raised in the background. After a restart quicker than that, commits
wait for the clock to reach it, so that none is stamped with a time that its client has yet to see.
"""

from collections.abc import Callable
from typing import Final

from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import DeadlineExceeded, StatusError

_LEAD_MICROS: Final = 500_000
_MAX_CATCH_UP_MICROS: Final = 2_000_000
"""A clock that is further behind than this has stepped back, and is not waited for."""
_MAX_LEAD_MICROS: Final = 60_000_000
_READ_PATIENCE_SECONDS: Final = 0.05
_MAX_WAIT_MICROS: Final = 3600 * 1_000_000


class Timestamps:
    def __init__(self, clock: Clock, ceiling_micros: int, save_ceiling: Callable[[int], None]) -> None:
        self._clock = clock
        self._last = self._ceiling = self._opened_micros = ceiling_micros
        self._save_ceiling = save_ceiling
        self._lead_micros = _LEAD_MICROS
        self._is_raising = False
        self._raised = fibers.Signal()
        self._failure: StatusError | None = None
        self._stopped: StatusError | None = None

    def now(self) -> int:
        """The time, with no promise about later commits."""
        return max(self._last, self._clock.now_micros())

    def for_commit(self) -> int:
        """Return a timestamp above all that came before. Any waiting is done before it is chosen."""
        while True:
            now_micros = self._clock.now_micros()
            if 0 <= (early_micros := self._opened_micros - now_micros) < _MAX_CATCH_UP_MICROS:
                fibers.sleep(early_micros / 1e6)
            elif (micros := max(self._last + 1, now_micros)) > self._ceiling:
                self._wait_for_ceiling()
            else:
                return self._give(micros)

    def for_strong_read(self) -> int:
        """Return a timestamp at or above every commit so far, and below all to come."""
        if (micros := self.now()) <= self._ceiling:
            return self._give(micros)
        while self.now() > self._ceiling + _MAX_LEAD_MICROS:
            self._raise_ceiling()
            self._raised.wait()
            if self._failure is not None:
                break
        if self.now() > self._ceiling:
            # Nothing has been committed above the ceiling, so a slow or full disk need not hold up a read.
            self._raise_ceiling()
            self._raised.wait(_READ_PATIENCE_SECONDS)
        return self._give(min(self.now(), self._ceiling))

    def fence(self, micros: int) -> None:
        """See to it that no commit from now on gets this timestamp or less, waiting for it if it is in the future."""
        if micros - self.now() > _MAX_WAIT_MICROS:
            raise DeadlineExceeded("The read timestamp is more than an hour in the future.")
        while (ahead_micros := micros - self.now()) > 0:
            fibers.sleep(min(ahead_micros / 1e6, 1.0))
        while micros > self._ceiling:
            self._wait_for_ceiling()
        self._last = max(self._last, micros)

    def stop(self, error: StatusError) -> None:
        """Answer every later request for a timestamp with `error`, and save nothing more."""
        self._stopped = error
        if self._is_raising:
            self._raised.wait_uninterrupted()

    def _give(self, micros: int) -> int:
        if self._stopped is not None:
            raise self._stopped
        self._last = micros
        if self._ceiling - micros < _LEAD_MICROS // 2:
            self._raise_ceiling()
        return micros

    def _wait_for_ceiling(self) -> None:
        self._raise_ceiling()
        self._raised.wait()
        if self._failure is not None:
            raise self._failure

    def _raise_ceiling(self) -> None:
        if self._stopped is not None:
            raise self._stopped
        if not self._is_raising:
            self._is_raising = True
            fibers.spawn(self._save)

    def _save(self) -> None:
        started = self.now()
        ceiling = max(self._ceiling, started + self._lead_micros)
        try:
            self._save_ceiling(ceiling)
            self._ceiling, self._failure = ceiling, None
        except StatusError as error:
            self._failure = error
        finally:
            # On a disk that takes longer than the lead, every ceiling would be out of date by the time it was durable.
            self._lead_micros = min(_LEAD_MICROS + 2 * (self.now() - started), _MAX_LEAD_MICROS)
            self._is_raising = False
            self._raised.notify_all()
