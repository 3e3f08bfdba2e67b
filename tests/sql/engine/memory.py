"""Tables in lists: a naive product for the engine's tests. Its scans check the engine's side of the contract."""

from functools import cmp_to_key
from itertools import pairwise

from placemat.runtime.errors import InvalidArgument
from placemat.sql.catalog import AccessPath, Column, KeyPart, UniqueKey
from placemat.sql.types import BOOL, BYTES, FLOAT64, INT64, STRING, TIMESTAMP, array_of, map_of, struct_of


def rank(value):
    return (0, 0) if value is None else (2, value) if value == value else (1, 0)


def compare(first, second, key):
    for a, b, part in zip(first, second, key, strict=False):
        if rank(a) != rank(b):
            return 1 if (rank(a) > rank(b)) != part.descending else -1
    return 0


def within(values, span):
    if [rank(value) for value in values[: len(span.prefix)]] != [rank(value) for value in span.prefix]:
        return False
    for bound, sign in ((span.low, 1), (span.high, -1)):
        if bound is not None:
            side = sign * compare(values[len(span.prefix) :], [bound.value], [KeyPart(0)])
            if side < 0 or (side == 0 and not bound.inclusive):
                return False
    return True


class MemoryTable:
    """`keys` maps a path's name to its columns, as in 'a -b'; the first is primary. A scan's context is a log."""

    def __init__(self, name, columns, keys, rows, batch_rows=2):
        self.name, self.columns, self.rows, self.batch_rows = name, columns, rows, batch_rows
        self.unique_indexes, self.supplied_columns = {}, ()
        positions = {column.name: position for position, column in enumerate(columns)}
        self.keys = {
            path: tuple(KeyPart(positions[word.lstrip("-")], word[0] == "-") for word in words.split())
            for path, words in keys.items()
        }
        self.primary_key = [part.column for part in next(iter(self.keys.values()))]

    def forcing(self, index):
        if index not in self.keys:
            raise InvalidArgument(f"Index not found: {index}")
        forced = MemoryTable(self.name, self.columns, {"": self.columns[0].name}, self.rows, self.batch_rows)
        forced.keys, forced.primary_key = {index: self.keys[index]}, self.primary_key
        return forced

    def choose_path(self, request):
        def estimate(key):
            match = request.match(key)
            return 1000 * match.seeks / 100**match.equal / (3 if match.ranged else 1)

        name, key = min(self.keys.items(), key=lambda item: (estimate(item[1]), not request.direction(item[1])))

        def scan(log, ranges, reverse, rows_hint):
            if log is not None:
                log.append((self.name, ranges))
            rows = self._read(key, ranges)[:: -1 if reverse else 1]
            for start in range(0, len(rows), self.batch_rows):
                yield []
                yield [
                    tuple(_value(row, read) for read in request.reads) for row in rows[start : start + self.batch_rows]
                ]

        return AccessPath(name, scan, key, key, reversible=True, rows=max(estimate(key), 1))

    def _read(self, key, ranges):
        assert ranges
        order = cmp_to_key(lambda first, second: compare(first[0], second[0], key))
        entries = sorted((([row[part.column] for part in key], row) for row in self.rows), key=order)
        found = [n for span in ranges for n, (values, _) in enumerate(entries) if within(values, span)]
        assert all(first < second for first, second in pairwise(found)), f"unsorted or overlapping: {ranges}"
        return [entries[n][1] for n in found]


def _value(row, read):
    return row[read.column] if read.entry is None else (row[read.column] or {}).get(read.entry)


class MemoryCatalog:
    def __init__(self, *tables):
        self.tables = {table.name: table for table in tables}
        self.references = []

    def find_table(self, reference):
        self.references.append(reference)
        table = self.tables.get(".".join(reference.path).lower())
        if unknown := reference.hints.keys() - {"force_index"}:
            raise InvalidArgument(f"Unsupported hint: {min(unknown)}")
        return table.forcing(reference.hints["force_index"]) if table and reference.hints else table


def library():
    authors = MemoryTable(
        "authors",
        [Column("id", INT64, nullable=False), Column("name", STRING), Column("country", STRING)],
        {"pk": "id", "by_country": "country -name id"},
        [(1, "Ada", "NO"), (2, "Ben", "SE"), (3, "Cy", "NO"), (4, "Di", None)],
    )
    books = MemoryTable(
        "books",
        [
            Column("author", INT64, nullable=False),
            Column("number", INT64, nullable=False),
            Column("title", STRING),
            Column("price", FLOAT64),
            Column("tags", array_of(STRING)),
            Column("lent", BOOL),
            Column("changed", TIMESTAMP, hidden=True),
        ],
        {"pk": "author number", "by_price": "price author number"},
        [
            (1, 1, "Fjords", 10.0, ["sea", "maps"], True, None),
            (1, 2, "Ferries", 25.5, ["sea"], False, None),
            (2, 1, "Moss", None, [], None, None),
            (3, 1, "Frost", 10.0, None, True, None),
            (9, 1, None, float("nan"), ["lost", None], False, None),
        ],
    )
    authors.unique_indexes = {"by_name": UniqueKey((1,), null_filtered=True)}
    books.supplied_columns = (5,)
    return MemoryCatalog(authors, books)


def sensors():
    family = map_of(BYTES, BYTES)
    columns = [Column("_key", BYTES, nullable=False), Column("m", family, by_entry=True), Column("M", family)]
    rows = [
        (b"a#1", {b"heat": b"21", b"site": b"roof"}, {}),
        (b"a#2", {b"heat": b"warm"}, {b"x": b"y"}),
        (b"b#1", {b"heat": b"7", b"site": b"cellar"}, {}),
        (b"\xff\xff", None, {}),
    ]
    histories = map_of(BYTES, array_of(struct_of([("timestamp", TIMESTAMP), ("value", BYTES)])))
    history = MemoryTable(
        "history",
        [columns[0], Column("m", histories, by_entry=True)],
        {"key": "_key"},
        [
            (b"a", {b"heat": [(3000, b"21"), (1000, b"20")], b"site": [(2000, b"attic"), (1000, b"roof")]}),
            (b"b", {b"heat": [(1000, b"7")]}),
            (b"c", {}),
        ],
    )
    return MemoryCatalog(MemoryTable("readings", columns, {"key": "_key"}, rows), history)
