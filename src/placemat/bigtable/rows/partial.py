"""Reading only as much of a wide row as its reader needs: some columns, their newest versions, or its first cells."""

from collections.abc import Callable, Iterator

from placemat.bigtable.rows import cells as encoding
from placemat.bigtable.rows.cells import Cell
from placemat.bigtable.rows.filters import NewestVersions
from placemat.bigtable.rows.layout import Rows, Span, is_wide, span_of_columns
from placemat.runtime import fibers
from placemat.storage import keys
from placemat.storage.store import PAGE_ENTRIES, UNLIMITED, first_entry

_EVERY_COLUMN: list[Span] = [(b"", b"\xff")]
_FIRST_PIECES = 2


def needed_cells(
    rows: Rows,
    row_key: bytes,
    columns: list[Span] | None,
    versions: int,
    is_enough: Callable[[list[Cell]], bool] | None = None,
) -> list[Cell]:
    """The newest `versions` of sorted, separate columns, or of all, as they were at one moment.

    Cells of other columns may come too. The rest are left out once the leading ones are enough.
    """
    store_key = rows.store_key(row_key)
    stored = rows.store.get(store_key)
    found: list[Cell] = []
    if stored is not None and is_wide(stored):
        next_look = 1
        for _ in _gather(found, rows, row_key, _EVERY_COLUMN if columns is None else columns, versions):
            if is_enough is not None and len(found) >= next_look:
                if is_enough(found):
                    break
                next_look = 2 * len(found)
        if rows.store.get(store_key) != stored:
            found = []
            for piece in rows.pieces_at_once(row_key):
                found += encoding.decode(piece)
                fibers.checkpoint()
    elif stored is not None:
        found = encoding.decode(stored)
    rows.check_exists()
    return found if versions >= UNLIMITED else NewestVersions(versions).apply(row_key, found, [])


def _gather(found: list[Cell], rows: Rows, row_key: bytes, columns: list[Span], versions: int) -> Iterator[None]:
    """Add to `found`, and yield after each page. A column whose old versions go on for pieces is jumped over."""
    prefix = passed = rows.pieces_prefix(row_key)
    surplus = max(versions, 2)
    for first, last in columns:
        start, end, limit = prefix + first, prefix + last, _FIRST_PIECES
        while start < end:
            covering = first_entry(rows.store, passed, start, True) if passed < start else None
            if covering is not None:
                found += encoding.decode(covering[1])
            page = rows.store.scan(max(start, passed), end, False, limit)
            for _, piece in page.entries:
                found += encoding.decode(piece)
                fibers.checkpoint()
            yield
            start = passed = page.rest or max(end, passed)
            limit = min(8 * limit, PAGE_ENTRIES)
            if len(found) >= surplus and found[-surplus].shares_column(found[-1]):
                next_column = prefix + span_of_columns(found[-1].family, keys.successor(found[-1].qualifier))[0]
                if next_column > start:
                    start, limit = next_column, 1
