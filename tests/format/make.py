"""Makes the sample data folder of the present format, and records what it holds: `python -m tests.format.make`.

Run it once for each format version. The folder is that of a server that was killed with work under way.
"""

import json
import shutil
import tarfile
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from unittest.mock import patch

from placemat.client.channel import Caller
from placemat.rpc.control_requests import Fault, Settle
from placemat.rpc.services import BIGTABLE_INSTANCE_ADMIN, DATABASE_ADMIN, SPANNER, SPANNER_INSTANCE_ADMIN, TABLE_ADMIN
from placemat.runtime import fibers
from placemat.storage.sqlite.folder import DataFolder
from placemat.storage.store import FORMAT_VERSION
from placemat.storage.two_phase import TwoPhaseCommit
from tests.format.survey import BANK, CLUSTERS, LEDGER, START_SECONDS, STOCK, TABLE, reopen, survey
from tests.simulation import bigtable_work, spanner_work
from tests.simulation.bigtable_work import on_row, set_cells
from tests.simulation.spanner_work import commit, write
from tests.simulation.virtual import VirtualClock, VirtualLoop
from tests.simulation.world import serve, stop
from tests.sql.protos.shop import DESCRIPTORS

WEST, EAST = CLUSTERS
NEXT_MONTH = {"seconds": START_SECONDS + 30 * 24 * 3600}
SCHEMA = [
    "ALTER DATABASE ledger SET OPTIONS (version_retention_period = '7d')",
    "CREATE PROTO BUNDLE (shop.Item, shop.Box, shop.Size, shop.Tag, shop.Mood)",
    "CREATE SEQUENCE Tickets BIT_REVERSED_POSITIVE",
    "CREATE LOCALITY GROUP cold OPTIONS (storage = 'hdd')",
    """CREATE TABLE Sample (
         id INT64 NOT NULL DEFAULT (GET_NEXT_SEQUENCE_VALUE(SEQUENCE Tickets)), flag BOOL, ratio FLOAT64, small FLOAT32,
         amount NUMERIC, note STRING(20), blob BYTES(MAX) OPTIONS (locality_group = 'cold'), day DATE, uid UUID,
         stamp TIMESTAMP OPTIONS (allow_commit_timestamp = true), document JSON, list ARRAY<INT64>, item shop.Item,
         size shop.Size, loud STRING(20) AS (UPPER(note)) STORED, parent INT64,
         CONSTRAINT Positive CHECK (ratio > 0),
         CONSTRAINT Parent FOREIGN KEY (parent) REFERENCES Sample (id) ON DELETE CASCADE
       ) PRIMARY KEY (id), ROW DELETION POLICY (OLDER_THAN(stamp, INTERVAL 30 DAY))""",
    "CREATE UNIQUE NULL_FILTERED INDEX ByAll ON Sample (flag, ratio DESC, amount, note, blob, day, uid) STORING (list)",
    "CREATE VIEW Notes SQL SECURITY INVOKER AS SELECT Sample.note FROM Sample",
    "CREATE SCHEMA vault",
    "CREATE FUNCTION vault.twice(x INT64) AS (x * 2)",
    "CREATE TABLE vault.Box (id INT64 NOT NULL) PRIMARY KEY (id)",
    "CREATE CHANGE STREAM Movements FOR vault.Box",
    "CREATE ROLE Clerk",
    "GRANT SELECT(id, note) ON TABLE Sample TO ROLE Clerk",
]
INSERTS = [
    """INSERT Sample (flag, ratio, small, amount, note, blob, day, uid, stamp, document, list, item, size) VALUES (
         TRUE, 1.5, 0.25, NUMERIC '-12.345', 'été', b'\\x00\\xff', '1999-12-31', '0f8fad5b-d9cb-469f-a165-70867728950e',
         PENDING_COMMIT_TIMESTAMP(), JSON '{"a": [1, null]}', [1, NULL],
         NEW shop.Item('x' AS name), CAST(1 AS shop.Size))""",
    "INSERT vault.Box (id) VALUES (21)",
]


