"""Rules that hold for the whole library, and naive models of its cleverer parts."""

import math
from datetime import date, timedelta
from decimal import Decimal
from importlib import import_module
from itertools import product
from pkgutil import iter_modules
from random import Random

import pytest

from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.sql import types
from placemat.sql.dialect import Dialect
from placemat.sql.functions import calendar, library, like, registry
from placemat.sql.functions.coercion import Argument
from placemat.sql.functions.signatures import read_signature
from placemat.sql.types import INT64_MAX, INT64_MIN, Kind
from placemat.sql.values import numbers, times
from placemat.sql.values.intervals import Interval

TEXTS = ["", "a", "añ😀", ",", "%", "\\", "(a)|", "$.a[0]", "%d", "%T", "%Y%j", "UTC", "2024-02-29", '{"a":[1]}', "\0"]
FLOATS = [0.0, -0.0, 1.0, -2.5, 5e-324, 1.7e308, -1.7e308, math.inf, -math.inf, math.nan]
EXTREMES = {
    Kind.BOOL: [False, True],
    Kind.INT64: [0, 1, -1, 3, 400, INT64_MIN, INT64_MAX],
    Kind.FLOAT64: FLOATS,
    Kind.FLOAT32: list(map(numbers.to_float32, FLOATS)),
    Kind.NUMERIC: list(map(numbers.parse_numeric, ["0", "1", "-2.5", "1e-9", "-1e28", "9" * 29 + "." + "9" * 9])),
    Kind.STRING: TEXTS,
    Kind.BYTES: [b"\xff" * 8, *map(str.encode, TEXTS)],
    Kind.DATE: [times.DATE_MIN, 0, times.DATE_MAX],
    Kind.TIMESTAMP: [times.TIMESTAMP_MIN, -1, times.TIMESTAMP_MAX],
    Kind.UUID: [bytes(16), b"\xff" * 16],
    Kind.INTERVAL: [Interval(), Interval(1, -1, 1), Interval(-120_000, 3_660_000, 3_660_000 * times.DAY_NANOS)],
    Kind.JSON: ["null", "true", "1e+300", "18446744073709551615", '"a"', "[]", "[1,null]", '{"a":[{"a":null}]}'],
}
SCALARS = [types.scalar_named(kind.value) for kind in EXTREMES]
WORDS = ["NANOSECOND", "HOUR", "DATE", "NFD", *calendar.FIELDS]
FAMILIES = [module.name for module in iter_modules(library.__path__)]


def draw(random, type_):
    if random.random() < 0.08:
        return None
    if type_.kind is Kind.ARRAY:
        return [draw(random, type_.element) for _ in range(random.randrange(3))]
    if type_.kind is Kind.MAP:
        return {random.choice(EXTREMES[type_.key.kind]): draw(random, type_.value)}
    return random.choice(EXTREMES[type_.kind])


def fits(value, type_):
    if value is None:
        return True
    match type_.kind:
        case Kind.ARRAY:
            return type(value) is list and all(fits(element, type_.element) for element in value)
        case Kind.STRUCT:
            return type(value) is tuple and all(map(fits, value, type_.parts))
        case Kind.INT64 | Kind.DATE | Kind.TIMESTAMP:
            return type(value) is int and min(EXTREMES[type_.kind]) <= value <= max(EXTREMES[type_.kind])
        case Kind.NUMERIC:
            return type(value) is Decimal and numbers.to_numeric(value) == value
    return type(value) is type(EXTREMES[type_.kind][0])


def calls(family):
    """Yield arguments for every signature of every function, many times over."""
    for name, overloads in import_module(f"{library.__name__}.{family}").family.overloads.items():
        for overload in overloads:
            for signature, seed in product(read_signature(overload.signature), range(25)):
                random = Random(f"{name}{signature.parameters}{seed}")
                variables = dict.fromkeys(("T", "K", "V", "ORDERED", "EQUATABLE", "GROUPABLE"), random.choice(SCALARS))
                optional = signature.optional[: random.randint(0, len(signature.optional))]
                arguments = []
                for pattern in (*signature.required, *optional, *signature.repeated * random.randrange(2)):
                    if pattern.head in ("WORD", "'DATE'"):
                        arguments.append(registry.word(random.choice(WORDS)))
                    else:
                        type_ = random.choice(SCALARS) if pattern.head == "ANY" else pattern.instantiate(variables)
                        arguments.append(Argument(type_, value=draw(random, type_)))
                yield name, arguments, overload.only or random.choice([Dialect.SPANNER, Dialect.BIGTABLE]), random


