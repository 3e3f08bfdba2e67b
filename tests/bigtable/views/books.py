"""A table of books, an index on it, and ways to pick out the index's commits."""

import msgspec

from placemat.runtime.errors import ResourceExhausted

BY_YEAR = "SELECT CAST(f['year'] AS INT64) AS year, _key AS isbn, f['title'] AS title FROM books ORDER BY year, isbn"


def is_upkeep(batch):
    """A key starts with the two bytes of a small id, and then says what it is: `b` for a block of a view."""
    return any(key[2:3] == b"b" for key in batch.writes)


def saved_entries(writes):
    """The keys of the index entries, deleted ones too, in the blocks among some writes."""
    blocks = [msgspec.msgpack.decode(value) for key, value in writes.items() if key[2:3] == b"b" and value]
    return [key for keys, _ in blocks for key in keys if key.startswith(b"e")]


def refusing(matches):
    def refuse(batch):
        if matches(batch):
            raise ResourceExhausted("The disk is full.")

    return refuse


def shelf(count):
    return {f"{number:04}": {"f:year": str(number // 10 - 5), "f:title": "t"} for number in range(count)}
