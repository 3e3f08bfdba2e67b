"""The conditions of IAM bindings: the part of CEL that tests the name and the type of a resource.

resource.type == "spanner.googleapis.com/DatabaseRole" && (resource.name.endsWith("/a") || resource.name == "b")
"""

import operator
import re
from collections.abc import Callable

from placemat.runtime.errors import InvalidArgument, Unimplemented

Condition = Callable[[str, str], bool]
"""Takes a resource's name and its type."""

_MAX_LENGTH = 4096
_MAX_DEPTH = 20
_TEXT = r"""("[^"\\]*"|'[^'\\]*')"""
_TOKEN = rf"resource\.(name|type)(?:\s*([=!]=)\s*{_TEXT}|\.(startsWith|endsWith)\(\s*{_TEXT}\s*\))|&&|\|\||\S"
_TESTS: dict[str, Callable[[str, str], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "startsWith": str.startswith,
    "endsWith": str.endswith,
}


def parse_condition(expression: str) -> Condition:
    if len(expression) > _MAX_LENGTH:
        raise InvalidArgument(f"A condition may have at most {_MAX_LENGTH} characters.")
    tokens = list(re.finditer(_TOKEN, expression))[::-1]
    unbuilt = Unimplemented(
        "Conditions are implemented only as tests of resource.name and resource.type with ==, !=, startsWith and "
        "endsWith, combined by &&, || and !."
    )

    def take(symbol: str) -> bool:
        return bool(tokens) and tokens[-1][0] == symbol and bool(tokens.pop())

    def joined(symbol: str, depth: int) -> Condition:
        parts: list[Condition] = []
        while not parts or take(symbol):
            parts.append(joined("&&", depth) if symbol == "||" else term(depth))
        combine = any if symbol == "||" else all
        return lambda name, type_: combine(part(name, type_) for part in parts)

    def term(depth: int) -> Condition:
        if depth > _MAX_DEPTH:
            raise InvalidArgument(f"A condition may be nested at most {_MAX_DEPTH} deep.")
        if take("!"):
            negated = term(depth + 1)
            return lambda name, type_: not negated(name, type_)
        if take("("):
            inner = joined("||", depth + 1)
            if not take(")"):
                raise unbuilt
            return inner
        if not tokens or (token := tokens.pop())[1] is None:
            raise unbuilt
        test, text = _TESTS[token[2] or token[4]], (token[3] or token[5])[1:-1]
        return lambda name, type_: test(name if token[1] == "name" else type_, text)

    condition = joined("||", 0)
    if tokens:
        raise unbuilt
    return condition
