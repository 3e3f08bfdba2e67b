"""Calls from inside the server. They meet the same guards, injected faults and counters as calls over gRPC.

A call runs on its caller's fiber, so cancelling that fiber cancels the call.
"""

from collections.abc import Generator, Iterable, Mapping
from time import monotonic
from typing import Any

from placemat.rpc.call import Call, Header
from placemat.rpc.router import Router
from placemat.runtime import fibers
from placemat.runtime.errors import Cancelled


class LocalCall:
    """One call of a method, such as `/google.spanner.v1.Spanner/Commit`. With no `principal` it has all rights."""

    def __init__(self, router: Router, path: str, headers: Iterable[Header], principal: str | None) -> None:
        self._router = router
        self._path = path.encode()
        self._call = Call(((b":path", self._path), *headers), None, principal)

    @property
    def trailers(self) -> dict[str, str]:
        """Complete once the responses have ended, even if in an error."""
        return {name.decode(): value.decode() for name, value in self._call.trailers}

    def responses(self, request: bytes) -> Generator[bytes, None, None]:
        """Yield each serialised response: one, unless the method streams. Closing the generator cancels the call."""
        method, started = self._router.find(self._path), monotonic()
        messages: Any = ()
        try:
            try:
                fibers.checkpoint()
                response = self._router.invoke(method, request, self._call)
                messages = response if method.streams else [response]
                for message in messages:
                    yield message if isinstance(message, bytes) else message.SerializeToString()
                    if method.streams:
                        fibers.checkpoint()
            finally:
                if isinstance(messages, Generator):
                    messages.close()
        except GeneratorExit:
            method.finish(self._call, monotonic() - started, Cancelled("The call was cancelled."))
            raise
        except Exception as error:
            raise method.finish(self._call, monotonic() - started, error) or error from None
        method.finish(self._call, monotonic() - started, None)


class LocalChannel:
    """What `placemat.client` takes in place of a connection."""

    def __init__(self, router: Router, principal: str | None = None) -> None:
        self._router = router
        self._principal = principal

    def call(self, path: str, request: bytes, headers: Mapping[str, str]) -> Generator[bytes, None, Mapping[str, str]]:
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        call = LocalCall(self._router, path, pairs, self._principal)
        yield from call.responses(request)
        return call.trailers
