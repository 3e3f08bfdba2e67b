"""One server's right to use the engines, from the moment that it joins them until it stops or is replaced.

Everything that a server keeps in memory rests on its tenure: that what it owns is changed by nobody else, that a
commit which failed was not applied, and that the catalog can be read. When any of these may no longer hold, the tenure
ends, and the server starts afresh as after a crash. So no product has to handle losing what it owns, a commit of
unknown outcome, or a job that an outage has cut short.
"""

from time import monotonic

from placemat.runtime import fibers
from placemat.runtime.errors import Unavailable


class Tenure:
    def __init__(self, server_id: int) -> None:
        self.server_id = server_id
        self.gone = "{}"
        """The ids of the servers that are known to have been replaced, as PostgreSQL writes a multirange."""
        self.valid_until = 0.0
        """Until then, on the `time.monotonic` scale, no other server will replace this one."""
        self.ended: fibers.Future[str] = fibers.Future()
        """Its result is the reason."""
        self._reason = ""

    def is_good(self) -> bool:
        """Whether it is certain that nobody has taken over from this server so far."""
        return monotonic() < self.valid_until

    def check(self) -> None:
        if not self.is_good():
            self.end("This server has been out of touch with its engine for too long.")
            raise Unavailable(self._reason)

    def renew(self, valid_until: float) -> None:
        if not self.ended.done:
            self.valid_until = valid_until

    def end(self, reason: str) -> None:
        if not self.ended.done:
            self.valid_until, self._reason = 0.0, reason
            self.ended.set_result(reason)
