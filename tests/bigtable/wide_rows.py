"""A table on a store that counts the bytes that are read from it."""

from placemat.bigtable.api.row_stream import RowStream
from placemat.bigtable.api.write_requests import read_mutation
from placemat.bigtable.edits import CommitClock
from placemat.bigtable.replica import Replica
from placemat.bigtable.rows.layout import WHOLE_TABLE
from placemat.bigtable.schema import Cluster, Family, TableSchema
from placemat.bigtable.writes.mutations import Mutate
from placemat.rpc.messages import Package
from placemat.runtime import wire
from placemat.runtime.clock import Clock
from placemat.storage.sqlite.folder import DataFolder

protos = Package("google.bigtable.v2")
PIECE_BYTES = 8192


class CountingStore:
    is_shared = False

    def __init__(self):
        self.store = DataFolder(None).create("counted")
        self.name, self.get, self.get_many, self.commit = (
            "counted",
            self.store.get,
            self.store.get_many,
            self.store.commit,
        )
        self.scanned_bytes = 0

    def scan(self, *arguments, **keywords):
        page = self.store.scan(*arguments, **keywords)
        self.scanned_bytes += sum(len(value) for _, value in page.entries)
        return page


class Table:
    """The families `a` and `b`, of which the first has the given terms. Each method starts the count of bytes anew."""

    def __init__(self, *gc_terms):
        self.store = CountingStore()
        self.schema = TableSchema(1, {"a": Family(gc_terms=gc_terms), "b": Family()})
        cluster = Cluster("c", "us-central1", "counted")
        self.replica = Replica(self.schema, cluster, self.store, Clock(), CommitClock())

    def write(self, write):
        self.store.scanned_bytes = 0
        self.replica.writer.write_one(write)
        return write

    def set(self, cells, row_key=b"row"):
        self.write(Mutate(row_key, [set_cell(*cell) for cell in cells]))

    def stream(self, rows_limit=0):
        self.store.scanned_bytes = 0
        return RowStream(self.replica, [WHOLE_TABLE], False, rows_limit)


def mutation(**fields):
    data = protos.Mutation(**fields).SerializeToString()
    return read_mutation(wire.Reader(data), len(data))


def set_cell(family, qualifier, milliseconds, value):
    cell = {"family_name": family, "column_qualifier": qualifier, "timestamp_micros": milliseconds * 1000}
    return mutation(set_cell={**cell, "value": value})


def many_columns(count, value=b"v" * 100):
    return [("a", b"%05d" % number, 1, value) for number in range(count)]
