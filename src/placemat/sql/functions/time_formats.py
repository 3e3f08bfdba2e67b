"""Format strings such as `%Y-%m-%d`, for writing and reading dates and timestamps.

The C library's own routines will not do: they vary with the locale and the platform, and know nothing of `%E*S`.
"""

import re
from collections.abc import Callable
from datetime import UTC, tzinfo
from functools import lru_cache, partial
from typing import Any, TypeVar

from msgspec import Struct

from placemat.runtime.errors import OutOfRange
from placemat.runtime.fibers import checkpoint
from placemat.sql.functions.calendar import FIELDS, MONTHS, PERIODS, WEEKDAYS, weekday
from placemat.sql.functions.limits import MAX_PADDED_LENGTH, check_size
from placemat.sql.values import times
from placemat.sql.values.times import DAY_NANOS, HOUR_NANOS, MINUTE_NANOS, SECOND_NANOS

T = TypeVar("T")

_SHORT_FORMAT_CHARS = 200
_ELEMENT = re.compile(r"(%(?:E(?:\*|\d\d?)S|E4Y|Ez|[EO]?.)?)", re.DOTALL | re.ASCII)
_COMPOSITES = {
    "%c": "%a %b %e %H:%M:%S %Y",
    "%D": "%m/%d/%y",
    "%x": "%m/%d/%y",
    "%F": "%Y-%m-%d",
    "%R": "%H:%M",
    "%r": "%I:%M:%S %p",
    "%T": "%H:%M:%S",
    "%X": "%H:%M:%S",
}
_CHARACTERS = {"%n": "\n", "%t": "\t", "%%": "%"}
_TIME_ELEMENT = re.compile(r"%(?:[HIklMPpRrSsTXZzc]|E.+S|Ez)")


def _cached(prepare: Callable[[str, bool], T]) -> Callable[[str, bool], T]:
    """What is made of a format is far larger than its text, so of the long ones only the latest is kept."""
    of_short, of_long = lru_cache(maxsize=128)(prepare), lru_cache(maxsize=1)(prepare)
    return lambda format_, for_date: (of_short if len(format_) <= _SHORT_FORMAT_CHARS else of_long)(format_, for_date)


def _pieces(format_: str, for_date: bool) -> list[tuple[str, bool]]:
    """Cut a format into simple elements (True) and literal text (False). For a date, elements of time are text."""
    check_size(len(format_), "a format string", MAX_PADDED_LENGTH)
    pieces = []
    for index, piece in enumerate(_ELEMENT.split(format_)):
        element = re.sub("^%[EO](?=[^z]$)", "%", piece)
        if index % 2 == 0 or (for_date and _TIME_ELEMENT.fullmatch(element)):
            pieces.append((piece, False))
        elif element in _COMPOSITES:
            pieces += _pieces(_COMPOSITES[element], for_date)
        else:
            pieces.append((_CHARACTERS.get(element, element), element not in _CHARACTERS))
    return pieces


# Writing


class _Moment(Struct, frozen=True):
    timestamp: int
    offset_minutes: int
    days: int
    nanos: int
    """Since local midnight."""

    @property
    def hour(self) -> int:
        return self.nanos // HOUR_NANOS


def _field(name: str, layout: str, modulus: int = 100_000) -> Callable[[_Moment], str]:
    return lambda at: format(FIELDS[name](at.days) % modulus, layout)


def _zone_name(at: _Moment) -> str:
    hours, minutes = divmod(abs(at.offset_minutes), 60)
    sign = "-" if at.offset_minutes < 0 else "+"
    return f"UTC{sign}{hours:02}{minutes:02}" if minutes else f"UTC{sign}{hours}" if hours else "UTC"


def _seconds(at: _Moment, digits: str) -> str:
    fraction = f"{at.nanos % SECOND_NANOS:09}"
    fraction = fraction.rstrip("0") if digits == "*" else fraction.ljust(int(digits), "0")[: int(digits)]
    return f"{at.nanos // SECOND_NANOS % 60:02}.{fraction}".removesuffix(".")


