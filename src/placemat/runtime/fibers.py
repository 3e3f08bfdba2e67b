"""Fibers: plain synchronous code that can wait without holding up the server.

Every call, and every background job, has a greenlet for as long as it lasts, all on the event loop's thread. A fiber is
switched out only where it waits (`Signal`, `Future`, `Lock`, `sleep`, `in_thread`) or offers to (`checkpoint`), so
the code between two such points is atomic. A generator deep inside a query plan can wait for a lock or a remote
store, which coroutines would allow only if every frame above it were written a second time as `async`.

Cancelling a fiber, or passing its deadline, raises the error at its next *interruptible* wait or checkpoint. Waits
for work that cannot be taken back, such as a commit, are not interruptible, so clean-up after them always runs.
"""

import logging
from asyncio import AbstractEventLoop, ensure_future
from collections.abc import Awaitable, Callable
from threading import current_thread, main_thread
from time import monotonic
from typing import Any, Final, Generic, TypeVar, cast

import greenlet

from placemat.runtime.errors import Cancelled, DeadlineExceeded, StatusError
from placemat.runtime.threads import ThreadPool, Threads

T = TypeVar("T")

NEVER: Final = 1e18
_TIME_SLICE_SECONDS: Final = 0.002
_MAX_IDLE_GREENLETS: Final = 256

_log: Final = logging.getLogger(__name__)
_current_runner: Final[Any] = greenlet.getcurrent  # Compiled code finds a constant without a search by name.


class Fiber:
    """One task. `deadline` is on the scale of its scheduler's `now`."""

    def __init__(self, scheduler: "Scheduler", task: Callable[[], object], deadline: float) -> None:
        self.scheduler = scheduler
        self.task = task
        self.deadline = deadline
        self.runner: Any = None
        self.parked = False
        self.interruption: StatusError | None = None
        self.slice_end = 0.0
        # Whose work this is. The jobs that it starts inherit it.
        self.group: object = None

    def cancel(self, error: StatusError | None = None) -> None:
        """Make this fiber's interruptible waits raise `error` from now on."""
        if self.interruption is None:
            self.interruption = error or Cancelled("The call was cancelled.")
            self.wake()

    def wake(self) -> None:
        """Resume the fiber if it is parked. Waking it needlessly is harmless: every wait checks its condition."""
        if self.parked:
            self.parked = False
            self.scheduler.enqueue(self)

    def park(self) -> None:
        self.parked = True
        self.runner.parent.switch()
        self.slice_end = 0.0

    def park_interruptibly(self, until: float) -> None:
        scheduler = self.scheduler
        now = scheduler.now()
        self.raise_if_interrupted(now)
        alarm_at = min(until, self.deadline)
        # The loop's timers count whole milliseconds and may otherwise fire just short of the time.
        alarm = scheduler.loop.call_later(alarm_at - now + 0.001, self.wake) if alarm_at < NEVER else None
        self.park()
        if alarm is not None:
            alarm.cancel()
        self.raise_if_interrupted(scheduler.now())

    def raise_if_interrupted(self, now: float) -> None:
        if self.interruption is not None:
            raise self.interruption
        if now >= self.deadline:
            raise DeadlineExceeded("The deadline passed before the call finished.")


