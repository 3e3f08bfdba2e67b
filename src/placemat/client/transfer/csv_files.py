"""CSV files, as people really save them.

The first records show the separator and where the header is. Arrow splits a batch of lines that has nothing unusual in
it. Python's csv module reads any other: unlike Arrow's own reader it counts lines, refuses a stray quote rather than
swallowing the rows after it, and copes with a space before a quote.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from placemat.client.text_output import FORMULA_PATTERN
from placemat.client.transfer.sources import BATCH_BYTES, BATCH_CELLS, Array, Batch, ImportOptions, shown
from placemat.client.transfer.text_files import TextSource, is_undecoded

_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 100
_MAX_FIELD_CHARS = 1 << 28
_SEPARATOR_LINE = re.compile(r'"?sep=([\t !#-~])"?\s*', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[0-9][0-9.,:/-]*")
_GUARDED = f"^'({FORMULA_PATTERN})"

_Record = tuple[int, list[str]]
"""Its last line, and its fields."""


class CsvSource(TextSource):
    def __init__(self, path: Path, options: ImportOptions) -> None:
        super().__init__(path, options)
        csv.field_size_limit(_MAX_FIELD_CHARS)
        with self.open() as file:
            sample = list(islice(file, _SAMPLE_LINES))
        declared = _SEPARATOR_LINE.fullmatch(sample[0]) if sample else None
        if declared:
            sample[0] = "\n"
        given = options.separator or (declared[1] if declared else "\t" if path.suffix.lower() == ".tsv" else None)
        self._separator = given or max(_SEPARATORS, key=lambda each: _regularity(_records(sample, each)))
        self._blanks = f"{self._separator} \t\r\n"
        self.may_group_by_points = self._separator == ";"
        self._header_end, header = self._find_header(_records(sample, self._separator))
        self._is_spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:] if name)
        self._header = [re.sub(_GUARDED, r"\1", name.strip()) for name in header]
        if self._is_spaced:
            self._header = [name.strip('"') for name in self._header]
        self.names = list(filter(None, self._header))
        self._check_names()

    def _find_header(self, records: list[_Record]) -> _Record:
        """Pass over a title: rows that fill at most half of the table's width, or that are narrow and stand apart."""
        filled = [sum(bool(field.strip()) for field in fields) for _, fields in records]
        if not any(filled):
            raise self.fault(None, None, "found no header that names the columns. Is the file empty?")
        spans = [max((at for at, field in enumerate(fields, 1) if field.strip()), default=0) for _, fields in records]
        usual = _regularity(records)[1] or 1
        width = max((span for span, (_, fields) in zip(spans, records, strict=True) if len(fields) == usual), default=1)
        first_full = next((at for at, count in enumerate(filled) if count >= width), 0)
        start = max((at for at in range(first_full) if not filled[at] and max(filled[: at + 1]) <= 2), default=0)
        # pandas and R leave the first column unnamed, which in a narrow table is half of it.
        is_wide = [count * 2 > width or span == width == 2 for count, span in zip(filled, spans, strict=True)]
        at = next((at for at in range(start, len(filled)) if is_wide[at]), filled.index(max(filled)))
        if any(filled[:at]):
            self.notes.append(f"Took line {records[at][0]} as the header, and passed over the text above it.")
        return records[at]

    def _check_names(self) -> None:
        if any(is_undecoded(name) or "\0" in name for name in self.names):
            raise self.fault(self._header_end, None, self.not_text)
        if _NUMBER.fullmatch(self.names[0]):
            cause = f"expected a header that names the columns, but found {shown(self.names[0])}."
            raise self.fault(self._header_end, None, cause)
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise self.fault(self._header_end, repeated[0], "the header has this name twice.")

    def batches(self) -> Iterator[Batch]:
        place = self._header_end + 1
        with self.open() as file:
            body = islice(file, self._header_end, None)
            while lines := self._some_lines(body):
                places: Sequence[int] = range(place, place + len(lines))
                if (values := self._split_plainly(lines)) is None:
                    values, places = self._parse(lines, body, place)
                if places:
                    yield Batch(self._columns(values), places, self.share_read(file))
                place += len(lines)

    def _some_lines(self, body: Iterator[str]) -> list[str]:
        lines, size = [], 0
        for line in islice(body, max(1, BATCH_CELLS // len(self._header))):
            lines.append(line)
            if (size := size + len(line)) >= BATCH_BYTES:
                break
        return lines

    def _split_plainly(self, lines: list[str]) -> Array | None:
        """Return every field, if each line is a whole row with no quotes."""
        text = "".join(lines)
        if '"' in text or self._is_spaced or (not text.isascii() and is_undecoded(text)):
            return None
        rows = pc.ascii_rtrim(pa.array(lines, pa.string()), "\r\n")
        fields = pc.split_pattern(rows, self._separator)
        is_blank = pc.equal(pc.ascii_ltrim(rows, self._blanks), "")
        if pc.any(pc.or_(is_blank, pc.not_equal(pc.list_value_length(fields), len(self._header)))).as_py():
            return None
        return _nulled(fields.values, [])

    def _parse(self, lines: list[str], rest: Iterator[str], first_place: int) -> tuple[Array, list[int]]:
        """Return every field, and the line of each row. The last row may need more lines, which `lines` gains."""
        width, wanted, done = len(self._header), len(lines), 0
        fields: list[str] = []
        places: list[int] = []
        empty_texts: list[int] = []
        source = chain(lines[:], _noting(rest, lines))
        reader = csv.reader(source, delimiter=self._separator, skipinitialspace=self._is_spaced, strict=True)
        try:
            for record in reader:
                text = "".join(lines[done : reader.line_num])
                if text.lstrip(self._blanks):
                    if len(record) != width:
                        record = self._fitted(record, first_place + done)
                    if '""' in text and "" in record:
                        empty_texts += (len(fields) + at for at in self._quoted_empty(record, text))
                    fields += record
                    places.append(first_place + done)
                if (done := reader.line_num) >= wanted:
                    break
            return _nulled(pa.array(fields, pa.string()), empty_texts), places
        except csv.Error:
            cause = 'a quoted value does not end properly. Inside quotes, write a quote as two: "".'
            raise self.fault(first_place + done, self._column_of_bad_quote("".join(lines[done:])), cause) from None
        except UnicodeEncodeError:
            row, column = divmod(next(at for at, field in enumerate(fields) if is_undecoded(field)), width)
            raise self.fault(places[row], self._header[column], self.not_text) from None

    def _fitted(self, record: list[str], place: int) -> list[str]:
        """Empty fields may be added or missing at the end, where the header names no column."""
        width = len(self._header)
        if "".join(record[width:]).strip():
            hint = f"A value that holds {self._separator!r} must be in quotes."
            raise self.fault(place, None, f"the row has {len(record)} fields, but the header has {width}. {hint}")
        if missing := next(filter(None, self._header[len(record) :]), None):
            raise self.fault(place, missing, f"the row ends before this column, after {len(record)} of {width} fields.")
        return (record + [""] * width)[:width]

    def _quoted_empty(self, record: list[str], text: str) -> Iterator[int]:
        """Find the fields that were written `""`, which the csv module does not tell from those left empty."""
        position = 0
        for at, field in enumerate(record):
            while self._is_spaced and text.startswith(" ", position):
                position += 1
            if text.startswith('"', position):
                position += 2 + field.count('"')
                if not field:
                    yield at
            position += len(field) + 1

    def _column_of_bad_quote(self, text: str) -> str | None:
        separator = re.escape(self._separator)
        sound_field = re.compile(f'(?: *"(?:[^"]|"")*+"|(?! *")[^{separator}\r\n]*){separator}')
        position = 0
        for name in self._header:
            if not (match := sound_field.match(text, position)):
                return name
            position = match.end()
        return None

    def _columns(self, values: Array) -> dict[str, Array]:
        if pc.any(pc.starts_with(values, "'")).as_py():
            values = pc.replace_substring_regex(values, _GUARDED, r"\1", max_replacements=1)
        columns = {}
        for at, name in enumerate(self._header):
            column = values.take(pa.arange(at, len(values), len(self._header)))
            if name or pc.any(pc.not_equal(pc.utf8_trim_whitespace(column), "")).as_py():
                columns[name or self._name_of_unnamed(at + 1)] = column
        return columns

    def _name_of_unnamed(self, position: int) -> str:
        name = f"column_{position}"
        while name in self.names:
            name += f"_{position}"
        return name


def _nulled(values: Array, empty_texts: list[int]) -> Array:
    """Make the empty fields NULL, but for those at the positions given."""
    is_valid = pc.binary_length(values).cast(pa.bool_())
    if empty_texts:
        is_valid = pc.or_(is_valid, pc.is_in(pa.arange(0, len(values)), pa.array(empty_texts)))
    return pa.Array.from_buffers(pa.string(), len(values), [is_valid.buffers()[1], *values.buffers()[1:]])


def _noting(lines: Iterable[str], noted: list[str]) -> Iterator[str]:
    for line in lines:
        noted.append(line)
        yield line


def _records(lines: list[str], separator: str) -> list[_Record]:
    reader = csv.reader(lines, delimiter=separator)
    return [(reader.line_num, fields) for fields in reader]


def _regularity(records: list[_Record]) -> tuple[int, int]:
    """How many records have the usual number of fields, and that number. It is (0, 0) for a single column."""
    widths = Counter(len(fields) for _, fields in records if "".join(fields).strip())
    several = [(width, count) for width, count in widths.most_common() if width > 1 and count * 4 > widths[1]]
    return (several[0][1], several[0][0]) if several else (0, 0)
