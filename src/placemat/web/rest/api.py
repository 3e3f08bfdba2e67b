"""Serves one REST request by one call of a gRPC method.

A streaming method answers with a JSON array. Its status and cost are known only at its end, while HTTP wants them
first, so the start of a stream is held back. Most streams end within that. A longer one goes out as 200 without the
cost, and if it then fails, the error is the last element of the array.
"""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import msgspec
from google.protobuf import json_format, message_factory
from starlette.requests import Request
from starlette.responses import Response

from placemat.rpc import framing
from placemat.rpc.door import Door
from placemat.rpc.local import LocalCall
from placemat.rpc.messages import Message, pool
from placemat.rpc.router import Router
from placemat.runtime.errors import StatusError, Unimplemented
from placemat.web.admission import count_buffered, identity_of
from placemat.web.endpoints import MAX_BODY_BYTES, Stream
from placemat.web.errors import BodyTooLarge, error_json, error_response
from placemat.web.rest.requests import build_request
from placemat.web.rest.routes import Route, Routes

T = TypeVar("T")

HELD_BYTES = 4 << 20

# Converting more than this takes long enough to keep other calls waiting.
_INLINE_BYTES = 16 << 10
_ENDLESS_METHODS = {"ReadChangeStream"}
# Every Google API takes these. Only the first two are acted on: there are no quotas, and a token belongs in a header.
_SYSTEM_PARAMETERS = {"alt", "prettyPrint", "key", "access_token", "oauth_token", "quotaUser", "userProject", ".xgafv"}
# Bigtable's routes, and so its clients, know an operation only by a name that starts with this.
_BIGTABLE_OPERATIONS = "operations/"


class RestApi:
    def __init__(self, router: Router, door: Door) -> None:
        self._router = router
        self._door = door
        self._routes = Routes()

    def serve(self, request: Request, body: bytes) -> Response | Stream:
        http_method = request.method
        if http_method == "POST":  # Java's HTTP client cannot send PATCH.
            http_method = request.headers.get("x-http-method-override", http_method)
        raw_path = request.scope["raw_path"].decode("latin-1")
        route, variables = self._routes.match(http_method, raw_path)
        operation_prefix = _BIGTABLE_OPERATIONS if raw_path.startswith("/v2/") else ""
        variables = {name: value.removeprefix(operation_prefix) for name, value in variables.items()}
        system, query = _split_query(request)

        def translate(text: bytes) -> bytes:
            return bytes(build_request(route, variables, query, text).SerializeToString())

        message = self._read(body, request.headers.get("content-encoding", "identity"), translate)
        count_buffered(request, max(len(message) - len(body), 0))
        call = LocalCall(self._router, route.grpc_path, request.headers.raw, identity_of(request).principal)
        texts = _Printer(self._door, route, system, operation_prefix).texts(call.responses(message))
        held: list[bytes] = []
        held_bytes = 0
        try:
            for text in texts:
                held.append(text)
                held_bytes += len(text)
                if route.method.server_streaming and (held_bytes > HELD_BYTES or route.method.name in _ENDLESS_METHODS):
                    return Stream(_streamed_array(held, texts))
        except StatusError as error:
            return error_response(error, call.trailers)
        # Google's Python clients refuse even a newline after an array.
        text = b"[%b]" % b",\n".join(held) if route.method.server_streaming else held[0] + b"\n"
        return Response(text, headers=call.trailers, media_type="application/json")

    def _read(self, body: bytes, encoding: str, translate: Callable[[bytes], bytes]) -> bytes:
        if encoding == "identity":
            return _convert(self._door, partial(translate, body), len(body))
        return self._door.expand(lambda: translate(_decompressed(body, encoding)))


class _Printer:
    def __init__(self, door: Door, route: Route, system: dict[str, str], operation_prefix: str) -> None:
        self._door = door
        self._parse = message_factory.GetMessageClass(route.method.output_type).FromString
        self._operation_prefix = operation_prefix
        self._numbers_enums = "enum-encoding=int" in system.get("alt", "")
        self._is_pretty = system.get("prettyPrint", "true").lower() not in ("false", "0")

    def texts(self, responses: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
        with closing(responses):
            for response in responses:
                yield _convert(self._door, partial(self._text, response), len(response))

    def _text(self, response: bytes) -> bytes:
        message = self._parse(response)
        for operation in _operations_in(message):
            operation.name = self._operation_prefix + operation.name
        fields = json_format.MessageToDict(message, use_integers_for_enums=self._numbers_enums, descriptor_pool=pool)
        text = msgspec.json.encode(fields)
        return msgspec.json.format(text) if self._is_pretty else text


def _operations_in(message: Message) -> Any:
    if message.DESCRIPTOR.full_name == "google.longrunning.Operation":
        return [message]
    return message.operations if message.DESCRIPTOR.full_name == "google.longrunning.ListOperationsResponse" else []


def _streamed_array(held: list[bytes], rest: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
    with closing(rest):
        yield b"[" + held[0]
        try:
            for text in chain(held[1:], rest):
                yield b",\n" + text
        except StatusError as error:
            yield b",\n" + error_json(error)
    yield b"]"


def _split_query(request: Request) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """Return the system parameters, and those that set fields."""
    system, query = {}, []
    for name, value in request.query_params.multi_items():
        if name.removeprefix("$") in _SYSTEM_PARAMETERS:
            system[name.removeprefix("$")] = value
        elif name.removeprefix("$") in ("fields", "callback"):
            raise Unimplemented(f"The system parameter {name} is not implemented.")
        else:
            query.append((name, value))
    if system.get("alt", "json").partition(";")[0] != "json":
        raise Unimplemented(f"The response format {system['alt']!r} is not implemented. Use json.")
    return system, query


def _decompressed(body: bytes, encoding: str) -> bytes:
    body = framing.decompress(body, encoding.encode("latin-1"), MAX_BODY_BYTES)
    if len(body) > MAX_BODY_BYTES:
        raise BodyTooLarge(MAX_BODY_BYTES)
    return body


def _convert(door: Door, work: Callable[[], T], size_bytes: int) -> T:
    return work() if size_bytes <= _INLINE_BYTES else door.expand(work)
