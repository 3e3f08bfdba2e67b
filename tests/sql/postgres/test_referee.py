"""Expressions of the PostgreSQL dialect, with PostgreSQL as the referee. PLACEMAT_ROUNDS makes the run longer."""

import itertools
import os
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from random import Random

import psycopg
import pytest
from psycopg.types.string import TextLoader

from placemat.runtime.clock import Clock
from placemat.runtime.errors import InvalidArgument, OutOfRange
from placemat.sql.dialect import Dialect
from placemat.sql.engine import Engine
from placemat.sql.values.intervals import Interval, format_interval
from tests.sql.engine.memory import library

ROUNDS = int(os.environ.get("PLACEMAT_ROUNDS", "60"))
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

NUMERICS = "0 1 -1 0.5 -0.5 0.05 1.50 12.345 -12.345 99.995 1234.5 -1234567.891 100 0.0004"
NUMBER_TEMPLATES = """
    9 999 000 0999 9990 999.99 990.00 9,999.9 9G999G999D999 FM999.99 FM990.00 FM9,999,999.909 S999.9 999.9S FMS9999
    9999PR FM9999.9PR MI999 999MI PL999 SG9999 9999SG 9999th FM9999TH .99 99. "n="999 L999 FM0000
"""
TIME_PATTERNS = """
    YYYY YYY YY Y Y,YYY IYYY IY MM DD DDD IDDD D ID W WW IW CC J Q HH HH12 HH24 MI SS SSSS MS US FF1 FF4 AM p.m. BC
    Month MONTH mon Mon Day DY dy RM rm TZ tz TZH TZM OF FMMonth FMDay FMDD FMHH12 DDth FMDDTH "at" : - /
"""
READABLE_TEMPLATES = (
    *("YYYY-MM-DD", "DD Mon YYYY", "YYYYMMDDHH24MISS", "FMMonth FMDD, YYYY HH12:MI AM", "YY/MM/DD HH24:MI:SS.MS"),
    *("YYYY-DDD", "J", 'YYYY-MM-DD"T"HH24:MI:SS.US TZH:TZM', "Dy, DDth Month YYYY", "FXYYYY MM DD", "YYYY RM DD SSSS"),
)
DATES = (
    *("2024-02-29", "2023-2-29", "March 9, 2024", "3/9/2024", "11/03/24", "2024-Nov-03", "Nov-03-2024", "03-Nov-2024"),
    *("03-Nov-99", "Nov-03-24", "20240309", "240309", "2024.060", "J2460000", "13/1/2024", "3 nov 2024"),
)
CLOCKS = ("", " 01:30", " 02:30:07.25", " 013007", " 12:05 AM ", " 12:05 pm ", " 13:05 PM ", " 24:00", " 25:00")
ZONES = ("", "Z", " zulu", " CET", "-8", "+0530", "-800", "+07:30:15", " Asia/Kolkata", "+16")
INTERVAL_STEPS = (
    *("1 year", "-2 mons", "1.5 months", "2 weeks", "-3 days", "2.25 d", "50 hours", "7min", "1.000001 s", "3 decades"),
    *("1.3 years", "250 ms", "1 fortnight", "04:05", "-04:05:06.5"),
)
INTERVALS = ("1-2", "3 4:05:06", "1-2 3 4:05:06", "P0001-02-03T04:05:06.5", "P1Y2M3DT4H5M6.5S", "@ 1 day -2 h ago", "7")
PATTERNS = (
    *(
        "a",
        "b*",
        "a|ab",
        "(a)(x)?",
        "^a",
        "c$",
        r"\s+",
        r"\d+",
        "[^a]",
        "[[:alpha:]]+",
        "a.c",
        r"\yb",
        "",
        "a.*?c",
        "(",
    ),
    *("(?i)B", r"é", "[]a]", "(b+)|(c)", r"\.", "a{2}", r"[\d.]+", r"\q"),
)
TEXTS = ("", "abc", "aab abc", "A1.5 bé", "a\nc", "abcabc")
DOCUMENTS = ('{"a": [1, null, {"b": null}], "c": {"d": 2}}', "[1, [2, 3], {}]", "[]", "{}", "7")
STEPS = ("a", "b", "c", "d", "0", "1", "2", "-1", "9", "-9")


def one_of(random, words):
    return random.choice(words.split())


def numerics(random):
    left, right = (f"'{one_of(random, NUMERICS + ' NaN')}'::numeric" for _ in range(2))
    yield f"{left} {random.choice(['+', '-', '*', '/', '%', '=', '<>', '<', '<=', '>', '>='])} {right}"
    yield f"{random.choice(['abs', 'sign', 'ceil', 'floor', 'round', 'trunc', '-', 'to_jsonb'])}({left})"
    yield f"{random.choice(['greatest', 'least', 'nullif', 'div'])}({left}, {right})"
    rows = f"FROM unnest(ARRAY[{left}, {right}, 'NaN', 7]) AS n"
    yield f"ARRAY(SELECT DISTINCT n {rows} ORDER BY n {random.choice(['ASC', 'DESC'])})"
    yield f"(SELECT {random.choice(['min', 'max', 'sum', 'avg'])}(n) {rows} WHERE n IN ({left}, {right}))"


def number_templates(random):
    template, number = one_of(random, NUMBER_TEMPLATES), one_of(random, NUMERICS)
    yield f"to_char({number}, '{template}')"
    yield f"to_char(({number})::float8, '{template}')"
    yield f"to_number(to_char({number}, '{template}'), '{template}')"
    yield f"to_number('{number}', '9{template}')"


def moment(random):
    at = EPOCH + timedelta(seconds=random.randrange(2**31), microseconds=random.randrange(10**6))
    return f"timestamptz '{at.isoformat()}'"


