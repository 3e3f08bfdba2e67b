"""The threads on which fibers have blocking work done.

The standard pool keeps the interpreter's lock for some time after each job, to settle a future that nobody reads. The
event loop, just woken by that job, then has to sleep and be woken a second time, on every sync.
"""

from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from time import sleep
from typing import Final, Protocol, final

_MAX_THREADS: Final = 64
_WAKING_SECONDS: Final = 0.00005


class Threads(Protocol):
    def submit(self, job: Callable[[], None], unfinished: int) -> None:
        """Run a job that raises nothing. `unfinished` counts the jobs that are under way, this one included."""

    def give_way(self) -> None:
        """Let a thread that waits for the interpreter's lock have it."""

    def close(self) -> None: ...


@final
class ThreadPool:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads: list[Thread] = []

    def submit(self, job: Callable[[], None], unfinished: int) -> None:
        if len(self._threads) < min(unfinished, _MAX_THREADS):
            thread = Thread(target=self._work, name="placemat", daemon=True)
            thread.start()
            self._threads.append(thread)
        self._jobs.put(job)

    def give_way(self) -> None:
        # A busy loop lets go of the lock at each system call, but takes it back before a waiting thread can wake.
        # That also starts the thread's wait afresh, so it would never come to demand its turn.
        sleep(_WAKING_SECONDS)

    def close(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            job()
            job = None  # It may hold a large batch.
