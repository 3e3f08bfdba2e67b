"""Functions of DATE and TIMESTAMP. A date part is looked up once for each call site, in the tables below."""

import re
from collections.abc import Callable, Mapping
from datetime import tzinfo
from typing import Any, TypeVar

from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.sql.functions import calendar, time_formats
from placemat.sql.functions.library.arrays import sequence
from placemat.sql.functions.signatures import BIGTABLE, SPANNER, Family, Implementation, Site
from placemat.sql.values import intervals, times
from placemat.sql.values.numbers import to_int64
from placemat.sql.values.times import DAY_NANOS, SECOND_NANOS, to_date, to_local, to_timestamp

family = Family()

T = TypeVar("T")

_TIME_NANOS = {
    "NANOSECOND": 1,
    "MICROSECOND": 1000,
    "MILLISECOND": 1_000_000,
    "SECOND": SECOND_NANOS,
    "MINUTE": times.MINUTE_NANOS,
    "HOUR": times.HOUR_NANOS,
}
_DURATION_NANOS = {**_TIME_NANOS, "DAY": DAY_NANOS}
_DATE_STEPS: dict[str, Callable[[int, int], int]] = {
    "DAY": lambda days, count: days + count,
    "WEEK": lambda days, count: days + 7 * count,
    "MONTH": calendar.add_months,
    "QUARTER": lambda days, count: calendar.add_months(days, 3 * count),
    "YEAR": lambda days, count: calendar.add_months(days, 12 * count),
}


def _part(site: Site, position: int, table: Mapping[str, T], default: str = "") -> T:
    part = site.values[position] if position < len(site.values) else default
    if part not in table or (site.dialect is SPANNER and "(" in part):
        raise InvalidArgument(f"{site.name} does not support the {part} date part")
    return table[part]


def _in_zone(site: Site, arity: int, implementation: Implementation) -> Implementation:
    """Pass a zone after the first `arity` arguments: the one that the call names there, or else the default."""
    if len(site.types) > arity:
        return lambda *values: implementation(*values[:-1], times.find_zone(values[-1]))
    zone = times.default_zone(site.dialect)
    return lambda *values: implementation(*values, zone)


def _add_zoned(name: str, parameters: str, result: str, implementation: Implementation, **flags: Any) -> None:
    arity = len(re.findall(r"[^, ]+", parameters))
    signature = f"{parameters}, [STRING] -> {result}".removeprefix(", ")
    family.add_builder(name, signature, lambda site: _in_zone(site, arity, implementation), **flags)


# Making and converting

family.add("CURRENT_TIMESTAMP", "-> TIMESTAMP", lambda now: now, takes_time=True, deterministic=False)
_add_zoned("CURRENT_DATE", "", "DATE", times.date_at, takes_time=True, deterministic=False)
_add_zoned("DATE", "TIMESTAMP", "DATE", times.date_at)
_add_zoned("TIMESTAMP", "DATE", "TIMESTAMP", times.start_of_day)
_add_zoned("STRING", "TIMESTAMP", "STRING", times.format_timestamp)
_add_zoned("FORMAT_TIMESTAMP", "STRING, TIMESTAMP", "STRING", time_formats.format_timestamp)
_add_zoned("PARSE_TIMESTAMP", "STRING, STRING", "TIMESTAMP", time_formats.parse_timestamp)
family.add("FORMAT_DATE", "STRING, DATE -> STRING", time_formats.format_date)
family.add("PARSE_DATE", "STRING, STRING -> DATE", time_formats.parse_date)
family.add("DATE", "DATE -> DATE", to_date, only=BIGTABLE)
family.add("UNIX_DATE", "DATE -> INT64", to_date)
family.add("DATE_FROM_UNIX_DATE", "INT64 -> DATE", to_date)


@family.builder("TIMESTAMP", "STRING, [STRING] -> TIMESTAMP")
def _timestamp(site: Site) -> Implementation:
    may_name_zone = len(site.types) == 1
    return _in_zone(site, 1, lambda text, zone: times.parse_timestamp(text, zone, may_name_zone=may_name_zone))


family.add("TIMESTAMP", "TIMESTAMP -> TIMESTAMP", to_timestamp, only=BIGTABLE)


@family.function("DATE", "INT64, INT64, INT64 -> DATE")
def _date(year: int, month: int, day: int) -> int:
    try:
        return to_date(times.days_of(year, month, day))
    except (ValueError, OverflowError):
        raise OutOfRange(f"Input calculates to invalid date: {year:04}-{month:02}-{day:02}") from None


