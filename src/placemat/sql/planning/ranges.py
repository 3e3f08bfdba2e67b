"""From a seek and the values of its tests to sorted ranges that do not overlap.

A column's values lie on a line, and a *cut* is a place between values: just before one, or just after it. An interval
is two cuts, so open and closed ends need no cases of their own, and tuples compare as the line does.

A *box* gives some columns a list of intervals each. A seek becomes a union of boxes. Ranges then come from the key's
columns in turn: the intervals of all boxes on this column are merged, and each that is a single point is refined by the
next column, with only those boxes that hold the point.

    (a = 1 AND b = 2) OR (a = 1 AND b > 7) OR a > 5    gives    (1, 2)    (1, 7 < b)    (5 < a)
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from math import inf
from operator import eq
from typing import Any

from placemat.sql.catalog import Bound, Column, KeyPart, KeyRange, Row
from placemat.sql.functions import like
from placemat.sql.planning.physical import Seek, Test, tests_in
from placemat.sql.types import Kind

_Cut = tuple[int, Any, int]
"""Whether it is at NULL (0), a value (1) or the end (2); the value; and whether it is before (0) or after (1) that."""
_Interval = tuple[_Cut, _Cut]
_Box = dict[int, list[_Interval]]

_START: _Cut = (0, 0, 0)
_AFTER_NULL: _Cut = (0, 0, 1)
_END: _Cut = (2, 0, 0)
_EVERYTHING = [(_START, _END)]

# Lists on several columns multiply. Past this, a wider range is read, and the planner has kept the filter for it.
_MAX_PRODUCT = 10_000


def range_builder(seek: Seek, key: Sequence[KeyPart], columns: Sequence[Column]) -> Callable[..., list[KeyRange]]:
    """Return a function from the values of the seek's tests, in order, to the ranges."""
    if (positions := _equalities(seek, key)) is not None:
        return _one_prefix(positions)
    if isinstance(seek, Test) and seek.operator == "IN":
        sought = list(takewhile(lambda part: part.column in seek.columns, key))
        if len({part.descending for part in sought}) == 1:
            return _listed_prefixes(seek, sought)

    def build(*values: Any) -> list[KeyRange]:
        ranges: list[KeyRange] = []
        _add_ranges(ranges, _boxes(seek, iter(values), columns), key, (), 1)
        return ranges

    return build


def _equalities(seek: Seek, key: Sequence[KeyPart]) -> list[int] | None:
    """If the seek is one `=` for each of the key's first columns, return where each column's test is."""
    tests = (seek,) if isinstance(seek, Test) else seek.parts if seek.operator == "AND" else ()
    tested = [test.columns[0] for test in tests if isinstance(test, Test) and test.operator == "="]
    leading = [part.column for part in key[: len(tests_in(seek))]]
    if len(tested) < len(tests_in(seek)) or sorted(tested) != sorted(leading):
        return None
    return [tested.index(column) for column in leading]


def _one_prefix(positions: list[int]) -> Callable[..., list[KeyRange]]:
    in_order = positions == sorted(positions)

    def build(*values: Any) -> list[KeyRange]:
        for value in values:
            if value is None or value != value:
                return []
        return [KeyRange(values if in_order else tuple([values[position] for position in positions]))]

    return build


def _listed_prefixes(test: Test, sought: Sequence[KeyPart]) -> Callable[..., list[KeyRange]]:
    """A lookup join's usual seek, which needs no boxes."""
    positions, is_descending = [test.columns.index(part.column) for part in sought], sought[0].descending

    def build(array: list[Any] | None) -> list[KeyRange]:
        if test.columns[1:]:
            prefixes = {tuple([row[at] for at in positions]) for row in _equal_rows(array)}
            return list(map(KeyRange, sorted(prefixes, reverse=is_descending)))
        return list(map(KeyRange, zip(sorted(filter(_can_equal, set(array or ())), reverse=is_descending))))

    return build


def _boxes(seek: Seek, values: Iterator[Any], columns: Sequence[Column]) -> list[_Box]:
    if isinstance(seek, Test):
        return _test_boxes(seek, next(values), columns)
    parts = [_boxes(part, values, columns) for part in seek.parts]
    if seek.operator == "OR":
        boxes = [box for part in parts for box in part]
        if len(tested := {column for box in boxes for column in box}) != 1 or not all(boxes):
            return boxes
        return [{column: _union([interval for box in boxes for interval in box[column]]) for column in tested}]
    boxes = [{}]
    for part in parts:
        if len(boxes) == 1 or len(part) == 1 or len(boxes) * len(part) <= _MAX_PRODUCT:
            boxes = [both for first in boxes for second in part if all((both := _overlap(first, second)).values())]
    return boxes


