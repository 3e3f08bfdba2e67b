"""Keeping a view or a replica some seconds behind a change log, as the service's can be."""

from bisect import bisect_right

from placemat.bigtable.changelog import ChangeLog
from placemat.runtime.clock import Clock

STRICT_TRAIL_MICROS = 3_000_000


class Trail:
    """A change is due `micros` after its commit. The positions that are passed in are the follower's."""

    def __init__(self, log: ChangeLog, clock: Clock, micros: int) -> None:
        self._log = log
        self._clock = clock
        self._micros = micros
        self._hurried_through = 0

    def hurry(self) -> None:
        """Make every change so far due at once."""
        self._hurried_through = self._log.end

    def last_due(self, position: int | None) -> int:
        if not self._micros or position is None:
            return self._log.end
        position = max(position, self._hurried_through)
        if self.seconds_until_due(position) > 0:
            return position
        return position + bisect_right(range(position, self._log.end), 0.0, key=self.seconds_until_due)

    def seconds_until_due(self, position: int | None) -> float:
        """For the change that follows a position. It is 0 if there is none."""
        if not self._micros or position is None or not self._hurried_through <= position < self._log.end:
            return 0
        age_micros = self._clock.now_micros() - (self._log.commit_micros(position + 1) or 0)
        # A commit from far ahead means that the clock has been put back, and waiting for it could take days.
        return (self._micros - age_micros) / 1e6 if abs(age_micros) < self._micros else 0
