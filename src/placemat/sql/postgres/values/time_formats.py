"""The templates with which `to_char` writes a time, and `to_date` and `to_timestamp` read one: `FMDay, DD Mon YYYY`."""

import re
from collections.abc import Callable, Iterator
from datetime import date, timedelta, timezone, tzinfo
from functools import lru_cache
from itertools import pairwise

from msgspec import Struct

from placemat.runtime.errors import OutOfRange, Unimplemented
from placemat.sql.functions.calendar import MONTHS, WEEKDAYS
from placemat.sql.postgres.values import times
from placemat.sql.postgres.values.number_formats import ordinal_suffix
from placemat.sql.values.intervals import Interval, fields_of, split
from placemat.sql.values.times import (
    DAY_NANOS,
    SECOND_NANOS,
    days_of,
    format_offset,
    in_zone,
    offset_minutes,
    time_of_day,
    to_date,
    to_local,
)

_WEEKDAYS = (*WEEKDAYS[1:], WEEKDAYS[0])
_ROMAN = ("I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII")
_NAMES = {
    "MONTH": MONTHS,
    "MON": [name[:3] for name in MONTHS],
    "RM": _ROMAN,
    "DAY": _WEEKDAYS,
    "DY": [name[:3] for name in _WEEKDAYS],
    **dict.fromkeys(("AM", "PM"), ("AM", "PM")),
    **dict.fromkeys(("A.M.", "P.M."), ("A.M.", "P.M.")),
    **dict.fromkeys(("AD", "BC"), ("AD", "BC")),
    **dict.fromkeys(("A.D.", "B.C."), ("A.D.", "B.C.")),
}
_NAMED_FIELDS = {"MONTH": "MM", "MON": "MM", "RM": "MM", "DAY": "ID", "DY": "ID", "AM": "AM", "PM": "AM"}
"""Which number, from 1, chooses the name. For the rest it is the era."""
_WIDTHS = {
    **dict.fromkeys(("SSSSS", "SSSS", "J", "D", "ID", "W", "Q", "Y", "I"), 1),
    **dict.fromkeys(("HH24", "HH12", "HH", "MI", "SS", "MM", "DD", "WW", "IW", "CC", "YY", "IY", "TZM"), 2),
    **dict.fromkeys(("DDD", "IDDD", "YYY", "IYY", "MS"), 3),
    "YYYY": 4,
    "IYYY": 4,
    "US": 6,
    **{f"FF{digits}": digits for digits in range(1, 7)},
}
_FRACTIONS = ("MS", "US", *(f"FF{digits}" for digits in range(1, 7)))
_OTHERS = ("Y,YYY", "TZH", "TZ", "OF", "FX")
_PATTERNS = [
    spelling
    for name in sorted((*_NAMES, *_WIDTHS, *_OTHERS), key=len, reverse=True)
    for spelling in (name, name.lower(), *([name.title()] if name in ("MONTH", "MON", "DAY", "DY") else []))
]
_TOKEN = re.compile(
    rf'"((?:\\.|[^"])*+)"?|\\(")|(FM|fm|TM|tm)?({"|".join(map(re.escape, _PATTERNS))})(TH|th)?|FM|fm|(.)', re.DOTALL
)


class _Item(Struct, frozen=True):
    written: str
    name: str = ""
    """Empty for a literal character."""
    is_trimmed: bool = False
    suffix: str = ""


@lru_cache(maxsize=128)
def _read_template(text: str) -> list[_Item]:
    items: list[_Item] = []
    for quoted, quote, prefix, pattern, suffix, other in _TOKEN.findall(text):
        items += map(_Item, re.sub(r"\\(.)", r"\1", quoted) + quote + other)
        if pattern:
            is_trimmed = prefix.upper() == "FM" or (bool(prefix) and pattern.upper() in _NAMES)
            items.append(_Item(pattern, pattern.upper(), is_trimmed, suffix))
    return items


def _named_field(name: str) -> str:
    return _NAMED_FIELDS.get(name.replace(".", ""), "AD")


# Writing


def _clock_fields(nanos: int) -> dict[str, int]:
    fields = fields_of(Interval(nanos=nanos))
    hour, micros, seconds = fields["HOUR"], fields["MICROSECOND"], split(nanos, SECOND_NANOS)[0]
    return {
        **dict.fromkeys(("HH", "HH12"), split(hour, 12)[1] or 12),
        "HH24": hour,
        "MI": fields["MINUTE"],
        "SS": fields["SECOND"],
        "SSSS": seconds,
        "SSSSS": seconds,
        **{name: split(micros, 10 ** (6 - _WIDTHS[name]))[0] for name in _FRACTIONS},
        "AM": 1 + (split(hour, 24)[1] >= 12),
    }