def _test_boxes(test: Test, value: Any, columns: Sequence[Column]) -> list[_Box]:
    if len(test.columns) > 1:
        rows = _equal_rows(value)
        return [{column: [_point(each)] for column, each in zip(test.columns, row, strict=True)} for row in rows]
    intervals = _intervals(test.operator, value, columns[test.columns[0]])
    return [{test.columns[0]: intervals}] if intervals else []


def _equal_rows(array: list[Any] | None) -> list[Row]:
    """Return the structs that some row could equal."""
    return [row for row in array or () if row is not None and None not in row and all(map(eq, row, row))]


def _can_equal(value: Any) -> bool:
    return value is not None and value == value


def _point(value: Any) -> _Interval:
    return (1, value, 0), (1, value, 1)


def _intervals(operator: str, value: Any, column: Column) -> list[_Interval]:
    if operator == "IS NULL":
        return [(_START, _AFTER_NULL)] if column.nullable else []
    if not _can_equal(value):
        return []
    if operator == "IN":
        return [_point(each) for each in sorted(set(filter(_can_equal, value)))]
    if operator == "LIKE":
        value = like.fixed_prefix(value) if like.is_valid(value) else value[:0]
    before, after = _point(value)
    # NaN sorts just below minus infinity, and is not less than anything.
    is_float = column.type.kind in (Kind.FLOAT32, Kind.FLOAT64)
    least = (1, -inf, 0) if is_float else _AFTER_NULL if column.nullable else _START
    match operator:
        case "=":
            low, high = before, after
        case "<" | "<=":
            low, high = least, before if operator == "<" else after
        case ">" | ">=":
            low, high = after if operator == ">" else before, _END
        case _:
            following = _successor(value)
            low, high = before, (1, following, 0) if following else _END
    return [(low, high)] if low < high else []


def _successor(prefix: Any) -> Any:
    """Return the least text above all that start with the prefix, or an empty one if there is none."""
    if isinstance(prefix, bytes):
        stem = prefix.rstrip(b"\xff")
        return stem and stem[:-1] + bytes([stem[-1] + 1])
    text = prefix.rstrip("\U0010ffff")
    return text and text[:-1] + ("\ue000" if text[-1] == "\ud7ff" else chr(ord(text[-1]) + 1))


def _union(intervals: list[_Interval]) -> list[_Interval]:
    merged: list[_Interval] = []
    for low, high in sorted(intervals):
        if merged and low <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return merged


def _overlap(first: _Box, second: _Box) -> _Box:
    both = first | second
    for column in first.keys() & second.keys():
        ours, theirs = first[column], second[column]
        both[column] = []
        i = j = 0
        while i < len(ours) and j < len(theirs):
            low, high = max(ours[i][0], theirs[j][0]), min(ours[i][1], theirs[j][1])
            if low < high:
                both[column].append((low, high))
            i, j = (i + 1, j) if ours[i][1] == high else (i, j + 1)
    return both


def _add_ranges(ranges: list[KeyRange], boxes: list[_Box], key: Sequence[KeyPart], prefix: Row, spread: int) -> None:
    """`spread` is about how many prefixes like this one there are."""
    part = key[len(prefix)]
    longest = max(len(box.get(part.column, _EVERYTHING)) for box in boxes) if spread > 1 else 0
    if longest > 1 and spread * longest > _MAX_PRODUCT:  # As below, without sorting a long list for each prefix.
        ranges.append(KeyRange(prefix))
        return
    holders: dict[_Interval, list[_Box]] = {}
    for box in boxes:
        for interval in box.get(part.column, _EVERYTHING):
            holders.setdefault(interval, []).append(box)
    intervals = _union(list(holders))
    if spread > 1 and len(intervals) > 1 and spread * len(intervals) > _MAX_PRODUCT:
        intervals = _EVERYTHING
    following = key[len(prefix) + 1].column if len(prefix) + 1 < len(key) else None
    for interval in reversed(intervals) if part.descending else intervals:
        low, high = interval
        if low[0] != high[0] or low[1] != high[1]:
            ranges.append(KeyRange(prefix, _bound(low, low[2] == 0), _bound(high, high[2] == 1)))
            continue
        longer = (*prefix, low[1] if low[0] else None)
        if all(following in box for box in holders[interval]):
            _add_ranges(ranges, holders[interval], key, longer, spread * len(intervals))
        else:
            ranges.append(KeyRange(longer))


def _bound(cut: _Cut, inclusive: bool) -> Bound | None:
    return None if cut in (_START, _END) else Bound(cut[1] if cut[0] else None, inclusive)