def _unix(unit: str, nanos: int) -> None:
    family.add(f"UNIX_{unit}", "TIMESTAMP -> INT64", lambda timestamp: timestamp // nanos)
    for name, only in ((f"TIMESTAMP_{unit}", None), (f"TIMESTAMP_FROM_UNIX_{unit}", BIGTABLE)):
        family.add(name, "INT64 -> TIMESTAMP", lambda count: to_timestamp(count * nanos), only=only)
    family.add(f"TIMESTAMP_FROM_UNIX_{unit}", "TIMESTAMP -> TIMESTAMP", to_timestamp, only=BIGTABLE)


_unix("SECONDS", SECOND_NANOS)
_unix("MILLIS", 1_000_000)
_unix("MICROS", 1000)

# Arithmetic


@family.builder("DATE_ADD, ADDDATE, DATE_SUB, SUBDATE", "DATE, INT64, WORD -> DATE")
def _date_add(site: Site) -> Implementation:
    step, sign = _part(site, 2, _DATE_STEPS), -1 if "SUB" in site.name else 1
    return lambda days, count, _: to_date(step(days, sign * count))


@family.builder("TIMESTAMP_ADD, TIMESTAMP_SUB", "TIMESTAMP, INT64, WORD -> TIMESTAMP")
def _timestamp_add(site: Site) -> Implementation:
    nanos = _part(site, 2, _DURATION_NANOS) * (-1 if "SUB" in site.name else 1)
    return lambda timestamp, count, _: to_timestamp(timestamp + count * nanos)


@family.builder("DATE_DIFF", "DATE, DATE, WORD -> INT64")
def _date_diff(site: Site) -> Implementation:
    number = _part(site, 2, calendar.PERIODS).number
    return lambda end, start, _: number(end) - number(start)


@family.builder("TIMESTAMP_DIFF", "TIMESTAMP, TIMESTAMP, WORD -> INT64")
def _timestamp_diff(site: Site) -> Implementation:
    nanos = _part(site, 2, _DURATION_NANOS)
    return lambda end, start, _: to_int64((end - start) // nanos if end >= start else -((start - end) // nanos))


@family.builder("GENERATE_DATE_ARRAY", "DATE, DATE, [INT64, WORD] -> ARRAY<DATE>")
def _generate_dates(site: Site) -> Implementation:
    if len(site.types) == 3:
        raise InvalidArgument("The step of GENERATE_DATE_ARRAY must be an INTERVAL")
    step = _part(site, 3, _DATE_STEPS, "DAY")
    return lambda first, last, count=1, *_: sequence(first, last, count, step)


@family.builder("GENERATE_TIMESTAMP_ARRAY", "TIMESTAMP, TIMESTAMP, INT64, WORD -> ARRAY<TIMESTAMP>", only=BIGTABLE)
def _generate_timestamps(site: Site) -> Implementation:
    nanos = _part(site, 3, _DURATION_NANOS)
    return lambda first, last, count, _: sequence(first, last, count * nanos, int.__add__)


# Truncating


@family.builder("DATE_TRUNC", "DATE, WORD -> DATE")
def _date_trunc(site: Site) -> Implementation:
    period = _part(site, 1, calendar.PERIODS)
    return lambda days, _: to_date(period.first_day(period.number(days)))


@family.builder("LAST_DAY", "DATE, [WORD] -> DATE", only=BIGTABLE)
def _last_day(site: Site) -> Implementation:
    period = _part(site, 1, {name: period for name, period in calendar.PERIODS.items() if name != "DAY"}, "MONTH")
    return lambda days, *_: to_date(period.first_day(period.number(days) + 1) - 1)


@family.builder("TIMESTAMP_TRUNC", "TIMESTAMP, WORD, [STRING] -> TIMESTAMP")
def _timestamp_trunc(site: Site) -> Implementation:
    if nanos := _TIME_NANOS.get(site.values[1]):
        return _in_zone(site, 2, lambda at, _, zone: to_timestamp(at - to_local(at, zone) % nanos))
    period = _part(site, 1, calendar.PERIODS)

    def truncate(timestamp: int, _: str, zone: tzinfo) -> int:
        return times.start_of_day(period.first_day(period.number(to_local(timestamp, zone) // DAY_NANOS)), zone)

    return _in_zone(site, 2, truncate)


# Extracting

_add_zoned("EXTRACT", "TIMESTAMP, 'DATE'", "DATE", lambda timestamp, _, zone: times.date_at(timestamp, zone))


@family.builder("EXTRACT", "DATE, WORD -> INT64")
def _extract_from_date(site: Site) -> Implementation:
    field = _part(site, 1, calendar.FIELDS)
    return lambda days, _: field(days)


@family.builder("EXTRACT", "INTERVAL, WORD -> INT64", only=SPANNER)
def _extract_from_interval(site: Site) -> Implementation:
    _part(site, 1, intervals.fields_of(intervals.Interval()))
    return lambda interval, part: intervals.fields_of(interval)[part]


@family.builder("EXTRACT", "TIMESTAMP, WORD, [STRING] -> INT64")
def _extract_from_timestamp(site: Site) -> Implementation:
    if nanos := _TIME_NANOS.get(site.values[1]):
        whole = min(unit for unit in (SECOND_NANOS, times.MINUTE_NANOS, times.HOUR_NANOS, DAY_NANOS) if unit > nanos)
        return _in_zone(site, 2, lambda timestamp, _, zone: to_local(timestamp, zone) % whole // nanos)
    field = _part(site, 1, calendar.FIELDS)
    return _in_zone(site, 2, lambda timestamp, _, zone: field(to_local(timestamp, zone) // DAY_NANOS))
