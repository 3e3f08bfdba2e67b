"""Which method a URL names.

A route such as `POST /v1/{session=projects/*/instances/*/databases/*/sessions/*}:commit` has variables, which name
fields of the request, and may end in a verb. In a variable's pattern `*` is one segment and `**` is any number.
"""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from placemat.rpc import services
from placemat.rpc.messages import pool, protobuf
from placemat.runtime.errors import NotFound

SERVICES = (
    services.SPANNER,
    services.DATABASE_ADMIN,
    services.SPANNER_INSTANCE_ADMIN,
    services.BIGTABLE,
    services.TABLE_ADMIN,
    services.BIGTABLE_INSTANCE_ADMIN,
    services.OPERATIONS,
)

_VARIABLE = re.compile(r"\{([\w.]+)(?:=([^}]*))?\}")
_WILDCARDS = {"*": "[^/]+", "**": ".+"}


class Route(Struct, frozen=True):
    method: Any
    """Its descriptor."""
    pattern: str
    variables: list[str]
    """The field that each of the pattern's groups sets, such as `table.name`."""
    body: str
    """The field that the body sets, `*` for the whole request, or empty if there is no body."""

    @property
    def grpc_path(self) -> str:
        return f"/{self.method.containing_service.full_name}/{self.method.name}"


class Routes:
    def __init__(self) -> None:
        self._by_ending: dict[tuple[str, str], list[Route]] = {}
        for service_name in SERVICES:
            for method in pool.FindServiceByName(service_name).methods:
                for http_method, template, body in rules_of(method):
                    path, verb = _split_verb(template)
                    variables = [variable[1] for variable in _VARIABLE.finditer(path)]
                    route = Route(method, _VARIABLE.sub(_group, path), variables, body)
                    self._by_ending.setdefault((http_method, verb), []).append(route)
        for routes in self._by_ending.values():
            # The more particular route wins: `operations/**/operations` lists, though `operations/**` matches too.
            routes.sort(key=lambda route: -len(route.pattern))

    def match(self, http_method: str, raw_path: str) -> tuple[Route, dict[str, str]]:
        """Return the route, and the values of its variables."""
        # An escaped slash stays escaped, so that it cannot turn one resource's name into another's.
        path, verb = _split_verb(unquote(re.sub("%2[Ff]", "%252F", raw_path)))
        for route in self._by_ending.get((http_method, verb), []):
            if match := re.fullmatch(route.pattern, path):
                return route, dict(zip(route.variables, match.groups(), strict=True))
        raise NotFound(f"No method of the API answers to {http_method} {raw_path}.")


def rules_of(method: Any) -> Iterator[tuple[str, str, str]]:
    # Only our own pool's class for the options knows the extension.
    options = protobuf.MethodOptions.FromString(method.GetOptions().SerializeToString())
    first = options.Extensions[pool.FindExtensionByName("google.api.http")]
    for rule in [first, *first.additional_bindings]:
        if http_method := rule.WhichOneof("pattern"):
            yield http_method.upper(), getattr(rule, http_method), rule.body


def _split_verb(path: str) -> tuple[str, str]:
    start, colon, verb = path.rpartition(":")
    return (start, verb) if colon and "/" not in verb else (path, "")


def _group(variable: re.Match[str]) -> str:
    segments = (variable[2] or "*").split("/")
    return f"({'/'.join(_WILDCARDS.get(segment, segment) for segment in segments)})"
