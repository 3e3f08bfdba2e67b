"""The background work behind long-running operations, such as taking a backup.

The caller commits a record of the work before it starts a job, and starts one for each such record after a restart. So
a job that the server's stop interrupts does nothing more; one that fails or is cancelled is *abandoned*, which should
delete the record and end the operation.
"""

import logging
from collections.abc import Callable
from functools import partial

from placemat.rpc.messages import Message
from placemat.rpc.operations import Operations
from placemat.runtime import fibers
from placemat.runtime.errors import Cancelled, NotFound, StatusError
from placemat.storage.persistence import persist

# A call waits this long for its job, as an operation that is already done spares the client a poll.
_WAIT_SECONDS = 1.0

_log = logging.getLogger(__name__)


class Jobs:
    """Jobs go by the names of their operations. They start, stop and are abandoned under `lock`."""

    def __init__(self, operations: Operations, lock: fibers.Lock) -> None:
        self._operations = operations
        self._lock = lock
        self._running: dict[str, tuple[fibers.Fiber, fibers.Signal]] = {}

    def start(self, operation: str, task: Callable[[], None], abandon: Callable[[StatusError], None]) -> None:
        """Do nothing if the job is running already."""
        if operation not in self._running:
            self._running[operation] = fibers.spawn(partial(self._run, operation, task, abandon)), fibers.Signal()
            self._operations.on_cancel(operation, partial(self._cancel, operation, task, abandon))

    def stop(self, operation: str) -> None:
        """Return once the job has ended, without abandoning it."""
        while job := self._running.get(operation):
            job[0].cancel()
            job[1].wait_uninterrupted()

    def wait_briefly(self, operation: str) -> Message:
        if job := self._running.get(operation):
            job[1].wait(_WAIT_SECONDS)
        found = self._operations.find(operation)
        if found is None:
            raise NotFound(f"Operation {operation} was deleted as soon as it had started.")
        return found

    def _run(self, operation: str, task: Callable[[], None], abandon: Callable[[StatusError], None]) -> None:
        try:
            task()
        except StatusError as error:
            fibers.checkpoint()  # Raises again if the job was stopped, or the server.
            _log.warning("Operation %s failed with %s.", operation, error.code.name)  # It records the message.
            persist(f"Operation {operation}", partial(self._abandon, abandon, error))
        finally:
            self._running.pop(operation)[1].notify_all()

    def _abandon(self, abandon: Callable[[StatusError], None], error: StatusError) -> None:
        with self._lock:
            abandon(error)

    def _cancel(self, operation: str, task: Callable[[], None], abandon: Callable[[StatusError], None]) -> None:
        with self._lock:
            if operation in self._running:
                self.stop(operation)
                try:
                    abandon(Cancelled("The operation was cancelled."))
                except StatusError:
                    self.start(operation, task, abandon)  # Its record stands.
                    raise
