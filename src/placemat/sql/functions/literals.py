"""A value of any type as text: for people to read, or as a GoogleSQL literal."""

import re
from collections.abc import Callable
from datetime import UTC
from math import isfinite
from typing import Any

from placemat.sql.protos.conversions import as_text
from placemat.sql.types import Kind, Type
from placemat.sql.values import numbers, times, uuids

_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t", "\\": "\\\\"}


def readable(value: Any, type_: Type) -> str:
    if value is None:
        return "NULL"
    match type_.kind:
        case Kind.BOOL:
            return "true" if value else "false"
        case Kind.FLOAT32 | Kind.FLOAT64:
            text = (numbers.format_float32 if type_.kind is Kind.FLOAT32 else numbers.format_float64)(value)
            return f"{value:.1f}" if text.lstrip("-").isdigit() else text
        case Kind.NUMERIC:
            return numbers.format_numeric(value)
        case Kind.BYTES:
            return _escaped(value)
        case Kind.UUID:
            return uuids.format_uuid(value)
        case Kind.DATE:
            return times.format_date(value)
        case Kind.TIMESTAMP:
            return times.format_timestamp(value, UTC)
        case Kind.PROTO:
            return as_text(value)
        case Kind.ARRAY | Kind.STRUCT | Kind.MAP:
            return _nested(value, type_, readable)
    return str(value)


def literal(value: Any, type_: Type) -> str:
    if value is None:
        return "NULL"
    match type_.kind:
        case Kind.FLOAT32 | Kind.FLOAT64 if not isfinite(value):
            return f'CAST("{value}" AS {type_})'
        case Kind.STRING:
            return _quoted(value)
        case Kind.PROTO | Kind.ENUM if not isinstance(value, int):
            return _quoted(readable(value, type_))
        case Kind.BYTES:
            return "b" + _quoted(value)
        case Kind.UUID:
            return f'CAST("{uuids.format_uuid(value)}" AS UUID)'
        case Kind.INTERVAL:
            return f'INTERVAL "{value}" YEAR TO SECOND'
        case Kind.NUMERIC | Kind.DATE | Kind.TIMESTAMP | Kind.JSON:
            return f"{type_} {_quoted(readable(value, type_))}"
        case Kind.ARRAY | Kind.STRUCT | Kind.MAP:
            return "STRUCT" * (type_.kind is Kind.STRUCT and len(value) < 2) + _nested(value, type_, literal)
    return readable(value, type_)


def _escaped(text: str | bytes, quote: str = "") -> str:
    if isinstance(text, bytes):
        pattern, text = rf"[^ -~]|[\\{quote}]", text.decode("latin-1")
        return re.sub(
            pattern, lambda match: "\\" + match[0] if " " <= match[0] <= "~" else f"\\x{ord(match[0]):02x}", text
        )
    pattern = rf"[\x00-\x1f\x7f\\{quote}]"
    return re.sub(pattern, lambda m: "\\" + quote if m[0] == quote else _ESCAPES.get(m[0], f"\\x{ord(m[0]):02x}"), text)


def _quoted(text: str | bytes) -> str:
    characters = text if isinstance(text, str) else text.decode("latin-1")
    quote = "'" if '"' in characters and "'" not in characters else '"'
    return quote + _escaped(text, quote) + quote


def _nested(value: Any, type_: Type, write: Callable[[Any, Type], str]) -> str:
    if type_.kind is Kind.ARRAY:
        return f"[{', '.join(write(element, type_.element) for element in value)}]"
    if type_.kind is Kind.STRUCT:
        return f"({', '.join(map(write, value, type_.parts))})"
    return "{" + ", ".join(f"{write(key, type_.key)}: {write(part, type_.value)}" for key, part in value.items()) + "}"
