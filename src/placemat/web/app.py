"""What is served at which path."""

from collections.abc import Iterable
from functools import partial

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from placemat.client.channel import Caller
from placemat.rpc.door import Door
from placemat.rpc.local import LocalChannel
from placemat.rpc.router import Router
from placemat.rpc.services import HEALTH
from placemat.web.admission import REST_PREFIXES, Admission
from placemat.web.console.site import OPEN_PATHS, console_routes
from placemat.web.endpoints import Endpoint
from placemat.web.guard import Guard
from placemat.web.metrics import Metrics
from placemat.web.rest.api import RestApi


def create_app(router: Router, door: Door, allowed_hosts: Iterable[str]) -> ASGIApp:
    app = Starlette(routes=all_routes(router, door))
    return Guard(Admission(app, door, {"/healthz", *OPEN_PATHS}), allowed_hosts)


def all_routes(router: Router, door: Door) -> list[Route]:
    rest = Endpoint(RestApi(router, door).serve)
    return [
        *(Route(prefix + "{path:path}", rest) for prefix in REST_PREFIXES),
        Route("/healthz", Endpoint(partial(_health, Caller(LocalChannel(router)))), methods=["GET"]),
        Route("/metrics", Endpoint(Metrics(router, door).serve), methods=["GET"]),
        *console_routes(router, door),
    ]


def _health(caller: Caller, request: Request, body: bytes) -> Response:
    answer = caller.call(HEALTH, "Check")
    return PlainTextResponse("ok\n") if answer.status == answer.SERVING else PlainTextResponse("not serving\n", 503)
