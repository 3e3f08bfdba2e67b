"""The CPU and memory that a server uses while a block runs."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil

from bench.parts.sweep.case import Cost

_SAMPLE_SECONDS = 0.005
# A store merges its log once it has had no commit for between 0.1 and 0.2 s.
_QUIET_SECONDS = 0.22
_QUIET_CPU_SECONDS = 0.003
_PATIENCE_SECONDS = 10


def cpu_seconds(process: psutil.Process) -> float:
    """To the nanosecond, where psutil has steps of 10 ms. The clock's id is Linux's for `clock_getcpuclockid`."""
    return time.clock_gettime(~process.pid << 3 | 2)


class Meter:
    """An engine's CPU is charged too, with that of its children, but not its memory."""

    def __init__(self, server: psutil.Process, engines: Sequence[psutil.Process]) -> None:
        self._server = server
        self._engines = engines
        self._seconds_by_pid: dict[int, float] = {}
        self.cost: Cost | None = None

    @contextmanager
    def running(self, *, writes: bool, here: bool) -> Iterator[None]:
        """If the block `writes`, what the server puts off until it is idle is charged too.

        With `here`, the product's code runs in this process as well: so its CPU is added, and the memory is its own.
        """
        watched = psutil.Process() if here else self._server
        before_seconds = self._wait_until_quiet()
        before_bytes = peak_bytes = watched.memory_info().rss
        ended = threading.Event()
        sampling_seconds = 0.0

        def sample() -> None:
            nonlocal peak_bytes, sampling_seconds
            while not ended.wait(_SAMPLE_SECONDS):
                peak_bytes = max(peak_bytes, watched.memory_info().rss)
                sampling_seconds = time.thread_time()

        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            own_before_seconds = time.process_time()
            yield
            own_seconds = time.process_time() - own_before_seconds - sampling_seconds if here else 0
            after_seconds = self._wait_until_quiet() if writes else self._used_seconds()
        finally:
            ended.set()
            sampler.join()
        peak_bytes = max(peak_bytes, watched.memory_info().rss)
        self.cost = Cost(after_seconds - before_seconds + own_seconds, peak_bytes - before_bytes)

    def _used_seconds(self) -> float:
        children = [child for engine in self._engines for child in engine.children()]
        for process in (self._server, *self._engines, *children):
            with suppress(OSError):  # It has just ended.
                self._seconds_by_pid[process.pid] = cpu_seconds(process)
        return sum(self._seconds_by_pid.values())

    def _wait_until_quiet(self) -> float:
        used, deadline = self._used_seconds(), time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(_QUIET_SECONDS)
            used, earlier = self._used_seconds(), used
            if used - earlier < _QUIET_CPU_SECONDS * (1 + len(self._engines)):
                break
        return used
