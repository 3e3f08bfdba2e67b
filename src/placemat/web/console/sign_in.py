"""Signing in to the console of a server that needs tokens."""

from starlette.responses import RedirectResponse, Response

from placemat.rpc.door import Door
from placemat.rpc.tokens import SERVER, TICKET_SECONDS
from placemat.runtime.errors import Unauthenticated
from placemat.web.admission import SIGN_IN_PATH, TICKET_COOKIE
from placemat.web.console.visit import Visit


def show(visit: Visit) -> Response:
    return visit.render("sign_in")


def change(door: Door, visit: Visit) -> Response:
    if visit.form.get("action") == "sign-out":
        response = RedirectResponse(SIGN_IN_PATH, 303)
        response.delete_cookie(TICKET_COOKIE)
        return response
    tokens, token = door.tokens, visit.form.get("token", "").encode()
    assert tokens is not None
    try:
        if tokens.owner(token) is SERVER:
            raise Unauthenticated("This is the servers' token. Sign in with your own.")
    except Unauthenticated as error:
        return visit.render("sign_in", error)
    # Behind a proxy that ends TLS, only the browser's Origin tells of it.
    is_secure = visit.request.scope["scheme"] == "https" or visit.request.headers.get("origin", "").startswith("https:")
    response = RedirectResponse("/", 303)
    response.set_cookie(TICKET_COOKIE, tokens.ticket_for(token), TICKET_SECONDS, secure=is_secure, httponly=True)
    return response
