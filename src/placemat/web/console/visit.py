"""One request for a page: what it asks for, and the frame that every answer is drawn in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from placemat.client.channel import Caller, Channel
from placemat.client.session import Session, open_session
from placemat.client.targets import Target, list_targets
from placemat.rpc.local import LocalChannel
from placemat.rpc.router import Router
from placemat.rpc.status_requests import ActiveFault, ListFaults
from placemat.rpc.tokens import NOBODY
from placemat.runtime import fibers
from placemat.runtime.errors import NotFound, PermissionDenied, StatusError
from placemat.web.admission import TICKET_COOKIE, identity_of
from placemat.web.console.formats import templates
from placemat.web.errors import http_status


class Visit:
    def __init__(self, router: Router, request: Request, body: bytes) -> None:
        self.request = request
        self.form = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
        self.identity = identity = identity_of(request)
        self.caller = Caller(LocalChannel(router, identity.principal))
        self.targets = [] if identity is NOBODY else list_targets(self.caller.channel)
        self.faults = self.caller.ask_for_list(ListFaults(), ActiveFault) if identity.is_administrator else []
        parts = request.path_params
        self._target_name = "/".join(
            f"{kind}s/{parts[kind]}" for kind in ("project", "instance", "database") if kind in parts
        )
        # Only a listed target is ever called, as a call would make a missing Bigtable instance spring up.
        self._target = next((target for target in self.targets if target.name == self._target_name), None)

    @property
    def target(self) -> Target:
        """The database or instance that the path names."""
        if self._target is None:
            if not self.identity.is_administrator:
                raise PermissionDenied(f"{self._target_name} does not exist, or you have no rights on it.")
            raise NotFound(f"This server has no {self._target_name}. It may have been deleted.")
        return self._target

    @contextmanager
    def session(self, region: str | None = None, channel: Channel | None = None) -> Iterator[Session]:
        session = open_session(channel or self.caller.channel, self.target, region)
        try:
            yield session
        finally:
            # If the browser has left, this fiber is cancelled and can make no calls. Locks must still be released.
            fibers.start(session.close).wait_uninterrupted()

    def render(self, template: str, error: StatusError | None = None, **values: Any) -> Response:
        is_stranger = self.identity is NOBODY
        frame = {
            "request": self.request,
            "identity": self.identity,
            "is_stranger": is_stranger,
            "is_signed_in": self.identity.name and not is_stranger and TICKET_COOKIE in self.request.cookies,
            "targets": self.targets,
            "target": self._target,
            "faults": self.faults,
            "error": error,
        }
        # Compiling a template, or filling in a wide table, would keep other calls waiting.
        text = fibers.in_thread(lambda: templates.get_template(f"{template}.html").render(frame | values))
        return HTMLResponse(text.encode(errors="replace"), 200 if error is None else http_status(error))
