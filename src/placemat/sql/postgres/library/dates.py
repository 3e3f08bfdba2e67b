"""Dates and timestamps."""

from collections.abc import Callable
from datetime import date, tzinfo
from decimal import Decimal

from placemat.runtime.errors import OutOfRange, Unimplemented
from placemat.sql.postgres.library.family import PostgresFamily
from placemat.sql.postgres.library.intervals import clock_field, field_named
from placemat.sql.postgres.values import intervals, times
from placemat.sql.postgres.values.numerics import EXACT
from placemat.sql.values.intervals import UNITS, split
from placemat.sql.values.times import (
    DAY_NANOS,
    SECOND_NANOS,
    date_at,
    days_of,
    find_zone,
    to_date,
    to_local,
    to_timestamp,
)

family = PostgresFamily()

_DATE_FIELDS: dict[str, Callable[[date], int]] = {
    "millennium": lambda day: (day.year + 999) // 1000,
    "century": lambda day: (day.year + 99) // 100,
    "decade": lambda day: day.year // 10,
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
_FIRST_YEARS: dict[str, Callable[[int], int]] = {
    "millennium": lambda year: year - (year - 1) % 1000,
    "century": lambda year: year - (year - 1) % 100,
    "decade": lambda year: year - year % 10,
}

family.borrow("NOW, CURRENT_TIMESTAMP", "-> TIMESTAMP", called="CURRENT_TIMESTAMP")
family.add(
    "CURRENT_DATE", "-> DATE", lambda now: date_at(now, times.default_zone()), deterministic=False, takes_time=True
)
family.add("+", "DATE, INT64 -> DATE", lambda day, count: to_date(day + count))
family.add("+", "INT64, DATE -> DATE", lambda count, day: to_date(day + count))
family.add("-", "DATE, DATE -> INT64", lambda end, start: end - start)
family.add("-", "DATE, INT64 -> DATE", lambda day, count: to_date(day - count))
family.add("TO_TIMESTAMP", "INT64 -> TIMESTAMP", lambda seconds: to_timestamp(seconds * SECOND_NANOS))
family.add("TO_TIMESTAMP", "FLOAT64 -> TIMESTAMP", lambda at: to_timestamp(round(intervals.exact(at) * 10**6) * 1000))


def _zone_named(name: str) -> tzinfo:
    if not name.replace("/", "").replace("_", "").replace("-", "").isalpha():
        raise Unimplemented("A time zone that is given as an offset is not implemented")
    return find_zone(name)


family.add("SPANNER.DATE", "TIMESTAMP, STRING -> DATE", lambda at, zone_name: date_at(at, _zone_named(zone_name)))


@family.function("MAKE_DATE", "INT64, INT64, INT64 -> DATE")
def _make_date(year: int, month: int, day: int) -> int:
    try:
        return to_date(days_of(year, month, day))
    except (ValueError, OverflowError):
        raise OutOfRange(f"date field value out of range: {year}-{month}-{day}") from None


@family.function("EXTRACT", "STRING, DATE -> PG_NUMERIC")
def _field_of_date(written: str, days: int) -> Decimal:
    field = field_named(written)
    if field in ("epoch", "julian"):
        return Decimal(days * 86_400 if field == "epoch" else days + times.JULIAN_EPOCH)
    if field not in _DATE_FIELDS:
        raise Unimplemented(f"extract of the field {written[:100]} is not implemented")
    return Decimal(_DATE_FIELDS[field](times.calendar_day(days)))


@family.function("EXTRACT", "STRING, TIMESTAMP -> PG_NUMERIC")
def _field_of_timestamp(written: str, timestamp: int) -> Decimal:
    field, local = field_named(written), to_local(timestamp, times.default_zone())
    days, nanos = divmod(local, DAY_NANOS)
    offset_seconds = (local - timestamp) // SECOND_NANOS
    match field:
        case "epoch":
            return Decimal(timestamp // 1000).scaleb(-6, EXACT)
        case "timezone":
            return Decimal(offset_seconds)
        case "timezone_hour" | "timezone_minute":
            return Decimal(split(split(offset_seconds, 60)[0], 60)[field == "timezone_minute"])
        case "julian":
            raise Unimplemented("extract of the field julian from a timestamptz is not implemented")
    value = clock_field(field, nanos)
    return _field_of_date(written, days) if value is None else value


@family.function("DATE_TRUNC", "STRING, TIMESTAMP, [STRING] -> TIMESTAMP")
def _truncate(written: str, timestamp: int, zone_name: str | None = None) -> int:
    field, zone = field_named(written), times.default_zone() if zone_name is None else _zone_named(zone_name)
    local, unit = to_local(timestamp, zone), UNITS.get("YEAR" if field in _FIRST_YEARS else field.upper())
    if unit is None:
        raise Unimplemented(f"date_trunc to the field {written[:100]} is not implemented")
    months, days, nanos = unit
    if nanos:
        return to_timestamp(timestamp - local % nanos)
    day = times.calendar_day(local // DAY_NANOS)
    if months:
        first = days_of(_FIRST_YEARS.get(field, int)(day.year), day.month - (day.month - 1) % months, 1)
    else:
        first = local // DAY_NANOS - day.weekday() % days
    return times.from_local(first * DAY_NANOS, zone)
