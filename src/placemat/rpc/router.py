"""Which handler serves which method."""

import re
from collections.abc import Callable, Collection
from typing import Any

from google.protobuf import message_factory

from placemat.rpc.messages import pool
from placemat.runtime.errors import Unimplemented


class Method:
    def __init__(self, handle: Callable[..., Any], parse: Callable[[bytes], Any] | None, streams: bool) -> None:
        self.handle = handle
        self.parse = parse
        self.streams = streams


class Router:
    def __init__(self) -> None:
        self.methods: dict[bytes, Method] = {}
        # By path: `guard(principal, request bytes)` raises unless that caller may make the call.
        self.guards: dict[bytes, Callable[[str, bytes], None]] = {}
        self.service_names: set[str] = set()

    def authorize(self, path: bytes, principal: str, request: bytes) -> None:
        guard = self.guards.get(path)
        if guard is None:
            raise Unimplemented(f"Permission checks are not implemented for {path.decode().lstrip('/')}.")
        guard(principal, request)

    def add(self, service_name: str, handlers: object, unparsed: Collection[str] = ()) -> None:
        """Serve `ReadRows` by `handlers.read_rows(request, call)`, and so on. Methods without one are UNIMPLEMENTED.

        A handler returns its response, or for a streaming method an iterable of them; each is a message or its
        serialised bytes. Methods named in `unparsed` get their request as bytes too.
        Several objects may share one service.
        """
        self.service_names.add(service_name)
        for method in pool.FindServiceByName(service_name).methods:
            handle = getattr(handlers, re.sub(r"(?<=.)(?=[A-Z])", "_", method.name).lower(), None)
            if handle is not None:
                request_class = message_factory.GetMessageClass(method.input_type)
                parse = None if method.name in unparsed else request_class.FromString
                self.methods[f"/{service_name}/{method.name}".encode()] = Method(handle, parse, method.server_streaming)