def _year_fields(year: int, letter: str = "Y") -> dict[str, int]:
    return {f"{letter}YYY": year, **{letter + "Y" * more: split(year, 10 ** (more + 1))[1] for more in range(3)}}


def write_timestamp(timestamp: int, template: str) -> str | None:
    zone = times.default_zone()
    days, nanos = divmod(to_local(timestamp, zone), DAY_NANOS)
    day, minutes = times.calendar_day(days), offset_minutes(timestamp, zone)
    iso, day_of_year = day.isocalendar(), day.timetuple().tm_yday
    fields = {
        **_clock_fields(nanos),
        **_year_fields(day.year),
        **_year_fields(iso.year, "I"),
        "MM": day.month,
        "DD": day.day,
        "DDD": day_of_year,
        "D": iso.weekday % 7 + 1,
        "Q": (day.month + 2) // 3,
        "IW": iso.week,
        "ID": iso.weekday,
        "IDDD": iso.week * 7 + iso.weekday - 7,
        "CC": (day.year + 99) // 100,
        "W": (day.day + 6) // 7,
        "WW": (day_of_year + 6) // 7,
        "J": days + times.JULIAN_EPOCH,
        "AD": 1,
        "TZM": abs(minutes) % 60,
    }
    offset = format_offset(minutes)
    texts = {"TZ": in_zone(timestamp, zone).tzname() or "", "TZH": offset[:3], "OF": offset.removesuffix(":00")}
    return _write(template, fields, texts)


def write_interval(interval: Interval, template: str) -> str | None:
    years, months = split(interval.months, 12)
    calendar = {"MM": months, "DD": interval.days, "DDD": interval.months * 30 + interval.days}
    return _write(template, {**_clock_fields(interval.nanos), **_year_fields(years), **calendar}, {})


def _write(template: str, fields: dict[str, int], texts: dict[str, str]) -> str | None:
    """`texts` has the zone, which only an interval lacks."""

    def text_of(item: _Item) -> str:
        name = item.name
        if name in _NAMES and (texts or _named_field(name) == "AM"):
            names = _NAMES[name]
            text = names[fields[_named_field(name)] - 1].ljust(0 if item.is_trimmed else max(map(len, names)))
            return text.upper() if item.written.isupper() else text.lower() if item.written.islower() else text
        if name in texts:
            return texts[name].lower() if item.written == "tz" else texts[name]
        if name == "Y,YYY":
            text = "{},{:03}".format(*split(fields["YYYY"], 1000))
        elif name in fields and name not in _NAMES:
            is_padded = name in (*_FRACTIONS, "TZM") or not item.is_trimmed
            has_room_for_sign = fields[name] < 0 and name not in ("DD", "DDD", *_FRACTIONS)
            text = str(fields[name]).zfill((_WIDTHS[name] + has_room_for_sign) * is_padded)
        elif name in ("", "FX"):
            return "" if name else item.written
        else:
            raise OutOfRange(f"invalid format specification for an interval value: {item.written}")
        suffix = ordinal_suffix(text) if item.suffix else ""
        return text + (suffix.upper() if item.suffix == "TH" else suffix)

    return "".join(map(text_of, _read_template(template))) if template else None


# Reading

_NUMBER = re.compile(r" *+[+-]?[0-9]{1,9}+")
_SAME_FIELDS = {"HH": "HH12", "SSSSS": "SSSS"}


