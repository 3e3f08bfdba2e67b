"""Bearer tokens, and whom each stands for.

A token is looked up by its hash under a key that never leaves this process, so the time that a look-up takes says
nothing of how near a guess was. A browser gets a *ticket* in place of its token: an expiry time signed with that token.
Any server that has the token can check the ticket, and none will once the token is withdrawn.
"""

import hmac
import secrets
from collections.abc import Mapping
from hashlib import blake2b
from time import time

from msgspec import Struct

from placemat.runtime.errors import Unauthenticated

TICKET_SECONDS = 12 * 3600


class Identity(Struct, frozen=True):
    name: str
    is_administrator: bool = False
    is_monitor: bool = False

    @property
    def principal(self) -> str | None:
        """Whose policies hold the caller back. None do an administrator."""
        return None if self.is_administrator else self.name


# No policy can name these two, as each of its members has a colon, and they are in no domain.
SERVER = Identity("server")
NOBODY = Identity("nobody")


class Tokens:
    def __init__(self, identities: Mapping[bytes, Identity]) -> None:
        self._identities = identities
        self._key = secrets.token_bytes(32)
        self._by_hash = {self._hash(token): identity for token, identity in identities.items()}
        self.of_servers = next((token for token, identity in identities.items() if identity is SERVER), None)
        """The one that this server shows to the others."""

    def identify(self, authorization: bytes | None) -> Identity:
        """Return who sent an `authorization` header."""
        scheme, _, token = (authorization or b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise Unauthenticated("This server needs a token, in the header `authorization: Bearer TOKEN`.")
        return self.owner(token)

    def owner(self, token: bytes) -> Identity:
        identity = self._by_hash.get(self._hash(token.strip()))
        if identity is None:
            raise Unauthenticated("The token is not one of this server's.")
        return identity

    def ticket_for(self, token: bytes) -> str:
        expiry = str(int(time()) + TICKET_SECONDS)
        return f"{expiry}.{_signature(token.strip(), expiry).decode()}"

    def holder(self, ticket: str) -> Identity:
        expiry, _, signature = ticket.partition(".")
        if len(expiry) <= 12 and expiry.isdecimal() and int(expiry) > time():
            for token, identity in self._identities.items():
                if hmac.compare_digest(_signature(token, expiry), signature.encode()):
                    return identity
        raise Unauthenticated("The sign-in has expired. Sign in again.")

    def _hash(self, token: bytes) -> bytes:
        return blake2b(token, key=self._key, digest_size=32).digest()


def _signature(token: bytes, expiry: str) -> bytes:
    return hmac.digest(token, f"placemat console until {expiry}".encode(), "sha256").hex().encode()