def run_scalar(name, arguments, dialect):
    call = registry.resolve(name, arguments, dialect)
    values = [argument.value for argument in arguments]
    if call.strict and None in values:
        return None, call.result
    result = call.implementation(*[0] * call.takes_time, *values)
    if call.template:
        assert repr(inline(call.template, call.implementation, values)) == repr(result)
    return result, call.result


def run_aggregate(name, arguments, dialect, random):
    call = registry.resolve_aggregate(name, arguments, dialect)
    accumulator = call.accumulator
    state = accumulator.start()
    for _ in range(random.randrange(5)):
        values = [draw(random, type_) for type_ in call.argument_types]
        if not (accumulator.skips_nulls and values[0] is None):
            inlined = accumulator.template and inline(accumulator.template, accumulator.step, [state, *values])
            state = accumulator.step(state, *values)
            assert not accumulator.template or repr(inlined) == repr(state)
    return accumulator.finish(state), call.result


def inline(template, function, values):
    text = template.format(*(f"values[{index}]" for index in range(len(values))), call="function(*values)")
    return eval(text, {"values": values, "function": function})


@pytest.mark.parametrize("family", FAMILIES)
def test_extreme_arguments_give_a_value_of_the_right_type_or_a_clear_error(family):
    answered = set()
    for name, arguments, dialect, random in calls(family):
        try:
            if registry.is_aggregate(name, dialect):
                result, type_ = run_aggregate(name, arguments, dialect, random)
            else:
                result, type_ = run_scalar(name, arguments, dialect)
        except (InvalidArgument, OutOfRange) as error:
            if not error.message.startswith("Function not found"):
                answered.add(name)
        except Exception as error:
            error.add_note(f"{name} of {arguments}")
            raise
        else:
            assert fits(result, type_), (name, arguments, result)
            answered.add(name)
    assert answered == import_module(f"{library.__name__}.{family}").family.overloads.keys()


def naive_like(text, pattern):
    if not pattern:
        return not text
    if pattern[0] == "%":
        return any(naive_like(text[start:], pattern[1:]) for start in range(len(text) + 1))
    if pattern[0] == "\\":
        return text[:1] == pattern[1] and naive_like(text[1:], pattern[2:])
    return bool(text) and pattern[0] in ("_", text[0]) and naive_like(text[1:], pattern[1:])


def test_like_agrees_with_trying_every_way():
    texts = ["".join(letters) for length in range(5) for letters in product("a.%", repeat=length)]
    for length in range(5):
        for pattern in map("".join, product(["a", ".", "%", "_", r"\%"], repeat=length)):
            expected = [text for text in texts if naive_like(text, pattern)]
            assert list(filter(like.compile_pattern(pattern), texts)) == expected, pattern
            matches = like.compile_pattern(pattern.encode())
            assert [text for text in texts if matches(text.encode())] == expected, pattern
            assert all(text.startswith(like.fixed_prefix(pattern)) for text in expected)


def test_the_calendar_agrees_with_pythons():
    for days in range(10_900, 15_000):
        day = date(1970, 1, 1) + timedelta(days)
        fields = [calendar.FIELDS[name](days) for name in ("ISOYEAR", "ISOWEEK", "WEEK", "WEEK(MONDAY)", "DAYOFYEAR")]
        assert fields == [*day.isocalendar()[:2], *map(int, day.strftime("%U %W %j").split())]
        for period in calendar.PERIODS.values():
            assert period.first_day(period.number(days)) <= days < period.first_day(period.number(days) + 1)
        assert calendar.weekday(calendar.PERIODS["WEEK(FRIDAY)"].first_day(days)) == 5
