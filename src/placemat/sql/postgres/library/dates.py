"""Dates, timestamps and intervals."""

from collections.abc import Callable
from datetime import date
from decimal import Decimal

from placemat.runtime.errors import OutOfRange, Unimplemented
from placemat.sql.postgres import times
from placemat.sql.postgres.library.family import PostgresFamily
from placemat.sql.postgres.numerics import EXACT
from placemat.sql.values.intervals import UNITS, Interval
from placemat.sql.values.times import (
    DATE_MIN,
    DAY_NANOS,
    HOUR_NANOS,
    MINUTE_NANOS,
    date_at,
    days_of,
    find_zone,
    to_date,
    to_local,
    to_timestamp,
)

family = PostgresFamily()

_DATE_FIELDS: dict[str, Callable[[date], int]] = {
    "year": lambda day: day.year,
    "quarter": lambda day: (day.month + 2) // 3,
    "month": lambda day: day.month,
    "week": lambda day: day.isocalendar().week,
    "day": lambda day: day.day,
    "dow": lambda day: day.isoweekday() % 7,
    "doy": lambda day: day.timetuple().tm_yday,
    "isodow": date.isoweekday,
    "isoyear": lambda day: day.isocalendar().year,
}

family.borrow("NOW, CURRENT_TIMESTAMP", "-> TIMESTAMP", called="CURRENT_TIMESTAMP")
family.add(
    "CURRENT_DATE", "-> DATE", lambda now: date_at(now, times.default_zone()), deterministic=False, takes_time=True
)
family.add("+", "DATE, INT64 -> DATE", lambda day, count: to_date(day + count))
family.add("+", "INT64, DATE -> DATE", lambda count, day: to_date(day + count))
family.add("-", "DATE, DATE -> INT64", lambda end, start: end - start)
family.add("-", "DATE, INT64 -> DATE", lambda day, count: to_date(day - count))
family.add("+", "TIMESTAMP, INTERVAL -> TIMESTAMP", times.shift)
family.add("+", "INTERVAL, TIMESTAMP -> TIMESTAMP", lambda interval, at: times.shift(at, interval))
family.borrow("+, -", "INTERVAL, INTERVAL -> INTERVAL")
family.borrow("-", "INTERVAL -> INTERVAL")
family.borrow("*", "INTERVAL, INT64 -> INTERVAL", "INT64, INTERVAL -> INTERVAL")
family.lack("+, -", "DATE, INTERVAL -> TIMESTAMP")
family.lack("+", "INTERVAL, DATE -> TIMESTAMP")
family.lack("*, /", "INTERVAL, FLOAT64 -> INTERVAL")
family.lack("EXTRACT", "STRING, INTERVAL -> PG_NUMERIC")
family.add("TO_TIMESTAMP", "INT64 -> TIMESTAMP", lambda seconds: to_timestamp(seconds * 10**9))
family.lack("TO_TIMESTAMP", "FLOAT64 -> TIMESTAMP")
family.lack("TO_TIMESTAMP", "STRING, STRING -> TIMESTAMP")


@family.function("-", "TIMESTAMP, TIMESTAMP -> INTERVAL")
def _elapsed(end: int, start: int) -> Interval:
    days, nanos = divmod(abs(end - start), DAY_NANOS)
    return Interval(0, days, nanos) * (1 if end > start else -1)


family.add("-", "TIMESTAMP, INTERVAL -> TIMESTAMP", lambda at, interval: times.shift(at, interval * -1))


@family.function("MAKE_DATE", "INT64, INT64, INT64 -> DATE")
def _make_date(year: int, month: int, day: int) -> int:
    try:
        return to_date(days_of(year, month, day))
    except (ValueError, OverflowError):
        raise OutOfRange(f"date field value out of range: {year}-{month}-{day}") from None


def _calendar_day(days: int) -> date:
    return date.fromordinal(to_date(days) - DATE_MIN + 1)


@family.function("EXTRACT", "STRING, DATE -> PG_NUMERIC")
def _field_of_date(field: str, days: int) -> Decimal:
    if field.lower() == "epoch":
        return Decimal(days * 86_400)
    if field.lower() not in _DATE_FIELDS:
        raise Unimplemented(f"extract of the field {field[:100]} is not supported")
    return Decimal(_DATE_FIELDS[field.lower()](_calendar_day(days)))


@family.function("EXTRACT", "STRING, TIMESTAMP -> PG_NUMERIC")
def _field_of_timestamp(field: str, timestamp: int) -> Decimal:
    days, nanos = divmod(to_local(timestamp, times.default_zone()), DAY_NANOS)
    match field.lower():
        case "epoch":
            return Decimal(timestamp // 1000).scaleb(-6, EXACT)
        case "hour":
            return Decimal(nanos // HOUR_NANOS)
        case "minute":
            return Decimal(nanos // MINUTE_NANOS % 60)
        case "second":
            return Decimal(nanos % MINUTE_NANOS // 1000).scaleb(-6, EXACT)
    return _field_of_date(field, days)


@family.function("DATE_TRUNC", "STRING, TIMESTAMP, [STRING] -> TIMESTAMP")
def _truncate(field: str, timestamp: int, zone_name: str | None = None) -> int:
    if zone_name is not None and not zone_name.replace("/", "").replace("_", "").isalpha():
        raise Unimplemented("date_trunc in a zone that is given as an offset is not supported")
    zone = times.default_zone() if zone_name is None else find_zone(zone_name)
    local, unit = to_local(timestamp, zone), UNITS.get(field.upper().removesuffix("S"))
    if unit is None:
        raise Unimplemented(f"date_trunc to the field {field[:100]} is not supported")
    months, days, nanos = unit
    if nanos:
        return to_timestamp(timestamp - local % nanos)
    day = _calendar_day(local // DAY_NANOS)
    if months:
        first = days_of(day.year, day.month - (day.month - 1) % months, 1)
    else:
        first = local // DAY_NANOS - day.weekday() % days
    return times.from_local(first * DAY_NANOS, zone)
