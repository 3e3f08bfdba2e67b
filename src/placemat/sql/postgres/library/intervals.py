"""Intervals, and timestamps that they move."""

from decimal import Decimal
from functools import partial

from placemat.runtime.errors import OutOfRange, Unimplemented
from placemat.sql.functions.library.operators import nonzero
from placemat.sql.postgres.library.family import PostgresFamily
from placemat.sql.postgres.values import intervals, times
from placemat.sql.postgres.values.numerics import EXACT
from placemat.sql.values.intervals import UNITS, Interval, fields_of, of_counts, split
from placemat.sql.values.times import DAY_NANOS, MINUTE_NANOS, to_timestamp

family = PostgresFamily()

_MAKE = {"years": "YEAR", "months": "MONTH", "weeks": "WEEK", "days": "DAY", "hours": "HOUR", "mins": "MINUTE"}
_BY_NAME = ", ".join(f"[{name} => INT64]" for name in _MAKE)
_MONTHS_IN = {"decade": 120, "century": 1200, "millennium": 12_000}
_PLACES = {"second": 6, "millisecond": 3, "microsecond": 0}

family.borrow("+, -", "INTERVAL, INTERVAL -> INTERVAL")
family.borrow("-, JUSTIFY_DAYS, JUSTIFY_HOURS, JUSTIFY_INTERVAL", "INTERVAL -> INTERVAL")
family.add("+", "TIMESTAMP, INTERVAL -> TIMESTAMP", times.shift)
family.add("+", "INTERVAL, TIMESTAMP -> TIMESTAMP", lambda interval, at: times.shift(at, interval))
# Unlike PostgreSQL, Spanner does not turn 24 hours into a day.
family.add("-", "TIMESTAMP, TIMESTAMP -> INTERVAL", lambda end, start: Interval(nanos=end - start))
family.add("-", "TIMESTAMP, INTERVAL -> TIMESTAMP", lambda at, interval: times.shift(at, interval * -1))
family.lack("+, -", "DATE, INTERVAL -> TIMESTAMP")
family.lack("+", "INTERVAL, DATE -> TIMESTAMP")


@family.function("*", "INTERVAL, FLOAT64 -> INTERVAL")
def _multiply(interval: Interval, factor: float) -> Interval:
    return intervals.scaled(interval.parts, intervals.exact(factor))


family.add("*", "FLOAT64, INTERVAL -> INTERVAL", lambda factor, interval: _multiply(interval, factor))


@family.function("/", "INTERVAL, FLOAT64 -> INTERVAL")
def _divide(interval: Interval, divisor: float) -> Interval:
    return intervals.scaled(interval.parts, 1 / intervals.exact(nonzero(divisor)))


def _move(sign: int, timestamp: int, text: str) -> int:
    return times.shift(timestamp, intervals.parse(text) * sign)


family.add("SPANNER.TIMESTAMPTZ_ADD", "TIMESTAMP, STRING -> TIMESTAMP", partial(_move, 1))
family.add("SPANNER.TIMESTAMPTZ_SUBTRACT", "TIMESTAMP, STRING -> TIMESTAMP", partial(_move, -1))


@family.function("SPANNER.DATE_BIN", "STRING, TIMESTAMP, TIMESTAMP -> TIMESTAMP")
def _bin(text: str, timestamp: int, origin: int) -> int:
    months, days, nanos = intervals.parse(text).parts
    if months or (stride := days * DAY_NANOS + nanos) <= 0:
        raise OutOfRange("The stride of date_bin must be greater than zero, and have no months or years")
    return to_timestamp(timestamp - (timestamp - origin) % stride)


@family.function("MAKE_INTERVAL", f"[{'INT64, ' * len(_MAKE)}FLOAT64], {_BY_NAME}, [secs => FLOAT64] -> INTERVAL")
def _make(*counts: float, **named: float) -> Interval:
    given = dict(zip((*_MAKE, "secs"), counts, strict=False))
    if repeated := given.keys() & named.keys():
        raise OutOfRange(f"The argument {min(repeated)} of make_interval is given twice")
    given |= named
    seconds = intervals.scaled(UNITS["SECOND"], intervals.exact(given.pop("secs", 0)))
    return of_counts({_MAKE[name]: int(count) for name, count in given.items()}) + seconds


def clock_field(field: str, nanos: int) -> Decimal | None:
    """For `extract`, if the field is an hour or less."""
    if field in _PLACES:
        return Decimal(split(split(nanos, MINUTE_NANOS)[1], 1000)[0]).scaleb(-_PLACES[field], EXACT)
    return Decimal(fields_of(Interval(nanos=nanos))[field.upper()]) if field in ("hour", "minute") else None


def field_named(written: str) -> str:
    return written.lower().removesuffix("s")


@family.function("EXTRACT", "STRING, INTERVAL -> PG_NUMERIC")
def _field(written: str, interval: Interval) -> Decimal:
    field, (years, months) = field_named(written), split(interval.months, 12)
    if (value := clock_field(field, interval.nanos)) is not None:
        return value
    if field == "epoch":  # A year counts as 365.25 days.
        nanos = (years * 1461 + (months * 30 + interval.days) * 4) * DAY_NANOS // 4 + interval.nanos
        return Decimal(nanos // 1000).scaleb(-6, EXACT)
    fields = {"year": years, "quarter": split(months, 3)[0] + 1, "month": months, "day": interval.days}
    fields |= {name: split(interval.months, size)[0] for name, size in _MONTHS_IN.items()}
    if field not in fields:
        raise Unimplemented(f"extract of the field {written[:100]} from an interval is not implemented")
    return Decimal(fields[field])
