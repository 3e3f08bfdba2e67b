"""Reads everything in the sample data folder through the API."""

from zlib import crc32

from google.protobuf.json_format import MessageToDict

from placemat.client.channel import Caller
from placemat.rpc.control_requests import Settle
from placemat.rpc.messages import pool
from placemat.rpc.services import (
    BIGTABLE,
    BIGTABLE_INSTANCE_ADMIN,
    DATABASE_ADMIN,
    SPANNER,
    SPANNER_INSTANCE_ADMIN,
    TABLE_ADMIN,
)
from placemat.storage.sqlite.folder import DataFolder
from tests.simulation import bigtable_work, spanner_work
from tests.simulation.virtual import START_MICROS
from tests.simulation.world import finished_operations, serve

STOCK, TABLE, BANK, LEDGER = bigtable_work.INSTANCE, bigtable_work.TABLE, spanner_work.INSTANCE, spanner_work.DATABASE
CLUSTERS = ["stock-west", "stock-east"]
START_SECONDS = START_MICROS // 10**6
QUERIES = {
    "ledger": [
        "SELECT * FROM Account ORDER BY id",
        "SELECT * FROM Posting@{FORCE_INDEX=LocalByCents} ORDER BY id, transfer",
        "SELECT * FROM Sample ORDER BY id",
        "SELECT * FROM Notes ORDER BY 1",
        "SELECT vault.twice(id) FROM vault.Box ORDER BY id",
        "SELECT GET_INTERNAL_SEQUENCE_STATE(SEQUENCE Tickets)",
    ],
    "restored": ["SELECT * FROM Account ORDER BY id"],
    "elephant": ["SELECT * FROM visit"],
}


def reopen(folder, clock):
    """Return the stores and a caller, as of an hour after the folder was made."""
    clock.advance(3600)
    stores = DataFolder(folder)
    caller = Caller(serve(stores, clock))
    caller.ask(Settle(), object)
    return stores, caller


def survey(caller):
    """`{what was asked: the responses, as JSON}`"""
    found = {}

    def ask(service, method, subject="", **fields):
        responses = [MessageToDict(each, descriptor_pool=pool) for each in caller.stream(service, method, **fields)]
        found[f"{method} {subject or next(iter(fields.values()))}"] = responses
        return responses[0]

    for parent in (STOCK, BANK):
        found[f"Operations of {parent}"] = [
            f"{each.name} {each.error.code}" for each in finished_operations(caller, parent)
        ]
    _survey_bigtable(caller, ask, found)
    _survey_spanner(caller, ask, found)
    return found


def _survey_bigtable(caller, ask, found):
    ask(BIGTABLE_INSTANCE_ADMIN, "GetInstance", name=STOCK)
    for kind in ("Clusters", "AppProfiles", "MaterializedViews", "LogicalViews"):
        ask(BIGTABLE_INSTANCE_ADMIN, f"List{kind}", parent=STOCK)
    ask(TABLE_ADMIN, "GetTable", name=TABLE, view="SCHEMA_VIEW")
    ask(TABLE_ADMIN, "GetIamPolicy", resource=TABLE)
    ask(TABLE_ADMIN, "GetAuthorizedView", name=f"{TABLE}/authorizedViews/shelf", view="FULL")
    ask(TABLE_ADMIN, "ListBackups", parent=f"{STOCK}/clusters/-")
    backup = f"{STOCK}/clusters/{CLUSTERS[0]}/backups/nightly"
    caller.complete(TABLE_ADMIN, "RestoreTable", parent=STOCK, table_id="restored", backup=backup)
    caller.complete(TABLE_ADMIN, "UndeleteTable", name=f"{STOCK}/tables/deleted")
    caller.ask(Settle(), object)
    for cluster in CLUSTERS:
        for table in ("items", "restored", "deleted"):
            rows = bigtable_work.rows_of(caller, cluster, table=f"{STOCK}/tables/{table}")
            found[f"Rows of {table} on {cluster}"] = [
                f"{key} {name} {value[:16]} {crc32(value)}" for key, row in rows.items() for name, value in row.items()
            ]
        for view in bigtable_work.VIEWS:
            name = f"{STOCK}/materializedViews/{view}"
            responses = caller.stream(BIGTABLE, "ReadRows", materialized_view_name=name, app_profile_id=cluster)
            found[f"Rows of {view} on {cluster}"] = [
                f"{chunk.row_key} {chunk.value}" for response in responses for chunk in response.chunks
            ]
    times = {"start_time": {"seconds": START_SECONDS + 60}, "end_time": {"seconds": START_SECONDS + 600}}
    changes = caller.stream(BIGTABLE, "ReadChangeStream", table_name=TABLE, app_profile_id=CLUSTERS[0], **times)
    found["Changed rows"] = sorted(str(each.data_change.row_key) for each in changes if each.HasField("data_change"))


def _survey_spanner(caller, ask, found):
    ask(SPANNER_INSTANCE_ADMIN, "GetInstance", name=BANK)
    ask(SPANNER_INSTANCE_ADMIN, "GetInstanceConfig", name=f"{spanner_work.PROJECT}/instanceConfigs/custom-wide")
    ask(SPANNER_INSTANCE_ADMIN, "ListInstancePartitions", parent=BANK)
    ask(DATABASE_ADMIN, "ListBackups", parent=BANK)
    ask(DATABASE_ADMIN, "ListBackupSchedules", parent=LEDGER)
    ask(DATABASE_ADMIN, "GetIamPolicy", resource=LEDGER)
    ask(SPANNER, "ListSessions", database=LEDGER)
    caller.complete(
        DATABASE_ADMIN, "RestoreDatabase", parent=BANK, database_id="restored", backup=f"{BANK}/backups/nightly"
    )
    sessions = {}
    for database, queries in QUERIES.items():
        name = f"{BANK}/databases/{database}"
        ask(DATABASE_ADMIN, "GetDatabaseDdl", database=name)
        sessions[database] = caller.call(SPANNER, "CreateSession", database=name).name
        for sql in queries:
            ask(SPANNER, "ExecuteSql", f"{database}: {sql}", session=sessions[database], sql=sql)
    past = {"single_use": {"read_only": {"read_timestamp": {"seconds": START_SECONDS + 60}}}}
    ask(SPANNER, "ExecuteSql", "in the past", session=sessions["ledger"], sql=QUERIES["ledger"][0], transaction=past)
    start, end = (f"TIMESTAMP_SECONDS({START_SECONDS + seconds})" for seconds in (60, 600))
    tokens = [None]
    while tokens:
        token = tokens.pop()
        sql = f"SELECT ChangeRecord FROM READ_Movements({start}, {end}, {repr(token) if token else 'NULL'}, 300000)"
        for response in caller.stream(SPANNER, "ExecuteStreamingSql", session=sessions["ledger"], sql=sql):
            for [[changes, _, children]] in MessageToDict(response).get("values", []):
                found.setdefault("Changes of Movements", []).extend(changes)
                tokens += [child[0] for record in children for child in record[2]]
