"""Text forms and keys, against the standard library and against naive rules."""

import math
import struct
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random
from zoneinfo import ZoneInfo

import msgspec
import pytest

from placemat.runtime.errors import OutOfRange
from placemat.sql.types import BYTES, FLOAT64, INT64, STRING, Type, array_of, map_of, struct_of
from placemat.sql.values import numbers, times
from placemat.sql.values.documents import MAX_DEPTH, normalize_json
from placemat.sql.values.keys import grouping_key, sort_key

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def test_a_type_prints_as_sql_and_survives_storage():
    type_ = map_of(BYTES, array_of(struct_of([("n", INT64), ("", STRING)])))
    assert str(type_) == "MAP<BYTES, ARRAY<STRUCT<n INT64, STRING>>>"
    assert {type_} == {msgspec.msgpack.decode(msgspec.msgpack.encode(type_), type=Type)}


def test_timestamps_and_dates_read_back():
    random = Random(1)
    ends = [times.TIMESTAMP_MIN, times.TIMESTAMP_MAX, -1, 0]
    for timestamp in ends + [random.randint(times.TIMESTAMP_MIN, times.TIMESTAMP_MAX) for _ in range(1000)]:
        text = times.format_rfc3339(timestamp)
        assert datetime.fromisoformat(text) == EPOCH + timedelta(microseconds=timestamp // 1000)
        assert times.parse_rfc3339(text) == timestamp
        assert times.parse_date(text[:10]) == timestamp // times.DAY_NANOS
        assert times.format_date(timestamp // times.DAY_NANOS) == text[:10]
        for zone in map(times.find_zone, ("America/Los_Angeles", "Asia/Kathmandu", "+14")):
            assert times.parse_timestamp(times.format_timestamp(timestamp, zone), UTC) == timestamp


@pytest.mark.parametrize("name", ["America/Los_Angeles", "Australia/Lord_Howe"])
def test_local_time_follows_the_clocks_through_a_year(name):
    for seconds in range(1_704_067_200, 1_735_689_600, 5400):
        local = datetime.fromtimestamp(seconds, ZoneInfo(name)).replace(tzinfo=UTC).timestamp()
        assert times.to_local(seconds * 10**9, times.find_zone(name)) == int(local) * 10**9


@pytest.mark.parametrize(
    "text",
    [
        "2024-02-30T00:00:00Z",
        "2024-01-01T24:00:00Z",
        "2024-01-01T00:00:00+01:00",
        "2024-01-01 00:00:00Z",
        "2024-01-01T00:00:00.0123456789Z",
        "2024-01-01T00:00:00Z\n",
        "0000-12-31T23:59:59Z",
        "9999-12-31T23:59:60Z",
    ],
)
def test_the_wire_form_of_a_timestamp_is_strict(text):
    with pytest.raises(OutOfRange):
        times.parse_rfc3339(text)


def test_floats_read_back():
    random = Random(2)
    for _ in range(2000):
        wide, narrow = struct.unpack(">df", random.randbytes(12))
        if math.isfinite(wide) and math.isfinite(narrow):
            assert numbers.parse_float64(numbers.format_float64(wide)) == wide
            assert numbers.to_float32(float(numbers.format_float32(narrow))) == narrow


def test_numerics_keep_38_digits():
    largest = "9" * 29 + "." + "9" * 9
    for text in (largest, "-" + largest, "0", "100", "0.000000001"):
        assert numbers.format_numeric(numbers.parse_numeric(text, exact=True)) == text
    assert numbers.parse_numeric("-15e-10") == Decimal("-0.000000002")
    assert numbers.format_numeric(numbers.parse_numeric("-1e-10")) == "0"
    for text in (largest + "5", "1e29", "1e999999999999999999999", "NaN", "", "1_0"):
        with pytest.raises(OutOfRange, match="Invalid NUMERIC value"):
            numbers.parse_numeric(text)
    with pytest.raises(OutOfRange, match="Invalid NUMERIC value"):
        numbers.parse_numeric("1e-10", exact=True)


def test_json_is_limited_in_depth_but_not_in_breadth():
    for text in ("[" * MAX_DEPTH + "]" * MAX_DEPTH, "[" + ",".join(["[]"] * 1000) + "]"):
        assert normalize_json(text) == text
    with pytest.raises(OutOfRange, match="nested"):
        normalize_json("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1))


@pytest.mark.parametrize("text", ["", "{'a': 1}", "[1,]", "Infinity", "1e999", "9" * 5000, r'"\ud800"', "1 2"])
def test_bad_json_is_refused(text):
    with pytest.raises(OutOfRange, match="Invalid JSON"):
        normalize_json(text)


def test_null_and_nan_sort_first():
    ordered = [None, math.nan, -math.inf, -1.0, 0.0, math.inf]
    assert sorted(Random(3).sample(ordered, len(ordered)), key=sort_key(FLOAT64)) == ordered
    assert sorted(ordered, key=sort_key(FLOAT64, nulls_last=True)) == [*ordered[1:], None]
    nested = [None, [], [None], [(None, "z")], [(math.nan, None)], [(math.nan, "a")], [(1.0, "a")], [(1.0, "a"), None]]
    assert (
        sorted(Random(3).sample(nested, len(nested)), key=sort_key(array_of(struct_of([("", FLOAT64), ("", STRING)]))))
        == nested
    )


def test_all_nans_are_one_group_and_so_are_both_zeros():
    key = grouping_key(struct_of([("", array_of(FLOAT64))]))
    values = [([float("nan")],), ([-float("nan")],), ([0.0],), ([-0.0],), ([None],), ([],), (None,), None]
    assert len(set(map(key, values))) == len(values) - 2
