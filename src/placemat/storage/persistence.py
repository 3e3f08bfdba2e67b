"""Steps that cannot be given up when a store fails, because something has already happened that they complete."""

import logging
from collections.abc import Callable
from typing import TypeVar

from placemat.runtime import fibers
from placemat.runtime.errors import DataLoss, ResourceExhausted, Unavailable
from placemat.storage.errors import StoreClosed

T = TypeVar("T")

_RETRY_SECONDS = 0.5
_RETRIES_PER_WARNING = 120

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
