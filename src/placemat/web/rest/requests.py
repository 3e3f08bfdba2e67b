"""A request message, put together from a JSON body, query parameters and the path, in rising order of precedence.

Fields go by either of their names, `nodeCount` or `node_count`. One that the API lacks is an error, as on Google's
servers. The body's content type is not looked at, as `curl -d` calls everything a form.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from google.protobuf import json_format, message_factory

from placemat.rpc.messages import Message, pool
from placemat.runtime.errors import InvalidArgument
from placemat.web.rest.routes import Route

_BOOLEANS = {"true": True, "false": False}
_BASE64 = re.compile(r"([-_+/A-Za-z0-9]*)={0,2}")


def build_request(route: Route, variables: Mapping[str, str], query: Iterable[tuple[str, str]], body: bytes) -> Message:
    request = message_factory.GetMessageClass(route.method.input_type)()
    fields = _parse_json(body) if body.strip() else {}
    if fields and not route.body:
        raise InvalidArgument(f"{route.method.name} takes no body. Give its fields as query parameters.")
    if route.body:
        _merge(request, fields if route.body == "*" else {route.body: fields})

    parameters: dict[str, list[str]] = {}
    for name, value in query:
        parameters.setdefault(name.removesuffix(".paths"), []).append(value)  # A mask may be given by its one field.
    for name, values in [*parameters.items(), *((name, [value]) for name, value in variables.items())]:
        _merge(request, _parameter_as_json(request.DESCRIPTOR, name, values))
    return request


def _parse_json(body: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidArgument(f"Invalid JSON payload received. {error}.") from None
    except RecursionError:
        raise InvalidArgument("Invalid JSON payload received. It is nested too deeply.") from None


def _merge(request: Message, fields: dict[str, Any]) -> None:
    for name, value in list(fields.items()):
        field = _field(request.DESCRIPTOR, name)
        if _is_mask(field) and isinstance(value, str):  # protobuf's parser would refuse paths in snake case.
            paths = [re.sub("[A-Z]", r"_\g<0>", path.strip()).lower() for path in fields.pop(name).split(",") if path]
            getattr(request, field.name).paths.extend(paths)
    for path, text in _bytes_values(request.DESCRIPTOR, fields):
        if not _is_base64(text):  # protobuf's parser would drop the characters that do not belong.
            raise InvalidArgument(f"Invalid value at {path!r}: bytes are written in base64, and this is not base64.")
    try:
        json_format.ParseDict(fields, request, descriptor_pool=pool)
    except (json_format.ParseError, OverflowError) as error:
        raise InvalidArgument(f"Invalid JSON payload received. {' '.join(str(error).split())}") from None


def _bytes_values(message: Any, fields: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The path and the text of each value of a bytes field, at any depth. The parser reports what is misshapen."""
    waiting = [("", message, fields)]
    while waiting:
        prefix, message, fields = waiting.pop()
        for name, given in fields.items():
            if (field := _field(message, name)) is None:
                continue
            values = {prefix + name: given}
            if field.is_repeated and isinstance(given, list):
                values = {f"{prefix}{name}[{at}]": value for at, value in enumerate(given)}
            elif isinstance(given, dict) and field.message_type and field.message_type.GetOptions().map_entry:
                values = {f"{prefix}{name}[{key}]": value for key, value in given.items()}
                field = field.message_type.fields_by_name["value"]
            for path, value in values.items():
                if isinstance(value, str) and field.type == field.TYPE_BYTES:
                    yield path, value
                elif isinstance(value, dict) and field.message_type:
                    waiting.append((f"{path}.", field.message_type, value))


def _is_base64(text: str) -> bool:
    """Line ends are allowed, as the `base64` command writes them."""
    match = _BASE64.fullmatch(text.replace("\r", "").replace("\n", ""))
    return match is not None and match.end(1) % 4 != 1


def _parameter_as_json(message: Any, dotted_name: str, values: list[str]) -> dict[str, Any]:
    names, field = dotted_name.split("."), None
    for name in names:
        field = _field(message, name)
        if field is None:
            raise InvalidArgument(f"Cannot bind the query parameter {dotted_name!r}: the request has no such field.")
        message = field.message_type
    assert field is not None
    typed: list[Any] = [_BOOLEANS.get(text.lower(), text) if field.type == field.TYPE_BOOL else text for text in values]
    value: Any = ",".join(values) if _is_mask(field) else typed if field.is_repeated else typed[-1]
    for name in reversed(names[1:]):
        value = {name: value}
    return {names[0]: value}


def _field(message: Any, name: str) -> Any:
    return message and next((field for field in message.fields if name in (field.name, field.json_name)), None)


def _is_mask(field: Any) -> bool:
    return bool(field and field.message_type and field.message_type.full_name == "google.protobuf.FieldMask")
