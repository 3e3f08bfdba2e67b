"""Weeks, months and years, on dates that count days since 1970.

Number the periods of one kind, such as quarters, in order. A difference of dates is then a difference of numbers, to
truncate is to take the first day of a date's period, and a period ends a day before the next one starts.
"""

from collections.abc import Callable

from msgspec import Struct

from placemat.sql.values.times import calendar_of, days_of

MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")


class Period(Struct, frozen=True):
    number: Callable[[int], int]
    """Of the period in which a date lies."""
    first_day: Callable[[int], int]
    """Of the period with a number."""


def weekday(days: int) -> int:
    """Sunday is 0."""
    return (days + 4) % 7


def _weeks(first_weekday: int) -> Period:
    shift = weekday(-first_weekday)
    return Period(lambda days: (days + shift) // 7, lambda number: number * 7 - shift)


def _months(length: int) -> Period:
    def number(days: int) -> int:
        year, month, _ = calendar_of(days)
        return (year * 12 + month - 1) // length

    return Period(number, lambda number: days_of(number * length // 12, number * length % 12 + 1, 1))


def _iso_year(days: int) -> int:
    """A week belongs to the year of its Thursday."""
    return calendar_of(days - weekday(days - 1) + 3)[0]


def _iso_new_year(year: int) -> int:
    fourth = days_of(year, 1, 4)
    return fourth - weekday(fourth - 1)


def _day_of_year(days: int) -> int:
    return days - days_of(calendar_of(days)[0], 1, 1) + 1


def _week_of_year(first_weekday: int) -> Callable[[int], int]:
    """The days before the year's first such weekday are week 0."""
    return lambda days: (_day_of_year(days) + 6 - weekday(days - first_weekday)) // 7


_FIRST_WEEKDAYS = {"WEEK": 0, **{f"WEEK({name.upper()})": number for number, name in enumerate(WEEKDAYS)}}

PERIODS = {
    "DAY": Period(int, int),
    **{name: _weeks(first) for name, first in _FIRST_WEEKDAYS.items()},
    "ISOWEEK": _weeks(1),
    "MONTH": _months(1),
    "QUARTER": _months(3),
    "YEAR": _months(12),
    "ISOYEAR": Period(_iso_year, _iso_new_year),
}

FIELDS: dict[str, Callable[[int], int]] = {
    "DAYOFWEEK": lambda days: weekday(days) + 1,
    "DAY": lambda days: calendar_of(days)[2],
    "DAYOFYEAR": _day_of_year,
    **{name: _week_of_year(first) for name, first in _FIRST_WEEKDAYS.items()},
    "ISOWEEK": lambda days: (days - _iso_new_year(_iso_year(days))) // 7 + 1,
    "MONTH": lambda days: calendar_of(days)[1],
    "QUARTER": lambda days: (calendar_of(days)[1] + 2) // 3,
    "YEAR": lambda days: calendar_of(days)[0],
    "ISOYEAR": _iso_year,
}


def add_months(days: int, count: int) -> int:
    """Keep the day of the month, unless the new month is too short for it."""
    months = PERIODS["MONTH"]
    number = months.number(days) + count
    return min(months.first_day(number) + calendar_of(days)[2], months.first_day(number + 1)) - 1
