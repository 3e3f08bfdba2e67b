"""Functions that make and tidy intervals. Their operators, aggregates and EXTRACT are with those of other types."""

from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.sql.functions.signatures import SPANNER, Family, Implementation, Site
from placemat.sql.values.intervals import FIELDS, UNITS, Interval, of_counts, parse_fields

family = Family()

family.add("JUSTIFY_DAYS", "INTERVAL -> INTERVAL", Interval.justify_days, only=SPANNER)
family.add("JUSTIFY_HOURS", "INTERVAL -> INTERVAL", Interval.justify_hours, only=SPANNER)
family.add("JUSTIFY_INTERVAL", "INTERVAL -> INTERVAL", Interval.justify, only=SPANNER)


@family.builder("INTERVAL", "INT64, WORD -> INTERVAL", only=SPANNER)
def _of_count(site: Site) -> Implementation:
    if site.values[1] not in UNITS:
        raise InvalidArgument(f"INTERVAL does not support the {site.values[1]} date part")
    return lambda count, unit: of_counts({unit: count})


@family.builder("INTERVAL", "STRING, WORD, [WORD] -> INTERVAL", only=SPANNER)
def _literal(site: Site) -> Implementation:
    text, *words = site.values
    first, last = words[0], words[-1]
    if not (last in FIELDS and first in FIELDS[: FIELDS.index(last)] if words[1:] else first in UNITS):
        raise InvalidArgument(f"INTERVAL does not support the date parts {' TO '.join(words)}")
    if not isinstance(text, str):
        raise InvalidArgument("The value of an INTERVAL must be an INT64 or a string literal")
    try:
        value = parse_fields(text, first, last)
    except OutOfRange as error:
        raise InvalidArgument(error.message) from None
    return lambda *_: value


_MAKE = ", ".join(["[INT64]"] * len(FIELDS) + [f"[{field.lower()} => INT64]" for field in FIELDS])


@family.function("MAKE_INTERVAL", f"{_MAKE} -> INTERVAL", only=SPANNER)
def _make(*counts: int, **named: int) -> Interval:
    given = dict(zip(FIELDS, counts, strict=False))
    if repeated := [name for name in named if name.upper() in given]:
        raise OutOfRange(f"MAKE_INTERVAL is given {repeated[0]} twice")
    return of_counts(given | {name.upper(): count for name, count in named.items()})
