"""Work that outlasts a failing store: steps that complete something which has happened, and jobs that never end."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from placemat.runtime import fibers
from placemat.runtime.errors import DataLoss, ResourceExhausted, StatusError, Unavailable
from placemat.storage.errors import StoreClosed

T = TypeVar("T")

_RETRY_SECONDS = 0.5
_RETRIES_PER_WARNING = 120
_PAUSE_SECONDS = 1.0

_log = logging.getLogger(__name__)


def persist(subject: str, step: Callable[[], T]) -> T | None:
    """Repeat `step` until the disk lets it through, its store is removed, or the calling fiber is cancelled."""
    failures = 0
    while True:
        try:
            return step()
        except StoreClosed:
            return None
        except (Unavailable, ResourceExhausted, DataLoss) as error:
            fibers.checkpoint()  # Raises again if the error was the server's stop.
            if failures % _RETRIES_PER_WARNING == 0:
                _log.warning("%s is waiting to finish. %s", subject, error.message)
        failures += 1
        fibers.sleep(_RETRY_SECONDS)


@contextmanager
def retried(subject: str) -> Iterator[None]:
    """For one round of a job's loop. A failure is logged, and the job goes on after a pause."""
    try:
        yield
    except Exception as error:
        fibers.checkpoint()  # Raises again if the job was stopped.
        if isinstance(error, StatusError):
            _log.warning("%s failed, and will be tried again. %s", subject, error.message)
        else:  # A bug, whose message may quote stored values.
            _log.exception("%s failed", subject)
        fibers.sleep(_PAUSE_SECONDS)
