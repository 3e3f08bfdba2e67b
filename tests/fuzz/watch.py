"""What counts as a fault, whatever the input: anything but an answer or a clear status, in good time."""

import logging
import signal
import traceback
from contextlib import contextmanager
from math import inf, nextafter
from pathlib import Path
from random import Random
from time import process_time

from greenlet import getcurrent

from placemat.runtime import fibers
from placemat.runtime.errors import Code, StatusError
from tests.simulation.virtual import VirtualLoop

_HANG_CPU_SECONDS = 10
_DEADLINE_SECONDS = 0.5
_SECONDS_PER_TURN = 1e-4
_NEVER_THE_CALLERS_FAULT = {Code.INTERNAL, Code.UNKNOWN, Code.DATA_LOSS}


class Loop(VirtualLoop):
    """Time all but stands still while a fiber runs, so that two runs of one input agree.

    Once an input has had its share of CPU, time follows the CPU. Long work then meets its deadline, and only a hang
    goes on.
    """

    def __init__(self, patient_cpu_seconds=0.3):
        super().__init__(Random(0))
        self._counted_cpu_seconds = process_time() + patient_cpu_seconds
        self.has_followed_cpu = False

    def now(self):
        excess = max(process_time() - self._counted_cpu_seconds, 0)
        self._counted_cpu_seconds += excess
        self.has_followed_cpu |= excess > 0
        is_between_fibers = not hasattr(getcurrent(), "fiber")
        self.seconds = nextafter(self.seconds + excess + is_between_fibers * _SECONDS_PER_TURN, inf)
        return self.seconds

    def delay_seconds(self):
        return 0.001


def check_status(error):
    """Every error must name a cause, but for the OUT_OF_RANGE of a query that says ERROR('')."""
    if error and (error.code in _NEVER_THE_CALLERS_FAULT or not (error.message or error.code == Code.OUT_OF_RANGE)):
        raise error


def outcome_of(work):
    """Run `work` under a deadline, and return its result, or else the error that a caller would be given."""
    fiber = fibers.current()
    fiber.deadline = fiber.scheduler.now() + _DEADLINE_SECONDS
    try:
        return work()
    except StatusError as error:
        check_status(error)
        return error
    finally:
        fiber.deadline = fibers.NEVER


class _Failures(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.errors = []

    def emit(self, record):
        self.errors.append(record.exc_info[1] if record.exc_info else AssertionError(record.getMessage()))


def _hang(*_):
    raise AssertionError(f"The input has taken {_HANG_CPU_SECONDS} seconds of CPU.")


@contextmanager
def watching():
    """Yield a function that gives the exception with which a target fails on an input, or None."""
    log, logged = logging.getLogger("placemat"), _Failures()

    def fault_of(target, data):
        logged.errors.clear()
        signal.setitimer(signal.ITIMER_PROF, _HANG_CPU_SECONDS, _HANG_CPU_SECONDS)
        try:
            target(data)
        except Exception as error:
            logged.errors.append(error)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        return next(iter(logged.errors), None)

    previous = signal.signal(signal.SIGPROF, _hang)
    log.addHandler(logged)
    log.propagate = False
    try:
        yield fault_of
    finally:
        log.propagate = True
        log.removeHandler(logged)
        signal.signal(signal.SIGPROF, previous)


def name_of(fault):
    """Faults that were raised at one place in our code count as one."""
    frames = traceback.extract_tb(fault.__traceback__)
    ours = [frame for frame in frames if "placemat/" in frame.filename] or frames
    place = f"{Path(ours[-1].filename).stem}-{ours[-1].lineno}" if ours else "log"
    return f"{type(fault).__name__}-{place}"
