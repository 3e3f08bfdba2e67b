"""JSONPath, as far as GoogleSQL goes: `$`, then any of `.name`, `."any name"` and `[0]`."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from placemat.runtime.errors import OutOfRange

Step = str | int

MISSING: Any = object()
"""What a path finds where there is nothing, since None is JSON's null."""

_NAME = r"\.(?P<name>[\w\-: \t]+)|\[ *(?P<index>-?[0-9]{1,18}) *\]"
_STANDARD = re.compile(rf'{_NAME}|\."(?P<quoted>(?:\\"|[^"])*+)"')
_LEGACY = re.compile(rf"{_NAME}|\[ *'(?P<quoted>(?:\\'|[^'])*+)' *\]")


@lru_cache(maxsize=256)
def parse_path(path: str, legacy: bool = False) -> tuple[Step, ...]:
    """The `legacy` form, of JSON_EXTRACT, quotes a name as `['any name']`."""
    if not path.startswith("$"):
        raise OutOfRange("JSONPath must start with '$'")
    pattern, quote = (_LEGACY, "'") if legacy else (_STANDARD, '"')
    steps: list[Step] = []
    position = 1
    while position < len(path):
        if not (match := pattern.match(path, position)):
            raise OutOfRange(f"Invalid token in JSONPath at: {path[position : position + 100]}")
        index, name = match["index"], match["name"]
        steps.append(int(index) if index else name or match["quoted"].replace("\\" + quote, quote))
        position = match.end()
    return tuple(steps)


def follow(node: Any, steps: Sequence[Step]) -> Any:
    for step in steps:
        if isinstance(step, str):
            node = node.get(step, MISSING) if isinstance(node, dict) else MISSING
        else:
            node = node[step] if isinstance(node, list) and 0 <= step < len(node) else MISSING
    return node
