"""JSON Lines files. A string stands for its content, and any other value for its own text, so no digit is lost."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import pyarrow as pa

from placemat.client.transfer.sources import BATCH_BYTES, BATCH_CELLS, Batch, ImportOptions
from placemat.client.transfer.text_files import TextSource, is_undecoded
from placemat.sql import types
from placemat.sql.types import Type

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
_NOT_FINITE = (b'"NaN"', b'"Infinity"', b'"-Infinity"')


class JsonLinesSource(TextSource):
    def __init__(self, path: Path, options: ImportOptions) -> None:
        super().__init__(path, options)
        self._first_bytes: dict[str, set[int]] = {}
        """Of each column's values, which tell their kinds."""

    def batches(self) -> Iterator[Batch]:
        records: list[dict[str, msgspec.Raw]] = []
        places: list[int] = []
        names: dict[str, object] = {}
        size = place = 0
        with self.open() as file:
            try:
                for place, line in enumerate(file, 1):
                    if line.isspace():
                        continue
                    records.append(self._record(line, place))
                    places.append(place)
                    names.update(records[-1])
                    size += len(line)
                    if len(records) * (len(names) or 1) >= BATCH_CELLS or size >= BATCH_BYTES:
                        yield self._batch(records, list(names), places, self.share_read(file))
                        records, places, names, size = [], [], {}, 0
            except UnicodeError:
                raise self.fault(place + 1, None, self.not_text) from None
        if records:
            yield self._batch(records, list(names), places, 1.0)

    def types_of(self, name: str) -> Sequence[Type] | None:
        firsts = self._first_bytes.get(name, set())
        if ord('"') in firsts:
            return types.DATE, types.TIMESTAMP, types.STRING
        return (types.JSON,) if firsts.intersection(b"[{") else None

    def _record(self, line: str, place: int) -> dict[str, msgspec.Raw]:
        try:
            return _OBJECT.decode(line)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            if is_undecoded(line) or "\0" in line:
                raise self.fault(place, None, self.not_text) from None
            hint = " To split a JSON array into lines, use jq -c '.[]'." if line.lstrip().startswith("[") else ""
            raise self.fault(place, None, f"each line must be one JSON object. {error}.{hint}") from None

    def _batch(self, records: list[dict[str, msgspec.Raw]], names: list[str], places: list[int], share: float) -> Batch:
        columns = {}
        for name in names:
            values = [bytes(record.get(name, b"null")) for record in records]
            self._first_bytes.setdefault(name, set()).update(each[0] for each in values if each not in _NOT_FINITE)
            texts: list[str | None] = []
            try:
                texts.extend(map(_text, values))
            except msgspec.DecodeError as error:
                raise self.fault(places[len(texts)], name, f"{error}.") from None
            columns[name] = pa.array(texts, pa.string())
        return Batch(columns, places, share)


def element_texts(array: str) -> list[str | None]:
    """Split a JSON array, or raise ValueError."""
    try:
        return [_text(bytes(element)) for element in _ARRAY.decode(array)]
    except (msgspec.DecodeError, RecursionError):
        raise ValueError(array) from None


def _text(value: bytes) -> str | None:
    if value.startswith(b'"'):
        return msgspec.json.decode(value, type=str) if b"\\" in value else value[1:-1].decode()
    return None if value == b"null" else value.decode()
