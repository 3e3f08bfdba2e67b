"""A file into a table."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from placemat.client.session import Session
from placemat.client.spanner import SpannerSession
from placemat.client.statements import quote
from placemat.client.transfer.bigtable_loader import BigtableLoader
from placemat.client.transfer.csv_files import CsvSource
from placemat.client.transfer.json_files import JsonLinesSource
from placemat.client.transfer.loaders import Imported, Loader, Progress, listed
from placemat.client.transfer.sources import ImportOptions, Source, format_of, match_name, shown
from placemat.client.transfer.spanner_loader import SpannerLoader
from placemat.runtime.errors import Cancelled, InvalidArgument, NotFound, StatusError


def import_file(
    session: Session,
    table: str,
    path: Path,
    options: ImportOptions | None = None,
    progress: Progress = lambda *_: None,
    overlap: bool = False,
) -> Imported:
    """Write the file's rows over any that have their keys. A table that does not exist is created.

    With `overlap`, calls are made on a second thread. The message of any error says what was and was not written.
    """
    loader: Loader | None = None
    try:
        source = _open(path, options or ImportOptions())
        if isinstance(session, SpannerSession):
            source.options.refuse("A Spanner table has no column families.", "family")
            loader = SpannerLoader(session, table, source)
        else:
            source.options.refuse("Bigtable stores the file's text as it is.", "decimal", "dates")
            loader = BigtableLoader(session, table, source)
        _check_skipped(source)
        loader.prepare(progress)
        _load(loader, progress, overlap)
    except (StatusError, OSError, UnicodeError, KeyboardInterrupt) as error:
        cause = _as_status(error, path)
        account = loader.imported.account(loader.source.unit) if loader else Imported().account("")
        raise type(cause)(f"{cause.message}\n{account}") from None
    imported = loader.imported
    imported.table = loader.table
    imported.notes = source.notes + imported.bare_rows(source.unit)
    if imported.created and not loader.merges_rows:
        [(kept,)] = session.execute(f"SELECT COUNT(*) FROM {quote(loader.table, session.dialect)}").rows
        if kept < imported.rows:
            imported.notes.append(
                f"The key is not unique: {imported.rows - kept:,} of the rows were written over an earlier one, and "
                f"the table has {kept:,}. To keep them all, import into a new table with more columns in --key."
            )
    return imported


def check_file(path: Path) -> str:
    """Return its format."""
    file_format = format_of(path)
    if not path.is_file():
        raise NotFound(f"{path} is not a regular file." if path.exists() else f"There is no file {path}.")
    return file_format


def _open(path: Path, options: ImportOptions) -> Source:
    if (file_format := check_file(path)) == "csv":
        return CsvSource(path, options)
    options.refuse("Only a CSV file has a separator.", "separator")
    if file_format == "jsonl":
        return JsonLinesSource(path, options)
    from placemat.client.transfer.parquet_files import ParquetSource

    options.refuse("Parquet's text is always UTF-8.", "encoding")
    return ParquetSource(path, options)


def _check_skipped(source: Source) -> None:
    """A misspelt name would let in the very column that was to be kept out. Reading stops once all have been seen."""
    names, batches = dict.fromkeys(source.names), source.batches()
    for wanted in source.options.skip:
        while match_name(wanted, list(names)) is None:
            if (batch := next(batches, None)) is None:
                raise source.fault(None, None, f"it has no column {shown(wanted)} to skip, only {listed(list(names))}.")
            names |= dict.fromkeys(batch.columns)


def _load(loader: Loader, progress: Progress, overlap: bool) -> None:
    def write(send: Callable[[], None], share_read: float) -> None:
        send()
        progress("Writing", loader.imported.rows, share_read)

    # Leaving the block waits for the call under way, so that the account is whole even after an interrupt.
    with ThreadPoolExecutor(1) as writer:
        under_way = None
        try:
            for batch in loader.batches():
                send = loader.encode(batch)
                if under_way:
                    under_way.result()
                if overlap:
                    under_way = writer.submit(write, send, batch.share_read)
                else:
                    write(send, batch.share_read)
        finally:
            if under_way:
                under_way.result()


def _as_status(error: BaseException, path: Path) -> StatusError:
    match error:
        case StatusError():
            return error
        case OSError():
            return InvalidArgument(f"Cannot read {path}: {error.strerror}.")
        case UnicodeError():
            return InvalidArgument(f"{path.name} is not in that encoding: {error}. Name another with --encoding.")
    return Cancelled("Interrupted.")
