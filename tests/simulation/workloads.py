"""What the workloads have in common. Each remembers what it was told, and so what the server may hold.

    callers               how many run its steps side by side
    step(caller, random)  makes a call or a few. A StatusError means that a write may or may not have been applied
    verify(caller)        checks a server that has just started and settled, and takes what it finds as certain

They need only a `Caller`, so they run in a simulation and against a real process alike.
"""

from contextlib import contextmanager


class Possible:
    """The states that something with a single writer may be in."""

    def __init__(self, subject, state):
        self._subject = subject
        self._states = {state}

    @contextmanager
    def changing(self, change):
        changed = {change(state) for state in self._states}
        self._states |= changed
        yield
        self._states = changed

    def allows(self, state):
        assert state in self._states, f"{self._subject} has lost a write, or holds half of one."

    def is_now(self, state):
        self.allows(state)
        self._states = {state}
