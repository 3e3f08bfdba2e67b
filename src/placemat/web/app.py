"""What is served at which path."""

from collections.abc import Iterable
from functools import partial

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from placemat.client.channel import Caller
from placemat.rpc.local import LocalChannel
from placemat.rpc.router import Router
from placemat.web.console.site import console_routes
from placemat.web.endpoints import Endpoint
from placemat.web.guard import Guard
from placemat.web.metrics import Metrics
from placemat.web.rest.api import RestApi


def create_app(router: Router, allowed_hosts: Iterable[str]) -> ASGIApp:
    rest = Endpoint(RestApi(router).serve)
    routes = [
        Route("/v1/{path:path}", rest),
        Route("/v2/{path:path}", rest),
        Route("/healthz", Endpoint(partial(_health, Caller(LocalChannel(router)))), methods=["GET"]),
        Route("/metrics", Endpoint(Metrics(router).serve), methods=["GET"]),
        *console_routes(router),
    ]
    return Guard(Starlette(routes=routes), allowed_hosts)


def _health(caller: Caller, request: Request, body: bytes) -> Response:
    answer = caller.call("grpc.health.v1.Health", "Check")
    return PlainTextResponse("ok\n") if answer.status == answer.SERVING else PlainTextResponse("not serving\n", 503)
