"""A first pass over a file, which settles how each column is read before anything is written.

A column starts with every reading that its type has, or with those of several types if the table is yet to be made.
Each value strikes out the readings that it does not fit. So one 31/01/2024 on the last line decides what 01/02/2024 on
the first means, and one word makes a column of numbers text. Each distinct value of a batch is looked at once.
"""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from placemat.client.transfer.sources import Array, Batch, Source, shown
from placemat.client.transfer.spellings import Reading, readings
from placemat.client.values import NUMBER_KINDS
from placemat.sql import types
from placemat.sql.types import Kind, Type

PLAIN_INTEGER = "^(0|-?[1-9][0-9]{0,14})$"
"""Every reading of a number takes these, and in the same way."""

_INFERRED = (types.BOOL, types.INT64, types.FLOAT64, types.DATE, types.TIMESTAMP, types.STRING)
# What a type would take, but is no reason to choose it. A number would lose its leading zeros, or its last digits.
_UNLIKE = {
    Kind.BOOL: re.compile(r"(?i)\s*(?:[01tfyn]|yes|no)\s*$"),
    Kind.INT64: re.compile(r"\s*(?:\+|-?0\d)|.*(?:[.,](?!\d{3}(?!\d))|\d[eE])"),
    Kind.FLOAT64: re.compile(r"\s*(?:\+|-?0\d|-?\d{16,}\s*$|[-0.,]*[1-9](?:\D?\d){16,}\D?[1-9]0*\s*$)"),
    Kind.DATE: re.compile(".*:"),
}
_HINTS = {
    Kind.BOOL: "true or false",
    Kind.INT64: "a whole number, such as -12",
    Kind.FLOAT32: "a number, such as -12.5",
    Kind.FLOAT64: "a number, such as -12.5",
    Kind.NUMERIC: "a number of at most 29 digits and 9 decimals",
    Kind.DATE: "a date, such as 2024-02-29",
    Kind.TIMESTAMP: "a time, such as 2024-02-29T13:45:00Z",
    Kind.BYTES: "base64",
    Kind.PROTO: "a serialised message in base64",
    Kind.ENUM: "the value's number",
    Kind.ARRAY: "a JSON array",
}

_Spot = tuple[int, str]
"""A place in the file, and the text there."""


class ColumnSurvey:
    def __init__(self, source: Source, name: str, declared: Type | None) -> None:
        self._source = source
        self._name = name
        stated = source.types_of(name) if source.has_bytes else None
        self._is_inferred = declared is None and stated is None
        options = source.options
        self._may_group_by_points = source.may_group_by_points or options.decimal == "comma"
        possible = [declared] if declared else stated or _INFERRED
        self._live = [reading for each in possible for reading in readings(each, options.decimal, options.dates)]
        self._doubt: _Spot | None = None
        """The first value on which two readings differ."""
        self._fit_count = 0
        self._demotion = ""
        self.first_absent: int | None = None
        """The place of the first row that has no value."""
        self._first_null_word: int | None = None

    @property
    def first_null(self) -> int | None:
        """Once concluded. In a column of text, a word such as NA is only a word."""
        is_text = self._live[0].type == types.STRING
        return min(filter(None, (self.first_absent, None if is_text else self._first_null_word)), default=None)

    def add(self, batch: Batch) -> None:
        column = batch.columns.get(self._name)
        if self.first_absent is None and (column is None or column.null_count):
            self.first_absent = batch.places[0 if column is None else pc.index(column.is_null(), True).as_py()]
        if column is None or self._live[0].type == types.STRING:
            return
        if pa.types.is_binary(column.type):
            if self._live[0].type.kind not in (Kind.BYTES, Kind.PROTO):
                raise self._source.fault(None, self._name, f"it holds bytes, not {self._live[0].type}.")
            return
        distinct, fit_before = pc.unique(column).drop_null(), self._fit_count
        if self._live[0].type.kind in NUMBER_KINDS and (self._fit_count or not self._is_inferred):
            unusual = distinct.filter(pc.invert(pc.match_substring_regex(distinct, PLAIN_INTEGER)))
            self._fit_count += len(distinct) - len(unusual)
            fit_before = self._fit_count
            distinct = unusual
        texts = distinct.to_pylist()
        for text in texts:
            before = self._live[0]
            self._consider(text, batch, column)
            if self._live[0].type == types.STRING:
                self._explain_text(before, fit_before, texts, (_place_of(text, batch, column), text))
                return

    def conclude(self) -> Reading:
        if self._is_inferred:
            allowed = self._source.types_of(self._name) or _INFERRED
            self._live = [each for each in self._live if each.type in allowed and self._fit_count]
            self._live += readings(allowed[-1])
            if self._demotion and allowed is _INFERRED:
                self._source.notes.append(self._demotion)
        best = self._live[0]
        if self._doubt and (rival := self._rival(self._doubt[1])):
            cause = f"{shown(self._doubt[1])} can be read in two ways. Choose with {best.option} or {rival.option}."
            raise self._source.fault(self._doubt[0], self._name, cause)
        return best

    def _consider(self, text: str, batch: Batch, column: Array) -> None:
        fitting = [
            (reading, value) for reading in self._live if (value := self._value(reading, text)) is not ValueError
        ]
        if not fitting:
            wanted = self._live[0].type
            hint = f" Expected {_HINTS[wanted.kind]}." if wanted.kind in _HINTS else ""
            if any(self._value(each, text) is not ValueError for each in readings(wanted)):
                hint = f" This column is read as with {self._live[0].option}."
            cause = f"{shown(text)} is not a valid {wanted}.{hint}"
            raise self._source.fault(_place_of(text, batch, column), self._name, cause)
        self._live = [reading for reading, _ in fitting]
        if fitting[0][1] is None:
            self._first_null_word = self._first_null_word or _place_of(text, batch, column)
            return
        self._fit_count += 1
        if self._doubt is None and len({repr(value) for _, value in fitting}) > 1 and self._rival(text):
            self._doubt = _place_of(text, batch, column), text

    def _value(self, reading: Reading, text: str) -> Any:
        """ValueError itself stands for a misfit."""
        if reading.option == "--decimal comma" and "." in text and "," not in text and not self._may_group_by_points:
            return ValueError
        unlike = _UNLIKE.get(reading.type.kind) if self._is_inferred else None
        try:
            return ValueError if unlike and unlike.match(text) else reading.read(text)
        except ValueError:
            return ValueError

    def _rival(self, text: str) -> Reading | None:
        """A reading that is as likely as the best, and takes the text to mean something else."""
        best = self._live[0]
        is_number = best.type.kind in NUMBER_KINDS
        if not best.option:
            return None
        others = (each for each in self._live if each.option and each.option != best.option)
        kin = (each for each in others if (each.type.kind in NUMBER_KINDS if is_number else each.type == best.type))
        return next((each for each in kin if repr(float(each.read(text))) != repr(float(best.read(text)))), None)

    def _explain_text(self, lost: Reading, fit_before: int, texts: list[str], spot: _Spot) -> None:
        """A column that is text for the sake of a few values may hide a mistake, such as a row of totals."""
        rivals = [lost] if fit_before else [readings(each)[0] for each in (types.FLOAT64, types.TIMESTAMP)]
        for rival in rivals:
            misfits = sum(self._value(rival, text) is ValueError for text in texts)
            if misfits * 3 <= len(texts) + fit_before:
                self._demotion = f"Column {shown(self._name)} is text, as line {spot[0]} has {shown(spot[1])} in it."


def _place_of(text: str, batch: Batch, column: Array) -> int:
    return batch.places[int(pc.index(column, text).as_py())]
