"""Locks on cells and ranges, with wound-wait.

A lock covers some columns (see `records`) of some keys of a shard, for reading or for writing. Readers share, and so do
writers, whom their timestamps put in order. A reader and a writer of the same cell conflict, so whoever has read a cell
and then writes it has it alone. A lock on a key or a range also covers the rows that are not there.

In a conflict the older transaction wins: it aborts ("wounds") a younger holder, and a younger one waits for it. Waits
therefore only point from young to old, or at a transaction that has its commit timestamp and needs no more locks, and
there can be no deadlock. A holder that has been idle for ten seconds is aborted by anyone who would wait for it.

Nor does a younger transaction overtake an older one that is waiting. Otherwise a steady flow of commits, each beyond
aborting by the time the waiter woke, could keep it out for ever.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import Final, final

from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.runtime.errors import Aborted, StatusError
from placemat.spanner.data.holders import Holders

IDLE_MICROS: Final = 10_000_000


@final
class Cells:
    """Some columns of some keys and ranges."""

    def __init__(self, points: dict[bytes, int]) -> None:
        self.points = points
        # By set of columns, the bounds of disjoint ranges in order: start, end, start, end...
        self.ranges: dict[int, list[bytes]] = {}

    def add_range(self, start: bytes, end: bytes, columns: int) -> "Cells":
        if start < end:
            bounds = self.ranges.setdefault(columns, [])
            low, high = bisect_left(bounds, start), bisect_right(bounds, end)
            bounds[low:high] = [bound for bound, at in ((start, low), (end, high)) if at % 2 == 0]
        return self

    def add(self, other: "Cells") -> None:
        points = self.points
        for key, columns in other.points.items():
            points[key] = points.get(key, 0) | columns
        for columns, bounds in other.ranges.items():
            for at in range(0, len(bounds), 2):
                self.add_range(bounds[at], bounds[at + 1], columns)

    def overlaps(self, other: "Cells") -> bool:
        fewer, more = self.points, other.points
        if len(fewer) > len(more):
            fewer, more = more, fewer
        for key, columns in fewer.items():
            if key in more and columns & more[key]:
                return True
        return bool(self.ranges and self._ranges_meet(other)) or bool(other.ranges and other._ranges_meet(self))

    def _ranges_meet(self, other: "Cells") -> bool:
        for columns, bounds in self.ranges.items():
            if any(columns & theirs and bisect_right(bounds, key) % 2 for key, theirs in other.points.items()):
                return True
            # Of two ranges that overlap, one starts inside the other.
            for theirs, their_bounds in other.ranges.items():
                if columns & theirs and any(bisect_right(bounds, start) % 2 for start in their_bounds[::2]):
                    return True
        return False


class Owner:
    """A transaction, as the locks see it. The lower its `age`, the older it is."""

    def __init__(self, age: tuple[int, int], now_micros: int) -> None:
        self.age = age
        self.calls_running = 0
        self.last_active_micros = now_micros
        self.is_sealed = False
        """It has its commit timestamp, and nobody can abort it any more."""
        self.ending: StatusError | None = None
        """Once it has ended, what any further use of it is told."""
        self.at_end: list[Callable[[Owner], object]] = []
        """Each takes it out of some place where it is entered."""
        self.waiters: list[Owner] = []
        self.woken = fibers.Signal()

    def check(self) -> None:
        if self.ending is not None:
            raise type(self.ending)(self.ending.message)

    def idle_micros(self, now_micros: int) -> int:
        return 0 if self.calls_running else now_micros - self.last_active_micros

    def end(self, ending: StatusError) -> None:
        """Release every lock, for good."""
        if self.ending is None:
            self.ending = ending
            for remove in self.at_end:
                remove(self)
            self.at_end = []
            self.woken.notify_all()
            self.wake_waiters()

    def wake_waiters(self) -> None:
        for waiter in self.waiters:
            waiter.woken.notify_all()
        self.waiters = []


class _Request:
    def __init__(self, owner: Owner, shard_prefix: bytes, wanted: Cells, writing: bool) -> None:
        self.owner = owner
        self.shard_prefix = shard_prefix
        self.wanted = wanted
        self.writing = writing

    def yields_to(self, other: "_Request") -> bool:
        return (
            other.shard_prefix == self.shard_prefix
            and other.writing != self.writing
            and other.owner.age < self.owner.age
            and other.wanted.overlaps(self.wanted)
        )


@final
class _Side:
    """The readers of a shard, or its writers."""

    def __init__(self) -> None:
        self.cells: dict[Owner, Cells] = {}
        self._holders: Holders[Owner] = Holders()

    def add(self, owner: Owner, wanted: Cells) -> None:
        self._holders.add(owner, wanted.points)
        for bounds in wanted.ranges.values():
            for at in range(0, len(bounds), 2):
                self._holders.add_range(owner, bounds[at], bounds[at + 1])
        held = self.cells.get(owner)
        if held is None:
            self.cells[owner] = wanted
            owner.at_end.append(self._remove)
        else:
            held.add(wanted)

    def rivals(self, owner: Owner, wanted: Cells) -> list[Owner]:
        suspects = self._holders.all() if wanted.ranges else self._holders.of(list(wanted.points))
        return [other for other in suspects if other is not owner and wanted.overlaps(self.cells[other])]

    def _remove(self, owner: Owner) -> None:
        del self.cells[owner]
        self._holders.remove(owner)


class Locks:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._readers_and_writers: dict[bytes, tuple[_Side, _Side]] = {}
        self._waiting: list[_Request] = []

    def acquire(self, owner: Owner, shard_prefix: bytes, wanted: Cells, writing: bool) -> None:
        """Return once `owner` holds the cells, which it may keep and add to. Raise if it ends first."""
        sides = self._readers_and_writers.get(shard_prefix)
        if sides is None:
            sides = self._readers_and_writers[shard_prefix] = (_Side(), _Side())
        holders, opponents = (sides[1], sides[0]) if writing else sides
        owner.check()
        if opponents.cells or self._waiting:
            self._wait_for_turn(_Request(owner, shard_prefix, wanted, writing), opponents)
        holders.add(owner, wanted)

    def wake_all(self) -> None:
        """Have every waiter look again at how long its blocker has been idle."""
        for request in self._waiting:
            request.owner.woken.notify_all()

    def forget_free_shards(self) -> None:
        """Drop the entries of the shards that nobody holds or waits for, as some no longer exist."""
        awaited = {request.shard_prefix for request in self._waiting}
        for prefix, (readers, writers) in list(self._readers_and_writers.items()):
            if not (readers.cells or writers.cells or prefix in awaited):
                del self._readers_and_writers[prefix]

    def _wait_for_turn(self, request: _Request, opponents: _Side) -> None:
        owner, blocker = request.owner, self._wound_or_find_blocker(request, opponents)
        if blocker is None:
            return
        self._waiting.append(request)
        try:
            while blocker is not None:
                blocker.waiters.append(owner)
                owner.woken.wait((IDLE_MICROS - blocker.idle_micros(self._clock.now_micros())) / 1e6)
                owner.check()
                blocker = self._wound_or_find_blocker(request, opponents)
        finally:
            self._waiting.remove(request)
            owner.wake_waiters()

    def _wound_or_find_blocker(self, request: _Request, opponents: _Side) -> Owner | None:
        for earlier in reversed(self._waiting):
            if request.yields_to(earlier):
                return earlier.owner
        owner = request.owner
        rivals = opponents.rivals(owner, request.wanted)
        if not rivals:
            return None
        now_micros = self._clock.now_micros()
        for rival in rivals:
            if rival.is_sealed or (rival.age < owner.age and rival.idle_micros(now_micros) < IDLE_MICROS):
                return rival
        for rival in rivals:
            cause = (
                "it was idle while another needed its locks"
                if rival.age < owner.age
                else "an older one needed its locks"
            )
            rival.end(Aborted(f"The transaction was aborted because {cause}."))
        return None
