"""A store's SQLite file: its format, and every statement that reads or writes it.

The `Writer` blocks on the disk, so it is called on other threads. The `Reader` is called on the event loop's.
"""

from contextlib import suppress
from functools import cache
from time import sleep
from typing import Any, Final

import apsw
import msgspec

from placemat.runtime.errors import DataLoss, ResourceExhausted, StatusError, Unavailable
from placemat.storage.errors import StoreClosed
from placemat.storage.keys import successor
from placemat.storage.store import FORMAT_VERSION, Batch, Entry, Page, check_format

_APPLICATION_ID: Final = 0x504C4D54  # "PLMT"

# With a rowid, the key index stays small and dense however large the values are.
_SCHEMA: Final = f"""
    CREATE TABLE entries (key BLOB NOT NULL UNIQUE, value BLOB NOT NULL);
    CREATE TABLE log (position INTEGER PRIMARY KEY, writes BLOB NOT NULL);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
"""
_READ_CACHE_KIB: Final = 32 << 10
# Keys are written in order, so a transaction seldom comes back to a page.
_WRITE_CACHE_KIB: Final = 4 << 10
_PAGE_BYTES: Final = 16 << 10  # SQLite writes a page at a time, and a quarter of this makes bulk loads a third dearer.
_CHECKPOINT_PAGES: Final = (16 << 20) // _PAGE_BYTES
_MAX_HELD_BACK_PAGES: Final = (8 << 30) // _PAGE_BYTES
_MIN_ENTRY_BYTES: Final = 24
_KEYS_PER_PAUSE: Final = 4096
_BUSY_TIMEOUT_MS: Final = 10_000
# A file keeps this much free, as the log would soon take it again. It starts to shrink at twice as much.
_SPARE_PAGES: Final = (4 << 20) // _PAGE_BYTES
_MAX_FREE_SHARE: Final = 1 / 16
_PAGES_PER_SHRINK_STEP: Final = (2 << 20) // _PAGE_BYTES

# A failure undoes the whole transaction, so OR FAIL spares each statement a journal of its own.
_PUT: Final = "INSERT OR FAIL INTO entries VALUES {} ON CONFLICT DO UPDATE SET value = excluded.value"
_DELETE: Final = "DELETE FROM entries WHERE key IN ({})"
_GET_MANY: Final = "SELECT key, value FROM (VALUES {}) CROSS JOIN entries ON key = column1"
_SCAN: Final = "SELECT key, value FROM entries WHERE key >= ? AND key < ? ORDER BY key"
_SCAN_REVERSE: Final = _SCAN + " DESC"
_FIRST: Final = _SCAN + " LIMIT 1"
_LAST: Final = _SCAN_REVERSE + " LIMIT 1"
_KEYS: Final = "SELECT key FROM entries WHERE key >= ? ORDER BY key LIMIT ?"
_ROWID_SPAN: Final = "SELECT (SELECT max(rowid) FROM entries) - (SELECT min(rowid) FROM entries) + 1"
_KEY_AFTER: Final = "SELECT key FROM entries WHERE key >= ? ORDER BY key LIMIT 1 OFFSET ?"
# The index gives the order. ORDER BY inside the aggregate would sort the values again.
_JOINED: Final = """
    SELECT count(*), CAST(group_concat(value, '') AS BLOB) FROM entries INDEXED BY sqlite_autoindex_entries_1
    WHERE key >= ? AND key < ? AND length(value) <= 1024
"""
_JOINED_RANGES: Final = """
    SELECT count(*), count(small), CAST(group_concat(small, '') AS BLOB) FROM (
        SELECT iif(length(value) <= 1024, value, NULL) AS small
        FROM (VALUES {}) CROSS JOIN entries ON key >= column1 AND key < column2 LIMIT ?)
"""
_STATEMENT_ROWS: Final = [2048, 256, 32, 8, 4, 3, 2, 1]

_LOG_RECORD: Final = msgspec.msgpack.Decoder(dict[bytes, bytes | None])


