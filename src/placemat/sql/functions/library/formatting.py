"""FORMAT, which is printf with two additions: `%t` writes any value readably, and `%T` writes it as a literal."""

import json
import re
from collections.abc import Iterator
from datetime import UTC
from decimal import Decimal, localcontext
from math import isfinite
from typing import Any

from placemat.runtime.errors import OutOfRange
from placemat.sql.functions.limits import MAX_PADDED_LENGTH, check_size
from placemat.sql.functions.signatures import Family, Implementation, Site
from placemat.sql.types import Kind, Type
from placemat.sql.values import numbers, times

family = Family()

_SPECIFIER = re.compile(r"%(?P<flags>[-+ #0']*+)(?P<width>\*|[0-9]+)?(?:\.(?P<precision>\*|[0-9]*))?(?P<code>.?)", re.S)
_ACCEPTED_KINDS = {
    **dict.fromkeys("dioxX", (Kind.INT64,)),
    **dict.fromkeys("fFeEgG", (Kind.FLOAT64, Kind.FLOAT32, Kind.NUMERIC)),
    **dict.fromkeys("pP", (Kind.JSON,)),
    **dict.fromkeys("tT", tuple(Kind)),
    "s": (Kind.STRING,),
    "*": (Kind.INT64,),
}
_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t", "\\": "\\\\"}


class _NullArgument(Exception):
    """A NULL anywhere but under `%t` or `%T` makes the whole result NULL."""


@family.builder("FORMAT", "STRING, ANY... -> STRING", strict=False)
def _build(site: Site) -> Implementation:
    def run(template: str | None, *values: Any) -> str | None:
        if template is None:
            return None
        arguments = iter(zip(values, site.types[1:], strict=True))
        try:
            text = _SPECIFIER.sub(lambda match: _substitute(match, arguments), template)
        except _NullArgument:
            return None
        if next(arguments, None):
            raise OutOfRange(f'Too many arguments to FORMAT for pattern "{template[:100]}"')
        check_size(len(text), "FORMAT")
        return text

    return run


def _take(arguments: Iterator[tuple[Any, Type]], code: str) -> tuple[Any, Type]:
    if (argument := next(arguments, None)) is None:
        raise OutOfRange("Too few arguments to FORMAT for its pattern")
    value, type_ = argument
    if value is None and code not in "tT":
        raise _NullArgument
    if type_.kind not in _ACCEPTED_KINDS[code]:
        raise OutOfRange(f"Invalid type for an argument to FORMAT; %{code} cannot take {type_}")
    return argument


def _size(written: str | None, arguments: Iterator[tuple[Any, Type]]) -> int | None:
    if written is None:
        return None
    size: int = _take(arguments, "*")[0] if written == "*" else int(written[:20] or 0)
    check_size(abs(size), "FORMAT", MAX_PADDED_LENGTH)
    return size


def _substitute(match: re.Match[str], arguments: Iterator[tuple[Any, Type]]) -> str:
    flags, code = match["flags"], match["code"]
    if match[0] == "%%":
        return "%"
    if code not in _ACCEPTED_KINDS or code == "*":
        raise OutOfRange(f'Invalid format specifier character "{code}" in FORMAT string')
    width, precision = _size(match["width"], arguments) or 0, _size(match["precision"], arguments)
    if precision is not None and precision < 0:
        precision = None
    value, type_ = _take(arguments, code)
    is_left = "-" in flags or width < 0
    if code in "stTpP":
        if code == "P":
            text = json.dumps(json.loads(value), indent=2, ensure_ascii=False)
        else:
            text = _literal(value, type_) if code == "T" else _readable(value, type_)
        text = text[:precision]
    else:
        is_integer = type_.kind is Kind.INT64
        prefix, digits = (_integer if is_integer else _real)(value, code, flags, precision)
        prefix = ("-" if str(value)[0] == "-" else "+" if "+" in flags else " " if " " in flags else "") + prefix
        is_zero_padded = "0" in flags and not is_left and (precision is None if is_integer else isfinite(value))
        text = prefix + (digits.rjust(width - len(prefix), "0") if is_zero_padded else digits)
    return text.ljust(abs(width)) if is_left else text.rjust(width)


