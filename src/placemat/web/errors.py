"""Errors in the form of Google's REST APIs."""

from collections.abc import Mapping
from typing import Any

import msgspec
from google.protobuf import json_format
from starlette.responses import Response

from placemat.rpc.messages import pack, pool
from placemat.runtime.errors import Code, ResourceExhausted, StatusError

_HTTP_STATUSES = {
    Code.CANCELLED: 499,
    Code.INVALID_ARGUMENT: 400,
    Code.DEADLINE_EXCEEDED: 504,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.PERMISSION_DENIED: 403,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.FAILED_PRECONDITION: 400,
    Code.ABORTED: 409,
    Code.OUT_OF_RANGE: 400,
    Code.UNIMPLEMENTED: 501,
    Code.UNAVAILABLE: 503,
    Code.UNAUTHENTICATED: 401,
}


class BodyTooLarge(ResourceExhausted):
    """It has an HTTP status of its own, as clients would retry after a 429."""

    def __init__(self, limit_bytes: int) -> None:
        super().__init__(f"The request's body is larger than the limit of {limit_bytes >> 20} MiB. Use gRPC for more.")


def http_status(error: StatusError) -> int:
    return 413 if isinstance(error, BodyTooLarge) else _HTTP_STATUSES.get(error.code, 500)


def error_json(error: StatusError) -> bytes:
    message = error.message.encode(errors="replace").decode()
    described: dict[str, Any] = {"code": http_status(error), "message": message, "status": error.code.name}
    if error.details:
        described["details"] = [json_format.MessageToDict(pack(each), descriptor_pool=pool) for each in error.details]
    return msgspec.json.format(msgspec.json.encode({"error": described}))


def error_response(error: StatusError, headers: Mapping[str, str] | None = None) -> Response:
    return Response(error_json(error) + b"\n", http_status(error), headers, "application/json")
