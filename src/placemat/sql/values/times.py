"""The ranges and text forms of DATE and TIMESTAMP, and time zones.

A timestamp counts nanoseconds since 1970 in UTC. Adding a zone's offset gives a *local* count, from which the date and
the time of day follow by division: `to_local` and `from_local` are the only places that know about daylight saving.
"""

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

from placemat.runtime.errors import OutOfRange
from placemat.sql.dialect import Dialect

SECOND_NANOS = 10**9
MINUTE_NANOS = 60 * SECOND_NANOS
HOUR_NANOS = 60 * MINUTE_NANOS
DAY_NANOS = 24 * HOUR_NANOS

DATE_MIN = -719_162
DATE_MAX = 2_932_896
TIMESTAMP_MIN = DATE_MIN * DAY_NANOS
TIMESTAMP_MAX = (DATE_MAX + 1) * DAY_NANOS - 1

_EPOCH = datetime(1970, 1, 1)
_EPOCH_ORDINAL = _EPOCH.toordinal()
_DAYS_IN_400_YEARS = 146_097
_FIRST_INNER_SECOND = (TIMESTAMP_MIN + 2 * DAY_NANOS) // SECOND_NANOS
_LAST_INNER_SECOND = (TIMESTAMP_MAX - 2 * DAY_NANOS) // SECOND_NANOS
# Spanner's is documented. Bigtable's is assumed to be BigQuery's.
_DEFAULT_ZONES = {
    Dialect.SPANNER: "America/Los_Angeles",
    Dialect.POSTGRESQL: "America/Los_Angeles",
    Dialect.BIGTABLE: "UTC",
}

_DATE = re.compile(r"(\d{4})-(\d\d?)-(\d\d?)", re.ASCII)
_RFC_3339 = re.compile(r"(\d{4}-\d\d-\d\d)[Tt](\d\d):(\d\d):(\d\d)(?:\.(\d{1,9}))?Z", re.ASCII)
_TIMESTAMP = re.compile(
    r"(\d{4,5})-(\d\d?)-(\d\d?)(?:[ Tt](\d\d?):(\d\d?):(\d\d?)(?:\.(\d{1,9}))?(?:([Zz]|[+-][\d:]+)| ([A-Za-z]\S*))?)?",
    re.ASCII,
)
_OFFSET = re.compile(r"(?:UTC)?([+-])(\d\d?)(?::(\d\d?)|(\d\d))?", re.ASCII)


def to_date(days: int) -> int:
    if DATE_MIN <= days <= DATE_MAX:
        return days
    raise OutOfRange("Date value is out of range: 0001-01-01 to 9999-12-31")


def to_timestamp(nanos: int) -> int:
    if TIMESTAMP_MIN <= nanos <= TIMESTAMP_MAX:
        return nanos
    raise OutOfRange("Timestamp value is out of range: 0001-01-01 00:00:00 to 9999-12-31 23:59:59.999999999 UTC")


def days_of(year: int, month: int, day: int) -> int:
    """Count the days since 1970, in any year. A day that its month lacks is a ValueError."""
    cycles, year_in_cycle = divmod(year - 1, 400)
    return date(year_in_cycle + 1, month, day).toordinal() - _EPOCH_ORDINAL + cycles * _DAYS_IN_400_YEARS


def calendar_of(days: int) -> tuple[int, int, int]:
    """Return the year, month and day. Python's dates will not do alone: a local time can fall in year 0 or 10000."""
    cycles, day_in_cycle = divmod(days - DATE_MIN, _DAYS_IN_400_YEARS)
    day = date.fromordinal(day_in_cycle + 1)
    return day.year + 400 * cycles, day.month, day.day


def default_zone(dialect: Dialect) -> tzinfo:
    return find_zone(_DEFAULT_ZONES[dialect])


@lru_cache(maxsize=256)
def find_zone(name: str) -> tzinfo:
    """Look up a name from the tz database, or an offset such as `+05:30`."""
    if name == "UTC":
        return UTC
    if match := _OFFSET.fullmatch(name):
        hours, minutes = int(match[2]), int(match[3] or match[4] or 0)
        if minutes < 60 and hours * 60 + minutes <= 14 * 60:
            offset = timedelta(hours=hours, minutes=minutes)
            return timezone(-offset if match[1] == "-" else offset)
    elif len(name) < 64 and name.count("/") < 3:
        from zoneinfo import ZoneInfo  # Slow to import, and most statements name no zone.

        try:
            return ZoneInfo(name)
        except (LookupError, ValueError, OSError, ImportError, TypeError):
            pass
    raise OutOfRange(f"Invalid time zone: {name[:100]}")


def _inner_seconds(nanos: int) -> int:
    """No zone changes its offset within days of either end, where Python's arithmetic would overflow."""
    seconds = nanos // SECOND_NANOS
    return _FIRST_INNER_SECOND if seconds < _FIRST_INNER_SECOND else min(seconds, _LAST_INNER_SECOND)


def _nanos(offset: timedelta | None) -> int:
    return offset.days * DAY_NANOS + offset.seconds * SECOND_NANOS if offset else 0


