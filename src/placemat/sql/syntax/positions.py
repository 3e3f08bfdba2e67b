"""Where in a statement's text an error lies."""

import re

from placemat.runtime.errors import InvalidArgument, StatusError

_FINAL_POSITION = re.compile(r"\[at (\d+):(\d+)\]\Z")
_SHOWN_CHARACTERS = 80


def position(text: str, offset: int) -> str:
    """Return `[at line:column]`, both counted from 1."""
    line = text.count("\n", 0, offset) + 1
    column = offset - text.rfind("\n", 0, offset)
    return f"[at {line}:{column}]"


def error_at(text: str, offset: int, message: str, kind: type[StatusError] = InvalidArgument) -> StatusError:
    return kind(f"{message} {position(text, offset)}")


def with_caret(message: str, text: str) -> str:
    """Follow a message that ends in a position with that line of the text, and a caret under the place."""
    found = _FINAL_POSITION.search(message)
    lines = text.split("\n")
    if not found or int(found[1]) > len(lines):
        return message
    line, column = lines[int(found[1]) - 1].rstrip("\r").replace("\t", " "), int(found[2]) - 1
    start = column - _SHOWN_CHARACTERS // 2 if column >= _SHOWN_CHARACTERS else 0
    before = "..." * (start > 0)
    shown = before + line[start : start + _SHOWN_CHARACTERS] + "..." * (len(line) > start + _SHOWN_CHARACTERS)
    return f"{message}\n{shown}\n{' ' * (len(before) + column - start)}^"