def _grouped(digits: str, size: int = 3, separator: str = ",") -> str:
    ends = range(len(digits), 0, -size)
    return separator.join(digits[max(end - size, 0) : end] for end in reversed(ends))


def _integer(value: int, code: str, flags: str, precision: int | None) -> tuple[str, str]:
    """Return the prefix that names the base, and the digits."""
    digits = format(abs(value), code.replace("i", "d")) if value or precision != 0 else ""
    digits = digits.rjust(precision or 0, "0")
    if "'" in flags:
        digits = _grouped(digits, 3 if code in "di" else 4, ":" if code in "xX" else ",")
    return {"o": "0", "x": "0x", "X": "0X"}.get(code, "") if "#" in flags and value else "", digits


def _real(value: float | Decimal, code: str, flags: str, precision: int | None) -> tuple[str, str]:
    places = 6 if precision is None else precision
    if isinstance(value, Decimal):
        text = _exact_real(value.copy_abs(), code.lower(), places, keep_zeros="#" in flags)
    else:
        text = format(abs(value), f"{'#' if '#' in flags else ''}.{places}{code.lower()}")
    if "'" in flags:
        text = re.sub(r"^[0-9]+", lambda whole: _grouped(whole[0]), text)
    return "", text.upper() if code.isupper() else text


def _exact_real(value: Decimal, code: str, places: int, *, keep_zeros: bool) -> str:
    """Python formats a Decimal by other rules than C's, so the digits are laid out here."""
    if code == "g":
        places = max(places, 1) - 1
    with localcontext(numbers.WIDE):
        mantissa, _, written = f"{value:.{places}e}".partition("e")
        exponent = int(written) if value else 0
        is_fixed = code == "f" or (code == "g" and -4 <= exponent <= places)
        digits = f"{value:.{places if code == 'f' else places - exponent}f}" if is_fixed else mantissa
    if "." not in digits:
        digits += "." * keep_zeros
    elif code == "g" and not keep_zeros:
        digits = digits.rstrip("0").rstrip(".")
    return digits if is_fixed else f"{digits}e{exponent:+03}"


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


def _readable(value: Any, type_: Type) -> str:
    if value is None:
        return "NULL"
    match type_.kind:
        case Kind.BOOL:
            return "true" if value else "false"
        case Kind.FLOAT32 | Kind.FLOAT64:
            text = (numbers.format_float32 if type_.kind is Kind.FLOAT32 else numbers.format_float64)(value)
            return text + ".0" if text.lstrip("-").isdigit() else text
        case Kind.NUMERIC:
            return numbers.format_numeric(value)
        case Kind.BYTES:
            return _escaped(value)
        case Kind.DATE:
            return times.format_date(value)
        case Kind.TIMESTAMP:
            return times.format_timestamp(value, UTC)
        case Kind.ARRAY | Kind.STRUCT | Kind.MAP:
            return _nested(value, type_, _readable)
    return str(value)


def _literal(value: Any, type_: Type) -> str:
    if value is None:
        return "NULL"
    match type_.kind:
        case Kind.FLOAT32 | Kind.FLOAT64 if not isfinite(value):
            return f'CAST("{value}" AS {type_})'
        case Kind.STRING:
            return _quoted(value)
        case Kind.BYTES:
            return "b" + _quoted(value)
        case Kind.NUMERIC | Kind.DATE | Kind.TIMESTAMP | Kind.JSON:
            return f"{type_} {_quoted(_readable(value, type_))}"
        case Kind.ARRAY | Kind.STRUCT | Kind.MAP:
            return "STRUCT" * (type_.kind is Kind.STRUCT and len(value) < 2) + _nested(value, type_, _literal)
    return _readable(value, type_)


def _nested(value: Any, type_: Type, write: Implementation) -> str:
    if type_.kind is Kind.ARRAY:
        return f"[{', '.join(write(element, type_.element) for element in value)}]"
    if type_.kind is Kind.STRUCT:
        return f"({', '.join(map(write, value, type_.parts))})"
    return "{" + ", ".join(f"{write(key, type_.key)}: {write(part, type_.value)}" for key, part in value.items()) + "}"
