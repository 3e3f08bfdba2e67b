"""Dates, timestamps and intervals as PostgreSQL reads and adds them. Of its many forms of text, ISO 8601 is built."""

import re
from calendar import monthrange
from datetime import UTC, tzinfo
from decimal import Decimal

from placemat.runtime.errors import OutOfRange, Unimplemented
from placemat.sql.dialect import Dialect
from placemat.sql.values import intervals, times
from placemat.sql.values.intervals import Interval
from placemat.sql.values.times import DAY_NANOS, HOUR_NANOS

_MOMENT = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)(?:(?: ++|T)(\d\d?):(\d\d?)(?::(\d\d?)(\.\d{1,30})?)?)?"
    r"(?: *+([+-]\d\d?(?::?\d\d)?|Z|UTC|GMT)| ++([A-Za-z_]++/[A-Za-z_/-]++))?",
    re.ASCII | re.IGNORECASE,
)
_STEP = r"([+-]?\d{1,18}) *+([a-z]++) *+"
_CLOCK = r"([+-]?)(\d{1,9}):([0-5]\d)(?::([0-5]\d(?:\.\d{1,6})?))?"
_UNITS = {
    word: intervals.UNITS[unit]
    for unit, words in {
        "YEAR": "y yr yrs year years",
        "MONTH": "mon mons month months",
        "WEEK": "w week weeks",
        "DAY": "d day days",
        "HOUR": "h hr hrs hour hours",
        "MINUTE": "m min mins minute minutes",
        "SECOND": "s sec secs second seconds",
        "MILLISECOND": "ms millisecond milliseconds",
        "MICROSECOND": "us microsecond microseconds",
    }.items()
    for word in words.split()
}


def default_zone() -> tzinfo:
    return times.default_zone(Dialect.POSTGRESQL)


def from_local(local: int, zone: tzinfo) -> int:
    """A local time that a change of clocks repeats is the later of its two instants."""
    first = times.from_local(local, zone)
    later_offset = times.to_local(first + 2 * HOUR_NANOS, zone) - first - 2 * HOUR_NANOS
    second = local - later_offset
    return second if second > first and times.to_local(second, zone) == local else first


def parse_date(text: str) -> int:
    return times.to_date(_read(text, "date")[0])


def parse_timestamp(text: str) -> int:
    days, nanos, zone = _read(text, "timestamptz")
    return from_local(days * DAY_NANOS + nanos, zone)


def _read(text: str, type_name: str) -> tuple[int, int, tzinfo]:
    match = _MOMENT.fullmatch(text.strip())
    if match is None and re.search("[0-9]", text):
        raise Unimplemented(f'A {type_name} in a form other than ISO 8601 is not implemented: "{text[:100]}"')
    try:
        if match:
            year, month, day, hour, minute, second = (int(digits or 0) for digits in match.groups()[:6])
            nanos = round(Decimal(match[7] or 0).scaleb(6)) * 1000
            is_midnight = (hour, minute, second, nanos) == (24, 0, 0, 0)
            nanos += DAY_NANOS if is_midnight else times.time_of_day(hour, minute, second, None)
            named = match[8] or match[9]
            zone = default_zone() if not named else UTC if named.isalpha() else times.find_zone(named)
            return times.days_of(year, month, day), nanos, zone
    except ValueError:
        pass
    raise OutOfRange(f'invalid input syntax for type {type_name}: "{text[:100]}"')


def parse_interval(text: str) -> Interval:
    """Read ISO 8601, or whole numbers of units and then perhaps a clock: `1 year 2 days 03:00`."""
    bare = text.strip().lower()
    if bare.startswith("p"):
        return intervals.parse_interval(text.strip())
    match = re.fullmatch(f"((?:{_STEP})*+)(?:{_CLOCK})?", bare, re.ASCII) if bare else None
    steps = re.findall(_STEP, match[1]) if match else []
    if match is None or any(unit not in _UNITS for _, unit in steps):
        raise Unimplemented(f'An interval in this form is not implemented: "{text[:100]}"')
    total = sum((Interval(*(int(count) * part for part in _UNITS[unit])) for count, unit in steps), Interval())
    sign, hours, minutes, seconds = match.groups()[3:]
    nanos = (int(hours or 0) * 60 + int(minutes or 0)) * times.MINUTE_NANOS + int(Decimal(seconds or 0).scaleb(9))
    return total + Interval(nanos=-nanos if sign == "-" else nanos)


def shift(timestamp: int, interval: Interval) -> int:
    """Months and then days move the local calendar, whatever the clocks did meanwhile."""
    zone = default_zone()
    if interval.months:
        days, nanos = divmod(times.to_local(timestamp, zone), DAY_NANOS)
        year, month, day = times.calendar_of(days)
        year, month = divmod(year * 12 + month - 1 + interval.months, 12)
        days = times.days_of(year, month + 1, min(day, monthrange(year % 400 + 400, month + 1)[1]))
        timestamp = from_local(days * DAY_NANOS + nanos, zone)
    if interval.days:
        timestamp = from_local(times.to_local(timestamp, zone) + interval.days * DAY_NANOS, zone)
    return times.to_timestamp(timestamp + interval.nanos)
