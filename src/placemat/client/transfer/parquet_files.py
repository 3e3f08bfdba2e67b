"""Parquet files. An export notes the types and the key in the metadata, so that an import can make the table."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from placemat.client.results import Block
from placemat.client.transfer.sources import BATCH_BYTES, BATCH_CELLS, Array, Batch, ImportOptions, Source
from placemat.client.values import text_writer
from placemat.sql import types
from placemat.sql.dialect import Dialect
from placemat.sql.types import Field, Kind, Type

_METADATA_KEY = b"placemat"
_ROW_GROUP_BYTES = 32 << 20
_NUMERIC_DIGITS, _NUMERIC_SCALE = 38, 9
_ARROW_TYPES = {
    Kind.BOOL: pa.bool_(),
    Kind.INT64: pa.int64(),
    Kind.FLOAT32: pa.float32(),
    Kind.FLOAT64: pa.float64(),
    Kind.NUMERIC: pa.decimal128(_NUMERIC_DIGITS, _NUMERIC_SCALE),
    Kind.STRING: pa.string(),
    Kind.BYTES: pa.binary(),
    Kind.DATE: pa.date32(),
    Kind.TIMESTAMP: pa.timestamp("us", "UTC"),
}


class _Origin(msgspec.Struct):
    types: dict[str, Type] = {}
    key: list[str] = []


class NeedsText(Exception):
    """A timestamp has nanoseconds. Parquet's type for those covers only the years 1678 to 2261."""

    def __init__(self, column: str) -> None:
        self.column = column


