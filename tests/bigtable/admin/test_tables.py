import datetime

import grpc
import pytest
from google.api_core import exceptions
from google.cloud.bigtable import Client, column_family
from google.cloud.bigtable.data import DeleteRangeFromColumn, RowMutationEntry, SetCell
from google.cloud.bigtable.data.read_modify_write_rules import AppendValueRule

import placemat
from placemat.rpc.messages import pool
from tests.bigtable.clients import INSTANCE, PROJECT, Clients, contents

HOUR = datetime.timedelta(hours=1)


def modify(bigtable, table, *modifications):
    return bigtable.tables.modify_column_families(name=table.table_name, modifications=list(modifications))


def values(table):
    return [cell[3] for cells in contents(table).values() for cell in cells]


def test_the_classic_client_manages_a_table_in_an_instance_that_was_never_created(server):
    instance = Client(project=PROJECT, admin=True).instance("never-created")
    table = instance.table("t")
    rule = column_family.GCRuleUnion([column_family.MaxVersionsGCRule(2), column_family.MaxAgeGCRule(HOUR)])
    table.create(column_families={"a": rule})
    row = table.direct_row(b"row")
    row.set_cell("a", b"q", b"v")
    row.commit()

    assert table.read_row(b"row").cell_value("a", b"q") == b"v"
    assert table.list_column_families()["a"].gc_rule == rule
    assert [listed.table_id for listed in instance.list_tables()] == ["t"]
    assert list(table.get_cluster_states()) == ["never-created-c1"]
    table.delete()
    assert not table.exists()


def test_tables_are_listed_in_pages(bigtable):
    parent = f"{INSTANCE}-paged"
    for table_id in "cab":
        bigtable.tables.create_table(parent=parent, table_id=table_id, table={"column_families": {"f": {}}})
    pages = bigtable.tables.list_tables({"parent": parent, "page_size": 2}).pages
    assert [[table.name[-1] for table in page.tables] for page in pages] == [["a", "b"], ["c"]]
    with pytest.raises(exceptions.InvalidArgument, match="page_token"):
        bigtable.tables.list_tables({"parent": parent, "page_token": "made up"})


@pytest.mark.parametrize(
    ("table_id", "table", "error", "cause"),
    [
        ("-dash", {}, exceptions.InvalidArgument, "table id"),
        ("t", {"column_families": {"a b": {}}}, exceptions.InvalidArgument, "family id"),
        (
            "t",
            {"column_families": {"a": {"gc_rule": {"max_num_versions": 0}}}},
            exceptions.InvalidArgument,
            "at least 1",
        ),
        (
            "t",
            {"column_families": {"a": {"gc_rule": {"max_age": {"nanos": 5}}}}},
            exceptions.InvalidArgument,
            "millisecond",
        ),
        ("t", {"automated_backup_policy": {}}, exceptions.MethodNotImplemented, "automated_backup_policy"),
    ],
)
def test_a_bad_table_is_not_created(bigtable, table_id, table, error, cause):
    with pytest.raises(error, match=cause):
        bigtable.tables.create_table(parent=INSTANCE, table_id=table_id, table=table)
    with pytest.raises(exceptions.NotFound):
        bigtable.tables.get_table(name=f"{INSTANCE}/tables/{table_id}")


def test_a_table_made_again_starts_empty(bigtable, table):
    table.mutate_row("row", SetCell("a", "q", "v"))
    with pytest.raises(exceptions.AlreadyExists):
        bigtable.create_table(table_id=table.table_id)
    bigtable.tables.delete_table(name=table.table_name)
    assert contents(bigtable.create_table("a", table_id=table.table_id)) == {}


def test_deletion_protection_guards_the_table_and_its_families(bigtable, table):
    def protect(on):
        update = {"name": table.table_name, "deletion_protection": on}
        return bigtable.tables.update_table(table=update, update_mask={"paths": ["deletion_protection"]}).result()

    assert protect(True).deletion_protection
    with pytest.raises(exceptions.FailedPrecondition):
        bigtable.tables.delete_table(name=table.table_name)
    with pytest.raises(exceptions.FailedPrecondition):
        modify(bigtable, table, {"id": "a", "drop": True})
    protect(False)
    bigtable.tables.delete_table(name=table.table_name)