def time_templates(random):
    yield f"to_char({moment(random)}, '{' '.join(random.sample(TIME_PATTERNS.split(), 6))}')"
    written, read = random.choice(READABLE_TEMPLATES), random.choice(READABLE_TEMPLATES[:2])
    yield f"to_timestamp(to_char({moment(random)}, '{written}'), '{written}')"
    text = random.choice(["2024/2/29", " 2023-02-29", "5  dec 2000", "2024", "2024-13-01", "x"])
    yield f"to_date('{text}', '{read}')"


def times(random):
    clock = random.choice(CLOCKS)
    yield f"'{random.choice(DATES)}{clock}{random.choice(ZONES) if clock else ''}'::timestamptz"
    yield f"'{random.choice(DATES)}'::date"
    field = one_of(random, "millennium century decade year quarter month week day hour minute second")
    yield f"date_trunc('{field}', {moment(random)})"
    other = one_of(random, "dow doy isodow isoyear epoch milliseconds microseconds timezone timezone_hour")
    yield f"extract({random.choice([field, other])} FROM {moment(random)})"


def intervals(random):
    # PostgreSQL forgets the hours of a fraction of a day that follows a clock, so the clock comes last.
    steps = sorted(random.sample(INTERVAL_STEPS, 2), key=INTERVAL_STEPS.index)
    value = f"interval '{random.choice(INTERVALS) if random.random() < 0.3 else ' '.join(steps)}'"
    yield value
    yield f"{value} {random.choice('*/')} {random.choice(['2', '-3', '2.5', '0.1', '0'])}"
    yield f"{random.choice(['justify_days', 'justify_hours', 'justify_interval'])}({value})"
    yield f"{moment(random)} {random.choice('+-')} {value}"
    yield f"extract({one_of(random, 'decade year month day hour minute second milliseconds epoch')} FROM {value})"
    yield f"to_char({value}, 'YYYY-MM-DD HH24:MI:SS.MS HH12')"
    yield f"make_interval({random.randrange(3)}, days => {random.randrange(-9, 9)}, secs => {random.random():.3f})"


def regexes(random):
    text, pattern, flags = random.choice(TEXTS), random.choice(PATTERNS), random.choice(["", "", "i", "n", "z"])
    yield f"'{text}' {random.choice(['~', '!~', '~*', '!~*'])} '{pattern}'"
    yield f"substring('{text}' FROM '{pattern}')"
    yield f"{random.choice(['regexp_match', 'regexp_split_to_array'])}('{text}', '{pattern}', '{flags}')"
    yield rf"regexp_replace('{text}', '{pattern}', '<\1\&\x>', '{flags}{random.choice(['', 'g'])}')"


def documents(random):
    document = f"'{random.choice(DOCUMENTS)}'::jsonb"
    path, flag = f"'{{{','.join(random.choices(STEPS, k=random.randint(1, 2)))}}}'", random.choice(["true", "false"])
    yield f"{random.choice(['jsonb_set', 'jsonb_insert'])}({document}, {path}, '5', {flag})"
    yield f"jsonb_set_lax({document}, {path}, NULL, {flag}, '{random.choice(['delete_key', 'use_json_null', 'x'])}')"
    yield f"{document} #- {path}"
    yield f"jsonb_strip_nulls({document})"
    yield f"ARRAY(SELECT * FROM {random.choice(['jsonb_array_elements', 'jsonb_object_keys'])}({document}))"


def series(random):
    bounds = ", ".join(random.choices(["0", "1", "-2", "5", "2", "1.5", "-0.50"], k=random.randint(2, 3)))
    yield f"ARRAY(SELECT v * n FROM generate_series({bounds}) WITH ORDINALITY AS s (v, n) ORDER BY n)"


def comparable(value):
    match value:
        case list():
            return list(map(comparable, value))
        case datetime():
            return (value - EPOCH) // timedelta(microseconds=1) * 1000
        case date():
            return (value - EPOCH.date()).days
        case Decimal():
            return f"{value:f}"
        case Interval():
            return format_interval(value).replace("P0Y", "PT0S")
    return value


@pytest.fixture(scope="module")
def referee(postgres_cluster):
    options = "-c TimeZone=America/Los_Angeles -c IntervalStyle=iso_8601"
    with psycopg.connect(postgres_cluster.url, autocommit=True, options=options) as connection:
        for name in ("jsonb", "interval"):
            connection.adapters.register_loader(name, TextLoader)
        yield connection


@pytest.mark.parametrize(
    "expressions", [numerics, number_templates, time_templates, times, intervals, regexes, documents, series]
)
def test_expressions_agree_with_postgresql(referee, expressions):
    engine, catalog, random = Engine(Dialect.POSTGRESQL, Clock()), library(), Random(expressions.__name__)

    def ours(sql):
        try:
            return comparable(next(iter(engine.prepare(sql, catalog, {}).run([], [])))[0][0])
        except (InvalidArgument, OutOfRange):
            return "error"

    def theirs(sql):
        try:
            return comparable(referee.execute(sql).fetchone()[0])
        except (psycopg.DataError, psycopg.errors.SyntaxError):
            return "error"

    generated = dict.fromkeys(itertools.chain.from_iterable(expressions(random) for _ in range(ROUNDS)))
    answers = [(sql, ours(f"SELECT {sql}"), theirs(f"SELECT {sql}")) for sql in generated]
    differences = [f"{sql}: {our!r}, not {their!r}" for sql, our, their in answers if our != their]
    assert not differences, "\n".join(differences)
    assert sum(their != "error" for _, _, their in answers) > len(answers) / 2