def _scan(text: str, items: list[_Item]) -> Iterator[tuple[str, int]]:
    """Yield each field and its value. Unless the template starts with FX, spaces and separators need not match."""
    at, is_exact = 0, bool(items) and items[0].name == "FX"

    def skip(test: Callable[[str], bool], most: int = len(text)) -> int:
        nonlocal at
        start = at
        while at < len(text) and at - start < most and test(text[at]):
            at += 1
        return at - start

    spare = 0  # How many more characters were skipped than the template has had, since the last field.
    for item, following in pairwise([*items, _Item("")]):
        name = item.name
        if not is_exact and (name or item is items[0]):
            spare += skip(str.isspace)
        if at >= len(text):
            return
        if not name:
            if is_exact:
                at += 1
            elif not item.written.isalnum():
                spare += skip(lambda character: not character.isalnum(), 1) - 1
            else:
                at, spare = (at, spare - 1) if spare > 0 else (at + 1, spare)
            continue
        if name in _NAMES:
            found = [each for each in _NAMES[name] if text[at : at + len(each)].upper() == each.upper()]
            if not found:
                raise OutOfRange(f'invalid value "{text[at : at + 20]}" for "{item.written}"')
            at += len(longest := max(found, key=len))
            yield _named_field(name), _NAMES[name].index(longest) + 1
        elif name in ("TZ", "OF"):
            raise OutOfRange(f'formatting field "{item.written}" is only supported in to_char')
        elif name == "Y,YYY" or name[0] == "I" or name in ("CC", "W", "WW"):
            raise Unimplemented(f"Reading a time by the pattern {item.written} is not implemented")
        elif name != "FX":
            # A number runs to its end, unless the next thing in the template is a number too.
            is_open = item.is_trimmed or item.suffix or not (following.name in _WIDTHS or following.written.isdigit())
            is_signed = name == "TZH" and text[at] in "+-"
            match = _NUMBER.match(text, at, len(text) if is_open else at + _WIDTHS.get(name, 2) + is_signed)
            if match is None or not (is_open or len(match[0]) >= _WIDTHS.get(name, 2)):
                raise OutOfRange(f'invalid value "{text[at : at + 20]}" for "{item.written}"')
            if name == "TZH":
                yield "sign", -1 if text[at] == "-" or (spare > 0 and text[at - 1] == "-") else 1
            at = match.end() + len(item.suffix)
            yield _number_field(name, match[0].strip())
        spare = 0 if is_exact else skip(str.isspace)


def _number_field(name: str, digits: str) -> tuple[str, int]:
    value = int(digits)
    if name in _FRACTIONS:
        return "US", value * 10 ** (6 - min(len(digits), 3 if name == "MS" else 6))
    if name in ("Y", "YY", "YYY") and len(digits) < 4:  # The year that is nearest to 2020.
        value += 2000 if value < 70 else 1900 if value < 100 else 2000 if value < 520 else 1000
    return "YYYY" if name[0] == "Y" else _SAME_FIELDS.get(name, name), abs(value) if name == "TZH" else value


def _read(text: str, template: str) -> tuple[int, int, tzinfo]:
    fields: dict[str, int] = {}
    for name, value in _scan(text, _read_template(template)):
        if fields.setdefault(name, value) != value:
            raise OutOfRange(f'conflicting values for "{name}" field in formatting string')
    try:
        if fields.get("AD") == 2 or not ("J" in fields or fields.get("YYYY", 0) > 0):
            raise ValueError
        return _days(fields), _nanos(fields), _zone(fields)
    except (ValueError, OverflowError):
        raise OutOfRange(f'date/time field value out of range: "{text[:100]}"') from None


def _days(fields: dict[str, int]) -> int:
    if "J" in fields:
        return fields["J"] - times.JULIAN_EPOCH
    year = fields["YYYY"]
    if "DDD" not in fields or {"MM", "DD"} <= fields.keys():
        return days_of(year, fields.get("MM") or 1, fields.get("DD") or 1)
    if not 0 < fields["DDD"] <= date(year, 12, 31).timetuple().tm_yday:
        raise ValueError
    return days_of(year, 1, 1) + fields["DDD"] - 1


def _nanos(fields: dict[str, int]) -> int:
    minutes, second = divmod(fields.get("SSSS", 0), 60)
    hour = fields.get("HH24", fields.get("HH12", minutes // 60))
    minute, second, micros = fields.get("MI", minutes % 60), fields.get("SS", second), fields.get("US", 0)
    if "HH12" in fields or "AM" in fields:
        hour = times.hour_of_day(hour, fields.get("AM") == 2)
    if min(hour, minute, second, micros) < 0 or second > 59 or micros >= 10**6:
        raise ValueError
    return time_of_day(hour, minute, second, None) + micros * 1000


def _zone(fields: dict[str, int]) -> tzinfo:
    if fields.keys().isdisjoint(("TZH", "TZM")):
        return times.default_zone()
    hours, minutes = fields.get("TZH", 0), fields.get("TZM", 0)
    if hours > 15 or not 0 <= minutes < 60:
        raise ValueError
    return timezone(timedelta(hours=hours, minutes=minutes) * fields.get("sign", 1))


def read_date(text: str, template: str) -> int:
    return to_date(_read(text, template)[0])


def read_timestamp(text: str, template: str) -> int:
    days, nanos, zone = _read(text, template)
    return times.from_local(days * DAY_NANOS + nanos, zone)
