"""Dates and timestamps as PostgreSQL reads and adds them. Of its many forms of text, Spanner's documented are built."""

import re
from datetime import date, timedelta, timezone, tzinfo
from decimal import Decimal

from placemat.runtime.errors import OutOfRange, Unimplemented
from placemat.sql.dialect import Dialect
from placemat.sql.functions.calendar import MONTHS, add_months
from placemat.sql.values import times
from placemat.sql.values.intervals import Interval
from placemat.sql.values.times import DAY_NANOS, HOUR_NANOS

JULIAN_EPOCH = 2_440_588
"""The Julian day of 1970-01-01."""

# They are kept as text, since most servers never need them, and `re` caches what it compiles.
_MONTH = f"(?P<month>{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in MONTHS)})"
_DAY, _YEAR = r"(?P<day>\d\d?)", r"(?P<year>\d{4}|\d\d)"
_DATES = (
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.]{_DAY}",
    rf"(?P<month>\d\d?)[-/]{_DAY}[-/]{_YEAR}",
    rf"(?P<year>\d{{4}})[- ]{_MONTH}[- ]{_DAY}",
    rf"{_MONTH}[- ]{_DAY}(?:-|,? ++){_YEAR}",
    rf"{_DAY}[- ]{_MONTH}(?:-|,? ++){_YEAR}",
    rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)",
    r"(?P<year>\d{4})[-.](?P<day_of_year>\d{3})",
    r"J(?P<julian>\d{1,7})",
)
_TIME_AND_ZONE = (
    r"(?!\d)(?:(?: ++|T)(?P<clock>\d\d?:\d\d?(?::\d\d?)?|\d{6})(?P<fraction>\.\d{1,30})?(?: *+(?P<half>[AP])M(?!\S))?)?"
    r" *+(?:(?P<sign>[+-])(?P<offset>\d\d?(?::\d\d){1,2}|\d{1,4})|(?P<zone>[A-Z][A-Z_/-]*+))?"
)
_ZONE_HOURS = {"Z": 0, "ZULU": 0, "UTC": 0, "GMT": 0, "WET": 0, "CET": 1, "EET": 2}


def default_zone() -> tzinfo:
    return times.default_zone(Dialect.POSTGRESQL)


def calendar_day(days: int) -> date:
    return date.fromordinal(times.to_date(days) - times.DATE_MIN + 1)


def from_local(local: int, zone: tzinfo) -> int:
    """A local time that a change of clocks repeats is the later of its two instants."""
    first = times.from_local(local, zone)
    later_offset = times.to_local(first + 2 * HOUR_NANOS, zone) - first - 2 * HOUR_NANOS
    second = local - later_offset
    return second if second > first and times.to_local(second, zone) == local else first


def hour_of_day(hour: int, is_afternoon: bool) -> int:
    """From a clock of twelve hours."""
    if not 1 <= hour <= 12:
        raise ValueError
    return hour % 12 + 12 * is_afternoon


def parse_date(text: str) -> int:
    return times.to_date(_read(text, "date")[0])


def parse_timestamp(text: str) -> int:
    days, nanos, zone = _read(text, "timestamptz")
    return from_local(days * DAY_NANOS + nanos, zone)


def _read(text: str, type_name: str) -> tuple[int, int, tzinfo]:
    matches = (re.fullmatch(form + _TIME_AND_ZONE, text.strip(), re.ASCII | re.IGNORECASE) for form in _DATES)
    match = next(filter(None, matches), None)
    if match is None and re.search("[0-9]", text):
        raise Unimplemented(f'A {type_name} in this form is not implemented: "{text[:100]}"')
    try:
        if match:
            fields = match.groupdict("")
            return _days(fields), _nanos(fields), _zone(fields)
    except ValueError:
        pass
    raise OutOfRange(f'invalid input syntax for type {type_name}: "{text[:100]}"')


def _days(fields: dict[str, str]) -> int:
    if "julian" in fields:
        return int(fields["julian"]) - JULIAN_EPOCH
    year = int(fields["year"])
    if len(fields["year"]) == 2:
        year += 2000 if year < 70 else 1900
    if "day_of_year" in fields:
        if not 1 <= int(fields["day_of_year"]) <= 366:
            raise ValueError
        return times.days_of(year, 1, 1) + int(fields["day_of_year"]) - 1
    month = fields["month"]
    number = int(month) if month.isdigit() else [name[:3] for name in MONTHS].index(month[:3].title()) + 1
    return times.days_of(year, number, int(fields["day"]))


def _nanos(fields: dict[str, str]) -> int:
    hour, minute, second, *_ = *map(int, re.findall(r"\d\d?", fields["clock"])), 0, 0, 0
    nanos = round(Decimal(fields["fraction"] or 0).scaleb(6)) * 1000
    if fields["half"]:
        hour = hour_of_day(hour or 12, fields["half"] in "Pp")
    is_midnight = (hour, minute, second, nanos) == (24, 0, 0, 0)
    return DAY_NANOS if is_midnight else nanos + times.time_of_day(hour, minute, second, None)


def _zone(fields: dict[str, str]) -> tzinfo:
    name, offset = fields["zone"], fields["offset"]
    if "/" in name:
        return times.find_zone(name)
    if name:
        if name.upper() not in _ZONE_HOURS:
            raise ValueError
        return timezone(timedelta(hours=_ZONE_HOURS[name.upper()]))
    if not offset:
        return default_zone()
    parts = [offset[:-2], offset[-2:]] if offset.isdigit() and offset[2:] else offset.split(":")
    hours, minutes, seconds, *_ = *map(int, parts), 0, 0
    if hours > 15 or max(minutes, seconds) > 59:
        raise ValueError
    return timezone(timedelta(hours=hours, minutes=minutes, seconds=seconds) * int(f"{fields['sign']}1"))


def shift(timestamp: int, interval: Interval) -> int:
    """Months and then days move the local calendar, whatever the clocks did meanwhile."""
    zone = default_zone()
    if interval.months:
        days, nanos = divmod(times.to_local(timestamp, zone), DAY_NANOS)
        timestamp = from_local(add_months(days, interval.months) * DAY_NANOS + nanos, zone)
    if interval.days:
        timestamp = from_local(times.to_local(timestamp, zone) + interval.days * DAY_NANOS, zone)
    return times.to_timestamp(timestamp + interval.nanos)
