"""The ways in which people spell a value of each type.

A reading takes text to a value, or raises ValueError. Where the same text can mean two things, as 1,234 and 01/02/2024
can, a type has a reading for each, and the rest of the column must decide between them.
"""

import re
import unicodedata
from collections.abc import Callable
from datetime import UTC
from decimal import Decimal
from functools import partial
from math import isinf
from typing import Any

from msgspec import Struct

from placemat.client.transfer.json_files import element_texts
from placemat.client.values import NUMBER_KINDS, from_text
from placemat.runtime.errors import StatusError
from placemat.sql.dialect import Dialect
from placemat.sql.types import Kind, Type
from placemat.sql.values import numbers, times

_NULLS = frozenset(("", "na", "n/a", "#n/a", "null", "none", "\\n"))
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}
_NOT_FINITE = re.compile(r"[-+]?(?:inf|infinity)|nan", re.IGNORECASE)
_NUMBERS = {
    name: re.compile(
        rf"(?P<sign>[-+]?)(?=\{point}?[0-9])(?P<whole>[1-9][0-9]{{0,2}}(?:[{group} '\u2019][0-9]{{3}})+|[0-9]*)"
        rf"(?:\{point}(?P<fraction>[0-9]*))?(?P<exponent>[eE][-+]?[0-9]{{1,4}})?"
    )
    for name, point, group in (("point", ".", ","), ("comma", ",", "."))
}
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: at for at, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, None)}
_DATES = [
    re.compile(pattern + r"(?:(?:T|,? +)(?P<time>.+))?")
    for pattern in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/](?P<year>\d{4})",
        r"(?P<day>\d\d?)\.?[- ](?P<month>[A-Za-z]+)\.?[- ](?P<year>\d{4})",
        r"(?P<month>[A-Za-z]+)\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]
_TIME = re.compile(
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r" ?(?P<half>[AP]M)? ?(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<hours>[01]\d):?(?P<minutes>[0-5]\d)?)?",
    re.IGNORECASE,
)


class Reading(Struct, frozen=True):
    type: Type
    parse: Callable[[str], Any]
    option: str = ""
    """What asks for this reading rather than its rival."""

    def read(self, text: str) -> Any:
        """Outside text and base64, spaces around a value mean nothing, and the usual words for NULL mean NULL."""
        if self.type.kind not in (Kind.STRING, Kind.BYTES, Kind.PROTO):
            text = text.strip()
            if text.lower() in _NULLS and not (text == "null" and self.type.kind in (Kind.JSON, Kind.PG_JSONB)):
                return None
        try:
            return self.parse(text)
        except (StatusError, ArithmeticError, LookupError):
            raise ValueError(text) from None


def readings(value_type: Type, decimal: str | None = None, dates: str | None = None) -> list[Reading]:
    """The first is the one that exports use."""
    kind = value_type.kind
    if kind in NUMBER_KINDS:
        marks = [decimal] if decimal else list(_NUMBERS)
        return [Reading(value_type, partial(_number, kind, _NUMBERS[mark]), f"--decimal {mark}") for mark in marks]
    if kind in (Kind.DATE, Kind.TIMESTAMP):
        parse = _date if kind is Kind.DATE else _timestamp
        orders = [dates] if dates else ["day-first", "month-first"]
        return [Reading(value_type, partial(parse, order == "day-first"), f"--dates {order}") for order in orders]
    if kind is Kind.BOOL:
        return [Reading(value_type, lambda text: _BOOLEANS[text.lower()])]
    if kind is Kind.ARRAY:
        return [Reading(value_type, partial(_array, readings(value_type.element)[0]))]
    return [Reading(value_type, lambda text: from_text(text, value_type, Dialect.SPANNER))]


def _array(element: Reading, text: str) -> list[Any]:
    return [None if each is None else element.read(each) for each in element_texts(text)]


def _number(kind: Kind, pattern: re.Pattern[str], text: str) -> int | float | Decimal:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    is_float = kind in (Kind.FLOAT32, Kind.FLOAT64)
    if not (match := pattern.fullmatch(text)):
        if is_float and _NOT_FINITE.fullmatch(text):
            return float(text)
        if kind is Kind.PG_NUMERIC and text.lower() == "nan":
            return Decimal("NaN")
        raise ValueError(text)
    plain = f"{match['sign']}{re.sub('[^0-9]', '', match['whole'])}.{match['fraction'] or ''}{match['exponent'] or ''}"
    if is_float:
        value = float(plain)
        if isinf(numbers.to_float32(value) if kind is Kind.FLOAT32 else value):
            raise ValueError(text)
        return value
    exact = Decimal(plain)
    if kind is Kind.INT64:
        if exact != int(exact):
            raise ValueError(text)
        return numbers.to_int64(int(exact))
    return numbers.parse_numeric(f"{exact:f}", exact=True) if kind is Kind.NUMERIC else exact


def _date(is_day_first: bool, text: str) -> int:
    days, time = _split_date(is_day_first, text)
    if time and _time_nanos(time):  # Spreadsheets add midnight to dates.
        raise ValueError(text)
    return days


def _timestamp(is_day_first: bool, text: str) -> int:
    days, time = _split_date(is_day_first, text)
    return times.to_timestamp(times.start_of_day(days, UTC) + (_time_nanos(time) if time else 0))


def _split_date(is_day_first: bool, text: str) -> tuple[int, str | None]:
    if not (match := next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)):
        raise ValueError(text)
    parts = match.groupdict()
    if "first" in parts:
        day, month = (parts["first"], parts["second"]) if is_day_first else (parts["second"], parts["first"])
    else:
        day, month = parts["day"], parts["month"]
    month_number = int(month) if month.isdigit() else _MONTHS[month.lower()]
    return times.to_date(times.days_of(int(parts["year"]), month_number, int(day))), parts["time"]


def _time_nanos(text: str) -> int:
    """From midnight in UTC, which is also the zone of a time that names none."""
    if not (match := _TIME.fullmatch(text)):
        raise ValueError(text)
    hour = int(match["hour"])
    if match["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(text)
        hour = hour % 12 + (12 if match["half"].upper() == "PM" else 0)
    offset_minutes = (int(match["hours"] or 0) * 60 + int(match["minutes"] or 0)) * (-1 if match["sign"] == "-" else 1)
    local = times.time_of_day(hour, int(match["minute"]), int(match["second"] or 0), match["fraction"])
    return local - offset_minutes * 60 * times.SECOND_NANOS
