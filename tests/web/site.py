"""A server's HTTP port, and some data to look at through it."""

import socket
from base64 import b64encode
from urllib.parse import urlsplit

import requests

from placemat.client.channel import Caller
from placemat.client.grpc_channel import GrpcChannel
from placemat.client.session import open_session
from placemat.client.targets import resolve
from placemat.rpc.services import BIGTABLE_INSTANCE_ADMIN, SPANNER_INSTANCE_ADMIN, TABLE_ADMIN
from placemat.sql.dialect import Dialect

PROJECT = "projects/acme"
WORLD, FREIGHT = f"{PROJECT}/instances/world", f"{PROJECT}/instances/freight"
SHOP, PARCELS = f"{WORLD}/databases/shop", f"{FREIGHT}/tables/parcels"


def encoded(value):
    return b64encode(value if isinstance(value, bytes) else value.encode()).decode()


class Site:
    def __init__(self, server):
        self.server = server
        self._http = requests.Session()
        self._channel = GrpcChannel(server.address)
        self._caller = Caller(self._channel)

    def __enter__(self):
        self._channel.__enter__()
        return self

    def __exit__(self, *exception):
        self._http.close()
        self._channel.__exit__(*exception)

    def request(self, method, path, **options):
        return self._http.request(method, self.server.http + path, timeout=20, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, json=body, **options)

    def connect(self):
        """A bare socket, for what a well-behaved client would not do."""
        url = urlsplit(self.server.http)
        return socket.create_connection((url.hostname, url.port), timeout=20)

    def sql(self, target, *statements, dialect=Dialect.SPANNER):
        """Run statements over gRPC, making the database if need be, and return the last one's rows."""
        with open_session(self._channel, resolve(self._channel, target, create=dialect)) as session:
            return [list(session.execute(statement).rows) for statement in statements][-1]

    def add_shop(self):
        """Customers in three partitions, with a global index."""
        config = f"{PROJECT}/instanceConfigs/"
        instance = {"config": config + "nam3", "display_name": "World", "node_count": 1}
        self._caller.complete(
            SPANNER_INSTANCE_ADMIN, "CreateInstance", parent=PROJECT, instance_id="world", instance=instance
        )
        for name, region in {"europe": "europe-west1", "asia": "asia-east1"}.items():
            partition = {"config": f"{config}regional-{region}", "node_count": 1}
            self._caller.complete(
                SPANNER_INSTANCE_ADMIN,
                "CreateInstancePartition",
                parent=WORLD,
                instance_partition_id=name,
                instance_partition=partition,
            )
        self.sql(
            SHOP,
            "CREATE PLACEMENT eu OPTIONS (instance_partition = 'europe')",
            "CREATE PLACEMENT apac OPTIONS (instance_partition = 'asia')",
            "CREATE TABLE Customer (id INT64 NOT NULL, home STRING(MAX) NOT NULL PLACEMENT KEY, email STRING(MAX),"
            " name STRING(MAX)) PRIMARY KEY (id)",
            "CREATE UNIQUE INDEX ByEmail ON Customer (email)",
            "INSERT Customer (id, home, email, name) SELECT n, ['default', 'eu', 'apac'][OFFSET(MOD(n, 3))],"
            " FORMAT('c%d@example.com', n), FORMAT('Customer %d', n) FROM UNNEST(GENERATE_ARRAY(1, 120)) AS n",
        )

    def add_freight(self):
        """A table on two clusters, and a view that sums one of its columns."""
        clusters = {
            name: {"location": f"{PROJECT}/locations/{zone}", "serve_nodes": 1}
            for name, zone in {"freight-us": "us-east4-a", "freight-eu": "europe-west1-b"}.items()
        }
        self._caller.complete(
            BIGTABLE_INSTANCE_ADMIN,
            "CreateInstance",
            parent=PROJECT,
            instance_id="freight",
            instance={"display_name": "Freight"},
            clusters=clusters,
        )
        rule = {"intersection": {"rules": [{"max_num_versions": 5}, {"max_age": {"seconds": 30 * 86400}}]}}
        table = {"column_families": {"info": {"gc_rule": rule}}}
        self._caller.call(TABLE_ADMIN, "CreateTable", parent=FREIGHT, table_id="parcels", table=table)
        self.set_cells([(f"parcel#{n:03}", "grams", str(n * 10), 1000) for n in range(1, 61)])
        self.sql(
            FREIGHT,
            "CREATE MATERIALIZED VIEW weights AS SELECT b'all' AS _key, SUM(CAST(info['grams'] AS INT64)) AS grams"
            " FROM parcels GROUP BY _key",
        )
        self.server.settle()

    def set_cells(self, cells):
        """Each is a row key, a qualifier, a value and a timestamp."""
        entries = [
            {
                "rowKey": encoded(key),
                "mutations": [
                    {
                        "setCell": {
                            "familyName": "info",
                            "columnQualifier": encoded(qualifier),
                            "value": encoded(value),
                            "timestampMicros": micros,
                        }
                    }
                ],
            }
            for key, qualifier, value, micros in cells
        ]
        answers = self.post(f"/v2/{PARCELS}:mutateRows", {"entries": entries}).json()
        assert not any(entry.get("status", {}).get("code") for answer in answers for entry in answer["entries"])