def translate(error: Exception, store_name: str) -> StatusError:
    if isinstance(error, (apsw.ConnectionClosedError, apsw.CursorClosedError)):
        return StoreClosed(f"Store {store_name} has been removed.")
    if isinstance(error, apsw.FullError) or getattr(error, "extendedresult", 0) == apsw.SQLITE_IOERR_SHMSIZE:
        return ResourceExhausted(f"Store {store_name} cannot be written: the disk is full.")
    if isinstance(error, (apsw.CorruptError, apsw.NotADBError)):
        return DataLoss(f"Store {store_name} is damaged: {error}")
    return Unavailable(f"Store {store_name} failed: {error}")


def tune_library() -> None:
    """Stop SQLite from counting its memory, under a lock, at each allocation."""
    if not apsw.connections():  # Shutting down would leave an open one with freed memory.
        apsw.shutdown()
        apsw.config(apsw.SQLITE_CONFIG_MEMSTATUS, 0)
        apsw.initialize()


def connect(path: str, create: bool, vfs: str | None) -> apsw.Connection:
    flags = apsw.SQLITE_OPEN_READWRITE | (apsw.SQLITE_OPEN_CREATE if create else 0)
    connection = apsw.Connection(path, flags=flags, vfs=vfs)
    connection.set_busy_timeout(_BUSY_TIMEOUT_MS)
    connection.pragma("cache_size", -_READ_CACHE_KIB)
    connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)  # Or a statement is parsed again for each value of a LIMIT.
    return connection


class Writer:
    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self._wal_pages = 0
        self._format_version = FORMAT_VERSION
        if connection.filename:
            connection.pragma("cache_size", -_WRITE_CACHE_KIB)
        connection.pragma("synchronous", "FULL")
        connection.pragma("fullfsync", True)  # On macOS a plain sync stops at the drive's cache.
        connection.pragma("temp_store", "MEMORY")  # A store's values are written to no file but its own.
        connection.pragma("journal_size_limit", 64 << 20)
        # Setting the hook also turns SQLite's own checkpoints off; the reader's open snapshot would block them.
        connection.set_wal_hook(self._note_wal_size)

    def initialise(self) -> None:
        self._connection.pragma("page_size", _PAGE_BYTES)
        self._connection.pragma("auto_vacuum", "INCREMENTAL")
        with self._connection:
            self._connection.execute(_SCHEMA)
        # Last, so that the file is whole without a write-ahead log, and can be renamed.
        self._connection.pragma("journal_mode", "WAL")

    def check_format(self, store_name: str) -> None:
        if self._connection.pragma("application_id") != _APPLICATION_ID:
            raise DataLoss(f"Store {store_name} is damaged, or is not a Placemat store.")
        self._format_version = self._connection.pragma("user_version")
        check_format(f"Store {store_name}", self._format_version)

    def sync_recovered(self) -> None:
        """A process that was killed may have left a commit unsynced, which must not be read until it is durable."""
        # A checkpoint syncs the write-ahead log before it needs any space, or waits for another program's reader.
        with suppress(apsw.FullError, apsw.BusyError):
            self.checkpoint(True)

    def overwrite_failed_commit(self) -> None:
        """Commit a page that changes nothing, which takes the failed commit's place in the write-ahead log."""
        self._connection.pragma("user_version", FORMAT_VERSION)

    def _raise_format(self) -> None:
        """Not until the first write, so that a full disk can be read, and a source is left as it was."""
        if self._format_version < FORMAT_VERSION:
            self._connection.pragma("user_version", FORMAT_VERSION)
            self._format_version = FORMAT_VERSION

    def append_to_log(self, writes: dict[bytes, bytes | None]) -> None:
        self._raise_format()
        self._connection.execute("INSERT INTO log (writes) VALUES (?)", (msgspec.msgpack.encode(writes),))

    def replace_log(self, batch: Batch) -> None:
        """Apply `batch`, which includes all that the log holds, to the table, and empty the log."""
        puts, deletes = _in_key_order(batch.writes)
        self._raise_format()
        connection = self._connection
        connection.execute("BEGIN")
        try:
            # First, so that the table takes over the log's pages before a checkpoint has to copy them.
            connection.execute("DELETE FROM log")
            for bounds in batch.cleared:
                connection.execute("DELETE FROM entries WHERE key >= ? AND key < ?", bounds)
            for statement, bindings in _statements(_DELETE, deletes, 1):
                connection.execute(statement, bindings)
            for statement, bindings in _statements(_PUT, puts, 2):
                connection.execute(statement, bindings)
            connection.execute("COMMIT")
        finally:
            if connection.in_transaction:  # A full disk ends it by itself, and a second attempt would hide that cause.
                connection.execute("ROLLBACK")

    def checkpoint_is_due(self) -> bool:
        return self._wal_pages >= _CHECKPOINT_PAGES

    def checkpoint_is_overdue(self) -> bool:
        return self._wal_pages >= _MAX_HELD_BACK_PAGES

    def checkpoint(self, truncates: bool) -> None:
        self._wal_pages = 0
        mode = apsw.SQLITE_CHECKPOINT_TRUNCATE if truncates else apsw.SQLITE_CHECKPOINT_RESTART
        self._connection.wal_checkpoint(mode=mode)

    def shrink(self) -> bool:
        """Move a few pages from the end of the file into free ones. Return whether to go on."""
        before: int = self._connection.pragma("freelist_count")
        self._connection.execute(f"PRAGMA incremental_vacuum({_PAGES_PER_SHRINK_STEP})").fetchall()
        after: int = self._connection.pragma("freelist_count")
        return _SPARE_PAGES < after < before

    def copy_in_memory(self) -> apsw.Connection:
        copy = apsw.Connection(":memory:")
        copy.deserialize("main", self._connection.serialize("main"))
        return copy

    def close(self, keeps_index: bool) -> None:
        """Opening a file takes space for the index of its write-ahead log. If that is kept, a full disk can be read."""
        if keeps_index:
            with suppress(apsw.Error):  # A write-ahead log that is left is recovered, as after a crash.
                self._connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
                self._connection.set_busy_timeout(0)
                self.checkpoint(True)
        self._connection.close()

    def _note_wal_size(self, connection: apsw.Connection, database: str, pages: int) -> int:
        self._wal_pages = pages
        return apsw.SQLITE_OK