def in_zone(timestamp: int, zone: tzinfo) -> datetime:
    """Return a datetime that has the zone's offset and abbreviation at that instant."""
    return datetime.fromtimestamp(_inner_seconds(timestamp), zone)


def to_local(timestamp: int, zone: tzinfo) -> int:
    return timestamp if zone is UTC else timestamp + _nanos(zone.utcoffset(in_zone(timestamp, zone)))


def from_local(local: int, zone: tzinfo) -> int:
    """A local time that a change of clocks skips or repeats is read with the offset from before the change."""
    offset = None if zone is UTC else zone.utcoffset(_EPOCH + timedelta(0, _inner_seconds(local)))
    return to_timestamp(local - _nanos(offset))


def date_at(timestamp: int, zone: tzinfo) -> int:
    return to_date(to_local(timestamp, zone) // DAY_NANOS)


def start_of_day(days: int, zone: tzinfo) -> int:
    return from_local(days * DAY_NANOS, zone)


def offset_minutes(timestamp: int, zone: tzinfo) -> int:
    """The zone's offset as text shows it: without the seconds that local mean times had."""
    return int((to_local(timestamp, zone) - timestamp) / MINUTE_NANOS)


def parse_date(text: str) -> int:
    """Read `2024-02-29`; the month and day may have one digit."""
    if match := _DATE.fullmatch(text):
        try:
            return date(int(match[1]), int(match[2]), int(match[3])).toordinal() - _EPOCH_ORDINAL
        except ValueError:
            pass
    raise OutOfRange(f"Invalid date: '{text[:100]}'")


def format_date(days: int) -> str:
    if DATE_MIN <= days <= DATE_MAX:
        return date.fromordinal(days + _EPOCH_ORDINAL).isoformat()
    return "{:04}-{:02}-{:02}".format(*calendar_of(days))


def time_of_day(hour: int, minute: int, second: int, fraction: str | None) -> int:
    """Return nanoseconds since midnight, or raise ValueError. A leap second runs into the next minute."""
    if hour > 23 or minute > 59 or second > 60:
        raise ValueError
    nanos = int(fraction.ljust(9, "0")) if fraction else 0
    return (hour * 3600 + minute * 60 + second) * SECOND_NANOS + nanos


def parse_rfc3339(text: str) -> int:
    """Read a timestamp as Spanner's API carries it: `2024-02-29T12:00:00.123456789Z`, always in UTC."""
    if match := _RFC_3339.fullmatch(text):
        day, hour, minute, second, fraction = match.groups()
        try:
            midnight = (date.fromisoformat(day).toordinal() - _EPOCH_ORDINAL) * DAY_NANOS
            return to_timestamp(midnight + time_of_day(int(hour), int(minute), int(second), fraction))
        except ValueError:
            pass
    raise OutOfRange(f"Invalid timestamp: '{text[:100]}'")


def format_rfc3339(timestamp: int) -> str:
    """Write a timestamp as Spanner's API carries it, with no zeros at the end of the fraction."""
    seconds, nanos = divmod(timestamp, SECOND_NANOS)
    whole = (_EPOCH + timedelta(0, seconds)).isoformat()
    return f"{whole}.{nanos:09}".rstrip("0") + "Z" if nanos else whole + "Z"


def parse_timestamp(text: str, zone: tzinfo, *, may_name_zone: bool = True) -> int:
    """Read a timestamp as SQL writes it: a date, perhaps a time, and with that perhaps a zone that overrides `zone`."""
    if match := _TIMESTAMP.fullmatch(text):
        year, month, day, hour, minute, second = (int(digits or 0) for digits in match.groups()[:6])
        if named := match[8] or match[9]:
            if not may_name_zone:
                raise OutOfRange(f"Timezone is not allowed in '{text[:100]}'")
            zone = UTC if match[8] in ("Z", "z") else find_zone(named)
        try:
            return from_local(days_of(year, month, day) * DAY_NANOS + time_of_day(hour, minute, second, match[7]), zone)
        except ValueError:
            pass
    raise OutOfRange(f"Invalid timestamp: '{text[:100]}'")


def format_local(local: int, separator: str = " ") -> str:
    """Write a date and time, with a fraction of 0, 3, 6 or 9 digits."""
    days, nanos = divmod(local, DAY_NANOS)
    seconds, nanos = divmod(nanos, SECOND_NANOS)
    fraction = f".{nanos:09}".removesuffix("000").removesuffix("000") if nanos else ""
    return f"{format_date(days)}{separator}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{fraction}"


def format_offset(minutes: int, separator: str = ":") -> str:
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}{separator}{abs(minutes) % 60:02}"


def format_timestamp(timestamp: int, zone: tzinfo) -> str:
    """Write a timestamp as a cast to STRING does: `2024-02-29 04:00:00.250-08`."""
    minutes = offset_minutes(timestamp, zone)
    return format_local(timestamp + minutes * MINUTE_NANOS) + format_offset(minutes).removesuffix(":00")
