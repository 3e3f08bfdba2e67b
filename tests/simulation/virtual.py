"""Time and threads that a seed decides, for the fibers to run on."""

import heapq
import itertools
import secrets
from concurrent.futures import Future
from functools import partial
from unittest.mock import patch

from placemat.runtime import fibers
from placemat.runtime.clock import Clock

START_MICROS = 1_800_000_000_000_000
_MAX_EVENTS = 300_000


class _Timer:
    def __init__(self, callback):
        self.callback = callback

    def cancel(self):
        self.callback = None


class VirtualLoop:
    """As much of an event loop, and of a pool of threads, as the fibers use. It never really waits.

    Each look at the time moves it on a little, so that time slices end at points that vary with the seed.
    """

    def __init__(self, random):
        self.random = random
        self.seconds = 0.0
        self._seconds_per_look = random.choice([1e-5, 1e-4, 1e-3])
        self._timers = []
        self._order = itertools.count()

    def run(self, main):
        """Run `main` as the first fiber."""
        with patch.object(secrets, "token_hex", lambda size: self.random.randbytes(size).hex()):
            return fibers.run(self, main, self.now, self)

    def now(self):
        self.seconds += self.random.random() * self._seconds_per_look
        return self.seconds

    def pause(self, seconds):
        """Make the calling fiber wait, uninterrupted, as it does for a disk."""
        passed = fibers.Signal()
        self.call_later(seconds, passed.notify_all)
        passed.wait_uninterrupted()

    def call_later(self, seconds, callback, *arguments):
        timer = _Timer(partial(callback, *arguments))
        heapq.heappush(self._timers, (self.seconds + max(seconds, 0), next(self._order), timer))
        return timer

    def call_soon(self, callback, *arguments):
        self.call_later(0, callback, *arguments)

    def call_soon_threadsafe(self, callback, *arguments):
        self.call_later(self.delay_seconds(), callback, *arguments)

    def submit(self, work, unfinished):
        self.call_later(self.delay_seconds(), work)

    def give_way(self):
        pass

    def delay_seconds(self):
        """That of a disk or a thread: mostly a millisecond or so, and now and then far more."""
        return self.random.random() * (0.3 if self.random.random() < 0.02 else 0.002)

    def close(self):
        pass

    def create_future(self):
        return Future()

    def run_until_complete(self, outcome):
        for _ in range(_MAX_EVENTS):
            if outcome.done():
                return outcome.result()
            assert self._timers, "Every fiber waits for another."
            at, _, timer = heapq.heappop(self._timers)
            if timer.callback is not None:
                self.seconds = max(self.seconds, at)
                timer.callback()
        raise AssertionError("The fibers keep busy, and never finish.")


class VirtualClock(Clock):
    def __init__(self, loop):
        super().__init__()
        self._loop = loop

    def now_micros(self):
        return START_MICROS + int(self._loop.seconds * 1e6) + self._offset_micros
