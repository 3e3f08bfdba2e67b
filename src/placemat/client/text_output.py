"""Rows as CSV and as JSON, for the shell and for exports.

In CSV, NULL is an empty field and empty text is `""`, which Python's csv module cannot write before 3.12. Text that a
spreadsheet would run as a formula gets an apostrophe in front. So does such text after apostrophes of its own, which
lets an import take exactly one off again.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from placemat.client.results import Row
from placemat.client.values import distinct_names, json_writer, text_writer
from placemat.sql.dialect import Dialect
from placemat.sql.types import Field, Kind

FORMULA_PATTERN = "'*(?:[\t\r]|[ \n]*[-=+@\uff1d\uff0b\uff0d\uff20])"

_FORMULA = re.compile(FORMULA_PATTERN)
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?")
# Any of the separators that people's spreadsheets are set to must stay inside its field.
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]|^\s|\s$|^$')
# Not floats or decimals, as 0.0 equals -0.0 and 1.5 equals 1.50.
_WRITTEN_ONCE = (Kind.BOOL, Kind.INT64, Kind.STRING, Kind.BYTES, Kind.DATE, Kind.TIMESTAMP)
_PLAIN_KINDS = (Kind.BOOL, Kind.INT64, Kind.NUMERIC, Kind.DATE, Kind.TIMESTAMP, Kind.UUID)


def csv_lines(
    columns: Sequence[Field], batches: Iterable[list[Row]], dialect: Dialect, separator: str = ","
) -> Iterator[list[str]]:
    """Yield the header, and then each batch, as lines without their ends."""
    writers = [_field_writer(column, dialect) for column in columns]
    yield [separator.join(map(_text_field, distinct_names([column.name for column in columns])))]
    for rows in batches:
        yield list(map(separator.join, _written(columns, writers, rows, "")))


def json_objects(columns: Sequence[Field], batches: Iterable[list[Row]], dialect: Dialect) -> Iterator[list[str]]:
    names = distinct_names([column.name for column in columns])
    writers = [json_writer(column.type, dialect) for column in columns]
    for rows in batches:
        objects = (dict(zip(names, row, strict=True)) for row in _written(columns, writers, rows, None))
        yield [msgspec.json.encode(each).decode() for each in objects]


def _written(
    columns: Sequence[Field], writers: list[Callable[[Any], Any]], rows: list[Row], null: Any
) -> Iterator[Row]:
    """Write a column at a time, and each distinct value of it once."""
    written: list[Iterable[Any]] = []
    for column, write, values in zip(columns, writers, zip(*rows, strict=True), strict=False):
        if column.type.kind in _WRITTEN_ONCE:
            forms = {value: null if value is None else write(value) for value in set(values)}
            written.append(map(forms.__getitem__, values))
        else:
            written.append([null if value is None else write(value) for value in values])
    return zip(*written, strict=True)


def _field_writer(column: Field, dialect: Dialect) -> Callable[[Any], str]:
    write = text_writer(column.type, dialect)
    if column.type.kind in _PLAIN_KINDS:
        return write
    if column.type.kind is Kind.STRING:
        return _text_field
    return lambda value: text if _NEGATIVE_NUMBER.fullmatch(text := write(value)) else _text_field(text)


def _text_field(text: str) -> str:
    if text.isalnum():
        return text
    if _FORMULA.match(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