class Scheduler:
    """Runs fibers on one event loop. A simulation hands in its own loop, time in seconds, and threads."""

    def __init__(self, loop: AbstractEventLoop, now: Callable[[], float], threads: Threads) -> None:
        self.loop = loop
        self.now = now
        self.threads = threads
        self.jobs_on_threads = 0
        self._is_guest = current_thread() is not main_thread()  # Its host's threads need the interpreter too.
        self._ready: list[Fiber] = []
        self._round: list[Fiber] = []  # Those whose turn it is, last first.
        self._run_is_due = False
        self._idle_runners: list[Any] = []
        self._live: dict[Fiber, None] = {}  # In order of birth, so that a simulation can be replayed.
        self._stopping: StatusError | None = None
        self._fiber_ended = Signal()

    def spawn(self, task: Callable[[], object], deadline: float = NEVER) -> Fiber:
        fiber = Fiber(self, task, deadline)
        fiber.interruption = self._stopping
        self._live[fiber] = None
        self.enqueue(fiber)
        return fiber

    def enqueue(self, fiber: Fiber) -> None:
        self._ready.append(fiber)
        if not self._run_is_due:
            self._run_is_due = True
            self.loop.call_soon(self._run_ready)

    def stop_others(self, error: StatusError) -> None:
        """Cancel every other fiber, present and future, and wait until all have ended."""
        self._stopping = error
        for fiber in [fiber for fiber in self._live if fiber is not current()]:
            fiber.cancel(error)
        while len(self._live) > 1:
            self._fiber_ended.wait_uninterrupted()

    def resume(self) -> None:
        """Let new fibers run again, after `stop_others`."""
        self._stopping = None

    def cancel_group(self, group: object) -> None:
        for fiber in list(self._live):
            if fiber.group is group:
                fiber.cancel()

    def close(self) -> None:
        self.threads.close()
        for runner in self._idle_runners:
            runner.throw()

    def _run_ready(self) -> None:
        # Fibers that keep waking each other must still let the loop look at its sockets.
        now = self.now()
        stop_at = now + _TIME_SLICE_SECONDS
        while self._ready and now < stop_at:
            self._round, self._ready = self._ready, self._round
            self._round.reverse()
            while self._round:
                fiber = self._round.pop()
                if fiber.runner is None:
                    fiber.runner = self._idle_runners.pop() if self._idle_runners else greenlet.greenlet(self._serve)
                    fiber.runner.fiber = fiber
                fiber.runner.switch()
            now = self.now()
        if now >= stop_at and (self.jobs_on_threads or self._is_guest):
            self.threads.give_way()
        if self._ready:
            self.loop.call_soon(self._run_ready)
        else:
            self._run_is_due = False

    def _serve(self) -> None:
        """The body of a greenlet, which is reused because starting one costs more than a small call."""
        runner = _current_runner()
        while True:
            self._run(runner.fiber)
            while self._round and self._round[-1].runner is None:  # Calls that never wait need no switch between them.
                runner.fiber = fiber = self._round.pop()
                fiber.runner = runner
                self._run(fiber)
            runner.fiber = None
            if len(self._idle_runners) >= _MAX_IDLE_GREENLETS:
                return
            self._idle_runners.append(runner)
            runner.parent.switch()

    def _run(self, fiber: Fiber) -> None:
        try:
            fiber.task()
        except Exception as error:
            if error is not fiber.interruption:
                _log.exception("A background job failed")
        # A task often refers back to its fiber; breaking the cycle spares the garbage collector.
        fiber.task = _nothing
        del self._live[fiber]
        self._fiber_ended.notify_all()


def _nothing() -> None:
    pass


def current() -> Fiber:
    return cast(Fiber, _current_runner().fiber)


def now() -> float:
    """Seconds that never step back, by which waits are timed. A simulation hands in its own."""
    return current().scheduler.now()


def spawn(task: Callable[[], object]) -> Fiber:
    """Start a background job. It outlives its parent, and is cancelled when the server stops."""
    parent = current()
    fiber = parent.scheduler.spawn(task)
    fiber.group = parent.group
    return fiber


def checkpoint() -> None:
    """Let other calls run if this one has had its time slice, and raise if it was cancelled.

    Call it between the batches of any long loop. Outside a fiber it does nothing.
    """
    fiber: Fiber | None = getattr(_current_runner(), "fiber", None)
    if fiber is not None:
        fiber.raise_if_interrupted(_share_time(fiber))


def share_time() -> None:
    """Like `checkpoint`, for work that must not stop half-way."""
    _share_time(current())


def _share_time(fiber: Fiber) -> float:
    now = fiber.scheduler.now()
    if fiber.slice_end == 0.0:
        fiber.slice_end = now + _TIME_SLICE_SECONDS
    elif now >= fiber.slice_end:
        # Two turns of the loop, so that calls that came meanwhile are answered before the next slice.
        loop = fiber.scheduler.loop
        loop.call_soon(loop.call_soon, fiber.wake)
        fiber.park()
        now = fiber.scheduler.now()
        fiber.slice_end = now + _TIME_SLICE_SECONDS
    return now


def sleep(seconds: float) -> None:
    Signal().wait(seconds)