def fill_bigtable(caller):
    bigtable_work.set_up(caller, CLUSTERS)
    stream = {"name": TABLE, "change_stream_config": {"retention_period": {"seconds": 86400}}}
    caller.complete(TABLE_ADMIN, "UpdateTable", table=stream, update_mask={"paths": ["change_stream_config"]})
    view = {"subset_view": {"row_prefixes": [b"item"], "family_subsets": {"plain": {"qualifiers": [b"tag"]}}}}
    caller.complete(TABLE_ADMIN, "CreateAuthorizedView", parent=TABLE, authorized_view_id="shelf", authorized_view=view)
    view = {"query": "SELECT _key, plain['tag'] AS tag FROM items"}
    caller.complete(
        BIGTABLE_INSTANCE_ADMIN, "CreateLogicalView", parent=STOCK, logical_view_id="tags", logical_view=view
    )
    caller.call(TABLE_ADMIN, "SetIamPolicy", resource=TABLE, policy=_policy("roles/bigtable.reader"))
    for number in range(4):
        on_row(caller, "MutateRow", WEST, b"item%d" % number, mutations=set_cells(tag=b"%d" % (number % 2), left=b"9"))
    on_row(caller, "MutateRow", WEST, b"wide", mutations=set_cells(**{f"c{n}": b"%d" % n * 4000 for n in range(5)}))
    backup = {"source_table": TABLE, "expire_time": NEXT_MONTH}
    caller.complete(TABLE_ADMIN, "CreateBackup", parent=f"{STOCK}/clusters/{WEST}", backup_id="nightly", backup=backup)
    table = {"column_families": {"plain": {}}}
    deleted = caller.call(TABLE_ADMIN, "CreateTable", parent=STOCK, table_id="deleted", table=table).name
    on_row(caller, "MutateRow", WEST, b"kept", table=deleted, mutations=set_cells(q=b"for a week"))
    caller.call(TABLE_ADMIN, "DeleteTable", name=deleted)


def fill_spanner(caller):
    session = spanner_work.set_up(caller)
    base = caller.call(SPANNER_INSTANCE_ADMIN, "GetInstanceConfig", name=f"{spanner_work.PROJECT}/instanceConfigs/nam3")
    config = {"name": base.name.replace("nam3", "custom-wide"), "base_config": base.name, "display_name": "Wide"}
    fields = {"instance_config": config | {"replicas": [*base.replicas, base.optional_replicas[0]]}}
    caller.complete(
        SPANNER_INSTANCE_ADMIN,
        "CreateInstanceConfig",
        parent=spanner_work.PROJECT,
        instance_config_id="custom-wide",
        **fields,
    )
    caller.complete(
        DATABASE_ADMIN, "UpdateDatabaseDdl", database=LEDGER, statements=SCHEMA, proto_descriptors=DESCRIPTORS
    )
    for sql in INSERTS:
        _change(caller, session, sql)
    caller.call(
        SPANNER, "CreateSession", database=LEDGER, session={"labels": {"job": "audit"}, "creator_role": "Clerk"}
    )
    caller.call(DATABASE_ADMIN, "SetIamPolicy", resource=LEDGER, policy=_policy("roles/spanner.databaseReader"))
    backup = {"database": LEDGER, "expire_time": NEXT_MONTH}
    caller.complete(DATABASE_ADMIN, "CreateBackup", parent=BANK, backup_id="nightly", backup=backup)
    schedule = {
        "spec": {"cron_spec": {"text": "0 2 * * *"}},
        "retention_duration": {"seconds": 86400},
        "full_backup_spec": {},
    }
    caller.call(
        DATABASE_ADMIN, "CreateBackupSchedule", parent=LEDGER, backup_schedule_id="daily", backup_schedule=schedule
    )

    fields = {"create_statement": "CREATE DATABASE elephant", "database_dialect": "POSTGRESQL"}
    caller.complete(DATABASE_ADMIN, "CreateDatabase", parent=BANK, **fields)
    elephant, table = (
        f"{BANK}/databases/elephant",
        "CREATE TABLE visit (id bigint PRIMARY KEY, fee numeric, facts jsonb)",
    )
    caller.complete(DATABASE_ADMIN, "UpdateDatabaseDdl", database=elephant, statements=[table])
    other_session = caller.call(SPANNER, "CreateSession", database=elephant).name
    _change(caller, other_session, """INSERT INTO visit (id, fee, facts) VALUES (1, 2.50, '{"b": 1}')""")
    return session