class Reader:
    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self._cursor: Any = connection.cursor()

    def hold_snapshot(self) -> None:
        """See the file as it is now until further notice. This also spares each read its two file locks."""
        self.release_snapshot()
        self._cursor.execute("BEGIN; SELECT 1 FROM entries WHERE rowid = 0").fetchall()

    def release_snapshot(self) -> None:
        if self._connection.in_transaction:
            self._cursor.execute("COMMIT")

    def read_log(self) -> list[dict[bytes, bytes | None]]:
        records: Any = self._connection.execute("SELECT writes FROM log ORDER BY position")
        try:
            return [_LOG_RECORD.decode(record) for (record,) in records]
        except msgspec.DecodeError as error:
            raise apsw.CorruptError(f"a record of its log cannot be read ({error})") from error

    def has_much_free_space(self) -> bool:
        pragma = self._connection.pragma
        free_pages: int = pragma("freelist_count")
        if free_pages <= 2 * _SPARE_PAGES or not pragma("auto_vacuum"):
            return False
        return bool(free_pages > pragma("page_count") * _MAX_FREE_SHARE)

    def most_entries(self) -> int:
        """A bound on their number that takes no counting."""
        by_size: int = self._connection.pragma("page_count") * _PAGE_BYTES // _MIN_ENTRY_BYTES
        by_rowid: int | None = self._cursor.execute(_ROWID_SPAN).get
        return min(by_size, by_rowid or 0)

    def keys_from(self, start: bytes, limit: int) -> list[bytes]:
        return [row[0] for row in self._cursor.execute(_KEYS, (start, limit)).fetchall()]

    def get(self, key: bytes) -> bytes | None:
        value: bytes | None = self._cursor.execute("SELECT value FROM entries WHERE key = ?", (key,)).get
        return value

    def get_many(self, keys: list[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        for statement, bindings in _statements(_GET_MANY, keys, 1):
            found.update(self._cursor.execute(statement, bindings))
        return found

    def scan(self, start: bytes, end: bytes, reverse: bool, limit: int, max_bytes: int) -> Page:
        if limit == 1:  # This needs no cursor of its own, as it reads its statement to the end.
            entry: Any = self._cursor.execute(_LAST if reverse else _FIRST, (start, end)).get
            return Page([], None) if entry is None else _cut_page([entry], reverse)
        entries: list[Entry] = []
        size_bytes = 0
        cursor: Any = self._connection.execute(_SCAN_REVERSE if reverse else _SCAN, (start, end))
        for entry in cursor:
            entries.append(entry)
            value: bytes = entry[1]
            size_bytes += len(value)
            if len(entries) == limit or size_bytes >= max_bytes:
                cursor.close()
                return _cut_page(entries, reverse)
        return Page(entries, None)

    def key_after(self, start: bytes, end: bytes, count: int) -> bytes | None:
        """The key that follows the first `count` of a range, if the range has one."""
        key: bytes | None = self._cursor.execute(_KEY_AFTER, (start, count)).get
        return key if key is not None and key < end else None

    def scan_joined(self, start: bytes, end: bytes, count: int) -> Entry | None:
        rest = self.key_after(start, end, count)
        if rest is None:
            return None
        found, values = self._cursor.execute(_JOINED, (start, rest)).get
        return (rest, values) if found == count else None

    def join_ranges(self, bounds: list[bytes], limit: int) -> tuple[int, bytes] | None:
        count = 0
        parts: list[bytes] = []
        for statement, bindings in _statements(_JOINED_RANGES, bounds, 2):
            found, small, values = self._cursor.execute(statement, [*bindings, limit - count]).get
            count += found
            if small < found or count == limit:
                return None
            parts.append(values or b"")
        return count, b"".join(parts)

    def close(self) -> None:
        self._connection.close()


def _in_key_order(writes: dict[bytes, bytes | None]) -> tuple[list[bytes], list[bytes]]:
    """Return the keys and values to put, in turn, and the keys to delete.

    Neither sorting nor compiled code ever gives up the interpreter's lock, so this sleeps to let the event loop run.
    """
    keys, values = list(writes), list(writes.values())
    order: list[int] = []
    for start in range(0, len(keys), _KEYS_PER_PAUSE):
        order += sorted(range(start, min(start + _KEYS_PER_PAUSE, len(keys))), key=keys.__getitem__)
        if start:
            sleep(0)
    order.sort(key=keys.__getitem__)  # Merges the runs.
    puts: list[bytes] = []
    deletes: list[bytes] = []
    for done, index in enumerate(order):
        value = values[index]
        if value is None:
            deletes.append(keys[index])
        else:
            puts.append(keys[index])
            puts.append(value)
        if done and done % _KEYS_PER_PAUSE == 0:
            sleep(0)
    return puts, deletes


def _cut_page(entries: list[Entry], reverse: bool) -> Page:
    last_key = entries[-1][0]
    return Page(entries, last_key if reverse else successor(last_key))


def _statements(template: str, bindings: list[bytes], width: int) -> list[tuple[str, list[bytes]]]:
    """Cover rows of `width` bindings with few statements, of a few sizes that stay prepared.

    Each statement gives up the interpreter's lock, and a writer thread can wait milliseconds to get it back.
    """
    statements: list[tuple[str, list[bytes]]] = []
    position = 0
    for rows in _STATEMENT_ROWS:
        while len(bindings) - position >= rows * width:
            statements.append((_statement(template, rows, width), bindings[position : position + rows * width]))
            position += rows * width
    return statements


@cache
def _statement(template: str, rows: int, width: int) -> str:
    return template.format(",".join(["(" + ",".join("?" * width) + ")"] * rows))
