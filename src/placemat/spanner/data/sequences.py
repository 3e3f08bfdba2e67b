"""The counters behind sequences and identity columns.

Drawing a value is no part of a transaction: it takes no lock, and is not undone. Counters are reserved in blocks, each
made durable in the default partition before its first is used, so a restart skips the rest of a block and no value is
ever given twice.
"""

from typing import Any, Final

from placemat.runtime import fibers
from placemat.runtime.errors import FailedPrecondition
from placemat.spanner.schema.model import Sequence
from placemat.sql.types import INT64_MAX
from placemat.storage import keys
from placemat.storage.store import Batch, Store

_BLOCK: Final = 4096
# Consecutive counters spread evenly over INT64, so only a range that leaves next to nothing can skip this many.
_MAX_SKIPPED: Final = 100_000


class _State:
    def __init__(self, store: Store, key: bytes, start: int) -> None:
        self._store = store
        self._key = key
        self._start = start
        self._next = self._limit = 0
        self._reserving = fibers.Lock()

    def take(self) -> int:
        while self._next == self._limit:
            with self._reserving:
                if self._next == self._limit:
                    first = self._limit or int(self._store.get(self._key) or self._start)
                    batch = Batch()
                    batch.put(self._key, b"%d" % (first + _BLOCK))
                    self._store.commit(batch)
                    self._next, self._limit = first, first + _BLOCK
        self._next += 1
        return self._next - 1

    def last_taken(self) -> int | None:
        following = self._next or int(self._store.get(self._key) or 0)
        return min(following - 1, INT64_MAX) if following else None


class Counter:
    """A `catalog.Counter`, for one version of a sequence."""

    def __init__(self, sequence: Sequence, state: _State) -> None:
        self._name = f"Sequence {sequence.name}" if sequence.name else "An identity column"
        self._skip_range = sequence.skip_range or (0, 0)
        self._state = state

    def next_value(self, context: Any = None) -> int:
        least, greatest = self._skip_range
        for _ in range(_MAX_SKIPPED):
            counter = self._state.take()
            if counter > INT64_MAX:
                break
            value = int(f"{counter:063b}"[::-1], 2)
            if not least <= value <= greatest:
                return value
        raise FailedPrecondition(f"{self._name} has run out of values.")

    def state(self, context: Any = None) -> int | None:
        return self._state.last_taken()


class Counters:
    """Those of one database. Like a table's rows, each is stored under its sequence's id."""

    def __init__(self, database_prefix: bytes, store: Store) -> None:
        self._prefix = database_prefix
        self._store = store
        self._states: dict[tuple[int, int], _State] = {}

    def of(self, sequence: Sequence) -> Counter:
        identity = sequence.id, sequence.restarts
        if identity not in self._states:
            key = self._prefix + keys.encode(identity)
            self._states[identity] = _State(self._store, key, sequence.start_counter or 1)
        return Counter(sequence, self._states[identity])

    def forget_after(self, last_id: int) -> None:
        """Forget the sequences of a change that failed, as their ids will be given out again."""
        self._states = {identity: state for identity, state in self._states.items() if identity[0] <= last_id}
