"""A table of books, an index on it, and ways to pick out the index's commits."""

from placemat.runtime.errors import ResourceExhausted

BY_YEAR = "SELECT CAST(f['year'] AS INT64) AS year, _key AS isbn, f['title'] AS title FROM books ORDER BY year, isbn"


def is_upkeep(batch):
    """A key starts with the two bytes of a small id, and then says what it is: `e` for an index's entry."""
    return any(key[2:3] == b"e" for key in batch.writes)


def refusing(matches):
    def refuse(batch):
        if matches(batch):
            raise ResourceExhausted("The disk is full.")

    return refuse


def shelf(count):
    return {f"{number:04}": {"f:year": str(number // 10 - 5), "f:title": "t"} for number in range(count)}
