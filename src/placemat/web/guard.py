"""Keeps other sites in the user's browser from reading or changing anything.

A server without tokens admits anyone, a signed-in browser adds its cookie by itself, and any page can make a browser
send requests to 127.0.0.1. Each way in has its check:

    DNS rebinding: a site points its own name at this machine      Host must be one of our names
    a form or a script posts from another origin                   Origin must be our own
    an image, a script or a link makes a GET, which has no Origin  Sec-Fetch-Site must say that we or the user asked
    a frame shows the console under a decoy                        responses forbid framing

Programs such as curl send neither Origin nor Sec-Fetch-Site, so only Host concerns them.
"""

import re
from collections.abc import Iterable
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from placemat.runtime.errors import PermissionDenied
from placemat.web.errors import error_response

_RESPONSE_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
        b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (b"x-frame-options", b"DENY"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    # With `no-referrer`, the console's own forms would be sent with `Origin: null`.
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-cache"),
]
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d*)?")


class Guard:
    def __init__(self, app: ASGIApp, allowed_hosts: Iterable[str]) -> None:
        self._app = app
        self._names = {"localhost", *(_name_in(host.lower()) or host.lower() for host in allowed_hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_RESPONSE_HEADERS]
            await send(message)

        refusal = self._refusal(scope)
        app = self._app if refusal is None else error_response(PermissionDenied(refusal))
        await app(scope, receive, send_protected)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        name = _name_in(host)
        if name not in self._names and name != scope["server"][0] and not _is_this_machine(name):
            return f"The host {host!r} is not a name of this server. To allow a name, start with --allow-host NAME."
        # A proxy may have ended the browser's TLS, but a page without TLS is never that of a server with it.
        own_origin = f"{scope['scheme']}://{host}"
        is_own_origin = headers.get("origin", own_origin).lower() in (own_origin, f"https://{host}")
        is_own_request = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        is_link_to_home = (scope["method"], scope["path"], headers.get("sec-fetch-dest")) == ("GET", "/", "document")
        if not (is_own_origin and (is_own_request or is_link_to_home)):
            return f"Requests from other sites are refused. The console is at {own_origin}/."
        return None


def _name_in(host: str) -> str:
    match = _HOST.fullmatch(host)
    return "" if match is None else match[1] or match[2]


def _is_this_machine(name: str) -> bool:
    try:
        address = ip_address(name)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified
