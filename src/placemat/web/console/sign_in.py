"""Signing in to the console of a server that needs tokens."""

from starlette.responses import RedirectResponse, Response

from placemat.rpc.tokens import SERVER, TICKET_SECONDS, Tokens
from placemat.runtime.errors import Unauthenticated
from placemat.web.admission import SIGN_IN_PATH, TICKET_COOKIE
from placemat.web.console.visit import Visit


def show(visit: Visit) -> Response:
    return visit.render("sign_in")


def change(tokens: Tokens, visit: Visit) -> Response:
    if visit.form.get("action") == "sign-out":
        response = RedirectResponse(SIGN_IN_PATH, 303)
        response.delete_cookie(TICKET_COOKIE)
        return response
    token = visit.form.get("token", "").encode()
    try:
        if tokens.owner(token) is SERVER:
            raise Unauthenticated("This is the servers' token. Sign in with your own.")
    except Unauthenticated as error:
        return visit.render("sign_in", error)
    response, is_secure = RedirectResponse("/", 303), visit.request.scope["scheme"] == "https"
    response.set_cookie(TICKET_COOKIE, tokens.ticket_for(token), TICKET_SECONDS, secure=is_secure, httponly=True)
    return response
