"""FORMAT, which is printf with two additions: `%t` writes any value readably, and `%T` writes it as a literal."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal, localcontext
from functools import lru_cache
from math import isfinite
from typing import Any

from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.sql.functions.limits import MAX_PADDED_LENGTH, check_size
from placemat.sql.functions.literals import literal, readable
from placemat.sql.functions.signatures import Family, Implementation, Site
from placemat.sql.protos.conversions import as_text
from placemat.sql.types import Kind, Type
from placemat.sql.values import numbers

family = Family()

_SPECIFIER = re.compile(r"%(?P<flags>[-+ #0']*+)(?P<width>\*|[0-9]+)?(?:\.(?P<precision>\*|[0-9]*))?(?P<code>.?)", re.S)
_ACCEPTED_KINDS = {
    **dict.fromkeys("dioxX", (Kind.INT64,)),
    **dict.fromkeys("fFeEgG", (Kind.FLOAT64, Kind.FLOAT32, Kind.NUMERIC)),
    **dict.fromkeys("pP", (Kind.JSON, Kind.PROTO)),
    **dict.fromkeys("tT", tuple(Kind)),
    "s": (Kind.STRING,),
    "*": (Kind.INT64,),
}


class _NullArgument(Exception):
    """A NULL anywhere but under `%t` or `%T` makes the whole result NULL."""


@family.builder("FORMAT", "STRING, ANY... -> STRING", strict=False)
def _build(site: Site) -> Implementation:
    # A bare NULL has no type to check.
    types = [None if value is None else type_ for value, type_ in zip(site.values[1:], site.types[1:], strict=True)]
    find_mistake = lru_cache(maxsize=16)(lambda template: _find_mistake(template, types))
    if isinstance(site.values[0], str) and (mistake := find_mistake(site.values[0])):
        raise InvalidArgument(mistake)

    def run(template: str | None, *values: Any) -> str | None:
        if template is None:
            return None
        if mistake := find_mistake(template):
            raise OutOfRange(mistake)
        arguments = iter(zip(values, site.types[1:], strict=True))
        size = len(template)

        def substitute(match: re.Match[str]) -> str:
            nonlocal size
            text = _substitute(match, arguments)
            size += len(text)
            check_size(size, "FORMAT")
            return text

        try:
            return _SPECIFIER.sub(substitute, template)
        except _NullArgument:
            return None

    return run


def _find_mistake(template: str, types: list[Type | None]) -> str | None:
    """Check that the template is well formed, and that the arguments are those that it asks for."""
    codes: list[str] = []
    for match in _SPECIFIER.finditer(template):
        if match[0] != "%%":
            if match["code"] not in _ACCEPTED_KINDS or match["code"] == "*":
                return f'Invalid format specifier character "{match["code"]}" in FORMAT string: {template[:100]}'
            codes += "*" * match[0].count("*") + match["code"]
    if len(codes) != len(types):
        return (
            f'Too {"few" if len(codes) > len(types) else "many"} arguments to FORMAT for pattern "{template[:100]}"; '
            f"Expected {len(codes) + 1}; Got {len(types) + 1}"
        )
    for position, (code, type_) in enumerate(zip(codes, types, strict=True), start=2):
        if type_ is not None and type_.kind not in _ACCEPTED_KINDS[code]:
            expected = " or ".join(kind.value for kind in _ACCEPTED_KINDS[code])
            return f"Invalid type for argument {position} to FORMAT; Expected {expected}; Got {type_}"
    return None


def _size(written: str | None, arguments: Iterator[tuple[Any, Type]]) -> int | None:
    if written is None:
        return None
    size: int | None = next(arguments)[0] if written == "*" else int(written[:20] or 0)
    if size is None:
        raise _NullArgument
    check_size(abs(size), "FORMAT", MAX_PADDED_LENGTH)
    return size


def _substitute(match: re.Match[str], arguments: Iterator[tuple[Any, Type]]) -> str:
    flags, code = match["flags"], match["code"]
    if code == "%":
        return "%"
    width, precision = _size(match["width"], arguments) or 0, _size(match["precision"], arguments)
    if precision is not None and precision < 0:
        precision = None
    value, type_ = next(arguments)
    if value is None and code not in "tT":
        raise _NullArgument
    is_left = "-" in flags or width < 0
    if code == "P" and type_.kind is Kind.PROTO:
        text = as_text(value, one_line=False)[:precision]
    elif code == "P":
        text = json.dumps(json.loads(value), indent=2, ensure_ascii=False)[:precision]
    elif code in "stTp":
        text = (literal if code == "T" else readable)(value, type_)[:precision]
    else:
        is_integer = type_.kind is Kind.INT64
        prefix, digits = (_integer if is_integer else _real)(value, code, flags, precision)
        prefix = ("-" if value < 0 else "+" if "+" in flags else " " if " " in flags else "") + prefix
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
