"""The verbose log: a line for each call. It never shows values, nor error messages, which may quote them."""

import logging
from functools import partial

from google.protobuf import message_factory
from google.protobuf.message import DecodeError

from placemat.geo.ledger import NETWORK_MS_TRAILER, PARTITIONS_TRAILER
from placemat.rpc.call import Call
from placemat.rpc.messages import pool
from placemat.runtime.errors import StatusError

_RESOURCE_FIELDS = {"name", "parent", "resource", "database", "session"}
_MAX_SHOWN_CHARACTERS = 300

_log = logging.getLogger(__name__)


def log_call(call: Call, request: bytes) -> None:
    """Have a call logged when it ends."""
    service, _, method = (call.header(b":path") or b"").decode("latin-1").lstrip("/").partition("/")
    subject = f"{service.rpartition('.')[2]}/{method} {_shown(_resource(f'{service}.{method}', request))}"
    call.on_end = partial(_log_end, subject, call)


def _log_end(subject: str, call: Call, seconds: float, error: StatusError | None) -> None:
    words = [subject, "OK" if error is None else error.code.name, f"{seconds * 1000:.1f} ms"]
    if call.principal is not None:
        words.append(f"principal={_shown(call.principal)}")
    if call.region is not None:
        words.append(f"region={_shown(call.region)}")
    trailers = dict(call.trailers)
    for label, trailer in (("network_ms", NETWORK_MS_TRAILER), ("partitions", PARTITIONS_TRAILER)):
        if value := trailers.get(trailer.encode()):
            words.append(f"{label}={value.decode()}")
    _log.info("%s", " ".join(words))


def _resource(method_name: str, request: bytes) -> str:
    try:
        message = message_factory.GetMessageClass(pool.FindMethodByName(method_name).input_type).FromString(request)
    except (KeyError, DecodeError):  # A control request, or a malformed one.
        return "-"
    for field, value in message.ListFields():
        if field.name in _RESOURCE_FIELDS or field.name.endswith("_name"):
            name = getattr(value, "name", value)  # An update names its resource inside it.
            if isinstance(name, str) and name.startswith("projects/"):
                return name.partition("/sessions/")[0]
    return "-"


def _shown(text: str) -> str:
    """Escaped, so that a caller's text cannot pass for a line of its own."""
    return text[:_MAX_SHOWN_CHARACTERS].encode("unicode_escape").decode()
