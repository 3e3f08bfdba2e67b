"""A table into a file, which gets its name only when it is whole."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

from msgspec import Struct

from placemat.client.cells import read_rows
from placemat.client.results import Row
from placemat.client.session import Session
from placemat.client.statements import quote
from placemat.client.text_output import csv_lines, json_objects
from placemat.client.transfer.bigtable_loader import CELL_LAYOUT
from placemat.client.transfer.loaders import Progress
from placemat.client.transfer.parquet_files import NeedsText, write_parquet
from placemat.client.transfer.sources import BATCH_BYTES, BATCH_CELLS, format_of
from placemat.client.values import escape_bytes
from placemat.runtime.errors import Aborted, InvalidArgument, OutOfRange
from placemat.sql import types
from placemat.sql.dialect import Dialect
from placemat.sql.types import Field, Kind, Type

_NEWEST = {"cells_per_column_limit_filter": 1}
_SIZED_KINDS = (Kind.STRING, Kind.BYTES, Kind.JSON, Kind.PG_JSONB, Kind.ARRAY)
_MAX_COLUMNS = 10_000
_MAX_MICROS = 253_402_300_800_000_000


class _Table(Struct):
    columns: Sequence[Field]
    key: list[str]
    rows: Generator[Row, None, None]


class Exported(Struct):
    count: int = 0
    unit: str = "row"


def export_file(
    session: Session, table: str, path: Path, latest: bool = False, progress: Progress = lambda *_: None
) -> Exported:
    """A Bigtable table is written a cell to a line, or with `latest` a row to a line without its older versions."""
    file_format, as_text = format_of(path), set[str]()
    while True:
        source = _read(session, table, latest)
        exported = Exported(unit="cell" if source.columns is CELL_LAYOUT else "row")
        try:
            with closing(source.rows), _replacing(path) as file:
                batches = _batches(source, exported, progress)
                if file_format == "parquet":
                    write_parquet(file, source.columns, source.key, batches, as_text, session.dialect)
                else:
                    for lines in _lines(source.columns, batches, path, session.dialect):
                        file.write("\n".join([*lines, ""]).encode())
            return exported
        except NeedsText as unfit:
            as_text.add(unfit.column)
        except OSError as error:
            raise InvalidArgument(f"Cannot write {path}: {error.strerror}.") from None


def _read(session: Session, table: str, latest: bool) -> _Table:
    described = session.describe(table)
    if session.dialect is Dialect.BIGTABLE and described.relation.kind == "table":
        name = f"{session.target.name}/tables/{table}"
        return _newest_cells(session, name) if latest else _Table(CELL_LAYOUT, [], _all_cells(session, name))
    if latest:
        raise InvalidArgument("Only a Bigtable table has versions to leave out. Leave out --latest.")
    # One statement reads one snapshot. Only a list of names brings Spanner's hidden columns too.
    names = ", ".join(quote(column.name, session.dialect) for column in described.columns)
    source = quote(described.relation.name, session.dialect)
    result = session.execute(f"SELECT {names if session.dialect.is_spanner else '*'} FROM {source}")
    return _Table(result.columns, described.key, result.rows)


def _all_cells(session: Session, table_name: str) -> Generator[Row, None, None]:
    for key, cells in read_rows(session.caller, table_name=table_name):
        for family, qualifier, micros, value in cells:
            if micros >= _MAX_MICROS:
                raise OutOfRange(
                    f"A cell of row {key[:60]!r} has the timestamp {micros}, which is after the year 9999."
                )
            yield key, family, qualifier, micros * 1000, value


def _newest_cells(session: Session, table_name: str) -> _Table:
    """A first read finds the columns."""
    found: set[tuple[str, bytes]] = set()
    outline = {"chain": {"filters": [_NEWEST, {"strip_value_transformer": True}]}}
    for _, cells in read_rows(session.caller, table_name=table_name, filter=outline):
        found.update(cell[:2] for cell in cells)
        if len(found) > _MAX_COLUMNS:
            raise InvalidArgument(f"The table has over {_MAX_COLUMNS:,} different columns. Leave out --latest.")
    names = sorted(found)

    def rows() -> Generator[Row, None, None]:
        for key, cells in read_rows(session.caller, table_name=table_name, filter=_NEWEST):
            values = {cell[:2]: cell[3] for cell in cells}
            if not values.keys() <= found:
                raise Aborted("A column was added during the export. Run it again.")
            yield key, *map(values.get, names)

    columns = [Field(_heading(*name), types.BYTES) for name in names]
    return _Table([CELL_LAYOUT[0], *columns], ["_key"], rows())


def _heading(family: str, qualifier: bytes) -> str:
    """An import takes white space off the end of a name, so there it is escaped."""
    text = escape_bytes(qualifier)
    last = "".join(f"\\x{byte:02x}" for byte in text[-1].encode()) if text[-1:].isspace() else text[-1:]
    return f"{family}:{text[:-1]}{last}"


def _batches(source: _Table, exported: Exported, progress: Progress) -> Iterator[list[Row]]:
    sized = [at for at, column in enumerate(source.columns) if column.type.kind in _SIZED_KINDS]
    rows_per_batch = BATCH_CELLS // len(source.columns)
    batch: list[Row] = []
    size = 0
    for row in source.rows:
        batch.append(row)
        for at in sized:
            size += len(row[at] or "")
        if len(batch) >= rows_per_batch or size >= BATCH_BYTES:
            yield batch
            exported.count += len(batch)
            progress("Writing", exported.count, None)
            batch, size = [], 0
    yield batch
    exported.count += len(batch)


def _lines(columns: Sequence[Field], batches: Iterator[list[Row]], path: Path, dialect: Dialect) -> Iterator[list[str]]:
    columns = [Field(column.name, _json_as_text(column.type)) for column in columns]
    if format_of(path) == "jsonl":
        yield from json_objects(columns, batches, dialect)
        return
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    for lines in csv_lines(columns, batches, dialect, separator):
        if separator * (len(columns) - 1) in lines:
            raise InvalidArgument("A row is NULL in every column, so CSV would lose it. Export to .jsonl or .parquet.")
        yield lines


def _json_as_text(value_type: Type) -> Type:
    """In a string, JSON's own null stays apart from NULL."""
    if value_type.kind is Kind.ARRAY:
        return types.array_of(_json_as_text(value_type.element))
    return types.STRING if value_type.kind in (Kind.JSON, Kind.PG_JSONB) else value_type


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
