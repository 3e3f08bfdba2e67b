"""Callers as fibers on one thread, which speak HTTP/2 through the servers' own thin client and so cost little.

A *role* is a method of a workload that makes a call or a few. Its callers repeat it, with a pause in between.
"""

import traceback
from collections import Counter
from contextlib import contextmanager
from random import Random
from typing import NamedTuple

from placemat.client.channel import Caller
from placemat.rpc.peer import Peer
from placemat.runtime import fibers
from placemat.runtime.errors import StatusError

_PATIENCE_SECONDS = 120


class Role(NamedTuple):
    callers: int
    pause_seconds: float
    excused: tuple[type[StatusError], ...]


def role(callers, pause_seconds, *excused):
    """Any error but the `excused` is a fault."""

    def mark(method):
        method.role = Role(callers, pause_seconds, excused)
        return method

    return mark


def roles_of(workload):
    return [getattr(workload, name) for name, member in vars(type(workload)).items() if hasattr(member, "role")]


class Connection:
    """A channel, as `placemat.client` takes. It dials again after it has been closed."""

    def __init__(self, address, headers=()):
        self._peer = Peer(address, None)
        self._headers = list(headers)
        self.close = self._peer.close

    def call(self, path, request, headers):
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        yield from self._peer.call(path.encode(), self._headers + pairs, request, [])
        return {}


@contextmanager
def within(seconds):
    """Cancel the call that is under way when the time is up, and raise DeadlineExceeded."""
    fiber = fibers.current()
    outer = fiber.deadline
    fiber.deadline = min(outer, fiber.scheduler.now() + seconds)
    try:
        yield
    finally:
        fiber.deadline = outer


class Crowd:
    """Plays the roles of some workloads until `stop`. `pace` divides every pause."""

    def __init__(self, address, workloads, pace, regions):
        self.outcomes = {}
        """For each role, how often it has ended with each status."""
        self.faults = Counter()
        self._pace = pace
        self._is_stopping = False
        self._stopped = fibers.Signal()
        steps = [step for workload in workloads for step in roles_of(workload) for _ in range(step.role.callers)]
        self._connections = [Connection(address) for _ in range(len(steps) // 8)]
        self._callers = []
        for number, step in enumerate(steps):
            caller = Caller(self._connections[number % len(self._connections)], regions[number % len(regions)])
            self._callers.append(fibers.start(lambda s=step, c=caller, n=number: self._play(s, c, Random(n))))

    def __len__(self):
        return len(self._callers)

    def stop(self):
        """Each caller finishes its step, so that the outcome of every write is known."""
        self._is_stopping = True
        self._stopped.notify_all()
        for caller in self._callers:
            caller.wait()
        for connection in self._connections:
            connection.close()

    def _play(self, step, caller, random):
        name = step.__qualname__
        outcomes = self.outcomes.setdefault(name, Counter())
        self._stopped.wait(random.random() * min(step.role.pause_seconds / self._pace, 1))
        while True:
            try:
                with within(_PATIENCE_SECONDS):
                    step(caller, random)
                outcomes["OK"] += 1
            except StatusError as error:
                outcomes[error.code.name] += 1
                if not isinstance(error, step.role.excused):
                    self._note_fault(f"{name}: {error.code.name}: {error.message}")
            except Exception:
                self._note_fault(f"{name}: {traceback.format_exc(limit=-2)}")
            if not self._is_stopping:
                self._stopped.wait(random.random() * 2 * step.role.pause_seconds / self._pace)
            if self._is_stopping:
                return

    def _note_fault(self, description):
        if description not in self.faults and len(self.faults) < 20:
            print(description, flush=True)
        self.faults[description] += 1