class ParquetSource(Source):
    unit = "row"
    has_bytes = True

    def __init__(self, path: Path, options: ImportOptions) -> None:
        super().__init__(path, options)
        with self._open() as file:
            self._schema = file.schema_arrow
        self.names = self._schema.names
        if len(set(self.names)) < len(self.names):
            raise self.fault(None, None, "two columns have the same name.")
        self._origin = _Origin()
        with suppress(msgspec.DecodeError):
            self._origin = msgspec.json.decode((self._schema.metadata or {}).get(_METADATA_KEY, b""), type=_Origin)
        self.key = self._origin.key

    def batches(self) -> Iterator[Batch]:
        with self._open() as file:
            done = 0
            for number in range(file.num_row_groups):
                group = file.metadata.row_group(number)
                fitting = group.num_rows * BATCH_BYTES // (group.total_byte_size or 1)
                size = max(1, min(BATCH_CELLS // (len(self.names) or 1), fitting))
                for batch in file.iter_batches(size, row_groups=[number], use_threads=False):
                    places = range(done + 1, (done := done + batch.num_rows) + 1)
                    columns = {name: _as_text(batch[name]) for name in self.names}
                    yield Batch(columns, places, done / file.metadata.num_rows)

    def types_of(self, name: str) -> Sequence[Type]:
        return [self._origin.types.get(name) or _sql_type(self._schema.field(name).type)]

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with self.path.open("rb") as raw:
            try:
                yield pq.ParquetFile(raw, buffer_size=1 << 16, pre_buffer=False)
            except (pa.ArrowException, OSError) as error:
                raise self.fault(None, None, f"this is not a sound Parquet file. {error}") from None


def _is_list(arrow: Any) -> bool:
    return isinstance(arrow, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(arrow)


def _is_bytes(arrow: Any) -> bool:
    return arrow in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(arrow)


def _sql_type(arrow: Any) -> Type:
    if pa.types.is_dictionary(arrow):
        return _sql_type(arrow.value_type)
    if _is_list(arrow) and not pa.types.is_nested(arrow.value_type):
        return types.array_of(_sql_type(arrow.value_type))
    if pa.types.is_decimal(arrow):
        fits = arrow.scale <= _NUMERIC_SCALE and arrow.precision - arrow.scale <= _NUMERIC_DIGITS - _NUMERIC_SCALE
        return types.NUMERIC if fits else types.STRING
    tests = (
        (pa.types.is_boolean, types.BOOL),
        (pa.types.is_integer, types.INT64),
        (pa.types.is_float32, types.FLOAT32),
        (pa.types.is_floating, types.FLOAT64),
        (pa.types.is_date, types.DATE),
        (pa.types.is_timestamp, types.TIMESTAMP),
        (pa.types.is_nested, types.JSON),
        (pa.json_().equals, types.JSON),
        (pa.uuid().equals, types.UUID),
        (_is_bytes, types.BYTES),
    )
    return next((sql_type for test, sql_type in tests if test(arrow)), types.STRING)


def _as_text(column: Array) -> Array:
    """Bytes stay bytes."""
    arrow = column.type
    if pa.types.is_dictionary(arrow):
        return _as_text(column.dictionary_decode())
    if arrow == pa.uuid():
        return pa.array([each and str(each) for each in column.to_pylist()], pa.string())
    if isinstance(arrow, pa.BaseExtensionType):
        return _as_text(column.storage)
    if _is_bytes(arrow):
        return column.cast(pa.binary())
    if pa.types.is_timestamp(arrow):
        naive = column.cast(pa.timestamp(arrow.unit)).cast(pa.string())
        return pc.binary_join_element_wise(pc.replace_substring(naive, " ", "T"), "Z", "")
    if not pa.types.is_nested(arrow):
        return column.cast(pa.string())
    if _is_list(arrow) and _lacks_json_form(column.values):
        lists = column.cast(pa.list_(arrow.value_type))
        column = pa.ListArray.from_arrays(
            pa.concat_arrays([lists.offsets]), _as_text(lists.values), mask=lists.is_null()
        )
    values = column.to_pylist()
    return pa.array([None if each is None else msgspec.json.encode(each, enc_hook=str) for each in values], pa.string())


def _lacks_json_form(values: Array) -> bool:
    if pa.types.is_floating(values.type):
        return pc.all(pc.is_finite(values)).as_py() is False
    return bool(pa.types.is_temporal(values.type))


def write_parquet(
    file: IO[bytes],
    columns: Sequence[Field],
    key: list[str],
    blocks: Iterable[Block],
    as_text: set[str],
    dialect: Dialect,
) -> None:
    """The columns in `as_text`, and those of types that Parquet lacks, are written as text."""
    origin = _Origin({column.name: column.type for column in columns}, key)

    def arrow_table(block: Block) -> Any:
        arrays = [
            _array(values, column, column.name in as_text, dialect)
            for values, column in zip(block, columns, strict=True)
        ]
        names = [column.name for column in columns]
        return pa.table(arrays, names=names, metadata={_METADATA_KEY: msgspec.json.encode(origin)})

    group, group_bytes = [arrow_table([[] for _ in columns])], 0
    with pq.ParquetWriter(file, group[0].schema, compression="zstd") as writer:
        for block in blocks:
            group.append(arrow_table(block))
            if (group_bytes := group_bytes + group[-1].nbytes) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, group_bytes = [], 0
        if group_bytes:
            writer.write_table(pa.concat_tables(group))


def _array(values: Sequence[Any], column: Field, as_text: bool, dialect: Dialect) -> Array:
    if column.type.kind is Kind.ARRAY:
        flat = [element for each in values for element in each or ()]
        elements = _array(flat, Field(column.name, column.type.element), as_text, dialect)
        offsets = pc.cumulative_sum(pa.array([0, *(len(each or ()) for each in values)], pa.int32()))
        return pa.ListArray.from_arrays(offsets, elements, mask=pa.array([each is None for each in values], pa.bool_()))
    if as_text or column.type.kind not in _ARROW_TYPES:
        write = text_writer(column.type, dialect)
        return pa.array([None if each is None else write(each) for each in values], pa.string())
    if column.type.kind is Kind.TIMESTAMP:
        if any(nanos and nanos % 1000 for nanos in set(values)):
            raise NeedsText(column.name)
        values = [nanos and nanos // 1000 for nanos in values]
    return pa.array(values, _ARROW_TYPES[column.type.kind])
