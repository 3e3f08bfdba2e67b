"""A table into a file, which gets its name only when it is whole."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from operator import itemgetter
from pathlib import Path
from tempfile import mkstemp
from typing import IO

from msgspec import Struct

from placemat.client.cells import read_columns, read_rows
from placemat.client.results import Block, Row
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
_SIZED_KINDS = (Kind.STRING, Kind.BYTES, Kind.PROTO, Kind.JSON, Kind.PG_JSONB, Kind.ARRAY)
_MAX_COLUMNS = 10_000
_MAX_MICROS = 253_402_300_800_000_000


class _Table(Struct):
    columns: Sequence[Field]
    key: list[str]
    blocks: Generator[Block, None, None]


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
            with closing(source.blocks), _replacing(path) as file:
                blocks = _counting(source.blocks, exported, progress)
                if file_format == "parquet":
                    write_parquet(file, source.columns, source.key, blocks, as_text, session.dialect)
                else:
                    for lines in _lines(source.columns, blocks, path, session.dialect):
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
    return _Table(result.columns, described.key, _in_blocks(result.columns, result.rows))


def _all_cells(session: Session, table_name: str) -> Generator[Block, None, None]:
    for keys, families, qualifiers, micros, values in read_columns(session.caller, table_name=table_name):
        if (latest := max(micros)) >= _MAX_MICROS:
            key = keys[micros.index(latest)]
            raise OutOfRange(f"A cell of row {key[:60]!r} has the timestamp {latest}, which is after the year 9999.")
        yield keys, families, qualifiers, [each * 1000 for each in micros], values


def _newest_cells(session: Session, table_name: str) -> _Table:
    """A first read finds the columns."""
    found: set[tuple[str, bytes]] = set()
    outline = {"chain": {"filters": [_NEWEST, {"strip_value_transformer": True}]}}
    for _, families, qualifiers, _, _ in read_columns(session.caller, table_name=table_name, filter=outline):
        found.update(zip(families, qualifiers, strict=True))
        if len(found) > _MAX_COLUMNS:
            raise InvalidArgument(f"The table has over {_MAX_COLUMNS:,} different columns. Leave out --latest.")
    names = sorted(found)

    def rows() -> Generator[Row, None, None]:
        for key, cells in read_rows(session.caller, table_name=table_name, filter=_NEWEST):
            values = {cell[:2]: cell[3] for cell in cells}
            if not values.keys() <= found:
                raise Aborted("A column was added during the export. Run it again.")
            yield key, *map(values.get, names)

    columns = [CELL_LAYOUT[0], *(Field(_heading(*name), types.BYTES) for name in names)]
    return _Table(columns, ["_key"], _in_blocks(columns, rows()))


def _heading(family: str, qualifier: bytes) -> str:
    """An import takes white space off the end of a name, so there it is escaped."""
    text = escape_bytes(qualifier)
    last = "".join(f"\\x{byte:02x}" for byte in text[-1].encode()) if text[-1:].isspace() else text[-1:]
    return f"{family}:{text[:-1]}{last}"


def _in_blocks(columns: Sequence[Field], rows: Generator[Row, None, None]) -> Generator[Block, None, None]:
    sized = [at for at, column in enumerate(columns) if column.type.kind in _SIZED_KINDS]
    rows_per_block = BATCH_CELLS // len(columns)
    gathered: list[Row] = []
    size = 0
    with closing(rows):
        for row in rows:
            gathered.append(row)
            for at in sized:
                size += len(row[at] or "")
            if len(gathered) >= rows_per_block or size >= BATCH_BYTES:
                yield _transposed(gathered, len(columns))
                gathered, size = [], 0
    yield _transposed(gathered, len(columns))


def _transposed(rows: Sequence[Row], width: int) -> Block:
    return [list(map(itemgetter(at), rows)) for at in range(width)]


def _counting(blocks: Iterator[Block], exported: Exported, progress: Progress) -> Iterator[Block]:
    for block in blocks:
        yield block
        exported.count += len(block[0])
        progress("Writing", exported.count, None)


def _lines(columns: Sequence[Field], blocks: Iterator[Block], path: Path, dialect: Dialect) -> Iterator[list[str]]:
    columns = [Field(column.name, _json_as_text(column.type)) for column in columns]
    if format_of(path) == "jsonl":
        yield from json_objects(columns, blocks, dialect)
        return
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    for lines in csv_lines(columns, blocks, dialect, separator):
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
    """A new file is private to its owner, as the data folder is. One that is replaced keeps its mode."""
    path = path.resolve()
    descriptor, name = mkstemp(".partial", f".{path.name}.", path.parent)
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