def leave_work_under_way(caller, session):
    """Clusters and a view are behind, a commit is decided but not applied, and an index is about to be built."""
    caller.ask(Fault("isolate", EAST), object)
    caller.ask(Fault("pause", "by_tag"), object)
    cell = {"family_name": "sum", "column_qualifier": {"raw_value": b"q"}, "timestamp": {"raw_timestamp_micros": 0}}
    for cluster in CLUSTERS:
        add = {"add_to_cell": {**cell, "input": {"int_value": 20}}}
        on_row(caller, "MutateRow", cluster, b"count", mutations=[add], idempotency={"token": cluster.encode()})
    on_row(caller, "MutateRow", WEST, b"item0", mutations=[{"delete_from_row": {}}])
    caller.call(TABLE_ADMIN, "DropRowRange", name=TABLE, row_key_prefix=b"item1")

    _change(caller, session, "INSERT vault.Box (id) VALUES (22)")
    commit(caller, session, write("update", "Account", "id home", (0, "asia")))
    balances = write("update", "Account", "id cents", (1, 700), (2, -700))
    postings = write("insert", "Posting", "id transfer cents", (1, 1, 700), (2, 1, -700))
    with patch.object(TwoPhaseCommit, "_conclusion", lambda *_: fibers.sleep(1e6)):
        fibers.spawn(partial(commit, caller, session, balances, postings))
        fibers.sleep(2)
    assert not caller.call(
        DATABASE_ADMIN, "UpdateDatabaseDdl", database=LEDGER, statements=["CREATE INDEX Late ON Posting (cents)"]
    ).done
    on_row(caller, "MutateRow", WEST, b"last", mutations=set_cells(tag=b"1", left=b"still in the log"))


def make(scratch, clock):
    stores = DataFolder(scratch / "live")
    caller = Caller(serve(stores, clock))
    fill_bigtable(caller)
    session = fill_spanner(caller)
    caller.ask(Settle(), object)
    fibers.sleep(120)
    leave_work_under_way(caller, session)
    kill(stores, scratch)


def kill(stores, scratch):
    """Leave in `data` what a kill would leave of `live`."""
    shutil.copytree(scratch / "live", scratch / "data", ignore=shutil.ignore_patterns("*-shm"))
    stop(stores)


def pack(path, *folders):
    def anonymous(member):
        return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(path, "w:xz") as archive:
        for folder in folders:
            archive.add(folder, folder.name, filter=anonymous)


def record(folder, clock):
    stores, caller = reopen(folder, clock)
    found = survey(caller)
    stop(stores)
    return found


def main():
    stem = Path(__file__).with_name(f"version-{FORMAT_VERSION}")
    with TemporaryDirectory() as name:
        scratch, loop = Path(name), VirtualLoop(Random(0))
        loop.run(partial(make, scratch, VirtualClock(loop)))
        pack(stem.with_suffix(".tar.xz"), scratch / "data")
        loop = VirtualLoop(Random(0))
        found = loop.run(partial(record, scratch / "data", VirtualClock(loop)))
    lines = [f" {json.dumps(subject)}: {json.dumps(answer)}" for subject, answer in found.items()]
    stem.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _policy(role):
    return {"bindings": [{"role": role, "members": ["user:ada@example.com"]}]}


def _change(caller, session, sql):
    begun = caller.call(SPANNER, "ExecuteSql", session=session, sql=sql, transaction={"begin": {"read_write": {}}})
    commit(caller, session, transaction=begun.metadata.transaction.id)


if __name__ == "__main__":
    main()
