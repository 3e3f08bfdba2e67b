"""Intervals as PostgreSQL reads and scales them. A fraction of a month becomes days, and one of a day becomes hours."""

import re
from fractions import Fraction
from math import isfinite

from placemat.runtime.errors import OutOfRange
from placemat.sql.values import intervals
from placemat.sql.values.intervals import UNITS, Interval, Parts
from placemat.sql.values.times import DAY_NANOS, MINUTE_NANOS, SECOND_NANOS

_UNITS = {
    word: unit
    for unit, words in {
        (12_000, 0, 0): "mil mils millennium millennia",
        (1200, 0, 0): "c cent century centuries",
        (120, 0, 0): "dec decs decade decades",
        UNITS["YEAR"]: "y yr yrs year years",
        UNITS["MONTH"]: "mon mons month months",
        UNITS["WEEK"]: "w week weeks",
        UNITS["DAY"]: "d day days",
        UNITS["HOUR"]: "h hr hrs hour hours",
        UNITS["MINUTE"]: "m min mins minute minutes",
        UNITS["SECOND"]: "s sec secs second seconds",
        UNITS["MILLISECOND"]: "ms msec msecs millisecond milliseconds",
        UNITS["MICROSECOND"]: "us usec usecs microsecond microseconds",
    }.items()
    for word in words.split()
}
_NUMBER = r"(?:\d{1,19}+(?:\.\d{0,19}+)?|\.\d{1,19}+)"
_STEP = (
    r"(?P<sign>[+-]?) *+(?:(?P<hours>\d{1,9}):(?P<minutes>[0-5]?\d)(?::(?P<seconds>[0-5]?\d(?:\.\d{1,19})?))?"
    rf"|(?P<years>\d{{1,9}})-(?P<months>1[01]|0?\d)|(?P<count>{_NUMBER})(?: *+(?P<unit>[a-z]++))?)"
    r"(?:[ ,]++|(?<=[a-z])|\Z)"
)


def _spread(months: Fraction | int, days: Fraction | int, nanos: Fraction | int) -> Interval:
    """A float is seldom exact, so a remainder is rounded to a millionth of a day, and then to a microsecond."""
    days_of_months = round(Fraction(months - int(months)) * 30, 6)
    rest = days - int(days) + days_of_months - int(days_of_months)
    carried, micros = intervals.split(round(rest * DAY_NANOS / 1000), DAY_NANOS // 1000)
    whole_days = int(days) + int(days_of_months) + carried
    return Interval(int(months), whole_days, (round(Fraction(nanos, 1000)) + micros) * 1000)


def exact(value: float) -> Fraction:
    if not isfinite(value):
        raise OutOfRange("interval out of range")
    return Fraction(repr(value))


def scaled(parts: Parts, factor: Fraction) -> Interval:
    return _spread(parts[0] * factor, parts[1] * factor, parts[2] * factor)


def _counted(unit: Parts, count: Fraction) -> Interval:
    """A fraction of a year is a whole number of months."""
    return Interval(round(unit[0] * count)) if unit[0] > 1 else scaled(unit, count)


def parse(text: str) -> Interval:
    """Read ISO 8601, `1 year 2.5 days 03:00 ago`, or the standard's `1-2 3 4:05:06`."""
    bare = text.strip()
    if iso := re.fullmatch(r"P(\d+-\d+)-(\d+)(?:T([\d:.]+))?", bare):
        bare = "{} {} days {}".format(*iso.groups(""))
    elif bare.startswith("P"):
        return intervals.parse_interval(bare)
    bare = bare.lower().removeprefix("@").lstrip()
    steps = bare.removesuffix(" ago")
    total, at = Interval(), 0
    seen: set[Parts] = set()
    pattern = re.compile(_STEP, re.ASCII)
    while step := pattern.match(steps, at):
        at = step.end()
        if step["hours"]:
            nanos = (int(step["hours"]) * 60 + int(step["minutes"])) * MINUTE_NANOS
            part = _spread(0, 0, nanos + Fraction(step["seconds"] or 0) * SECOND_NANOS)
            units = {_UNITS[word] for word in ("h", "m", "s", "ms", "us")}
        elif step["years"]:
            part, units = Interval(int(step["years"]) * 12 + int(step["months"])), {UNITS["MONTH"]}
        elif unit := _UNITS.get(step["unit"] or ("second" if at == len(steps) else "day")):
            part, units = _counted(unit, Fraction(step["count"])), {unit}
            if unit == UNITS["SECOND"] and "." in step["count"]:
                units |= {UNITS["MILLISECOND"], UNITS["MICROSECOND"]}
        else:
            break
        if seen & units:
            break
        seen |= units
        total += part * int(f"{step['sign']}1")
        if at == len(steps):
            return total if steps == bare else total * -1
    raise OutOfRange(f'invalid input syntax for type interval: "{text[:100]}"')
