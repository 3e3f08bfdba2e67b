"""Turns the settings into a door: it reads the certificate and the tokens, and refuses to leave a server open."""

import logging
import re
from collections.abc import Iterator
from ipaddress import ip_address
from pathlib import Path

from msgspec import Struct

from placemat.rpc.door import Door
from placemat.rpc.tls import Tls
from placemat.rpc.tokens import SERVER, Identity, Tokens
from placemat.runtime.errors import FailedPrecondition, InvalidArgument
from placemat.server.settings import Settings

_MIN_TOKEN_CHARACTERS = 20
_TOKEN = re.compile(rf"[!-~]{{{_MIN_TOKEN_CHARACTERS},1000}}")
_PRINCIPAL = re.compile(r"(user|serviceAccount):[!-~]{1,200}")

_log = logging.getLogger(__name__)


class _TokensFile(Struct):
    principals: dict[str, list[str]] = {}
    administrators: list[str] = []
    monitors: list[str] = []
    servers: list[str] = []


def open_door(settings: Settings) -> Door:
    certificate, key = settings.tls_certificate, settings.tls_key
    if (certificate is None) != (key is None):
        raise InvalidArgument("TLS needs both --tls-certificate and --tls-key.")
    if settings.tls_ca and not certificate:
        raise InvalidArgument("--tls-ca needs --tls-certificate and --tls-key as well.")
    if settings.allow_anonymous and settings.tokens:
        raise InvalidArgument("Give --tokens or --allow-anonymous, not both.")
    if not (is_loopback(settings.host) or settings.allow_anonymous or (certificate and settings.tokens)):
        raise FailedPrecondition(
            f"On {settings.host!r}, other machines could reach this server. Protect it with --tls-certificate, "
            "--tls-key and --tokens, or give --allow-anonymous to let them read and change everything."
        )
    return Door(settings.limits, *_read_credentials(settings))


def renew_door(door: Door, settings: Settings) -> None:
    """Read the files again. If any of them will not do, raise, and change nothing."""
    door.renew(*_read_credentials(settings))


def _read_credentials(settings: Settings) -> tuple[Tls | None, Tokens | None]:
    certificate, key = settings.tls_certificate, settings.tls_key
    tokens = read_tokens(settings.tokens) if settings.tokens else None
    if tokens and settings.store and tokens.of_servers is None:
        raise InvalidArgument(f"With --store, {settings.tokens} needs `servers`: a token for the servers themselves.")
    return Tls(certificate, key, settings.tls_ca) if certificate and key else None, tokens


def is_loopback(host: str) -> bool:
    """No other name is looked up, as what it stands for may change."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_on_loopback(address: str) -> bool:
    """The same for `host:port`."""
    return is_loopback(address.rpartition(":")[0].strip("[]"))


def read_tokens(path: Path) -> Tokens:
    """Its errors give a line and quote nothing, as a token may have been written in any place by mistake."""
    from placemat.server.files import TomlFile

    file = TomlFile(path, is_secret=True)
    given: _TokensFile = file.convert(_TokensFile, file.values)

    def entries() -> Iterator[tuple[list[str], Identity, tuple[str, ...]]]:
        yield given.servers, SERVER, ("servers",)
        for name, tokens in given.principals.items():
            if not _PRINCIPAL.fullmatch(name):
                raise file.error("A principal must be user:NAME or serviceAccount:NAME, in ASCII.", "principals", name)
            yield tokens, Identity(name, name in given.administrators, name in given.monitors), ("principals", name)

    identities: dict[bytes, Identity] = {}
    for tokens, identity, keys in entries():
        for token in tokens:
            if not _TOKEN.fullmatch(token):
                raise file.error(f"A token has {_MIN_TOKEN_CHARACTERS} to 1,000 ASCII characters, and no space.", *keys)
            if identities.setdefault(token.encode(), identity) is not identity:
                raise file.error("This token is already another's.", *keys)
    for key, names in (("administrators", given.administrators), ("monitors", given.monitors)):
        if not given.principals.keys() >= set(names):
            raise file.error(f"Each of the {key} must be one of the [principals].", key)
    if not given.administrators:
        raise file.error("Name at least one administrator, as nobody else can create an instance.", "administrators")
    if path.stat().st_mode & 0o004:
        _log.warning("Every user of this machine can read the tokens in %s.", path)
    return Tokens(identities)
