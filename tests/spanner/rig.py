"""A database below its API, on stores that can be watched and held up."""

from placemat.geo.ledger import Ledger
from placemat.geo.replicas import CONFIGS
from placemat.runtime import fibers
from placemat.runtime.clock import Clock
from placemat.spanner.admin import migrations
from placemat.spanner.data import spans
from placemat.spanner.data.reader import Reader
from placemat.spanner.data.writer import Delete, Write, WriteKind
from placemat.spanner.database import Database, Partition
from placemat.storage.catalog import Catalog
from placemat.storage.sqlite.folder import DataFolder
from placemat.storage.store import Batch, pages

REPLICAS = {"default": CONFIGS["nam3"], "europe": CONFIGS["regional-europe-west1"]}
SCHEMA = [
    "CREATE PLACEMENT eu OPTIONS (instance_partition = 'europe')",
    "CREATE TABLE Pet (home STRING(MAX) NOT NULL PLACEMENT KEY, id INT64, name STRING(MAX)) PRIMARY KEY (home, id)",
]


class WatchedStore:
    """Counts the records read, and holds commits back while `gate` is an unfinished future."""

    def __init__(self, store):
        self._store = store
        self.name = store.name
        self.records_read = 0
        self.gate = None
        self.commits_before_gate = 0
        self.is_held = fibers.Future()

    def get(self, key):
        return self.get_many([key])[0]

    def get_many(self, keys):
        self.records_read += len(keys)
        return self._store.get_many(keys)

    def scan(self, *arguments, **options):
        page = self._store.scan(*arguments, **options)
        self.records_read += len(page.entries)
        return page

    def commit(self, batch):
        self.commits_before_gate -= 1
        if self.gate is not None and self.commits_before_gate < 0:
            self.is_held.set_result(None)
            self.gate.wait()
        self._store.commit(batch)

    def holds(self, text):
        return any(text.encode() in key + value for page in pages(self._store, b"", b"\xff") for key, value in page)


class Rig:
    def __init__(self):
        self.clock, self.catalog = Clock(), Catalog(DataFolder(None))
        recording = Batch()
        self.default, self.europe = (WatchedStore(self.catalog.new_store(name, "", recording)) for name in REPLICAS)
        self.catalog.commit(recording)
        self.reopen()
        self.ddl(*SCHEMA)

    def reopen(self):
        stores = {"default": self.default, "europe": self.europe}
        partitions = {name: Partition(store, REPLICAS[name]) for name, store in stores.items()}
        self.database = Database(99, "db", lambda: partitions, self.catalog, self.clock)

    def ddl(self, *statements):
        for _, schema in migrations.try_out(self.database.schema, statements, REPLICAS):
            micros = self.database.change_schema(schema)
        return micros

    def commit(self, mutations):
        return self.database.transactions.run(lambda each: each.commit(mutations, Ledger("us-east4"))).commit_micros

    def put(self, *rows, table="Pet"):
        found = self.database.schema.find_table(table)
        columns = found.columns[: len(rows[0])]
        return self.commit(
            lambda layout: [Write(WriteKind.INSERT_OR_UPDATE, layout.schema.tables[found.id], columns, list(rows))]
        )

    def delete(self, *prefix, table="Pet"):
        found = self.database.schema.find_table(table)
        return self.commit(lambda layout: [Delete(found, [spans.under(layout.rows(found), prefix)])])

    def read(self, *prefix, name="Pet", at=None):
        transactions = self.database.transactions
        snapshot = transactions.strong_snapshot() if at is None else transactions.snapshot_at(at)
        layout, schema = snapshot.layout, snapshot.layout.schema
        index = schema.find_index(name)
        keyspace = layout.entries(index) if index else layout.rows(schema.find_table(name))
        ids = index.column_ids if index else keyspace.table.positions
        found = Reader(snapshot, Ledger("us-east4")).read(keyspace, [spans.under(keyspace, prefix)], 0, ordered=True)
        return [tuple(row[column_id] for column_id in ids) for _, rows in found for row in rows]
