"""TLS for the ports, and for calls to the other servers."""

import ssl
from pathlib import Path

from placemat.runtime.errors import InvalidArgument

GRPC_PROTOCOL = "h2"
HTTP_PROTOCOL = "http/1.1"


class Tls:
    """`authority` vouches for the other servers' certificates. Without one, the system's authorities do."""

    def __init__(self, certificate: Path, key: Path, authority: Path | None) -> None:
        self.serving = {protocol: _serving(certificate, key, protocol) for protocol in (GRPC_PROTOCOL, HTTP_PROTOCOL)}
        try:
            self.for_peers = ssl.create_default_context(cafile=authority)
        except OSError as error:
            raise InvalidArgument(f"Cannot use {authority} as a certificate authority: {_cause(error)}.") from None
        self.for_peers.set_alpn_protocols([GRPC_PROTOCOL])


def _serving(certificate: Path, key: Path, protocol: str) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols([protocol])
    try:
        context.load_cert_chain(certificate, key, password="")  # With None, OpenSSL would prompt for one.
    except OSError as error:
        raise InvalidArgument(f"Cannot use the certificate {certificate} and the key {key}: {_cause(error)}.") from None
    return context


def _cause(error: OSError) -> str | None:
    if not isinstance(error, ssl.SSLError):
        return error.strerror
    return "they do not belong together" if error.reason == "KEY_VALUES_MISMATCH" else "expected unencrypted PEM"
