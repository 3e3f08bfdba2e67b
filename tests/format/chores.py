"""The second sample: a folder that init files made, whose server was killed during restores and deletions.

`python -m tests.format.chores` makes it. Run that once for each format version.
"""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from unittest.mock import patch

from placemat.bigtable.admin import clusters as bigtable_clusters
from placemat.bigtable.admin import restores as bigtable_restores
from placemat.client.channel import Caller
from placemat.rpc.services import BIGTABLE_INSTANCE_ADMIN, DATABASE_ADMIN, SPANNER, TABLE_ADMIN
from placemat.runtime import fibers
from placemat.spanner.admin import restores as spanner_restores
from placemat.storage.catalog import Catalog
from placemat.storage.sqlite.folder import DataFolder
from placemat.storage.store import FORMAT_VERSION
from tests.format.make import NEXT_MONTH, kill, pack
from tests.simulation.bigtable_work import describe_cluster, on_row
from tests.simulation.spanner_work import commit, write
from tests.simulation.virtual import VirtualClock, VirtualLoop
from tests.simulation.world import serve

PROJECT = "projects/p"
BANK, STOCK, SPARE, PAIR = (f"{PROJECT}/instances/{name}" for name in ("bank", "stockroom", "spare-room", "paired"))
LEDGER, ITEMS = f"{BANK}/databases/ledger", f"{STOCK}/tables/items"
INIT = {
    "init.toml": """
        project = "p"
        [spanner.bank.databases.ledger]
        sql = "ledger.sql"
        load.Account = "accounts.csv"
        [bigtable.stockroom]
        clusters = { stock-west = "us-west1" }
        [bigtable.stockroom.tables.items]
        families.plain = {}
        load = { file = "accounts.csv", key = "id", family = "plain" }
    """,
    "ledger.sql": """
        CREATE TABLE Account (id INT64 NOT NULL, cents INT64) PRIMARY KEY (id);
        INSERT Account (id, cents) VALUES (0, 0);
        UPDATE Account SET cents = cents + 1 WHERE id = 0;
    """,
    "accounts.csv": "id,cents\n1,10\n2,20\n",
}
_HELD_UP = [
    (bigtable_restores.Restores, "_fill"),
    (spanner_restores.Restores, "_fill"),
    (bigtable_clusters.Clusters, "_dismantle"),
    (bigtable_clusters.Clusters, "_discard"),
    (Catalog, "_reclaim"),
]


def prepare(caller):
    """Back both products up, change what the init has loaded, and make things to delete."""
    backup = {"source_table": ITEMS, "expire_time": NEXT_MONTH}
    caller.complete(TABLE_ADMIN, "CreateBackup", parent=f"{STOCK}/clusters/stock-west", backup_id="all", backup=backup)
    backup = {"database": LEDGER, "expire_time": NEXT_MONTH}
    caller.complete(DATABASE_ADMIN, "CreateBackup", parent=BANK, backup_id="all", backup=backup)
    on_row(caller, "MutateRow", "", b"1", table=ITEMS, mutations=[{"delete_from_row": {}}])
    session = caller.call(SPANNER, "CreateSession", database=LEDGER).name
    commit(caller, session, write("update", "Account", "id cents", (1, 11)))

    clusters = {name: describe_cluster(name) for name in ("stock-east", "stock-north")}
    fields = {"instance_id": "paired", "instance": {"display_name": "Pair"}, "clusters": clusters}
    caller.complete(BIGTABLE_INSTANCE_ADMIN, "CreateInstance", parent=PROJECT, **fields)
    for instance in (SPARE, PAIR):
        caller.call(TABLE_ADMIN, "CreateTable", parent=instance, table_id="items", table={})
    fields = {"create_statement": "CREATE DATABASE scrap", "extra_statements": ["CREATE TABLE Scrap () PRIMARY KEY ()"]}
    caller.complete(DATABASE_ADMIN, "CreateDatabase", parent=BANK, **fields)


def begin_chores(caller):
    table_backup, backup = f"{STOCK}/clusters/stock-west/backups/all", f"{BANK}/backups/all"
    for service, method, fields in [
        (TABLE_ADMIN, "RestoreTable", {"parent": STOCK, "table_id": "restored", "backup": table_backup}),
        (DATABASE_ADMIN, "RestoreDatabase", {"parent": BANK, "database_id": "restored", "backup": backup}),
        (DATABASE_ADMIN, "DropDatabase", {"database": f"{BANK}/databases/scrap"}),
        (BIGTABLE_INSTANCE_ADMIN, "DeleteInstance", {"name": SPARE}),
        (BIGTABLE_INSTANCE_ADMIN, "DeleteCluster", {"name": f"{PAIR}/clusters/stock-north"}),
    ]:
        fibers.spawn(partial(caller.call, service, method, **fields))
        fibers.sleep(2)


def make(scratch, clock):
    (scratch / "init").mkdir()
    for name, text in INIT.items():
        (scratch / "init" / name).write_text(text)
    stores = DataFolder(scratch / "live")
    caller = Caller(serve(stores, clock, scratch / "init" / "init.toml"))
    prepare(caller)
    with ExitStack() as patches:
        for owner, step in _HELD_UP:
            patches.enter_context(patch.object(owner, step, lambda *_: fibers.sleep(1e6)))
        begin_chores(caller)
        kill(stores, scratch)


def main():
    with TemporaryDirectory() as name:
        scratch, loop = Path(name), VirtualLoop(Random(0))
        loop.run(partial(make, scratch, VirtualClock(loop)))
        pack(Path(__file__).with_name(f"version-{FORMAT_VERSION}-chores.tar.xz"), scratch / "data", scratch / "init")


if __name__ == "__main__":
    main()
