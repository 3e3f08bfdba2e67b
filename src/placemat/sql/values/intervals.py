"""INTERVAL: its value, arithmetic and text forms.

An interval has three independent parts: months, days and nanoseconds. They stay apart in arithmetic and in text, but
intervals compare as if a month had 30 days and a day 24 hours.
"""

import re
from functools import total_ordering
from typing import Any

from placemat.runtime.errors import OutOfRange
from placemat.sql.values.times import DAY_NANOS, HOUR_NANOS, MINUTE_NANOS, SECOND_NANOS

_MONTH_DAYS = 30
_MAX_MONTHS = 10_000 * 12
_MAX_DAYS = 10_000 * 366
_MAX_NANOS = _MAX_DAYS * DAY_NANOS

Parts = tuple[int, int, int]

UNITS: dict[str, Parts] = {
    "YEAR": (12, 0, 0),
    "QUARTER": (3, 0, 0),
    "MONTH": (1, 0, 0),
    "WEEK": (0, 7, 0),
    "DAY": (0, 1, 0),
    "HOUR": (0, 0, HOUR_NANOS),
    "MINUTE": (0, 0, MINUTE_NANOS),
    "SECOND": (0, 0, SECOND_NANOS),
    "MILLISECOND": (0, 0, 1_000_000),
    "MICROSECOND": (0, 0, 1000),
    "NANOSECOND": (0, 0, 1),
}
FIELDS = ("YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND")
"""Those that text can hold, in order."""


@total_ordering
class Interval:
    __slots__ = ("_length_nanos", "days", "months", "nanos")

    def __init__(self, months: int = 0, days: int = 0, nanos: int = 0) -> None:
        if abs(months) > _MAX_MONTHS or abs(days) > _MAX_DAYS or abs(nanos) > _MAX_NANOS:
            raise OutOfRange("Interval overflow: each part must be within 10,000 years")
        self.months, self.days, self.nanos = months, days, nanos
        self._length_nanos = (months * _MONTH_DAYS + days) * DAY_NANOS + nanos

    @property
    def parts(self) -> Parts:
        return self.months, self.days, self.nanos

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Interval) and self._length_nanos == other._length_nanos

    def __lt__(self, other: "Interval") -> bool:
        return self._length_nanos < other._length_nanos

    def __hash__(self) -> int:
        return hash(self._length_nanos)

    def __add__(self, other: "Interval") -> "Interval":
        return Interval(*add_parts(self.parts, other.parts))

    def __sub__(self, other: "Interval") -> "Interval":
        return self + other * -1

    def __mul__(self, factor: int) -> "Interval":
        return Interval(self.months * factor, self.days * factor, self.nanos * factor)

    def __repr__(self) -> str:
        """The form that a cast to STRING gives: `1-2 3 4:5:6.700`."""
        years, months = divmod(abs(self.months), 12)
        hours, minutes, seconds, nanos = map(abs, _clock(self.nanos))
        fraction = f".{nanos:09}".removesuffix("000").removesuffix("000") if nanos else ""
        calendar, clock = f"{years}-{months}", f"{hours}:{minutes}:{seconds}{fraction}"
        return f"{'-' * (self.months < 0)}{calendar} {self.days} {'-' * (self.nanos < 0)}{clock}"

    def justify_hours(self) -> "Interval":
        return Interval(self.months, *split(self.days * DAY_NANOS + self.nanos, DAY_NANOS))

    def justify_days(self) -> "Interval":
        return Interval(*split(self.months * _MONTH_DAYS + self.days, _MONTH_DAYS), self.nanos)

    def justify(self) -> "Interval":
        days, nanos = split(self._length_nanos, DAY_NANOS)
        return Interval(*split(days, _MONTH_DAYS), nanos)


def split(count: int, unit: int) -> tuple[int, int]:
    """Divide towards zero, so that quotient and remainder have the same sign."""
    whole = abs(count) // abs(unit) * (1 if (count < 0) == (unit < 0) else -1)
    return whole, count - whole * unit


def add_parts(first: Parts, second: Parts) -> Parts:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


def divide(parts: Parts, divisor: int) -> Interval:
    """What is left of each part passes to the next."""
    months, left = split(parts[0], divisor)
    days, left = split(parts[1] + left * _MONTH_DAYS, divisor)
    return Interval(months, days, split(parts[2] + left * DAY_NANOS, divisor)[0])


def of_counts(counts: dict[str, int]) -> Interval:
    """Add up a count of each of some `UNITS`."""
    return Interval(*[sum(count * UNITS[unit][part] for unit, count in counts.items()) for part in range(3)])