def test_modifications_are_all_or_nothing_and_a_dropped_family_comes_back_empty(bigtable, table):
    table.mutate_row("row", [SetCell("a", "q", "in a"), SetCell("b", "q", "in b")])
    with pytest.raises(exceptions.AlreadyExists):
        modify(bigtable, table, {"id": "a", "drop": True}, {"id": "b", "create": {}})
    assert values(table) == [b"in a", b"in b"]
    modify(bigtable, table, {"id": "a", "drop": True}, {"id": "a", "create": {}})
    assert values(table) == [b"in b"]
    table.mutate_row("row", SetCell("a", "q", "again"))
    assert values(table) == [b"again", b"in b"]


def test_dropping_rows_by_prefix_or_all(bigtable, table):
    keys = [b"a", b"ab", b"b", b"\xff", b"\xff\xff"]
    table.bulk_mutate_rows([RowMutationEntry(key, SetCell("a", "q", "v")) for key in keys])
    for request, left in [
        ({"delete_all_data_from_table": False}, keys),
        ({"row_key_prefix": b"a"}, keys[2:]),
        ({"row_key_prefix": b"\xff"}, [b"b"]),
        ({"delete_all_data_from_table": True}, []),
    ]:
        bigtable.tables.drop_row_range({"name": table.table_name, **request})
        assert list(contents(table)) == left
    with pytest.raises(exceptions.InvalidArgument):
        bigtable.tables.drop_row_range({"name": table.table_name, "row_key_prefix": b""})


def test_a_consistency_token_belongs_to_its_table(bigtable, table):
    token = bigtable.tables.generate_consistency_token(name=table.table_name).consistency_token
    assert bigtable.tables.check_consistency(name=table.table_name, consistency_token=token).consistent
    with pytest.raises(exceptions.InvalidArgument):
        bigtable.tables.check_consistency(name=bigtable.create_table().table_name, consistency_token=token)


def test_a_version_that_was_pushed_out_never_comes_back(bigtable):
    table = bigtable.create_table(a={"max_num_versions": 2})
    for ms in (1, 2, 3):
        table.mutate_row("row", SetCell("a", "q", str(ms), ms * 1000))
    table.mutate_row("row", DeleteRangeFromColumn("a", "q", 3000))
    assert values(table) == [b"2"]


def test_cells_age_out_at_once_for_reads_and_writes_and_stay_out_when_the_rule_is_lifted():
    with placemat.Server() as server, Clients() as bigtable:
        table = bigtable.create_table(a={"max_age": HOUR})
        table.mutate_row("read", SetCell("a", "q", "old", -1))
        table.mutate_row("appended", SetCell("a", "q", "old", -1))
        server.advance_clock(3500)
        assert values(table) == [b"old", b"old"]
        server.advance_clock(200)
        assert values(table) == []
        assert not table.check_and_mutate_row("read", None, true_case_mutations=SetCell("a", "q", "seen"))
        table.read_modify_write_row("appended", AppendValueRule("a", "q", "new"))
        modify(bigtable, table, {"id": "a", "update": {}})
        assert values(table) == [b"new"]


@pytest.mark.parametrize(
    "service",
    [
        "google.bigtable.v2.Bigtable",
        "google.bigtable.admin.v2.BigtableTableAdmin",
        "google.bigtable.admin.v2.BigtableInstanceAdmin",
    ],
)
@pytest.mark.parametrize("request_bytes", [b"", b"\x0a\xff"])
def test_every_method_answers_an_empty_or_garbled_request_with_a_clear_status(bigtable, service, request_bytes):
    for method in pool.FindServiceByName(service).methods:
        with pytest.raises(grpc.RpcError) as raised:
            list(bigtable.channel.unary_stream(f"/{service}/{method.name}")(request_bytes))
        assert raised.value.code().name in ("INVALID_ARGUMENT", "UNIMPLEMENTED"), method.name