_WRITERS: dict[str, Callable[[_Moment], str]] = {
    "%A": lambda at: WEEKDAYS[weekday(at.days)],
    "%a": lambda at: WEEKDAYS[weekday(at.days)][:3],
    "%B": lambda at: MONTHS[FIELDS["MONTH"](at.days) - 1],
    "%b": lambda at: MONTHS[FIELDS["MONTH"](at.days) - 1][:3],
    "%h": lambda at: MONTHS[FIELDS["MONTH"](at.days) - 1][:3],
    "%C": lambda at: format(FIELDS["YEAR"](at.days) // 100, "02"),
    "%d": _field("DAY", "02"),
    "%e": _field("DAY", "2"),
    "%G": _field("ISOYEAR", ""),
    "%g": _field("ISOYEAR", "02", 100),
    "%j": _field("DAYOFYEAR", "03"),
    "%m": _field("MONTH", "02"),
    "%Q": _field("QUARTER", ""),
    "%U": _field("WEEK", "02"),
    "%u": lambda at: str(weekday(at.days) or 7),
    "%V": _field("ISOWEEK", "02"),
    "%W": _field("WEEK(MONDAY)", "02"),
    "%w": lambda at: str(weekday(at.days)),
    "%Y": _field("YEAR", ""),
    "%E4Y": _field("YEAR", "04"),
    "%y": _field("YEAR", "02", 100),
    "%H": lambda at: f"{at.hour:02}",
    "%k": lambda at: f"{at.hour:2}",
    "%I": lambda at: f"{at.hour % 12 or 12:02}",
    "%l": lambda at: f"{at.hour % 12 or 12:2}",
    "%M": lambda at: f"{at.nanos // MINUTE_NANOS % 60:02}",
    "%P": lambda at: "am" if at.hour < 12 else "pm",
    "%p": lambda at: "AM" if at.hour < 12 else "PM",
    "%S": lambda at: _seconds(at, "0"),
    "%s": lambda at: str(at.timestamp // SECOND_NANOS),
    "%Z": _zone_name,
    "%z": lambda at: times.format_offset(at.offset_minutes, ""),
    "%Ez": lambda at: times.format_offset(at.offset_minutes),
}


def _writer(piece: str, is_element: bool) -> Callable[[_Moment], str]:
    if is_element and piece in _WRITERS:
        return _WRITERS[piece]
    return partial(_seconds, digits=piece[2:-1]) if is_element and len(piece) > 3 else lambda _: piece


@_cached
def _writers(format_: str, for_date: bool) -> list[Callable[[_Moment], str]]:
    return [_writer(piece, is_element) for piece, is_element in _pieces(format_, for_date) if piece]


def format_date(format_: str, days: int) -> str:
    at = _Moment(days * DAY_NANOS, 0, days, 0)
    return "".join([write(at) for write in _writers(format_, True)])


def format_timestamp(format_: str, timestamp: int, zone: tzinfo) -> str:
    minutes = times.offset_minutes(timestamp, zone)
    at = _Moment(timestamp, minutes, *divmod(timestamp + minutes * MINUTE_NANOS, DAY_NANOS))
    return "".join([write(at) for write in _writers(format_, False)])


# Reading


class _Reader(Struct, frozen=True):
    """How one element is read: the field that it sets, the text that it takes, and the meaning of that text."""

    field: str
    pattern: str
    convert: Callable[[str], Any]


def _number(field: str, low: int, high: int, convert: Callable[[int], int] = int) -> _Reader:
    def read(text: str) -> int:
        if not low <= (number := int(text)) <= high:
            raise ValueError
        return convert(number)

    return _Reader(field, rf"\d{{1,{len(str(high))}}}", read)


def _named(field: str, names: tuple[str, ...], first: int) -> _Reader:
    short = [name[:3].lower() for name in names]
    return _Reader(field, "|".join([*names, *short]), lambda text: short.index(text[:3].lower()) + first)


def _read_offset(text: str) -> tzinfo:
    return UTC if text in "Zz" else times.find_zone(text)


def _two_digit_year(year: int) -> int:
    return year + (2000 if year < 69 else 1900)


_SPACE = re.compile(r"\s*", re.ASCII)
_SPACE_TO_END = re.compile(r"\s*\Z", re.ASCII)
_FRACTIONAL_SECONDS = _Reader("second", r"\d\d?(?:\.\d+)?", str)
_READERS = {
    **dict.fromkeys(("%A", "%a"), _named("weekday", WEEKDAYS, 0)),
    **dict.fromkeys(("%B", "%b", "%h"), _named("month", MONTHS, 1)),
    **dict.fromkeys(("%d", "%e"), _number("day", 1, 31)),
    **dict.fromkeys(("%H", "%k"), _number("hour", 0, 23)),
    **dict.fromkeys(("%I", "%l"), _number("hour_of_12", 1, 12)),
    **dict.fromkeys(("%P", "%p"), _named("half_day", ("AM", "PM"), 0)),
    "%C": _number("century", 0, 99),
    "%G": _number("iso_year", 0, 9999),
    "%g": _number("iso_year", 0, 99, _two_digit_year),
    "%j": _number("day_of_year", 1, 366),
    "%m": _number("month", 1, 12),
    "%Q": _number("quarter", 1, 4),
    "%U": _number("WEEK", 0, 53),
    "%u": _number("weekday", 1, 7, lambda day: day % 7),
    "%V": _number("ISOWEEK", 1, 53),
    "%W": _number("WEEK(MONDAY)", 0, 53),
    "%w": _number("weekday", 0, 6),
    "%Y": _number("year", 0, 9999),
    "%E4Y": _Reader("year", r"\d{4}", int),
    "%y": _number("short_year", 0, 99),
    "%M": _number("minute", 0, 59),
    "%S": _Reader("second", r"\d\d?", str),
    "%s": _Reader("epoch_seconds", r"-?\d{1,19}", int),
    "%Z": _Reader("zone", r"\S+", times.find_zone),
    "%z": _Reader("zone", r"Z|[+-]\d\d(?:\d\d)?", _read_offset),
    "%Ez": _Reader("zone", r"Z|[+-]\d\d(?::?\d\d)?", _read_offset),
}
# The last element read wins, so each field displaces those that say the same thing in another way.
_DISPLACED = {
    "year": ("short_year", "century", "iso_year"),
    "short_year": ("iso_year",),
    "month": ("quarter", "day_of_year", "WEEK", "WEEK(MONDAY)"),
    "day": ("day_of_year", "WEEK", "WEEK(MONDAY)"),
    "hour": ("hour_of_12",),
}


@_cached
def _steps(format_: str, for_date: bool) -> list[tuple[re.Pattern[str], _Reader | None]]:
    """Return the pattern of each piece, and its reader if it is an element. White space matches any other, or none."""
    steps: list[tuple[re.Pattern[str], _Reader | None]] = [(_SPACE, None)]
    for piece, is_element in _pieces(format_, False):
        checkpoint()
        if is_element:
            reader = _READERS.get(piece) or (_FRACTIONAL_SECONDS if len(piece) > 3 else None)
            if reader is None or (for_date and _TIME_ELEMENT.fullmatch(piece)):
                kind = "DATE" if for_date else "TIMESTAMP"
                raise OutOfRange(f"Invalid format: {piece} is not allowed for the {kind} type")
            steps.append((re.compile(rf"\s*(?i:{reader.pattern})", re.ASCII), reader))
        elif piece:
            steps.append((re.compile(r"\s*+".join(map(re.escape, re.split(r"\s+", piece))), re.ASCII), None))
    return [*steps, (_SPACE_TO_END, None)]


def _read(format_: str, text: str, *, for_date: bool) -> dict[str, Any]:
    """Return the fields that the text gives, or raise ValueError."""
    fields: dict[str, Any] = {}
    position = 0
    for pattern, reader in _steps(format_, for_date):
        if not (match := pattern.match(text, position)):
            raise ValueError
        position = match.end()
        if reader is not None:
            for displaced in _DISPLACED.get(reader.field, ()):
                fields.pop(displaced, None)
            fields[reader.field] = reader.convert(match[0].strip())
    return fields


def _days(fields: dict[str, Any]) -> int:
    year = fields.get("year", 1970)
    if "century" in fields:
        year = fields["century"] * 100 + fields.get("short_year", 0)
    elif "short_year" in fields:
        year = _two_digit_year(fields["short_year"])
    if "iso_year" in fields:
        new_year = PERIODS["ISOYEAR"].first_day(fields["iso_year"])
        days = new_year + 7 * (fields.get("ISOWEEK", 1) - 1) + (fields.get("weekday", 1) - 1) % 7
        return _within(days, "ISOYEAR", fields["iso_year"])
    new_year = times.days_of(year, 1, 1)
    if "day_of_year" in fields:
        return _within(new_year + fields["day_of_year"] - 1, "YEAR", year)
    for first_weekday, part in enumerate(("WEEK", "WEEK(MONDAY)")):
        if part in fields:
            start = PERIODS[part].first_day(PERIODS[part].number(new_year - 1) + fields[part])
            return _within(start + (fields.get("weekday", first_weekday) - first_weekday) % 7, "YEAR", year)
    if "quarter" in fields:
        return times.days_of(year, 3 * fields["quarter"] - 2, 1)
    return times.days_of(year, fields.get("month", 1), fields.get("day", 1))


def _within(days: int, part: str, year: int) -> int:
    if FIELDS[part](days) != year:
        raise ValueError
    return days


def _mismatch(format_: str, text: str) -> OutOfRange:
    return OutOfRange(f'Failed to parse input string "{text[:100]}" with the format "{format_[:100]}"')


def parse_date(format_: str, text: str) -> int:
    try:
        return times.to_date(_days(_read(format_, text, for_date=True)))
    except ValueError:
        raise _mismatch(format_, text) from None


def parse_timestamp(format_: str, text: str, zone: tzinfo) -> int:
    try:
        fields = _read(format_, text, for_date=False)
        if "epoch_seconds" in fields:
            return times.to_timestamp(fields["epoch_seconds"] * SECOND_NANOS)
        hour = fields.get("hour", 0)
        if "hour_of_12" in fields:
            hour = fields["hour_of_12"] % 12 + 12 * fields.get("half_day", 0)
        second, _, fraction = fields.get("second", "0").partition(".")
        time = times.time_of_day(hour, fields.get("minute", 0), int(second), fraction[:9])
        return times.from_local(_days(fields) * DAY_NANOS + time, fields.get("zone", zone))
    except ValueError:
        raise _mismatch(format_, text) from None