def _clock(nanos: int) -> tuple[int, int, int, int]:
    hours, nanos = split(nanos, HOUR_NANOS)
    minutes, nanos = split(nanos, MINUTE_NANOS)
    return hours, minutes, *split(nanos, SECOND_NANOS)


def fields_of(value: Interval) -> dict[str, int]:
    """What EXTRACT gives for each date part."""
    *clock, nanos = _clock(value.nanos)
    fields = dict(zip(FIELDS, (*split(value.months, 12), value.days, *clock), strict=True))
    return fields | {unit: split(nanos, UNITS[unit][2])[0] for unit in ("MILLISECOND", "MICROSECOND", "NANOSECOND")}


# Text

_COUNT = r"\d{1,19}"
_FRACTION = r"(?:\.(?P<NANOSECOND>\d{1,9}))?"
# What stands before each field, if another field does.
_SEPARATORS = {"MONTH": "-", "DAY": " ", "HOUR": " ", "MINUTE": ":", "SECOND": ":"}
# The ranges that a cast can tell apart by their shape.
_CAST_RANGES = (
    *(("YEAR", last) for last in FIELDS[1:]),
    *(("MONTH", last) for last in FIELDS[3:]),
    *(("DAY", last) for last in FIELDS[4:]),
    ("HOUR", "SECOND"),
)
_ISO_ITEM = re.compile(rf"(-?)({_COUNT})(?:[.,](\d{{1,9}})(?=S))?([YMWDHS])", re.ASCII)
_ISO_UNITS = ({"Y": "YEAR", "M": "MONTH", "W": "WEEK", "D": "DAY"}, {"H": "HOUR", "M": "MINUTE", "S": "SECOND"})


def _invalid(text: str) -> OutOfRange:
    return OutOfRange(f"Invalid INTERVAL value '{text[:100]}'")


def _match_fields(text: str, first: str, last: str) -> re.Match[str] | None:
    pattern = ""
    for field in FIELDS[FIELDS.index(first) : FIELDS.index(last) + 1] if first != last else (first,):
        separator = _SEPARATORS[field] if pattern else ""
        pattern += f"{separator}(?P<{field}>{'[+-]?' if separator in ('', ' ') else ''}{_COUNT})"
    return re.fullmatch(pattern + (_FRACTION if last == "SECOND" else ""), text, re.ASCII)


def _of_match(match: re.Match[str]) -> Interval:
    """A sign holds until the next space."""
    counts = {}
    for field, digits in match.groupdict().items():
        if digits is not None:
            is_negative = match.string[: match.end(field)].rpartition(" ")[2].startswith("-")
            is_fraction = field == "NANOSECOND" and "SECOND" in counts
            counts[field] = abs(int(digits.ljust(9, "0") if is_fraction else digits)) * (-1 if is_negative else 1)
    return of_counts(counts)


def parse_fields(text: str, first: str, last: str) -> Interval:
    """Read the text of `INTERVAL '1 2:3' DAY TO MINUTE`, or of one of any `UNITS`."""
    if match := _match_fields(text, first, last):
        return _of_match(match)
    raise _invalid(text)


def parse_interval(text: str) -> Interval:
    """Read an ISO 8601 duration, or fields whose range is clear from their shape."""
    if not text.startswith("P"):
        for first, last in _CAST_RANGES:
            if match := _match_fields(text, first, last):
                return _of_match(match)
        raise _invalid(text)
    counts: dict[str, Any] = dict.fromkeys(UNITS, 0)
    halves = text[1:].split("T")
    if len(halves) > 2 or text == "P" or len(text) > 1000:
        raise _invalid(text)
    for half, units in zip(halves, _ISO_UNITS, strict=False):
        items = _ISO_ITEM.findall(half)
        if _ISO_ITEM.sub("", half) or any(letter not in units for *_, letter in items):
            raise _invalid(text)
        for sign, digits, fraction, letter in items:
            counts[units[letter]] += int(sign + digits)
            counts["NANOSECOND"] += int(sign + fraction.ljust(9, "0"))
    return of_counts(counts)


def format_interval(value: Interval) -> str:
    """Write an ISO 8601 duration, as Spanner's API carries it: `P1Y2M3DT4H5M6.7S`."""
    hours, minutes, seconds, nanos = _clock(value.nanos)
    calendar = zip((*split(value.months, 12), value.days), "YMD", strict=True)
    date = "".join(f"{count}{letter}" for count, letter in calendar if count)
    time = "".join(f"{count}{letter}" for count, letter in ((hours, "H"), (minutes, "M")) if count)
    if seconds or nanos:
        time += f"{'-' * (value.nanos < 0)}{abs(seconds)}{f'.{abs(nanos):09}'.rstrip('0').rstrip('.')}S"
    return f"P{date}T{time}" if time else f"P{date or '0Y'}"
