"""Which handler serves which method."""

import logging
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, Final

from google.protobuf import message_factory
from google.protobuf.message import DecodeError

from placemat.rpc.call import Call
from placemat.rpc.messages import pool
from placemat.runtime import wire
from placemat.runtime.errors import (
    Code,
    Internal,
    PermissionDenied,
    ResourceExhausted,
    StatusError,
    Unavailable,
    Unimplemented,
)

# Upper bounds of the classes in which the durations of calls are counted.
DURATION_BOUNDS_SECONDS: Final = [0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0]

Guard = Callable[[str, Any], Callable[[], None] | None]
"""`guard(principal, request)` raises unless that caller may make the call. It gets the request as the handler does.
For a stream it may return a further check, which is made before each response."""

_log: Final = logging.getLogger(__name__)


def allow_anyone(principal: str, request: Any) -> None:
    """The guard of a method that tells nothing, or that checks rights by itself."""


def only_administrators(deed: str) -> PermissionDenied:
    return PermissionDenied(f"Access denied. Only an administrator of the server may {deed}.")


class Method:
    def __init__(self, handle: Callable[..., Any], parse: Callable[[bytes], Any] | None, streams: bool) -> None:
        self.handle = handle
        self.parse = parse
        self.streams = streams
        # Plain counters, which the metrics read when they are scraped.
        self.calls_by_code = [0] * len(Code)
        self.calls_by_duration = [0] * (len(DURATION_BOUNDS_SECONDS) + 1)
        self.total_seconds = 0.0

    def finish(self, call: Call, seconds: float, error: Exception | None) -> StatusError | None:
        """Count a call that has ended, and return what its caller is to be told if it failed."""
        self.total_seconds += seconds
        duration_class = 0
        while duration_class < len(DURATION_BOUNDS_SECONDS) and seconds > DURATION_BOUNDS_SECONDS[duration_class]:
            duration_class += 1
        self.calls_by_duration[duration_class] += 1
        status = None if error is None else _status_of(error, call)
        code: int = 0 if status is None else status.code
        self.calls_by_code[code] += 1
        if call.on_end is not None:
            call.on_end(seconds, status)
        return status


class Router:
    def __init__(self) -> None:
        self.methods: dict[bytes, Method] = {}
        # By path. A method without one is for administrators alone.
        self.guards: dict[bytes, Guard] = {}
        self.service_names: set[str] = set()
        self.on_request: Callable[[Call, bytes], None] | None = None

    def find(self, path: bytes) -> Method:
        method = self.methods.get(path)
        if method is None:
            if not self.methods:
                raise Unavailable("The server is starting.")
            _log.info("%r UNIMPLEMENTED", path.decode("latin-1"))
            raise Unimplemented(f"The method {path.decode('latin-1').lstrip('/')} is not implemented.")
        return method

    def invoke(self, method: Method, message: bytes, call: Call, path: bytes = b"") -> Any:
        """Check the caller's rights, and return what the method's handler returns for a serialised request.

        Give the method's `path` if the call came under another.
        """
        if self.on_request is not None:
            self.on_request(call, message)
        parse = method.parse
        principal = call.principal
        check_again = None
        try:
            request = message if parse is None else parse(message)
            if principal is not None:
                check_again = self._authorize(path or call.header(b":path") or b"", principal, request)
        except DecodeError:
            raise wire.malformed() from None
        response = method.handle(request, call)
        return response if check_again is None else _checked(response, check_again)

    def _authorize(self, path: bytes, principal: str, request: Any) -> Callable[[], None] | None:
        guard = self.guards.get(path)
        if guard is None:
            raise only_administrators(f"call {path.decode().lstrip('/')}")
        return guard(principal, request)

    def add(
        self, service_name: str, handlers: object, unparsed: Collection[str] = (), only: Collection[str] = ()
    ) -> None:
        """Serve `ReadRows` by `handlers.read_rows(request, call)`, and so on. Methods without one are UNIMPLEMENTED.

        A handler returns its response, or for a streaming method an iterable of them; each is a message or its
        serialised bytes. Methods named in `unparsed` get their request as bytes too.
        Several objects may share one service, and one may serve `only` some of the methods that it has.
        """
        self.service_names.add(service_name)
        for method in pool.FindServiceByName(service_name).methods:
            handle = getattr(handlers, re.sub(r"(?<=.)(?=[A-Z])", "_", method.name).lower(), None)
            if handle is not None and (not only or method.name in only):
                request_class = message_factory.GetMessageClass(method.input_type)
                parse = None if method.name in unparsed else request_class.FromString
                self.methods[f"/{service_name}/{method.name}".encode()] = Method(handle, parse, method.server_streaming)


def _status_of(error: Exception, call: Call) -> StatusError:
    if isinstance(error, StatusError):
        return error
    _log.error("The call %r failed", call.header(b":path"), exc_info=error)
    if isinstance(error, MemoryError):
        return ResourceExhausted("The server has too little memory left for this call.")
    return Internal(f"Placemat failed with {type(error).__name__}; see its log.")


def close_stream(responses: Any) -> None:
    """A generator's clean-up must run now and on this fiber, not whenever it is collected."""
    if hasattr(responses, "close"):
        responses.close()


def _checked(responses: Any, check: Callable[[], None]) -> Iterator[Any]:
    try:
        for response in responses:
            check()
            yield response
    finally:
        close_stream(responses)
