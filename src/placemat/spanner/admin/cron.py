"""The crontabs of backup schedules: every 12 hours, daily, weekly or monthly, in UTC."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from placemat.runtime.errors import InvalidArgument
from placemat.sql.syntax.lexer import abbreviate

_FORM = r"([0-9]{1,2}) +(?:([0-9]{1,2})(?:,([0-9]{1,2}))?|(\*|[0-9]{1,2})/12) +(\*|[0-9]{1,2}) +\* +(\*|[0-7])"
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
# The longest gap is that of the 31st, over February.
_SEARCH_DAYS = 63


class Crontab:
    def __init__(self, text: str) -> None:
        match = re.fullmatch(_FORM, text.strip())
        if match:
            minute, hour, second_hour, first_of_two, day, weekday = (_number(each) for each in match.groups())
            self._minute, self._day, self._weekday = minute or 0, day, weekday
            if hour is None:
                hour, second_hour = first_of_two or 0, (first_of_two or 0) + 12
            self._hours = sorted({hour, hour if second_hour is None else second_hour})
        if not (match and self._is_valid()):
            raise InvalidArgument(
                f"Invalid crontab {abbreviate(text)!r}: a schedule runs every 12 hours ('0 2/12 * * *'), daily "
                "('0 2 * * *'), weekly ('0 2 * * 0') or monthly ('0 2 8 * *')."
            )

    def after(self, micros: int) -> int:
        return next(time for time in self._times_around(micros) if time > micros)

    def latest_by(self, micros: int) -> int:
        return max(time for time in self._times_around(micros) if time <= micros)

    def _is_valid(self) -> bool:
        restrictions = (self._day is not None) + (self._weekday is not None) + (len(self._hours) > 1)
        in_range = self._minute < 60 and self._hours[-1] < 24 and self._day in (None, *range(1, 32))
        return in_range and restrictions <= 1 and self._hours[-1] - self._hours[0] in (0, 12)

    def _times_around(self, micros: int) -> Iterator[int]:
        today = (_EPOCH + micros * _MICROSECOND).replace(minute=self._minute, second=0, microsecond=0)
        for day in (today + timedelta(days) for days in range(-_SEARCH_DAYS, _SEARCH_DAYS)):
            if self._day in (None, day.day) and self._weekday in (None, day.isoweekday(), day.isoweekday() % 7):
                yield from ((day.replace(hour=hour) - _EPOCH) // _MICROSECOND for hour in self._hours)


def _number(field: str | None) -> int | None:
    return None if field in (None, "*") else int(str(field))