def in_thread(work: Callable[[], T]) -> T:
    """Run blocking `work` on another thread and wait for it, uninterrupted."""
    scheduler = current().scheduler
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            result = work()
        except Exception as error:
            scheduler.loop.call_soon_threadsafe(outcome.set_error, error)
        else:
            scheduler.loop.call_soon_threadsafe(outcome.set_result, result)

    scheduler.jobs_on_threads += 1
    try:
        scheduler.threads.submit(run, scheduler.jobs_on_threads)
        return outcome.wait_uninterrupted()
    finally:
        scheduler.jobs_on_threads -= 1


def wait_for(awaitable: Awaitable[T]) -> T:
    """Run a coroutine on the event loop and wait for it, uninterrupted."""
    finished: Future[Any] = Future()
    ensure_future(awaitable, loop=current().scheduler.loop).add_done_callback(finished.set_result)
    return cast(T, finished.wait_uninterrupted().result())


class Signal:
    """A condition variable. No lock goes with it, as nothing runs between testing a condition and waiting."""

    def __init__(self) -> None:
        self._waiters: list[Fiber] = []
        self._notifications = 0

    def notify_all(self) -> None:
        if self._waiters:
            self._notifications += 1
            waiters, self._waiters = self._waiters, []
            for fiber in waiters:
                fiber.wake()

    def wait(self, timeout_seconds: float | None = None) -> bool:
        """Wait for the next notification. Return False if the timeout came first."""
        fiber = current()
        until = NEVER if timeout_seconds is None else fiber.scheduler.now() + timeout_seconds
        seen = self._notifications
        self._waiters.append(fiber)
        try:
            while self._notifications == seen and fiber.scheduler.now() < until:
                fiber.park_interruptibly(until)
        finally:
            if self._notifications == seen:
                self._waiters.remove(fiber)
        return self._notifications != seen

    def wait_uninterrupted(self) -> None:
        fiber = current()
        seen = self._notifications
        self._waiters.append(fiber)
        while self._notifications == seen:
            fiber.park()


class Future(Generic[T]):
    """A result that one fiber sets and any number wait for."""

    def __init__(self) -> None:
        self.done = False
        self._result: T | None = None
        self._error: Exception | None = None
        self._finished = Signal()

    def set_result(self, result: T) -> None:
        self._result = result
        self.done = True
        self._finished.notify_all()

    def set_error(self, error: Exception) -> None:
        self._error = error
        self.done = True
        self._finished.notify_all()

    def wait(self) -> T:
        if not self.done:
            self._finished.wait()
        return self._outcome()

    def wait_uninterrupted(self) -> T:
        if not self.done:
            self._finished.wait_uninterrupted()
        return self._outcome()

    def _outcome(self) -> T:
        if self._error is not None:
            raise self._error
        return cast(T, self._result)


class Lock:
    """Mutual exclusion across waits. It is not re-entrant, and waiting for it is interruptible."""

    def __init__(self) -> None:
        self._held = False
        self._released = Signal()

    def __enter__(self) -> None:
        while self._held:
            self._released.wait()
        self._held = True

    def __exit__(self, *exception: object) -> None:
        self._held = False
        self._released.notify_all()


def gather(tasks: list[Callable[[], T]]) -> list[T]:
    """Run `tasks` side by side and wait for all, uninterrupted. Return their results, or raise the first error."""
    outcomes = [start(task) for task in tasks]
    for outcome in outcomes:
        if not outcome.done:
            outcome._finished.wait_uninterrupted()
    return [outcome.wait_uninterrupted() for outcome in outcomes]


def start(task: Callable[[], T]) -> Future[T]:
    """Run `task` on a fiber of its own, which cancelling the caller does not touch."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(task())
        except Exception as error:
            outcome.set_error(error)

    spawn(run)
    return outcome


def run(
    loop: AbstractEventLoop,
    main: Callable[[], T],
    now: Callable[[], float] = monotonic,
    threads: Threads | None = None,
) -> T:
    """Run `main` as the first fiber on `loop`, and return its result once every other fiber has been stopped."""
    scheduler = Scheduler(loop, now, threads or ThreadPool())
    outcome = loop.create_future()

    def run_main() -> None:
        try:
            try:
                result = main()
            finally:
                scheduler.stop_others(Cancelled("The server is stopping."))
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(result)

    scheduler.spawn(run_main)
    try:
        return cast(T, loop.run_until_complete(outcome))
    finally:
        scheduler.close()
