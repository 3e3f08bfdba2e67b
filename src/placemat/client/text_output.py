"""Rows as CSV and as JSON, for the shell and for exports.

In CSV, NULL is an empty field and empty text is `""`, which Python's csv module cannot write before 3.12. Text that a
spreadsheet would run as a formula gets an apostrophe in front. So does such text after apostrophes of its own, which
lets an import take exactly one off again.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from placemat.client.results import Block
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
    columns: Sequence[Field], blocks: Iterable[Block], dialect: Dialect, separator: str = ","
) -> Iterator[list[str]]:
    """Yield the header, and then each block, as lines without their ends."""
    writers = [_field_writer(column, dialect) for column in columns]
    yield [separator.join(map(_text_field, distinct_names([column.name for column in columns])))]
    for block in blocks:
        yield _lines(columns, writers, block, separator)


def json_objects(columns: Sequence[Field], blocks: Iterable[Block], dialect: Dialect) -> Iterator[list[str]]:
    names = distinct_names([column.name for column in columns])
    writers = [_member_writer(name, column, dialect) for name, column in zip(names, columns, strict=True)]
    for block in blocks:
        yield [f"{{{members}}}" for members in _lines(columns, writers, block, ",")]


def _lines(columns: Sequence[Field], writers: list[Callable[[Any], str]], block: Block, separator: str) -> list[str]:
    """Write a column at a time, and each distinct value of it once."""
    written = []
    for column, write, values in zip(columns, writers, block, strict=True):
        if column.type.kind in _WRITTEN_ONCE:
            written.append(map({value: write(value) for value in set(values)}.__getitem__, values))
        else:
            written.append(map(write, values))
    return list(map(separator.join, zip(*written, strict=True)))


def _member_writer(name: str, column: Field, dialect: Dialect) -> Callable[[Any], str]:
    label, write = msgspec.json.encode(name).decode(), json_writer(column.type, dialect)
    return lambda value: f"{label}:{msgspec.json.encode(write(value)).decode()}"


def _field_writer(column: Field, dialect: Dialect) -> Callable[[Any], str]:
    write = text_writer(column.type, dialect)
    if column.type.kind in _PLAIN_KINDS:
        return lambda value: "" if value is None else write(value)
    is_text = column.type.kind is Kind.STRING

    def field(value: Any) -> str:
        if value is None:
            return ""
        text = write(value)
        return text if text.isalnum() or (not is_text and _NEGATIVE_NUMBER.fullmatch(text)) else _text_field(text)

    return field


def _text_field(text: str) -> str:
    if _FORMULA.match(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
