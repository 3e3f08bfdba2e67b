"""A client that makes calls of any size, each test in instances of its own."""

import time
from itertools import count

from placemat.rpc.services import (
    BIGTABLE,
    BIGTABLE_INSTANCE_ADMIN,
    DATABASE_ADMIN,
    SPANNER,
    SPANNER_INSTANCE_ADMIN,
    TABLE_ADMIN,
)
from placemat.runtime.errors import Code, error_of
from tests.rpc.rig import BareClient
from tests.web.site import Site

PROJECT = "projects/p"

_numbers = count()


def new_id():
    return f"thing{next(_numbers)}"


class Client(Site):
    def __init__(self, server):
        super().__init__(server)
        self._http.trust_env = False
        self.call, self.complete, self.stream = self._caller.call, self._caller.complete, self._caller.stream
        self.instance = self.database = self.session = self.table = None

    # Spanner

    def new_spanner_instance(self, config="nam3"):
        instance = {"config": f"{PROJECT}/instanceConfigs/{config}", "display_name": "Bounds", "node_count": 1}
        self.complete(
            SPANNER_INSTANCE_ADMIN, "CreateInstance", parent=PROJECT, instance_id=(id_ := new_id()), instance=instance
        )
        self.instance = f"{PROJECT}/instances/{id_}"

    def new_database(self, *statements, **fields):
        create = f"CREATE DATABASE {(id_ := new_id())}"
        self.complete(
            DATABASE_ADMIN,
            "CreateDatabase",
            parent=self.instance,
            create_statement=create,
            extra_statements=statements,
            **fields,
        )
        self.database = f"{self.instance}/databases/{id_}"
        self.session = self.call(SPANNER, "CreateSession", database=self.database, session={"multiplexed": True}).name

    def query(self, sql, **fields):
        return self.call(SPANNER, "ExecuteSql", session=self.session, sql=sql, **fields).rows

    def query_postgresql(self, sql):
        self.new_database(database_dialect="POSTGRESQL")
        self.query(sql)

    def insert(self, columns, *rows):
        """Into a new table."""
        self.new_database("CREATE TABLE T (k STRING(MAX), v STRING(MAX), b BYTES(MAX)) PRIMARY KEY (k)")
        write, once = {"table": "T", "columns": columns.split(), "values": rows}, {"read_write": {}}
        self.call(SPANNER, "Commit", session=self.session, mutations=[{"insert": write}], single_use_transaction=once)

    # Bigtable

    def new_bigtable_instance(self, zones=("us-west1-a",)):
        clusters = {
            f"cluster{number}": {"location": f"{PROJECT}/locations/{zone}", "serve_nodes": 1}
            for number, zone in enumerate(zones)
        }
        fields = {"instance_id": (id_ := new_id()), "instance": {"display_name": "Bounds"}, "clusters": clusters}
        self.complete(BIGTABLE_INSTANCE_ADMIN, "CreateInstance", parent=PROJECT, **fields)
        self.instance = f"{PROJECT}/instances/{id_}"

    def new_table(self, **family):
        fields = {"table_id": new_id(), "table": {"column_families": {"f": family}}}
        self.table = self.call(TABLE_ADMIN, "CreateTable", parent=self.instance, **fields).name

    def new_view(self, kind, sql):
        """`kind` is "logical" or "materialized"."""
        fields = {f"{kind}_view_id": new_id(), f"{kind}_view": {"query": sql}}
        self.complete(BIGTABLE_INSTANCE_ADMIN, f"Create{kind.title()}View", parent=self.instance, **fields)

    def new_authorized_view(self, prefix_count=0):
        subset = {"family_subsets": {"f": {"qualifier_prefixes": [b"%d" % n for n in range(prefix_count)]}}}
        fields = {"authorized_view_id": new_id(), "authorized_view": {"subset_view": subset}}
        self.call(TABLE_ADMIN, "CreateAuthorizedView", parent=self.table, **fields)

    def new_backup(self, kind):
        backup = {
            "source_table": self.table,
            "backup_type": kind,
            "expire_time": {"seconds": int(time.time()) + 200_000},
        }
        self.complete(
            TABLE_ADMIN, "CreateBackup", parent=f"{self.instance}/clusters/cluster0", backup_id=new_id(), backup=backup
        )

    def write(self, *cells, row_key=b"k"):
        mutations = [{"set_cell": {"family_name": "f", **cell}} for cell in cells]
        self.call(BIGTABLE, "MutateRow", table_name=self.table, row_key=row_key, mutations=mutations)

    def read(self, **fields):
        for _ in self.stream(BIGTABLE, "ReadRows", table_name=self.table, **fields):
            pass

    def bind(self, members=("user:a",), **binding):
        policy = {"version": 3, "bindings": [{"role": "roles/owner", "members": members, **binding}]}
        self.call(TABLE_ADMIN, "SetIamPolicy", resource=self.table, policy=policy)

    # Either

    def list_operations(self, text):
        self.call("google.longrunning.Operations", "ListOperations", name=self.instance, filter=text)

    def check_health(self, body=bytes(5), *headers, end_stream=True):
        with BareClient(self.server.address, service=b"/grpc.health.v1.Health/") as client:
            client.start(b"Check", body, *headers, end_stream=end_stream)
            code, message = client.status()
        if code:
            raise error_of(Code(code).name, message)

    def ping_by_http(self, body, **headers):
        answer = self.request(
            "POST", f"/v2/{self.instance}:ping", data=body, headers={"content-type": "application/json", **headers}
        ).json()
        if error := answer.get("error"):
            raise error_of(error["status"], error["message"])
