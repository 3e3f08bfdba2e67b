"""gRPC's conventions on top of HTTP/2: length-prefixed messages, the timeout header, and the status trailers."""

import zlib
from base64 import b64decode, b64encode
from typing import Final
from urllib.parse import quote, unquote

from librt.strings import BytesWriter, read_u32_be, write_u32_be
from mypy_extensions import i64, u32

from placemat.rpc.call import Header
from placemat.rpc.messages import google_rpc, status_of, unpack
from placemat.runtime.errors import Code, InvalidArgument, ResourceExhausted, StatusError, Unimplemented, error_of

# Room for Bigtable's largest row, and the request around it.
MAX_REQUEST_BYTES: Final = 260 << 20
PREFIX_BYTES: Final = 5

# Clients drop the whole status if the trailers pass 8 KiB.
_MAX_TRAILER_BYTES: Final = 7 << 10
_MAX_STATUS_MESSAGE_BYTES: Final = 1200
_PRINTABLE: Final = bytes(range(0x20, 0x7F)).replace(b"%", b"")
_SECONDS_PER_UNIT: Final = {
    ord("H"): 3600.0,
    ord("M"): 60.0,
    ord("S"): 1.0,
    ord("m"): 1e-3,
    ord("u"): 1e-6,
    ord("n"): 1e-9,
}
_GZIP_OR_ZLIB_HEADER: Final = 32 + zlib.MAX_WBITS


def frame(message: bytes) -> bytes:
    out = BytesWriter()
    out.append(0)
    write_u32_be(out, u32(len(message)))
    return out.getvalue() + message


def too_large() -> ResourceExhausted:
    return ResourceExhausted(f"The request is larger than the limit of {MAX_REQUEST_BYTES >> 20} MiB.")


def declared_length(body: bytes) -> i64:
    """The length that a body's prefix announces, or -1 if the prefix is not all there."""
    return i64(read_u32_be(body, 1)) if len(body) >= PREFIX_BYTES else -1


def unframe(body: bytes) -> bytes:
    """Return the one message in a request's body, still compressed if it was."""
    if declared_length(body) != len(body) - PREFIX_BYTES or len(body) < PREFIX_BYTES:
        raise InvalidArgument("The request must hold exactly one whole gRPC message.")
    return body[PREFIX_BYTES:]


def decompress(message: bytes, encoding: bytes, limit_bytes: int) -> bytes:
    """Stop one byte past the limit, and leave it to the caller to refuse that."""
    if encoding not in (b"gzip", b"deflate"):
        raise Unimplemented(f"The compression {encoding.decode('latin-1')!r} is not implemented. Use gzip or deflate.")
    decompressor = zlib.decompressobj(_GZIP_OR_ZLIB_HEADER)
    try:
        plain = decompressor.decompress(message, limit_bytes + 1)
    except zlib.error as error:
        raise InvalidArgument(f"The request cannot be decompressed: {error}") from error
    if len(plain) <= limit_bytes and not decompressor.eof:
        raise InvalidArgument("The request cannot be decompressed: it is cut short.")
    return plain


def timeout_seconds(header: bytes) -> float:
    last: i64 = len(header) - 1
    unit = _SECONDS_PER_UNIT.get(header[last]) if 1 <= last <= 8 else None
    count: i64 = 0
    for index in range(last):
        digit: i64 = header[index] - 0x30
        if unit is None or digit < 0 or digit > 9:
            unit = None
            break
        count = count * 10 + digit
    if unit is None:
        raise InvalidArgument("The grpc-timeout header is malformed.")
    return float(count) * unit


def error_trailers(error: StatusError) -> list[Header]:
    text = error.message.encode(errors="replace")
    if len(text) > _MAX_STATUS_MESSAGE_BYTES:
        # The end is kept too, as it often holds the position or the cause.
        kept = _MAX_STATUS_MESSAGE_BYTES // 2
        text = text[:kept] + b" ... " + text[-kept:]
    message = text.decode(errors="ignore")
    trailers = [(b"grpc-status", b"%d" % error.code), (b"grpc-message", quote(message, _PRINTABLE).encode())]
    if error.details:
        status = status_of(type(error)(message, *error.details))
        optional = [(b"grpc-status-details-bin", b64encode(status.SerializeToString()))]
        # Google's servers also send each detail by itself, and Spanner's clients read only that.
        for detail in error.details:
            name = f"{detail.DESCRIPTOR.full_name.lower()}-bin"
            optional.append((name.encode(), b64encode(detail.SerializeToString())))
        for trailer in optional:
            if sum(len(value) for _, value in [*trailers, trailer]) <= _MAX_TRAILER_BYTES:
                trailers.append(trailer)
    return trailers


def error_of_trailers(trailers: dict[bytes, bytes]) -> StatusError | None:
    """The reverse of `error_trailers`."""
    code = Code(int(trailers[b"grpc-status"]))
    if code == Code.OK:
        return None
    error = error_of(code.name, unquote(trailers.get(b"grpc-message", b"")))
    status = google_rpc.Status.FromString(b64decode(trailers.get(b"grpc-status-details-bin", b"")))
    error.details = tuple(unpack(detail) for detail in status.details)
    return error
