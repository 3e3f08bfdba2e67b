"""The console's pages, by path."""

from collections.abc import Callable
from functools import partial
from importlib.resources import files

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from placemat.rpc.door import Door
from placemat.rpc.router import Router
from placemat.runtime.errors import NotFound, StatusError
from placemat.web.admission import SIGN_IN_PATH
from placemat.web.console import browsing, faults, querying, regions, reports, sign_in
from placemat.web.console.visit import Visit
from placemat.web.endpoints import Endpoint

Page = Callable[[Visit], Response]

_INSTANCE = "/console/projects/{project}/instances/{instance}"
_DATABASE = _INSTANCE + "/databases/{database}"
_TARGET_PAGES: list[tuple[str, str, Page]] = [
    ("GET", "", browsing.schema),
    ("GET", "/tables/{name:path}", browsing.rows),
    ("GET", "/sql", querying.editor),
    ("POST", "/sql", querying.run),
    ("GET", "/regions", regions.show),
    ("GET", "/adviser", reports.adviser),
]
_PAGES: list[tuple[str, str, Page]] = [
    ("GET", "/", browsing.overview),
    ("GET", "/console/lag", reports.lag),
    ("GET", "/console/faults", faults.show),
    ("POST", "/console/faults", faults.change),
    ("GET", _DATABASE + "/residency", reports.residency),
    *((method, target + path, page) for target in (_DATABASE, _INSTANCE) for method, path, page in _TARGET_PAGES),
]
_ASSETS = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
OPEN_PATHS = [SIGN_IN_PATH, *(f"/console/{name}" for name in _ASSETS)]


def console_routes(router: Router, door: Door) -> list[Route]:
    pages = [*_PAGES]
    if door.tokens is not None:
        pages += [("GET", SIGN_IN_PATH, sign_in.show), ("POST", SIGN_IN_PATH, partial(sign_in.change, door))]
    pages.append(("GET", "/{path:path}", _missing))
    return [
        *(Route(f"/console/{name}", Endpoint(partial(_asset, name)), methods=["GET"]) for name in _ASSETS),
        *(Route(path, Endpoint(partial(_serve, router, page)), methods=[method]) for method, path, page in pages),
    ]


def _serve(router: Router, page: Page, request: Request, body: bytes) -> Response:
    visit = Visit(router, request, body)
    try:
        return page(visit)
    except StatusError as error:
        return visit.render("error", error)


def _missing(visit: Visit) -> Response:
    raise NotFound("The console has no page at this address.")


def _asset(name: str, request: Request, body: bytes) -> Response:
    return Response(files(__package__).joinpath("static", name).read_bytes(), media_type=_ASSETS[name])
