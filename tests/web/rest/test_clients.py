"""Google's own REST transports, and curl as set-up scripts use it."""

import json
import shutil
import subprocess

import pytest
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import (
    bigtable_admin_v2,
    bigtable_v2,
    spanner_admin_database_v1,
    spanner_admin_instance_v1,
    spanner_v1,
)

from placemat.demo.clients import QUICK_POLLING

PROJECT = "projects/rest"


def over_rest(client_class, server):
    transport = client_class.get_transport_class("rest")(host=server.http, credentials=AnonymousCredentials())
    return client_class(transport=transport)


@pytest.fixture(scope="module")
def instances(server):
    return over_rest(spanner_admin_instance_v1.InstanceAdminClient, server)


@pytest.fixture(scope="module")
def databases(server):
    return over_rest(spanner_admin_database_v1.DatabaseAdminClient, server)


@pytest.fixture(scope="module")
def database(instances, databases):
    wanted = {"config": f"{PROJECT}/instanceConfigs/nam3", "display_name": "Main", "node_count": 1}
    instance = instances.create_instance(parent=PROJECT, instance_id="main", instance=wanted).result()
    table = "CREATE TABLE Note (id INT64, body STRING(MAX)) PRIMARY KEY (id)"
    request = {"parent": instance.name, "create_statement": "CREATE DATABASE notes", "extra_statements": [table]}
    return databases.create_database(request).result(polling=QUICK_POLLING)


def test_spanner_s_admin_calls(instances, databases, database):
    instance_name = database.name.partition("/databases/")[0]
    changes = {"name": instance_name, "display_name": "Renamed", "node_count": 9}
    updated = instances.update_instance(instance=changes, field_mask={"paths": ["display_name"]}).result()
    assert (updated.display_name, updated.node_count) == ("Renamed", 1)
    masked = instances.get_instance({"name": instance_name, "field_mask": {"paths": ["node_count"]}})
    assert (masked.display_name, masked.node_count) == ("", 1)
    assert len(list(instances.list_instance_configs({"parent": PROJECT, "page_size": 30}))) > 30

    change = databases.update_database_ddl(database=database.name, statements=["CREATE INDEX ByBody ON Note (body)"])
    change.result(polling=QUICK_POLLING)
    assert "ByBody" in databases.get_database_ddl(database=database.name).statements[-1]
    operations = databases.transport.operations_client
    assert operations.get_operation(change.operation.name).done
    assert change.operation.name in [
        each.name for each in operations.list_operations(f"{database.name}/operations", "")
    ]
    with pytest.raises(exceptions.NotFound, match="absent"):
        databases.get_database(name=f"{instance_name}/databases/absent")


def test_spanner_s_data_calls(server, database):
    client = over_rest(spanner_v1.SpannerClient, server)
    session = client.create_session(database=database.name).name
    insert = {"table": "Note", "columns": ["id", "body"]}
    mutation = spanner_v1.Mutation.from_json(json.dumps({"insert": insert | {"values": [["1", "grüß"], ["2", None]]}}))
    committed = client.commit(session=session, single_use_transaction={"read_write": {}}, mutations=[mutation])
    assert committed.commit_timestamp

    request = {"session": session, "sql": "SELECT id, body FROM Note WHERE id >= @least ORDER BY id"}
    request |= {"params": {"least": "1"}, "param_types": {"least": {"code": "INT64"}}}
    assert [list(row) for row in client.execute_sql(request).rows] == [["1", "grüß"], ["2", None]]
    streamed = [value for part in client.execute_streaming_sql(request) for value in part.values]
    assert streamed == ["1", "grüß", "2", None]
    with pytest.raises(exceptions.BadRequest, match="Nothing"):
        list(client.execute_streaming_sql({"session": session, "sql": "SELECT * FROM Nothing"}))
    with pytest.raises(exceptions.Conflict):
        client.commit(session=session, single_use_transaction={"read_write": {}}, mutations=[mutation])
    client.delete_session(name=session)


def test_bigtable_s_calls(server):
    instances = over_rest(bigtable_admin_v2.BigtableInstanceAdminClient, server)
    tables = over_rest(bigtable_admin_v2.BaseBigtableTableAdminClient, server)
    data = over_rest(bigtable_v2.BigtableClient, server)
    clusters = {"stock-us": {"location": f"{PROJECT}/locations/us-east1-b", "serve_nodes": 1}}
    creation = instances.create_instance(
        parent=PROJECT, instance_id="stocks", instance={"display_name": "Stock"}, clusters=clusters
    )
    instance = creation.result(polling=QUICK_POLLING)
    operations = instances.transport.operations_client
    assert operations.get_operation(creation.operation.name).done
    assert [each.name for each in operations.list_operations(f"operations/{instance.name}", "")] == [
        creation.operation.name
    ]

    table = tables.create_table(parent=instance.name, table_id="bins", table={"column_families": {"f": {}}}).name
    protected = {"name": table, "deletion_protection": True}
    tables.update_table(table=protected, update_mask={"paths": ["deletion_protection"]}).result(polling=QUICK_POLLING)
    assert tables.get_table({"name": table, "view": "FULL"}).deletion_protection

    cell = {"family_name": "f", "column_qualifier": b"\xff", "value": b"\x00\xfe", "timestamp_micros": 5000}
    data.mutate_row(table_name=table, row_key=b"a/b", mutations=[{"set_cell": cell}])
    [chunk] = [chunk for response in data.read_rows(table_name=table) for chunk in response.chunks]
    assert (chunk.row_key, chunk.qualifier, chunk.value) == (b"a/b", b"\xff", b"\x00\xfe")
    assert list(data.read_rows({"table_name": table, "rows": {"row_keys": [b"none"]}})) == []
    assert list(data.sample_row_keys(table_name=table))


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize(
    ("project", "instance", "database"),
    [
        ("bare", {"instanceId": "test"}, {"createStatement": "CREATE DATABASE `app`"}),
        (
            "snake",
            {"instance_id": "test", "instance": {"config": "emulator-config", "node_count": 1, "display_name": "Test"}},
            {
                "create_statement": "CREATE DATABASE app",
                "extra_statements": ["CREATE TABLE T (k INT64) PRIMARY KEY (k)"],
            },
        ),
    ],
)
def test_a_curl_script_for_the_emulator(server, project, instance, database):
    def curl(path, *options):
        command = ["curl", "-sS", "--fail-with-body", f"{server.http}/v1/projects/{project}/{path}", *options]
        done = subprocess.run(command, capture_output=True, text=True, timeout=20)
        assert done.returncode == 0, done.stdout
        return json.loads(done.stdout)

    assert curl("instances", "-d", json.dumps(instance))["done"]
    assert curl("instances/test/databases", "--data", json.dumps(database))["response"]["state"] == "READY"
    ddl = {"statements": ["CREATE TABLE U (k INT64) PRIMARY KEY (k)"]}
    assert curl("instances/test/databases/app/ddl", "-X", "PATCH", "-d", json.dumps(ddl))["done"]
    assert "CREATE TABLE U" in curl("instances/test/databases/app/ddl")["statements"][-1]
    assert curl("instances/test/databases/app/sessions", "-X", "POST")["name"]
    assert curl("instances/test", "-X", "DELETE") == {}
