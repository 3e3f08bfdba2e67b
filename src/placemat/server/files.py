"""Reads the files that set a server up, and says where in them a fault is."""

import re
import tomllib
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import msgspec

from placemat.runtime.errors import InvalidArgument

_KEY_PART = r"""(?:[\w-]+|"[^"]*"|'[^']*')"""
_DOTTED_KEY = rf"{_KEY_PART}(?:\s*\.\s*{_KEY_PART})*"
_HEADING_OR_KEY = re.compile(rf"\s*(?:\[+\s*(?P<heading>{_DOTTED_KEY})\s*\]|(?P<key>{_DOTTED_KEY})\s*=)")

_fields = cache(msgspec.structs.fields)


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidArgument(f"{path}:{line}: This is not UTF-8 text. Save the file as UTF-8.") from None


class TomlFile:
    """If it `is_secret`, errors name no keys."""

    def __init__(self, path: Path, is_secret: bool = False) -> None:
        self.path = path
        self._is_secret = is_secret
        self._text = read_text(path)
        try:
            self.values = tomllib.loads(self._text)
        except tomllib.TOMLDecodeError as error:
            raise InvalidArgument(f"{path} is not valid TOML: {error}.") from None
        except RecursionError:
            raise InvalidArgument(f"{path} is nested too deeply.") from None

    def convert(self, kind: Any, value: Any, *keys: str) -> Any:
        """Return `value`, found under `keys`, as a `kind`. Unlike msgspec's errors, these name the key and its line.

        One item may stand for a list of one. A relative path starts from this file's folder.
        """
        if get_origin(kind) in (Union, UnionType):  # TOML has no None.
            kind = get_args(kind)[0]
        if get_origin(kind) is list:
            items = value if isinstance(value, list) else [value]
            return [self.convert(get_args(kind)[0], item, *keys) for item in items]
        if isinstance(value, dict) and get_origin(kind) is dict:
            return {key: self.convert(get_args(kind)[1], item, *keys, key) for key, item in value.items()}
        if isinstance(value, dict) and isinstance(kind, type) and issubclass(kind, msgspec.Struct):
            if missing := [each.name for each in _fields(kind) if each.required and each.name not in value]:
                raise self.error(f"It needs a {missing[0]}.", *keys)
            return kind(**self.convert_table({each.name: each.type for each in _fields(kind)}, value, *keys))
        try:
            converted = msgspec.convert(value, str if kind is Path else kind)
        except msgspec.ValidationError as error:
            choices = get_args(kind) if get_origin(kind) is Literal else ()
            cause = f"Use one of {', '.join(choices)}" if choices else str(error).replace("`object`", "a table")
            raise self.error(f"{cause}.", *keys) from None
        if kind is Path and not converted:
            raise self.error("A path cannot be empty.", *keys)
        if kind is Path and "\0" in converted:
            raise self.error("A path cannot hold a NUL character.", *keys)
        return self.path.parent / converted if kind is Path else converted

    def convert_table(self, kinds: dict[str, Any], table: dict[str, Any], *keys: str) -> dict[str, Any]:
        if (key := next((key for key in table if key not in kinds), None)) is not None:
            close = get_close_matches(key, kinds, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(kinds)}."
            raise self.error(f"There is no such key. {hint}", *keys, key)
        return {key: self.convert(kinds[key], value, *keys, key) for key, value in table.items()}

    def error(self, cause: str, *keys: str) -> InvalidArgument:
        return InvalidArgument(f"{self.place(*keys)}: {cause}")

    def place(self, *keys: str) -> str:
        """Return `file:line: dotted.key`. The line is that of the nearest heading or key that encloses the value.

        tomllib keeps no positions, so this looks through the lines for headings and keys.
        """
        heading: list[str] = []
        best_depth, best_line = 0, 1
        for number, line in enumerate(self._text.split("\n"), start=1):
            if match := _HEADING_OR_KEY.match(line):
                parts = [part.strip("\"'") for part in re.findall(_KEY_PART, match["heading"] or match["key"])]
                if match["heading"]:
                    heading = parts
                else:
                    parts = heading + parts
                depth = min(len(parts), len(keys))
                if depth > best_depth and parts[:depth] == list(keys[:depth]):
                    best_depth, best_line = depth, number
        return f"{self.path}:{best_line}" + ("" if self._is_secret else f": {'.'.join(keys)}")
