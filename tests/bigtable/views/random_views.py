"""Random materialized views, each as SQL and as a naive evaluation in Python that shares nothing with the server's."""

import datetime
import operator
from collections import defaultdict
from fractions import Fraction
from functools import reduce
from math import fsum
from typing import Any, NamedTuple

from placemat.sql.values.sketches import Sketch
from tests.bigtable.views.model import FAMILIES, TABLE_ID

INT64S = range(-(2**63), 2**63)


class Term(NamedTuple):
    sql: str
    evaluate: Any


class Record(NamedTuple):
    """One row of a view's FROM clause."""

    key: bytes
    maps: dict
    entry: tuple | None = None
    stamp_micros: int | None = None


def _newest(key, cells):
    maps = defaultdict(dict)
    for family, qualifier, _, value in cells:
        maps[family].setdefault(qualifier, value)
    return [Record(key, maps)]


def _unnested(key, cells):
    [record] = _newest(key, cells)
    return [record._replace(entry=entry) for entry in record.maps["seen"].items()]


def _unpacked(key, cells):
    stamps = {cell[2] for cell in cells}
    return [_newest(key, [c for c in cells if c[2] == stamp])[0]._replace(stamp_micros=stamp) for stamp in stamps]


_ALL = f"SELECT _key, {', '.join(FAMILIES)} FROM {TABLE_ID}"
SOURCES = {
    _newest: [TABLE_ID, f"({_ALL})"],
    _unnested: [f"{TABLE_ID}, UNNEST(MAP_ENTRIES(seen)) AS s"],
    _unpacked: [f"UNPACK(({_ALL}(with_history => TRUE)))"],
}
ROW_KEY = Term("_key", lambda record: record.key)
STAMP = Term("_timestamp", lambda record: datetime.datetime.fromtimestamp(record.stamp_micros // 10**6, datetime.UTC))


def _of(term, template, function):
    """Apply a function that gives NULL for NULL."""
    return Term(template.format(term.sql), lambda r: None if (value := term.evaluate(r)) is None else function(value))


def _safe_int(text):
    return int(text) if text.lstrip(b"-").isdigit() else None


def _int64(number):
    if number not in INT64S:
        raise ValueError
    return number


def _sketch(values):
    sketch = Sketch.new(type(values[0]))
    for value in values:
        sketch.add(value)
    return sketch.to_bytes()


def _mean(values):
    return float(sum(map(Fraction, values)) / len(values))


class RandomView:
    def __init__(self, random):
        self.random = random
        self.records = random.choice([_newest, _newest, _unnested, _unpacked])
        self.where = random.choice([Term("TRUE", lambda _: True), self._condition(), self._condition()])
        self.is_index = random.random() < 0.4
        self.keys = list({term.sql: term for term in [self._scalar() for _ in range(random.randint(1, 2))]}.values())
        if self.is_index:
            self.keys.insert(random.randint(0, len(self.keys)), ROW_KEY)
        names = [f"k{place}" for place in range(len(self.keys))]
        if not self.is_index and random.random() < 0.25:
            self.keys, names = [_of(ROW_KEY, "SUBSTR({}, 1, 1)", lambda key: key[:1])], ["_key"]
        if self.records is _unpacked and random.random() < 0.8:
            self.keys, names = [*self.keys, STAMP], [*names, "_timestamp"]
        if self.is_index:
            family = random.choice(FAMILIES)
            choices = [self._scalar(), self._scalar(), Term(family, lambda record: record.maps[family])]
            self.values = random.sample(choices, random.randint(0, 2))
            selected = [term.sql for term in self.values]
        else:
            self.values = [self._aggregate() for _ in range(random.randint(1, 3))]
            selected = [f"{name}({term.sql})" for name, term, _ in self.values]
        items = [f"{term.sql} AS {name}" for term, name in zip(self.keys, names, strict=True)]
        items += [f"{sql} AS v{place}" for place, sql in enumerate(selected)]
        self.sql = (
            f"SELECT {', '.join(items)} FROM {random.choice(SOURCES[self.records])} WHERE {self.where.sql} "
            f"{'ORDER' if self.is_index else 'GROUP'} BY {', '.join(str(place + 1) for place in range(len(names)))}"
        )

    def evaluate(self, rows):
        """Given what ReadRows gives of the table, return the view's rows, and how many rows and groups it skips."""
        found, skipped = defaultdict(list), 0
        terms = self.values if self.is_index else [term for _, term, _ in self.values]
        for row_key, cells in rows.items():
            try:
                pairs = [
                    (tuple(term.evaluate(r) for term in self.keys), tuple(term.evaluate(r) for term in terms))
                    for r in self.records(row_key, cells)
                    if self.where.evaluate(r)
                ]
                if any(None in key or (self.is_index and dict(pairs)[key] != values) for key, values in pairs):
                    raise ValueError
            except ValueError:
                skipped += 1
                continue
            for key, values in pairs:
                found[key].append(values)
        result = []
        for key, inputs in sorted(found.items(), key=lambda item: item[0]):
            try:
                values = inputs[0] if self.is_index else self._fold(inputs)
            except ValueError:
                skipped += 1
                continue
            if self.is_index or any(value is not None for value in values):
                result.append((*key, *values))
        return result, skipped

    def _fold(self, inputs):
        columns = [[value for value in column if value is not None] for column in zip(*inputs, strict=True)]
        return [
            fold(column) if column or name == "COUNT" else None
            for (name, _, fold), column in zip(self.values, columns, strict=True)
        ]

    def _cell(self):
        if self.records is _unnested and self.random.random() < 0.5:
            place = self.random.randrange(2)
            return Term(("s.key", "s.value")[place], lambda record: record.entry[place])
        family, qualifier = self.random.choice(FAMILIES), self.random.choice([b"colour", b"grams", b"\x00"])
        return Term(f"{family}[{qualifier!r}]", lambda record: record.maps[family].get(qualifier))

    def _text(self):
        cell = _of(self._cell(), "SUBSTR({}, 1, 3)", lambda value: value[:3])
        filled = Term(f"IFNULL({cell.sql}, b'')", lambda record: cell.evaluate(record) or b"")
        return self.random.choice([cell, filled, filled, _of(ROW_KEY, "SUBSTR({}, 2)", lambda key: key[1:])])

    def _integer(self):
        safe = _of(self._cell(), "SAFE_CAST({} AS INT64)", _safe_int)
        filled = Term(f"IFNULL({safe.sql}, 0)", lambda record: safe.evaluate(record) or 0)
        strict, length = _of(self._cell(), "CAST({} AS INT64)", int), _of(ROW_KEY, "LENGTH({})", len)
        return self.random.choice([safe, safe, filled, filled, strict, length])

    def _float(self):
        return _of(self._integer(), "({} / 10)", lambda number: float(number) / 10)

    def _condition(self):
        text = self._text()
        size = _of(self._cell(), "(LENGTH({}) < 3)", lambda value: len(value) < 3)
        return self.random.choice([size, _of(text, "({} != b'7')", lambda value: value != b"7")])

    def _string(self):
        return _of(self._text(), "TO_HEX({})", bytes.hex)

    def _scalar(self):
        return self.random.choice([self._text, self._integer, self._float, self._condition, self._string])()

    def _aggregate(self):
        name, argument, fold = self.random.choice(
            [
                ("COUNT", lambda: Term("*", lambda _: 1), len),
                ("COUNT", self._scalar, len),
                ("SUM", self._integer, lambda values: _int64(sum(values))),
                ("SUM", self._float, fsum),
                ("AVG", self._integer, _mean),
                ("AVG", self._float, _mean),
                ("MIN", self._scalar, min),
                ("MAX", self._scalar, max),
                ("ANY_VALUE", self._scalar, min),
                ("BIT_AND", self._integer, lambda values: reduce(operator.and_, values)),
                ("BIT_OR", self._integer, lambda values: reduce(operator.or_, values)),
                ("BIT_XOR", self._integer, lambda values: reduce(operator.xor, values)),
                ("HLL_COUNT.INIT", self.random.choice([self._text, self._integer]), _sketch),
            ]
        )
        return name, argument(), fold
